"""Several models measured on the same images, and the figures that set them side by side."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from reap_ray.analysis.attention import cls_attention
from reap_ray.analysis.cka import domain_cka
from reap_ray.analysis.selection_sheet import selection_sheet
from reap_ray.analysis.sharpness import sharpness
from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.token_encoder import as_vit
from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError
from reap_ray.common.figures import image_grid, new_figure, plain
from reap_ray.common.text import redact
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.loading.batches import load_crops, spread_crops

_LEAST_PER_CLASS = 4
_SHARE_IMAGES = 32


class Domain(NamedTuple):
    name: str
    images: ImageSet
    indices: list[int]


@dataclass(frozen=True)
class Measurements:
    numbers: dict[str, Any]
    pictures: list[Tensor]
    maps: list[Tensor]
    """With `pictures`, one entry per domain."""


def check_analysable(backbone: Backbone) -> None:
    encoder = as_vit(Encoder(backbone), f"Analysing {backbone.origin.weights} needs")
    if not encoder.has_cls:
        raise InputError(
            f"{backbone.origin.weights} has no CLS token, whose attention the analysis shows. "
            "In Python, reap_ray.domain_cka and reap_ray.sharpness still apply to it."
        )


def sample_domains(sets: dict[str, ImageSet], job: Job) -> list[Domain]:
    """The source first. Classes take turns, so that any first few images differ in class."""
    domains, most_classes = [], max(2, job.analyze.images // _LEAST_PER_CLASS)
    for path, images in sets.items():
        rng = np.random.default_rng(job.seed)
        classes = rng.permutation(len(images.counts))[:most_classes]
        members = [rng.permutation(np.flatnonzero(images.labels == label)) for label in classes]
        turns = sorted((turn, k) for k, each in enumerate(members) for turn in range(len(each)))
        indices = [int(members[k][turn]) for turn, k in turns[: job.analyze.images]]
        domains.append(Domain(redact(path), images, indices))
    return domains


@torch.no_grad()
def measure_model(
    backbone: Backbone, domains: list[Domain], job: Job, device: torch.device
) -> Measurements:
    config, encoder = job.analyze, Encoder(backbone).to(device).eval()
    numbers: dict[str, Any] = {"weights": backbone.origin.weights, "cka": {}}
    numbers |= {"register_share": {}, "random_register_share": {}}
    pictures, maps, features = [], [], []
    for domain in domains:
        images = load_crops(domain.images, domain.indices, backbone.architecture.image_size)
        features.append(torch.cat([encoder(part).cpu() for part in images.split(32)]))
        shown = images[: max(_SHARE_IMAGES, config.attention_images)]
        attention = cls_attention(encoder, shown)
        pictures.append(shown[: config.attention_images].clone())
        maps.append(attention.patches[: config.attention_images])
        numbers["register_share"][domain.name] = float(attention.register_share.mean())
        if (noise := _training_registers(backbone, len(shown), job.seed)) is not None:
            share = cls_attention(encoder, shown, noise).register_share
            numbers["random_register_share"][domain.name] = float(share.mean())
        if domain is domains[0]:
            labels = torch.from_numpy(domain.images.labels[domain.indices])
            levels = sorted(config.noise_levels)
            rises = sharpness(encoder, images, labels, levels, draws=config.draws, seed=job.seed)
            numbers["sharpness"] = [
                {"level": x, "rise": y} for x, y in zip(levels, rises, strict=True)
            ]
        else:
            cka = domain_cka(features[0], features[-1], bootstrap=config.bootstrap, seed=job.seed)
            numbers["cka"][domain.name] = cka._asdict()
    return Measurements(numbers, pictures, maps)


def _training_registers(backbone: Backbone, images: int, seed: int) -> Tensor | None:
    """Random registers like those that the model was trained with, if any."""
    recipe = backbone.origin.recipe
    if backbone.origin.noise_std is None:
        return None
    if recipe.get("method.register_kind") != "random" or not recipe["method.registers"]:
        return None
    draws = Draws.for_rows(torch.arange(images), seed, "analysis")
    noise = draws.normal("registers", recipe["method.registers"], backbone.architecture.width)
    return noise * backbone.origin.noise_std


def figures(
    models: dict[str, Measurements], domains: list[Domain], backbone: Backbone, job: Job
) -> dict[str, Figure]:
    images = spread_crops(domains[0].images, 8, backbone.architecture.image_size)
    made = {
        "attention": _attention_figure(models, domains),
        "sharpness": _sharpness_figure(models),
        "selection": selection_sheet(Encoder(backbone), images, **job.method.model_dump()),
    }
    return made | ({"cka": _cka_figure(models)} if len(domains) > 1 else {})


def _attention_figure(models: dict[str, Measurements], domains: list[Domain]) -> Figure:
    first = next(iter(models.values()))
    columns = [(d, i) for d, pictures in enumerate(first.pictures) for i in range(len(pictures))]
    figure, cells = image_grid(1 + len(models), len(columns))
    figure.suptitle("CLS attention in the last block, each map on its own scale", fontsize=10)
    for column, (d, i) in enumerate(columns):
        cells[0][column].imshow(first.pictures[d][i].permute(1, 2, 0).numpy())
        cells[0][column].set_title(plain(domains[d].name[-20:]), fontsize=8)
        for row, model in zip(cells[1:], models.values(), strict=True):
            draw = partial(row[column].imshow, extent=(0, 1, 0, 1))
            draw(model.pictures[d][i].float().mean(dim=0).numpy(), "gray")
            draw(model.maps[d][i].numpy(), "turbo", alpha=0.6, interpolation="bilinear")
            if share := model.numbers["register_share"][domains[d].name]:
                row[column].set_xlabel(f"registers {share:.0%}", fontsize=7)
    for row, name in zip(cells[1:], models, strict=True):
        row[0].set_ylabel(plain(name[-20:]), fontsize=9)
    return figure


def _cka_figure(models: dict[str, Measurements]) -> Figure:
    figure = new_figure(7, 3.6)
    axes, width = figure.subplots(), 0.8 / len(models)
    for place, (name, model) in enumerate(models.items()):
        cka = model.numbers["cka"]
        values, intervals = ([each[key] for each in cka.values()] for key in ("value", "ci95"))
        positions = np.arange(len(cka)) + (place + 0.5) * width - 0.4
        axes.bar(positions, values, width, yerr=intervals, capsize=2, label=plain(name))
        axes.set_xticks(range(len(cka)), [plain(target[-20:]) for target in cka])
    axes.set(ylabel="CKA with the source", title="Domain similarity, with 95% intervals")
    figure.legend(loc="outside right upper")
    return figure


def _sharpness_figure(models: dict[str, Measurements]) -> Figure:
    figure = new_figure(7, 3.6)
    axes = figure.subplots()
    for name, model in models.items():
        levels, rises = ([p[key] for p in model.numbers["sharpness"]] for key in ("level", "rise"))
        axes.plot(levels, rises, marker="o", label=plain(name))
    axes.set(
        xlabel="Noise on the attention maps (std)", ylabel="Rise in source loss", title="Sharpness"
    )
    figure.legend(loc="outside right upper")
    return figure
