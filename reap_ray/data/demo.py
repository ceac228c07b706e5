"""Two small built-in data sets, so that a first run needs no download but the weights."""

import io
import math
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.common.seal import is_sealed_and_whole, write_seal

PREFIX = "demo:"
_SIDE = 64
_PER_CLASS = 40


def _shapes(corner_counts: range) -> Iterator[tuple[str, Image.Image]]:
    """Polygons and stars of random colour, size and angle."""
    for corners in corner_counts:
        for kind, dent in (("polygon", math.cos(math.pi / corners)), ("star", 0.3)):
            rng = np.random.default_rng([corners, len(kind)])
            for _ in range(_PER_CLASS):
                image = Image.new("RGB", (_SIDE, _SIDE), tuple(rng.integers(0, 110, 3).tolist()))
                angles = rng.uniform(0, math.tau) + np.arange(2 * corners) * math.pi / corners
                radii = rng.uniform(0.3, 0.42) * _SIDE * np.tile([1, dent], corners)
                points = radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
                points += _SIDE / 2 + rng.uniform(-3, 3, 2)
                colour = tuple(rng.integers(140, 256, 3).tolist())
                ImageDraw.Draw(image).polygon(points.ravel().tolist(), fill=colour)
                yield f"{kind}-{corners}", image


def _digits() -> Iterator[tuple[str, Image.Image]]:
    """scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak, 1998)."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for digit in range(10):
        for pixels in digits.images[digits.target == digit][:_PER_CLASS]:
            yield str(digit), Image.fromarray((pixels * 255 / 16).astype(np.uint8))


def write_demo(name: str, cache: Location) -> Location:
    makers = {
        "demo:shapes": lambda: _shapes(range(3, 7)),
        "demo:shapes-val": lambda: _shapes(range(7, 10)),
        "demo:digits": _digits,
    }
    if name not in makers:
        raise InputError(f"There is no {name}. The demo sets are {', '.join(makers)}.")
    folder = cache / "demo" / name.removeprefix(PREFIX)
    if not is_sealed_and_whole(folder):
        for number, (class_name, image) in enumerate(makers[name]()):
            buffer = io.BytesIO()
            image.save(buffer, format="PNG")
            (folder / class_name / f"{number:04d}.png").write_bytes(buffer.getvalue())
        write_seal(folder, folder.file_sizes())
    return folder
