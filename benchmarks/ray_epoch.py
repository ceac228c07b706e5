"""An epoch through Ray Train against bare steps on a loaded batch; on GPUs, also its scaling."""

import os
import tempfile
from pathlib import Path
from statistics import fmean, harmonic_mean

import torch

from benchmarks.fixtures import vit_small, write_photos
from benchmarks.timing import Options, Result, compare
from reap_ray import open_images
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.runtime.runner import run_job
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches
from reap_ray.training.state import TrainState
from reap_ray.training.step import Stepper


def _bare_rate(job: Job, options: Options) -> float:
    keep_freed_memory()  # as a training worker does
    group = Group(torch.device(options.device))
    take_step = Stepper(TrainState.fresh(vit_small(), job, 8, group.device), job, group)
    batch = SourceBatches(open_images(job.data.source), job, 224, group)[0]
    (timed,) = compare({"bare": lambda: take_step(batch, 0.0)}, options)
    return float(job.train.batch_size / timed["seconds"])


def run(options: Options) -> list[Result]:
    os.environ.setdefault("RAY_ADDRESS", "local")  # or so short a job would start no Ray
    on_gpu = options.device == "cuda"
    per_worker, steps = (128, 48) if on_gpu else (16, 16)
    counts = [n for n in (1, 2, 4, 8) if n <= torch.cuda.device_count()] if on_gpu else [1]
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch, "vit.safetensors")
        weights.write_bytes(vit_small().to_bytes())
        source = write_photos(Path(scratch, "source"), 8, per_worker * steps // 8)
        job = with_values(
            Job(storage=f"{scratch}/runs"),
            {
                "backbone.weights": str(weights),
                "data": {"source": str(source), "val": None},
                "train": {"batch_size": per_worker, "log_steps": 4 if on_gpu else 2},
                "eval.targets": [],
                "scaling.device": options.device,
            },
        )
        before, results = _bare_rate(job, options), []
        for count in counts:
            sizes = {"train.batch_size": per_worker * count, "train.epochs": count}
            run = run_job(
                with_values(job, sizes | {"name": f"on{count}", "scaling.workers": count})
            )
            points = run.read("metrics")["history"][1:]  # the first holds the warm-up
            results.append(
                {
                    "case": f"Ray Train, {count} worker(s)",
                    "images_per_second": harmonic_mean(
                        p["train/images_per_second"] for p in points
                    ),
                    "data_wait_share": fmean(p["train/data_wait_share"] for p in points),
                }
            )
        bare = fmean([before, _bare_rate(job, options)])
    for count, result in zip(counts, results, strict=True):
        result["share_of_bare"] = result["images_per_second"] / (count * bare)
    return [{"case": "bare steps", "images_per_second": bare}, *results]
