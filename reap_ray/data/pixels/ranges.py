"""Which values of deep images become black and white."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Range = tuple[float, float]
_USUAL_TOPS = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16)))
_WELL_FILLED = 0.7
_TAIL = 0.005
_SAMPLED_PIXELS = 65_536


class Extent(NamedTuple):
    """Where the values of one image lie."""

    low: float
    high: float
    widened: bool
    """They are 8-bit values, stretched to 16 bits."""


def extent_of(values: np.ndarray) -> Extent:
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / _SAMPLED_PIXELS))
    sample = values[::step, ::step].astype(np.float64).ravel()
    sample = sample[np.abs(sample) < 1e30]  # neither NaN nor a float's limit, which mean no data
    if not sample.size:
        return Extent(0, 0, True)
    # No data, padding and saturation are each one extreme value, however much they cover.
    inner = sample[(sample > sample.min()) & (sample < sample.max())]
    if inner.size and inner.min() < inner.max():
        low, high = np.quantile(inner, [_TAIL, 1 - _TAIL], method="nearest")
    else:
        low, high = sample.min(), sample.max()
    widened = values.dtype.kind in "ui" and not (sample % 257).any() and sample.min() >= 0
    return Extent(float(low), float(high), bool(widened))


def common_range(extents: Sequence[Extent]) -> Range:
    """One range for a set, so that a dark image stays darker than a bright one."""
    if all(extent.widened for extent in extents):
        return 0, 65535
    varied = [extent for extent in extents if extent.low < extent.high] or extents
    lows, highs = np.array([extent[:2] for extent in varied]).T
    low, high = np.quantile(lows, 0.1, method="higher"), np.quantile(highs, 0.9, method="lower")
    # A few images on quite another scale must not flatten the rest.
    margin = abs(high - low)
    low = np.quantile(lows[lows >= low - margin], 0.01, method="lower")
    high = np.quantile(highs[highs <= high + margin], 0.99, method="higher")
    for top in _USUAL_TOPS:
        if low >= 0 and high <= top and high - low >= _WELL_FILLED * top:
            return 0, top
    if high <= low:
        return min(0, float(low)), max(1, float(high))
    digits = 3 - math.floor(math.log10(high - low))  # few enough to type into ::range=
    return round(float(low), digits), round(float(high), digits)


def to_bytes(values: np.ndarray, value_range: Range) -> np.ndarray:
    low, high = value_range
    exact = values.astype(np.result_type(values.dtype, np.float32))
    inside = np.nan_to_num(exact, copy=False, nan=low).clip(low, high)
    return np.rint((inside - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
