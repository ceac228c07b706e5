"""Which values of deep images become black and white."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reap_ray.data.pixels.raster import BadImageError, Raster
from reap_ray.migrations.pixels import Rule
from reap_ray.runs.data_summary import PixelMapping

Range = tuple[float, float]
_USUAL_TOPS = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16)))
_WELL_FILLED = 0.7
_TAIL = 0.005
_SAMPLED_PIXELS = 65_536
_DIM = 17
"""Levels of 255. A 12-bit image among 16-bit ones gets 16."""


class Extent(NamedTuple):
    """Where the values of one image lie."""

    low: float
    high: float
    middle: float
    widened: bool
    """They are 8-bit values, stretched to 16 bits."""


def extent_of(values: np.ndarray) -> Extent:
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / _SAMPLED_PIXELS))
    sample = values[::step, ::step].astype(np.float64).ravel()
    sample = sample[np.abs(sample) < 1e30]  # neither NaN nor a float's limit, which mean no data
    if not sample.size:
        return Extent(0, 0, 0, True)
    # No data, padding and saturation are each one extreme value, however much they cover.
    inner = sample[(sample > sample.min()) & (sample < sample.max())]
    if inner.size and inner.min() < inner.max():
        low, high, middle = np.quantile(inner, [_TAIL, 1 - _TAIL, 0.5], method="nearest")
    else:
        low, high, middle = sample.min(), sample.max(), np.median(sample)
    widened = values.dtype.kind in "ui" and not (sample % 257).any() and sample.min() >= 0
    return Extent(float(low), float(high), float(middle), bool(widened))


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
    # The darkest and the brightest of the others must not fall outside it altogether.
    low = lows[(highs <= low) & (lows >= low - margin)].min(initial=low)
    high = highs[(lows >= high) & (highs <= high + margin)].max(initial=high)
    if top := _usual_top(low, high):
        return 0, top
    if high <= low:
        return min(0, float(low)), max(1, float(high))
    digits = 3 - math.floor(math.log10(high - low))  # few enough to type into ::range=
    return round(float(low), digits), round(float(high), digits)


def _usual_top(low: float, high: float) -> int | None:
    fitting = (top for top in _USUAL_TOPS if low >= 0 and high <= top)
    return next((top for top in fitting if high - low >= _WELL_FILLED * top), None)


def depth_factor(bits: int | None, usual_bits: int | None) -> float:
    """What puts the values of one detector on the scale of another."""
    return (2**usual_bits - 1) / (2**bits - 1) if bits and usual_bits else 1


def range_for(raster: Raster, mapping: PixelMapping) -> Range:
    """In the raster's own values."""
    if raster.is_windowed:
        return 0, 1
    if not mapping.follows(Rule.RANGE):
        values = np.nan_to_num(raster.values.astype(np.float32))
        top = 1.0 if raster.values.dtype.kind == "f" else 65535.0
        return min(0.0, float(values.min())), max(top, float(values.max()))
    if mapping.range is None:
        return common_range([extent_of(raster.values)])
    factor = depth_factor(raster.bits, mapping.bits)
    return mapping.range[0] / factor, mapping.range[1] / factor


def require_detail(raster: Raster, mapping: PixelMapping) -> None:
    """Refuse an image that holds detail, but would come out blank."""
    if raster.values.dtype == np.uint8 or not (raster.is_windowed or mapping.range):
        return
    low, high, middle, _ = extent_of(raster.values)
    black, white = range_for(raster, mapping)
    # Most of a CT slice may lie far below its window, as air, but never far above it.
    is_blank = high <= black or low >= white or middle > white + 4 * (white - black)
    if mapping.windows:  # nobody chose the range, so it may not suit
        levels, is_flat = 255 * (high - low) / (white - black), high - low < max(-low, high) / 2
        # A negative control is dim by nature, but it fills no usual range of its own.
        has_own_scale = raster.is_windowed or _usual_top(low, high) is not None
        is_blank |= levels < (_DIM if has_own_scale else 1) and not is_flat
        is_blank |= not raster.is_windowed and abs(middle - (black + white) / 2) > white - black
    if not is_blank or low == high:
        return
    if raster.is_windowed:
        raise BadImageError("its own window would blank it; set a ::range= for the whole set")
    raise BadImageError(
        f"its values lie from {low:.4g} to {high:.4g}, so the range {black:.4g}:{white:.4g} would "
        "blank it; scale it as the other images, or set ::range= for the labelled ones"
    )


def to_bytes(values: np.ndarray, value_range: Range) -> np.ndarray:
    low, high = value_range
    exact = values.astype(np.result_type(values.dtype, np.float32))
    inside = np.nan_to_num(exact, copy=False, nan=low).clip(low, high)
    return np.rint((inside - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
