"""The most that a device can do, and what a ViT/16 at 224 px asks of it."""

import torch

from benchmarks.timing import Options, Result, compare

_PATCHES, _VALUES_IN_A_PATCH, _DEPTH = 196, 768, 12


def matmul_rate(device: str, precision: str) -> float:
    """Operations a second, in one large product."""
    side = 8192 if device == "cuda" else 2048
    square = torch.randn(side, side, device=device, dtype=getattr(torch, precision))
    (timed,) = compare({"": lambda: square @ square}, Options(device, 9))
    return float(2 * side**3 / timed["seconds"])


def vit_flops(width: int, tokens: int, *, cls_only: bool = False, trains: bool = False) -> float:
    """Of one image's matrix products. With `cls_only`, the last block has keys and values."""
    block = 24 * tokens * width**2 + 4 * tokens**2 * width
    blocks = (_DEPTH - 1) * block + (4 * tokens * width**2 if cls_only else block)
    embedding = 2 * _PATCHES * _VALUES_IN_A_PATCH * width
    return 3 * blocks + 2 * embedding if trains else blocks + embedding


def with_rates(results: list[Result], images: int, least_seconds: list[float]) -> list[Result]:
    """Each case took `images`, of which one needs its `least_seconds` at the matrix rate."""
    rates = [images / each["seconds"] for each in results]
    return [
        each | {"images_per_second": rate, "share_of_matmul_rate": least * rate}
        for each, rate, least in zip(results, rates, least_seconds, strict=True)
    ]
