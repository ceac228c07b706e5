import io

import numpy as np
import pytest
from PIL import Image

from reap_ray import InputError
from reap_ray.data.pixels.decoding import decode
from reap_ray.runs.data_summary import NEW_MAPPING
from tests.data.scans import deep, pages, scene, tiff
from tests.support import encoded

RGB = scene(0)
BANDS = list(RGB.transpose(2, 0, 1))
ALPHA = {"photometric": "rgb", "extrasamples": [2]}


def shown(data, bands=None):
    return np.asarray(decode(data, NEW_MAPPING.updated(bands=bands)))


def by_pillow(first, *others):
    return encoded(first, "TIFF", save_all=True, append_images=others)


@pytest.mark.parametrize("as_stored", [np.copy, lambda v: v.astype(np.uint16) * 257])
@pytest.mark.parametrize("tag", [0, 1, 2])
def test_infrared_is_no_transparency(as_stored, tag):
    values = scene(0, 4)
    values[0, :2, 3] = 0, 255
    data = tiff(as_stored(values), photometric="rgb", extrasamples=[tag])
    with pytest.raises(InputError, match=r"4 bands.*::bands=1,2,3"):
        shown(data)
    assert (shown(data, (1, 2, 3)) == values[..., :3]).all()
    assert (shown(data, (4, 1, 2)) == values[..., [3, 0, 1]]).all()


def test_a_fourth_band_of_one_value_is_padding():
    assert (shown(tiff(np.dstack([RGB, RGB[..., 0] * 0 + 254]), **ALPHA)) == RGB).all()


def test_a_thumbnail_may_come_first():
    assert (shown(pages((RGB[::4, ::4], {"subfiletype": 1}), RGB)) == RGB).all()


def test_imagejs_stacks():
    green = np.outer([0, 1, 0], np.arange(256) * 256).astype(np.uint16)
    channels = tiff(np.stack(BANDS), imagej=True, colormap=green, metadata={"axes": "CYX"})
    assert (shown(channels) == RGB).all()
    with pytest.raises(InputError, match="3 pages; PATH::bands=1 takes"):
        shown(tiff(np.stack(BANDS), imagej=True, metadata={"axes": "TYX"}))


def test_a_band_that_is_empty_or_full_is_transparency():
    values = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
    values[:4, :, 3], values[4, :, 3] = 0, 128
    found = shown(tiff(values, **ALPHA))
    assert (found[:4] == 255).all() and (found[5:] == RGB[5:]).all()


@pytest.mark.parametrize(
    "data",
    [pages(*BANDS), pages(*map(deep, BANDS)), by_pillow(*map(Image.fromarray, BANDS))],
    ids=["8 bits", "12 bits", "pillow"],
)
def test_three_appended_pages_are_colours(data):
    assert (shown(data) == RGB).all()


@pytest.mark.parametrize(
    ("data", "advice", "second", "expected"),
    [
        (pages(*BANDS[:2]), "1", (2,), RGB[..., 1:2]),
        (pages(deep(BANDS[0]), deep(BANDS[1])[:20]), "1", (2,), RGB[:20, :, 1:2]),
        (
            by_pillow(*map(Image.fromarray, (BANDS[0], BANDS[1][::2, ::2]))),
            "1",
            (2,),
            RGB[::2, ::2, 1:2],
        ),
        (pages(scene(1), RGB), "1,2,3", (4, 5, 6), RGB),
        (
            by_pillow(*(Image.fromarray(b > 99) for b in BANDS[:2])),
            "1",
            (2,),
            255 * (RGB[..., 1:2] > 99),
        ),
    ],
    ids=["grey", "of two sizes", "of half the size", "colour", "fax"],
)
def test_no_page_vanishes(data, advice, second, expected):
    with pytest.raises(InputError, match=f"2 pages; PATH::bands={advice} takes the first"):
        shown(data)
    assert (shown(data, second) == expected).all()


@pytest.mark.parametrize("as_stored", [np.copy, deep])
@pytest.mark.parametrize("metadata", [None, {}])
def test_overviews_and_masks_are_no_pages(as_stored, metadata):
    tiled = {"tile": (16, 16), "compression": "zlib", "metadata": metadata}
    values, mask = as_stored(RGB), {"photometric": "mask", "subfiletype": 4, "metadata": metadata}
    overviews = [(values[::step, ::step], tiled | {"subfiletype": 1}) for step in (2, 4)]
    data = pages((values, tiled), (np.ones(RGB.shape[:2], bool), mask), *overviews)
    assert (shown(data) == RGB).all()
    assert (shown(data, (3, 2, 1)) == RGB[..., ::-1]).all()
    assert as_stored is deep or Image.open(io.BytesIO(data)).is_animated
