"""Forward, backward and Adam on ViT-S/16 at 224 px, at batch 32 on a CPU and 128 on a GPU."""

from functools import partial

import torch
from torch.nn import functional as F

from benchmarks.fixtures import vit_small
from benchmarks.reference import PlainReap
from benchmarks.timing import Case, Options, Result, compare, compare_apart
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.arithmetic import autocast
from reap_ray.common.precision import fastest_precision
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.methods.base import Batch
from reap_ray.training.group import Group
from reap_ray.training.sampling import Share
from reap_ray.training.state import TrainState
from reap_ray.training.step import Stepper

_WIDTH, _CLASSES = 384, 64
_BATCH = {"cpu": 32, "cuda": 128}


def _step_flops(tokens: int, cls_only: bool) -> float:
    """Of the matrix products for one image, forward and backward."""
    block = 24 * tokens * _WIDTH**2 + 4 * tokens**2 * _WIDTH
    last = 4 * tokens * _WIDTH**2 if cls_only else block
    return 3 * (11 * block + last) + 2 * 2 * 196 * 768 * _WIDTH


def _batch(device: torch.device) -> Batch:
    rows = torch.arange(_BATCH[device.type], device=device)
    images = torch.randint(256, (len(rows), 3, 224, 224), dtype=torch.uint8, device=device)
    return Batch(images, rows % _CLASSES, rows)


def _baseline(device: torch.device, precision: str) -> Case:
    plain, batch = PlainReap(_CLASSES).to(device), _batch(device)
    optimizer = torch.optim.Adam(plain.parameters(), 1e-5)

    def step() -> None:
        with autocast(device, precision):
            loss = F.cross_entropy(plain(batch.images / 127.5 - 1), batch.labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _ours(device: torch.device, noise_tokens: int | None, compiled: bool) -> Case:
    if device.type == "cpu":
        keep_freed_memory()  # as a training worker does
    size = _BATCH[device.type]
    train = {"batch_size": size, "compile": compiled}
    job = with_values(Job(), {"train": train, "method.noise_tokens": noise_tokens})
    take_step = Stepper(TrainState.fresh(vit_small(), job, _CLASSES, device), job, Group(device))
    return partial(take_step, Share(_batch(device), size), 0.0)


def _matmul_rate(device: torch.device, precision: str) -> float:
    side = 8192 if device.type == "cuda" else 2048
    square = torch.randn(side, side, device=device, dtype=getattr(torch, precision))
    (timed,) = compare({"": lambda: square @ square}, Options(device.type, 9))
    return float(2 * side**3 / timed["seconds"])


def run(options: Options) -> list[Result]:
    device = torch.device(options.device)
    rates = {name: _matmul_rate(device, name) for name in options.precisions}
    builders, least_seconds = {}, []
    for precision, rate in rates.items():
        builders[f"Baseline, {precision}"] = partial(_baseline, device, precision)
        least_seconds.append(_step_flops(213, cls_only=False) / rate)
    for compiled in (False, True) if device.type == "cuda" else (False,):
        for count in (None, 32, 16):
            name = f"`method.noise_tokens={count}`" if count else "Exact, the default"
            builders[f"{name}, compiled" if compiled else name] = partial(
                _ours, device, count, compiled
            )
            flops = _step_flops(59 + (count or 154), cls_only=True)
            least_seconds.append(flops / rates[fastest_precision(device)])

    results = compare_apart(builders, options)
    for result, least in zip(results, least_seconds, strict=True):
        result["images_per_second"] = _BATCH[device.type] / result["seconds"]
        result["share_of_matmul_rate"] = least * result["images_per_second"]
    return results + [
        {"case": f"A matrix product, {name}", "gflops": rate / 1e9} for name, rate in rates.items()
    ]
