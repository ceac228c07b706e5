"""An image's values as the file holds them, of any depth and with any number of bands."""

from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType

import numpy as np

from reap_ray.common.errors import InputError
from reap_ray.migrations.pixels import Rule
from reap_ray.runs.data_summary import PixelMapping

ORIENTATION_TAG = 274
MAX_PIXELS = 150_000_000
MAX_SIDE = 100_000
"""Resizing takes memory for each row and column, however few pixels they hold."""
MAX_VALUES = 4 * MAX_PIXELS
_NEARLY_ALL = 0.85


class BadImageError(InputError):
    """The message is the reason, without the file's name."""


def import_extra(module: str, package: str, file_type: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise BadImageError(f"reading {file_type} needs a package: pip install {package}") from None


def check_size(width: int, height: int, bands: int = 1) -> None:
    """From the header, before anything is decompressed."""
    if (pixels := width * height) > MAX_PIXELS:
        raise BadImageError(f"over the limit of {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_SIDE:
        raise BadImageError(f"over the limit of {MAX_SIDE:,} pixels a side")
    if pixels * bands > MAX_VALUES:
        raise BadImageError(f"over the limit of {MAX_VALUES:,} values in all its bands")


def chosen_bands(count: int, bands: tuple[int, ...] | None, starts_with_rgb: bool) -> list[int]:
    """Counted from 0. One band is grey and three are RGB; any other count needs a choice."""
    if bands is None and count not in (1, 3):
        example = "1,2,3" if starts_with_rgb or count == 4 else "4,3,2" if count > 4 else "1"
        raise BadImageError(f"has {count} bands; choose one or three, as in PATH::bands={example}")
    if bands and max(bands) > count:
        raise BadImageError(f"has {count} band(s), and ::bands= asks for band {max(bands)}")
    return [band - 1 for band in bands] if bands else list(range(count))


def several_pictures(count: int, unit: str, is_colour: bool) -> BadImageError:
    first, second = ("1,2,3", "4,5,6") if is_colour else ("1", "2")
    return BadImageError(
        f"has {count} {unit}s; PATH::bands={first} takes the first, ::bands={second} the second, "
        "and so on"
    )


@dataclass(frozen=True)
class Raster:
    values: np.ndarray
    """[height, width, bands]"""
    orientation: object = None
    """As EXIF numbers it."""
    alpha: np.ndarray | None = None
    """uint8 [height, width]"""
    is_windowed: bool = False
    """The file's own window has put black at 0 and white at 1."""
    bits: int | None = None
    """The detector's depth, where the values have no unit but that."""

    @classmethod
    def of(cls, values: np.ndarray, orientation: object = None) -> "Raster":
        values = np.atleast_3d(values)
        if values.dtype.kind not in "buif" or not values.size:
            raise BadImageError(f"holds no real numbers, but {values.size} of {values.dtype}")
        return cls(values, orientation)

    @property
    def needs_range(self) -> bool:
        return self.values.dtype != np.uint8 and not self.is_windowed

    def with_alpha(self, mapping: PixelMapping, is_certain: bool = True) -> "Raster":
        """Its second or fourth band as opacities. TIFF writers also tag near infrared so."""
        if mapping.bands or self.values.shape[2] not in (2, 4):
            return self
        opaque = np.iinfo(self.values.dtype).max if self.values.dtype.kind in "ui" else 1
        band = self.values[..., -1]
        if not mapping.follows(Rule.DOUBTFUL_ALPHA):
            is_alpha = band.max() == opaque
        else:
            is_alpha = is_certain or ((band == 0) | (band == opaque)).mean() >= _NEARLY_ALL
        if not is_alpha:
            return self
        alpha = np.rint(band.clip(0) * (255 / opaque)).astype(np.uint8)
        return replace(self, values=self.values[..., :-1], alpha=alpha)

    def without_padding(self) -> "Raster":
        """A fourth band of one value holds nothing."""
        is_padded = self.values.shape[2] == 4 and not np.ptp(self.values[..., 3])
        return replace(self, values=self.values[..., :3]) if is_padded else self

    def with_bands(self, bands: tuple[int, ...] | None, starts_with_rgb: bool = False) -> "Raster":
        chosen = chosen_bands(self.values.shape[2], bands, starts_with_rgb)
        return replace(self, values=self.values[..., chosen]) if bands else self
