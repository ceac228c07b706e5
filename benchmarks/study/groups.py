"""The table of near copies in docs/results.md.

python -m benchmarks.study.groups DATA
"""

import io
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance

from benchmarks.study.readouts import DEV
from reap_ray import adapt, open_images
from reap_ray.classifier.building.gathering import gather
from reap_ray.data.image_set import ImageSet

_DRAWS, _TESTED = 2, 10
_SETTINGS = {"backbone.image_size": 112, "eval.precision": "float32"}


def near_copy(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Turned by up to 4°, cropped by up to 8% a side, and a tenth lighter or darker."""
    left, top, right, bottom = rng.uniform(0, 0.08, 4) * (2 * image.size)
    turned = image.rotate(rng.uniform(-4, 4), Image.Resampling.BILINEAR)
    cropped = turned.crop((left, top, image.width - right, image.height - bottom))
    lit = ImageEnhance.Brightness(cropped).enhance(rng.uniform(0.9, 1.1))
    lit.save(file := io.BytesIO(), "JPEG", quality=85)
    return Image.open(file)


def write(images: ImageSet, rows: np.ndarray, copies: int, folder: Path) -> Path:
    for row, image in zip(rows.tolist(), images.images(rows.tolist()), strict=True):
        (home := folder / images.classes[images.labels[row]]).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            made = near_copy(image, np.random.default_rng([row, copy])) if copy else image
            made.save(home / f"{row}-{copy}.png")
    return folder


def draws(images: ImageSet, scratch: Path) -> Iterator[dict[str, float]]:
    for draw in range(_DRAWS):
        rng, folder = np.random.default_rng(draw), scratch / str(draw)
        by_class = (np.flatnonzero(images.labels == way) for way in range(len(images.counts)))
        rows = np.stack([rng.permutation(each)[: 2 + _TESTED] for each in by_class])
        support = write(images, rows[:, :2].ravel(), 4, folder / "two")
        made = adapt(support, "facebook/dinov2-small", settings=_SETTINGS)
        card = made.score(write(images, rows[:, 2:].ravel(), 1, folder / "test"))
        held = made.details["held_out"]
        assert held
        _, one = gather(open_images(write(images, rows[:, 0], 4, folder / "one")))
        _, plain = gather(open_images(write(images, rows[:, :5].ravel(), 1, folder / "five")))
        yield {
            "truth": card.accuracy,
            "estimate": held["accuracy"],
            "covers": 100 * (held["interval"][0] <= card.accuracy <= held["interval"][1]),
            "calibration error": card.calibration_error,
            "groups, of two": sum(made.details["groups"].values()) / len(rows),
            "groups, of one": len(one.groups.unique()) / len(rows),
            "groups, of five plain images": len(plain.groups.unique()) / len(rows),
        }


def main(data: str) -> None:
    rows = []
    for name in DEV:
        with tempfile.TemporaryDirectory() as scratch:
            rows += [
                {"set": name} | row for row in draws(open_images(Path(data, name)), Path(scratch))
            ]
    by_set = pd.DataFrame(rows).groupby("set", sort=False).mean()
    by_set.loc["mean"] = by_set.mean()
    print(by_set.to_csv(float_format="%.2f"))


if __name__ == "__main__":
    main(*sys.argv[1:])
