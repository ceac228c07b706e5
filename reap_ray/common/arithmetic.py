"""The contexts in which a backbone computes at a given precision."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from reap_ray.common.precision import resolve_precision


def autocast(device: torch.device, precision: str) -> torch.autocast:
    enabled = resolve_precision(precision, device) == "bfloat16"
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=enabled)


def without_tf32(device: torch.device) -> AbstractContextManager[None]:
    """By default, cuDNN rounds the inputs of a float32 convolution to 10 bits."""
    return _TF32_OFF if device.type == "cuda" else nullcontext()


class _Tf32Off:
    """The switch is the whole process's, so the last thread to leave gives the user's back."""

    def __init__(self) -> None:
        self._lock, self._inside, self._was_on = threading.Lock(), 0, False

    def __enter__(self) -> None:
        cudnn: Any = torch.backends.cudnn
        with self._lock:
            if not self._inside:
                self._was_on = cudnn.conv.fp32_precision == "tf32"
                if self._was_on:  # torch has an old switch and new ones, which must agree
                    cudnn.allow_tf32 = False
                    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._was_on and not self._inside:
                torch.backends.cudnn.allow_tf32 = True


_TF32_OFF = _Tf32Off()
