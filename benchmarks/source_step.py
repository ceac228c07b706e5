"""One training step of ViT-S/16 at 224 px, against the baseline and the matrix-multiply rate."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from benchmarks.fixtures import vit_small
from benchmarks.reference import PlainReap
from benchmarks.timing import Options, Result, compare
from reap_ray.common.devices import autocast
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.methods.base import Batch
from reap_ray.training.group import Group
from reap_ray.training.sampling import Share
from reap_ray.training.state import TrainState
from reap_ray.training.step import Stepper

_WIDTH, _CLASSES = 384, 64


def _step_flops(tokens: int, cls_only: bool) -> float:
    """Of the matrix products for one image, forward and backward."""
    block = 24 * tokens * _WIDTH**2 + 4 * tokens**2 * _WIDTH
    last = 4 * tokens * _WIDTH**2 if cls_only else block
    return 3 * (11 * block + last) + 2 * 2 * 196 * 768 * _WIDTH


def run(options: Options) -> list[Result]:
    device, on_gpu = torch.device(options.device), options.device == "cuda"
    size = 128 if on_gpu else 32
    images = torch.randint(256, (size, 3, 224, 224), dtype=torch.uint8, device=device)
    batch = Batch(
        images, torch.arange(size, device=device) % _CLASSES, torch.arange(size, device=device)
    )
    plain = PlainReap(_CLASSES).to(device)
    optimizer = torch.optim.Adam(plain.parameters(), 1e-5)

    def baseline() -> None:
        with autocast(device, "auto"):
            loss = F.cross_entropy(plain(images / 127.5 - 1), batch.labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def ours(noise_tokens: int | None, compiled: bool) -> Callable[[], None]:
        changes: dict[str, Any] = {"train": {"batch_size": size, "compile": compiled}}
        job = with_values(Job(), changes | {"method.noise_tokens": noise_tokens})
        take_step = Stepper(
            TrainState.fresh(vit_small(), job, _CLASSES, device), job, Group(device)
        )
        return lambda: take_step(Share(batch, size), 0.0)

    cases: dict[str, Callable[[], object]] = {"baseline": baseline}
    flops = {"baseline": _step_flops(213, cls_only=False)}
    for compiled in (False, True) if on_gpu else (False,):
        for count in (None, 32, 16):
            name = f"{count} noise tokens" if count else "exact"
            name = f"{name} compiled" if compiled else name
            cases[name], flops[name] = ours(count, compiled), _step_flops(59 + (count or 154), True)

    side = 8192 if on_gpu else 2048
    square = torch.randn(side, side, device=device)
    with autocast(device, "auto"):
        (product,) = compare({"matmul": lambda: square @ square}, Options(options.device, 9))
    rate = 2 * side**3 / product["seconds"]
    results = compare(cases, options)
    for result in results:
        result["images_per_second"] = size / result["seconds"]
        result["share_of_matmul_rate"] = flops[result["case"]] * size / result["seconds"] / rate
    return [{"case": "matmul", "gflops": rate / 1e9}, *results]
