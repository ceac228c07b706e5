"""The fixed views of an image whose features are averaged."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from reap_ray.data.loading.transforms import centre_crop, stack


@dataclass(frozen=True)
class View:
    name: str
    transpose: Image.Transpose | None = None
    whole: bool = False
    """The whole image, in place of the centre crop."""

    def of(self, image: Image.Image, size: int) -> Image.Image:
        if self.whole:
            square = image.resize((size, size), Image.Resampling.BILINEAR)
        else:
            square = centre_crop(image, size)
        return square if self.transpose is None else square.transpose(self.transpose)


CENTRE = View("centre")
VIEWS = {
    "centre": (CENTRE,),
    "whole": (CENTRE, View("whole", whole=True)),
    "flip": (CENTRE, View("mirror", Image.Transpose.FLIP_LEFT_RIGHT)),
    "wide": (CENTRE, View("whole mirror", Image.Transpose.FLIP_LEFT_RIGHT, whole=True)),
    "turns": (
        CENTRE,
        View("quarter turn", Image.Transpose.ROTATE_90),
        View("half turn", Image.Transpose.ROTATE_180),
        View("three-quarter turn", Image.Transpose.ROTATE_270),
    ),
}


def squares_of(image: Image.Image, views: Sequence[View], size: int) -> list[Image.Image]:
    return [view.of(image, size) for view in views]


def stack_views(squares: Sequence[Sequence[Image.Image]]) -> list[Tensor]:
    """From each image's squares to each view's uint8 [images, 3, size, size]."""
    return [stack(of_view) for of_view in zip(*squares, strict=True)]
