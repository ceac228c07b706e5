"""Features of 500×375 JPEGs from ViT-S/16 at 224 px, decoding included."""

import tempfile
from functools import partial
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks.fixtures import vit_small, write_photos
from benchmarks.timing import Case, Options, Result, compare_apart
from reap_ray import open_images
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.arithmetic import autocast
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.loading.batches import prefetched
from reap_ray.features.featurize import features_by_view
from reap_ray.features.featurizer import Featurizer

_BATCH = 64


def _baseline(folder: Path, device: str, precision: str) -> Case:
    model = timm.create_model("vit_small_patch16_224", num_classes=0).to(device).eval()
    steps = [v2.Resize((256, 256)), v2.CenterCrop(224), v2.PILToTensor()]
    decoders = torch.get_num_threads() if device == "cuda" else 0
    loader = DataLoader(ImageFolder(folder, v2.Compose(steps)), _BATCH, num_workers=decoders)

    @torch.no_grad()
    def extract() -> object:
        with autocast(torch.device(device), precision):
            return [model(images.to(device) / 127.5 - 1).float().cpu() for images, _ in loader]

    return extract


def _ours(folder: Path, device: str, readout: str) -> Case:
    """As a job does it: a share of the images on each core, or every core decoding for a GPU."""
    encoder = Encoder(vit_small()).to(device)
    images, config = open_images(folder), EvalConfig(readout=readout)
    cores, rows = torch.get_num_threads(), range(len(images))
    if device == "cuda":
        return partial(features_by_view, images, rows, Featurizer(encoder, config), threads=cores)
    torch.set_num_threads(1)
    shares = [rows[core::cores] for core in range(cores)]
    extract = partial(features_by_view, images, featurizer=Featurizer(encoder, config))
    return lambda: list(prefetched(extract, shares, cores))


def run(options: Options) -> list[Result]:
    device = options.device
    count = _BATCH * (32 if device == "cuda" else max(1, torch.get_num_threads() // 2))
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_photos(Path(scratch), 4, count // 4)
        builders = {
            f"Baseline, {precision}": partial(_baseline, folder, device, precision)
            for precision in options.precisions
        } | {
            "`eval.readout=cls`, the default": partial(_ours, folder, device, "cls"),
            "`eval.readout=layers`": partial(_ours, folder, device, "layers"),
        }
        results = compare_apart(builders, options)
    return [result | {"images_per_second": count / result["seconds"]} for result in results]
