"""A worker's peak memory while it streams a pack of 38,400 images, and one ten times as large."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks.fixtures import write_photos
from benchmarks.timing import Options, Result, peak_gb
from reap_ray import open_images
from reap_ray.common.location import Location
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.packs.writing import write_pack
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches


def _stream(pack: Path) -> float:
    batches = SourceBatches(open_images(pack), Job(), 84, Group(torch.device("cpu")))
    for _ in batches.stream(range(100), processes=0):
        pass
    return peak_gb("cpu")


def run(options: Options) -> list[Result]:
    results = []
    for count in (38_400, 384_000):
        with tempfile.TemporaryDirectory() as scratch:
            few = open_images(write_photos(Path(scratch, "few"), 64, 1, size=(84, 84)))
            repeated = few.table.take(np.arange(count) * len(few) // count)
            pack = Path(scratch, "pack")
            write_pack(ImageSet(few.home, repeated, few.layout), Location.of(pack))
            size = sum(file.stat().st_size for file in pack.iterdir())
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                peak = pool.submit(_stream, pack).result()
        results.append({"case": f"{count} images", "pack_gb": size / 1e9, "peak_gb": peak})
    return results
