"""Two and eight decoding processes on an index of 1.3 million rows: their start and memory."""

import multiprocessing
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import torch

from benchmarks.fixtures import write_photos
from benchmarks.timing import Options, Result
from reap_ray import open_images
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches

_ROWS = 1_300_000


def _start(folder: Path, processes: int, rows: int) -> tuple[float, float, float]:
    """Seconds until each process has given a batch, the index's MB, and each process's own MB."""
    warnings.filterwarnings("ignore", "This DataLoader will create")
    few = open_images(folder)
    images = replace(few, table=few.table.take(np.arange(rows) * len(few) // rows))
    job = with_values(Job(), {"train.batch_size": 4})  # so that decoding takes no time
    batches = SourceBatches(images, job, 84, Group(torch.device("cpu")))
    started = time.perf_counter()
    stream = batches.stream(range(100), processes)
    for _ in range(processes):
        next(stream)
    seconds = time.perf_counter() - started
    decoders = [psutil.Process(each.pid) for each in multiprocessing.active_children()]
    own_bytes = max(each.memory_full_info().uss for each in decoders)
    return seconds, images.table.nbytes / 1e6, own_bytes / 1e6


def _start_afresh(folder: Path, processes: int, rows: int) -> tuple[float, float, float]:
    """Or a second start would find the libraries already imported."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_start, folder, processes, rows).result()


def run(options: Options) -> list[Result]:
    cases = [(2, _ROWS), (8, _ROWS), (8, 1000)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_photos(Path(scratch), 64, 1, size=(84, 84))
        rounds = [[_start_afresh(folder, *case) for case in cases] for _ in range(options.rounds)]
    return [
        {
            "case": f"{processes} processes, {rows} rows",
            "seconds": median(each[place][0] for each in rounds),
            "against_two": median(each[place][0] / each[0][0] for each in rounds),
            "index_mb": rounds[0][place][1],
            "own_mb_a_process": max(each[place][2] for each in rounds),
        }
        for place, (processes, rows) in enumerate(cases)
    ]
