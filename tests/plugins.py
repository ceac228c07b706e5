"""The example of docs/extending.md, and plugins that misbehave."""

import os
import time
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field

from reap_ray import Patches, Task


def flattest(patches: Patches, jitter: Annotated[float, Field(ge=0)] = 0.0) -> torch.Tensor:
    noise = patches.draws.normal("jitter", patches.pixels.shape[1])
    return jitter * noise - patches.pixels.std(dim=-1)


def pixel_noise(patches: Patches, std: float = 1.0) -> torch.Tensor:
    shape = patches.take(patches.pixels).shape[1:]
    return patches.embed(std * patches.draws.normal("pixels", *shape))


def nearest_image(task: Task, p: float = 2.0) -> torch.Tensor:
    distances = torch.cdist(task.query, task.support, p=p)
    by_class = [distances[..., task.support_labels == way] for way in range(task.ways)]
    return -torch.stack([each.amin(dim=-1) for each in by_class], dim=-1)


def wrong_shape(patches):
    return torch.zeros(3)


def by_position(task):
    """Right every time, if queries came class by class."""
    ways = torch.arange(task.query.shape[1]) * task.ways // task.query.shape[1]
    return torch.eye(task.ways)[ways].expand(len(task.query), -1, -1)


def poisoned(patches, after: float = 0.5):
    return pixel_noise(patches) * (torch.nan if after <= patches.progress < 1 else 1)


def gated(patches, gate: str, at: float = 0.5):
    """Holds training at one step while the file `gate` exists, so that a test can strike."""
    if at <= patches.progress < 1:
        _wait_at(Path(gate))
    return pixel_noise(patches)


_calls = 0


def gated_head(task, gate: str):
    """Holds an actor at its second episode."""
    global _calls
    _calls += 1
    if _calls > 1:
        _wait_at(Path(gate))
    return nearest_image(task)


def _wait_at(gate):
    if gate.exists():
        gate.with_name(f"waiting-{os.getpid()}").touch()
    while gate.exists():
        time.sleep(0.05)


def learning_head(task):
    """Uses autograd."""
    weights = torch.zeros(len(task.support), task.support.shape[-1], task.ways, requires_grad=True)
    labels = task.support_labels.expand(len(task.support), -1)
    torch.nn.functional.cross_entropy((task.support @ weights).mT, labels).backward()
    return task.query @ -weights.grad


def faulty_fill(patches, calls: str | None = None):
    """Raises in training, and notes each time in the file `calls`."""
    if patches.progress < 1 and torch.is_grad_enabled():
        if calls:
            with Path(calls).open("a") as file:
                file.write("call\n")
        raise ZeroDivisionError("a slip in the fill")
    return pixel_noise(patches)


def faulty_head(task):
    raise KeyError("a slip in the head")


def failing_while(patches, flag: str):
    """Stops a job before its first step, while the file `flag` exists."""
    if Path(flag).exists() and torch.is_grad_enabled():
        raise RuntimeError("interrupted")
    return pixel_noise(patches)
