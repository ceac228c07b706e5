"""One image as a NumPy array or a tensor."""

import io
from typing import Any

import numpy as np

from reap_ray.data.pixels.raster import BadImageError, Raster, check_size
from reap_ray.runs.data_summary import PixelMapping

BAND_COUNTS = (1, 3, 4)
_LEAST_SIDE = 2
_ABOVE_ANY_NORMALISED = 5
_OVERSHOOT = 0.15  # of bicubic resizing


def is_array(value: object) -> bool:
    return hasattr(value, "__array__") and hasattr(value, "ndim")


def as_tiff(array: Any, pixels: PixelMapping) -> bytes:
    """So that it is read by the rules of a file."""
    import tifffile

    if hasattr(array, "detach"):  # a tensor, perhaps of a type that NumPy lacks
        array = (array.float() if array.is_floating_point() else array).detach().cpu()
    values = np.asarray(array)
    if values.ndim == 3 and len(values) in BAND_COUNTS and values.shape[2] not in BAND_COUNTS:
        values = np.moveaxis(values, 0, 2)
    if values.ndim not in (2, 3) or min(values.shape[:2]) < _LEAST_SIDE:
        raise BadImageError(
            f"its shape is {values.shape}; give [height, width] or [height, width, 3]"
        )
    values = Raster.of(values).values
    height, width, bands = values.shape
    check_size(width, height, bands)
    values = _in_its_depth(values, pixels)
    colours = Raster.of(values).with_alpha(pixels, is_certain=False).values.shape[2]
    if colours not in (1, 3) and not pixels.bands:
        raise BadImageError(f"it has {bands} bands; choose one or three, as in image[..., :3]")
    tifffile.imwrite(
        file := io.BytesIO(),
        values[..., 0] if bands == 1 else values,
        photometric="rgb" if colours == 3 else "minisblack",
        planarconfig=None if bands == 1 else "contig",
        extrasamples=["unassalpha"] if colours < bands else None,
        metadata=None,
    )
    return file.getvalue()


def _in_its_depth(values: np.ndarray, pixels: PixelMapping) -> np.ndarray:
    """16-bit integers are a deep image, as is any array beside deep images. Others are 8-bit."""
    if values.dtype == bool:
        return values * np.uint8(255)
    if values.dtype in (np.uint8, np.uint16, np.int16) or pixels.range:
        return values
    low, high = float(values.min()), float(values.max())
    # Whole floats above 1 are the levels of a dark image.
    are_shares = values.dtype.kind == "f" and (high <= 1 or (values % 1).any())
    top = 1 if are_shares and high < _ABOVE_ANY_NORMALISED else 255
    if not -_OVERSHOOT * max(1, high) <= low <= high <= (1 + _OVERSHOOT) * top:
        raise BadImageError(
            f"its values lie from {low:.3g} to {high:.3g}; give 0 to 255, floats of 0 to 1 that "
            "are not normalised, or 16-bit integers"
        )
    return np.rint(values * (255 / top)).clip(0, 255).astype(np.uint8)
