"""Decoding and augmenting 500×375 JPEGs on one core, beside torchvision's ImageFolder."""

import tempfile
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks.fixtures import write_photos
from benchmarks.timing import Options, Result, compare
from reap_ray import open_images
from reap_ray.config.schema import Job
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches


def run(options: Options) -> list[Result]:
    torch.set_num_threads(1)
    # Both end in uint8, so that neither is charged for normalising.
    steps = [v2.RandomResizedCrop(224), v2.ColorJitter(0.4, 0.4, 0.4), v2.RandomHorizontalFlip()]
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_photos(Path(scratch), 4, 64)
        theirs = ImageFolder(folder, v2.Compose([*steps, v2.PILToTensor()]))
        ours = SourceBatches(open_images(folder), Job(), 224, Group(torch.device("cpu")))
        cases = {
            "ImageFolder": lambda: list(DataLoader(theirs, 128, shuffle=True)),
            "reap_ray": lambda: [ours[step] for step in range(2)],
        }
        results = compare(cases, Options("cpu", options.rounds))
    return [result | {"images_per_second": 256 / result["seconds"]} for result in results]
