"""Forward, backward and Adam on ViT-S/16 at 224 px, at batch 32 on a CPU and 128 on a GPU."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional as F

from benchmarks.fixtures import vit_small
from benchmarks.matmul import matmul_rate, vit_flops, with_rates
from benchmarks.reference import PlainReap
from benchmarks.timing import Case, Options, Result, compare_apart, with_ratio_to_float32
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.arithmetic import autocast
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.methods.base import Batch
from reap_ray.training.group import Group
from reap_ray.training.sampling import Share
from reap_ray.training.state import TrainState
from reap_ray.training.step import Stepper

_WIDTH, _CLASSES = 384, 64
_KEPT, _NOISE = 59, 154  # tokens
_BATCH = {"cpu": 32, "cuda": 128}
_STEPS = {"cpu": 1, "cuda": 10}  # in a row, so that the host can run ahead
_EAGER, _COMPILED = [(None, False), (32, False), (16, False)], [(None, True), (32, True)]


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
    step = partial(take_step, Share(_batch(device), size), 0.0)
    if compiled:  # now, while the other cases are built too
        step()
        torch.cuda.empty_cache()
    return step


def _repeated(build: Callable[[], Case], times: int) -> Case:
    step = build()
    return lambda: [step() for _ in range(times)]


def run(options: Options) -> list[Result]:
    device, steps = torch.device(options.device), _STEPS[options.device]
    rates = {name: matmul_rate(device.type, name) for name in options.precisions}
    builders, least_seconds = {}, []
    for precision, rate in rates.items():
        builders[f"Baseline, {precision}"] = partial(_baseline, device, precision)
        least_seconds.append(vit_flops(_WIDTH, _KEPT + _NOISE, trains=True) / rate)
    for count, compiled in _EAGER + (_COMPILED if device.type == "cuda" else []):
        name = f"`method.noise_tokens={count}`" if count else "Exact, the default"
        builders[f"{name}, compiled" if compiled else name] = partial(
            _ours, device, count, compiled
        )
        flops = vit_flops(_WIDTH, _KEPT + (count or _NOISE), cls_only=True, trains=True)
        least_seconds.append(flops / rates[options.precisions[0]])

    repeated = {name: partial(_repeated, build, steps) for name, build in builders.items()}
    results = with_ratio_to_float32(compare_apart(repeated, options))
    for result in results:
        result["seconds"] /= steps
    return with_rates(results, _BATCH[device.type], least_seconds) + [
        {"case": f"A matrix product, {name}", "gflops": rate / 1e9} for name, rate in rates.items()
    ]
