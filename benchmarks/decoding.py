"""Decoding and augmenting 500×375 JPEGs on one core, beside torchvision's ImageFolder."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks.fixtures import write_photos
from benchmarks.timing import Options, Result, compare
from reap_ray import open_images
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.location import Location
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.loading.training_pixels import Order, TrainingPixels
from reap_ray.data.loading.transforms import Strength
from reap_ray.data.packs.shrinking import Shrinking
from reap_ray.data.packs.writing import write_pack
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches

Case = Callable[[], object]
_BATCH = 128


def _image_folder(folder: Path) -> Case:
    # Every case ends in uint8, so that none is charged for normalising.
    steps = [v2.RandomResizedCrop(224), v2.ColorJitter(0.4, 0.4, 0.4), v2.RandomHorizontalFlip()]
    images = ImageFolder(folder, v2.Compose([*steps, v2.PILToTensor()]))
    return lambda: list(DataLoader(images, _BATCH, shuffle=True))


def _epoch(images: ImageSet, **train: bool) -> Case:
    """The device is this same core, so it is charged for everything."""
    job = with_values(Job(), {"train": {"batch_size": min(_BATCH, len(images)), **train}})
    batches = SourceBatches(images, job, 224, Group(torch.device("cpu")))
    return lambda: [batches[step] for step in range(batches.steps_per_epoch)]


def _decoders_part(images: ImageSet) -> Case:
    """What is left to the processor when a GPU augments."""
    pixels = TrainingPixels(
        source=images, size=224, augmentation=Strength(), augments_on_device=True, reduces=False
    )
    batches = np.arange(len(images)).reshape(-1, _BATCH)
    return lambda: [pixels.load(Order(images.table.take(rows), rows, 0)) for rows in batches]


def _rates(cases: dict[str, Case], images: int, options: Options) -> list[Result]:
    results = compare(cases, Options("cpu", options.rounds))
    return [result | {"images_per_second": images / result["seconds"]} for result in results]


def run(options: Options) -> list[Result]:
    torch.set_num_threads(1)
    keep_freed_memory()  # as decoding processes do; ImageFolder gets the same
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_photos(Path(scratch, "photos"), 4, 64)
        files = open_images(folder)
        write_pack(files, Location.of(scratch) / "pack", Shrinking(256))
        pack = open_images(Path(scratch, "pack"))
        usual = {
            "ImageFolder": _image_folder(folder),
            "the same files": _epoch(files),
            "a pack of short side 256": _epoch(pack),
            "that pack with augment_on_device": _epoch(pack, augment_on_device=True),
            "of which the decoding processes": _decoders_part(pack),
        }
        large_folder = write_photos(Path(scratch, "large"), 2, 8, size=(2000, 1500))
        large_files = open_images(large_folder)
        large = {
            "2000×1500: ImageFolder": _image_folder(large_folder),
            "2000×1500: the same files": _epoch(large_files),
            "2000×1500: reduced_decoding": _epoch(large_files, reduced_decoding=True),
        }
        return [*_rates(usual, len(files), options), *_rates(large, len(large_files), options)]
