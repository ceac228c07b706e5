"""Features of 500×375 JPEGs at 224 px, decoding included."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks.fixtures import write_photos
from benchmarks.matmul import matmul_rate, vit_flops, with_rates
from benchmarks.timing import Case, Options, Result, compare_apart, with_ratio_to_float32
from reap_ray import open_images
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.weights.timm_loading import Template
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.arithmetic import autocast
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.loading.batches import prefetched
from reap_ray.features.featurize import features_by_view
from reap_ray.features.featurizer import Featurizer

_BATCH, _ON_A_GPU = 64, 1024


class _Model(NamedTuple):
    timm_name: str
    activation: str
    width: int
    tokens: int
    readouts: list[str]
    images_a_core: int

    def build(self) -> Any:
        return timm.create_model(self.timm_name, num_classes=0, act_layer=self.activation)


_MODELS = {
    "ViT-S/16": _Model("vit_small_patch16_224", "gelu", 384, 197, ["cls", "layers"], 32),
    "SigLIP 2": _Model("vit_base_patch16_siglip_224", "gelu_tanh", 768, 196, ["layers"], 8),
}


def _baseline(kind: _Model, folder: Path, device: str, precision: str) -> Case:
    model = kind.build().to(device).eval()
    steps = [v2.Resize((256, 256)), v2.CenterCrop(224), v2.PILToTensor()]
    decoders = torch.get_num_threads() if device == "cuda" else 0
    # Forks, as in a user's script. This process was spawned, and would spawn them in each round.
    forks = {"num_workers": decoders, "multiprocessing_context": "fork"} if decoders else {}
    loader = DataLoader(ImageFolder(folder, v2.Compose(steps)), _BATCH, **forks)

    @torch.no_grad()
    def extract() -> object:
        with autocast(torch.device(device), precision):
            return [model(images.to(device) / 127.5 - 1).float().cpu() for images, _ in loader]

    return extract


def _ours(kind: _Model, folder: Path, device: str, readout: str) -> Case:
    """As a job does it: a share of the images on each core, or every core decoding for a GPU."""
    template = Template(model := kind.build(), {"act_layer": kind.activation})
    encoder = Encoder(template.filled(model.state_dict(), {}, kind.timm_name)).to(device)
    images, config = open_images(folder), EvalConfig(readout=readout)
    cores, rows = torch.get_num_threads(), range(len(images))
    if device == "cuda":
        return partial(features_by_view, images, rows, Featurizer(encoder, config), threads=cores)
    torch.set_num_threads(1)
    keep_freed_memory()
    shares = [rows[core::cores] for core in range(cores)]
    extract = partial(features_by_view, images, featurizer=Featurizer(encoder, config))
    return lambda: list(prefetched(extract, shares, cores))


def _compare(model: _Model, rates: dict[str, float], options: Options) -> list[Result]:
    device, ours = options.device, options.precisions[0]
    count = _ON_A_GPU if device == "cuda" else model.images_a_core * torch.get_num_threads()
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_photos(Path(scratch), 4, count // 4)
        builders, least_seconds = {}, []
        for precision, rate in rates.items():
            builders[f"Baseline, {precision}"] = partial(
                _baseline, model, folder, device, precision
            )
            least_seconds.append(vit_flops(model.width, model.tokens) / rate)
        for readout in model.readouts:
            builders[f"`eval.readout={readout}`"] = partial(_ours, model, folder, device, readout)
            flops = vit_flops(model.width, model.tokens, cls_only=readout == "cls")
            least_seconds.append(flops / rates[ours])
        results = with_ratio_to_float32(compare_apart(builders, options))
    return with_rates(results, count, least_seconds)


def run(options: Options) -> list[Result]:
    rates = {name: matmul_rate(options.device, name) for name in options.precisions}
    return [
        {"model": name} | result
        for name, model in _MODELS.items()
        for result in _compare(model, rates, options)
    ]
