"""An image's values as the file holds them, of any depth and with any number of bands."""

from dataclasses import dataclass, replace

import numpy as np

from reap_ray.common.errors import InputError

MAX_PIXELS = 150_000_000
MAX_SIDE = 100_000
"""Resizing takes memory for each row and column, however few pixels they hold."""
MAX_VALUES = 4 * MAX_PIXELS


class BadImageError(InputError):
    """The message is the reason, without the file's name."""


def check_size(width: int, height: int, bands: int = 1) -> None:
    """From the header, before anything is decompressed."""
    if (pixels := width * height) > MAX_PIXELS:
        raise BadImageError(f"over the limit of {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_SIDE:
        raise BadImageError(f"over the limit of {MAX_SIDE:,} pixels a side")
    if pixels * bands > MAX_VALUES:
        raise BadImageError(f"over the limit of {MAX_VALUES:,} values in all its bands")


@dataclass(frozen=True)
class Raster:
    values: np.ndarray
    """[height, width, bands]"""
    orientation: object = None
    """As EXIF numbers it."""
    alpha: np.ndarray | None = None
    """uint8 [height, width]"""

    @classmethod
    def of(
        cls, values: np.ndarray, orientation: object = None, has_alpha: bool = False
    ) -> "Raster":
        """With `has_alpha`, the last band is split off if it holds opacities."""
        values = np.atleast_3d(values)
        if values.dtype.kind not in "buif" or not values.size:
            raise BadImageError(f"holds no real numbers, but {values.size} of {values.dtype}")
        opaque = np.iinfo(values.dtype).max if values.dtype.kind in "ui" else 1
        # Writers tag any fourth band as alpha, though it is often near infrared.
        if has_alpha and values.shape[2] in (2, 4) and values[..., -1].max() == opaque:
            alpha = np.rint(values[..., -1].clip(0) * (255 / opaque)).astype(np.uint8)
            return cls(values[..., :-1], orientation, alpha)
        return cls(values, orientation)

    def with_bands(self, bands: tuple[int, ...] | None) -> "Raster":
        count = self.values.shape[2]
        if bands is None:
            if count in (1, 3):
                return self
            raise BadImageError(
                f"has {count} bands or frames; choose one or three, as in PATH::bands="
                f"{'4,3,2' if count > 3 else '1'}"
            )
        if max(bands) > count:
            raise BadImageError(f"has {count} band(s), and ::bands= asks for band {max(bands)}")
        return replace(self, values=self.values[..., [band - 1 for band in bands]])
