import io
import struct
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from reap_ray import InputError, open_images
from reap_ray.common.location import Location
from reap_ray.data.address import Address
from reap_ray.data.opening import Opener
from reap_ray.data.packs.writing import write_pack
from reap_ray.data.pixels.decoding import decode, upright_rgb
from reap_ray.runs.data_summary import NEW_MAPPING, PixelMapping
from tests.data.scans import deep, dicom, scene, tiff
from tests.support import ROOT, encoded, picture, write


def write_set(folder, extension, encode, bands=3):
    for n in range(4):
        write(folder / "ab"[n % 2] / f"{n}.{extension}", encode(scene(n, bands).squeeze()))
    return folder


def thirteen_bands(values):
    return np.dstack([values[..., :1] * 0, values[..., ::-1], *[values] * 3])


def pixels_of(images):
    names = images.table["name"].to_pylist()
    return dict(zip(names, map(np.asarray, images.images(range(len(images)))), strict=True))


@pytest.mark.parametrize(
    ("extension", "bands", "encode", "options"),
    [
        ("png", 1, lambda v: encoded(Image.fromarray(deep(v))), ""),
        ("png", 3, lambda v: imagecodecs.png_encode(deep(v)), ""),
        ("png", 3, lambda v: imagecodecs.png_encode(v.astype(np.uint16) * 257), ""),
        ("png", 1, lambda v: encoded(Image.fromarray(v.astype(np.uint16))), ""),
        ("pgm", 1, lambda v: encoded(Image.fromarray(deep(v)), "PPM"), ""),
        ("jp2", 3, lambda v: imagecodecs.jpeg2k_encode(deep(v), level=0), ""),
        ("tif", 3, lambda v: tiff(deep(v), compression="lzw", byteorder=">"), ""),
        ("tif", 3, lambda v: tiff(v / 255), ""),
        ("tif", 1, lambda v: tiff(v.astype(np.float32)), ""),
        ("tif", 3, lambda v: tiff(deep(v).transpose(2, 0, 1), photometric="minisblack"), ""),
        ("tif", 3, lambda v: tiff(np.rot90(deep(v)), extratags=[(274, 3, 1, 6)]), ""),
        ("tif", 1, lambda v: tiff(v.astype(np.int16) * 4 - 500), "::range=-500:520"),
        ("tif", 3, lambda v: tiff(thirteen_bands(v), planarconfig="contig"), "::bands=4,3,2"),
        ("tif", 3, lambda v: tiff(thirteen_bands(v / 255).transpose(2, 0, 1)), "::bands=4,3,2"),
        ("png", 3, lambda v: encoded(Image.fromarray(v[..., ::-1])), "::bands=3,2,1"),
        ("dcm", 1, lambda v: dicom(deep(v)), ""),
        ("dcm", 1, lambda v: dicom(4095 - deep(v), "MONOCHROME1"), ""),
        (
            "dcm",
            1,
            lambda v: dicom(v.astype(np.uint16), RescaleSlope=2, RescaleIntercept=-1000),
            "::range=-1000:-490",
        ),
    ],
)
def test_deep_files_equal_their_8_bit_originals(tmp_path, extension, bands, encode, options):
    clean = write_set(tmp_path / "clean", "png", lambda v: encoded(Image.fromarray(v)), bands)
    read = open_images(f"{write_set(tmp_path / 'deep', extension, encode, bands)}{options}")
    assert (read.fingerprint, read.warnings) == (open_images(clean).fingerprint, ())
    assert all((found == scene(int(n[2]), bands)).all() for n, found in pixels_of(read).items())


@pytest.mark.parametrize("no_data", [np.nan, np.inf, -9999, -3.4e38, 65535])
@pytest.mark.parametrize("where", [np.s_[0, 0], np.s_[:16]])
def test_no_data_does_not_set_the_range(tmp_path, no_data, where):
    def encode(values):
        values = (values / 255).astype(np.float32)
        values[where] = no_data
        return tiff(values)

    images = open_images(write_set(tmp_path, "tif", encode, 1))
    assert images.pixels.range == (0, 1)
    assert (pixels_of(images)["a/0.tif"][16:] == scene(0, 1)[16:]).all()


def test_one_range_keeps_dark_images_dark_and_refuses_a_stray(tmp_path, caplog):
    for n in range(12):
        values = 1000 + scene(n, 1).squeeze().astype(np.uint16) * (1 + n % 2)
        write(tmp_path / ("dark", "bright")[n % 2] / f"{n}.tif", tiff(values))
    write(tmp_path / "bright" / "stray.tif", tiff(30_000 + scene(0, 1).astype(np.uint16) * 99))
    with pytest.raises(InputError, match=r"stray.tif: .* would blank it"):
        open_images(tmp_path)
    images = open_images(tmp_path, bad_images="skip")
    found = pixels_of(images)
    assert images.pixels.range == pytest.approx((1000, 1510), abs=5)
    assert 120 < found["dark/0.tif"].max() < 135 and found["bright/1.tif"].max() == 255
    assert images.pixels.as_options() in caplog.text
    stated = open_images(f"{tmp_path}{images.pixels.as_options()}", bad_images="skip")
    assert stated.fingerprint == images.fingerprint


@pytest.mark.parametrize(("usual", "odd"), [(16, 12), (12, 16), (10, 12)])
def test_an_image_of_another_depth_is_refused_unless_a_range_is_chosen(tmp_path, usual, odd):
    for n in range(12):
        write(
            tmp_path / "ab"[n % 2] / f"{n}.tif",
            tiff(deep(scene(n, 1)[..., 0], usual if n else odd)),
        )
    with pytest.raises(InputError, match=r"1 bad image.*\n.*0.tif: .*would blank it.*::range="):
        open_images(tmp_path)
    assert len(open_images(f"{tmp_path}::range=0:65535")) == 12


def test_negative_controls_are_kept(tmp_path):
    for n in range(8):
        values = 10 + scene(n, 1)[..., 0] * (0.1, 11)[n % 2]
        write(tmp_path / "ab"[n % 2] / f"{n}.tif", tiff(values.astype(np.uint16)))
    assert len(open_images(tmp_path)) == 8


def test_water_and_cloud_among_many_scenes_are_kept(tmp_path):
    for n in range(300):
        low, spread = {0: (150, 20), 1: (3000, 300)}.get(n, (400, 2000))
        values = low + (scene(n)[:4, :4] * (spread / 255)).astype(np.uint16)
        write(tmp_path / "ab"[n % 2] / f"{n}.tif", tiff(values, photometric="rgb"))
    assert len(open_images(tmp_path)) == 300


def test_a_pack_keeps_its_range_and_takes_another(tmp_path):
    folder = write_set(tmp_path / "d", "tif", lambda v: tiff(deep(v)))
    source = open_images(folder)
    write_pack(source, Location.of(tmp_path / "pack"))
    packed = open_images(tmp_path / "pack")
    assert packed.summary().stored()["pixels"]["range"] == [0, 4095]
    assert (pixels_of(packed)["a/0.tif"] == scene(0)).all()
    dimmer = open_images(f"{tmp_path}/pack::range=0:8190")
    alike = open_images(folder, pixels=NEW_MAPPING.updated(range=(0, 8190)))
    assert dimmer.fingerprint == alike.fingerprint != source.fingerprint


def test_a_format_1_pack_decodes_as_it_did():
    """The first release wrote it, so reading also checks each image against that one's pixels."""
    values = deep(scene(0, 1).squeeze())
    found = pixels_of(open_images(ROOT / "tests/runs/format1/deep-pack"))
    assert len(found) == 9
    assert (found["a/grey.png"][..., 0] == np.rint(values / 257)).all()
    assert (found["a/colour.png"] == deep(scene(1)) >> 8).all()
    assert (found["b/alpha.png"] == scene(2, 4)[..., :3]).all()


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (13, "", "13 bands.*::bands=4,3,2"),
        (4, "", "4 bands"),
        (13, "::bands=14", "asks for band 14"),
        (3, "::bands=0,1,2", "counted from 1"),
        (3, "::range=9:1", "::range=0:4095"),
    ],
)
def test_bands_and_ranges_are_never_guessed(tmp_path, count, options, message):
    write_set(tmp_path, "tif", lambda v: tiff(deep(v), planarconfig="contig"), count)
    with pytest.raises(InputError, match=message):
        open_images(f"{tmp_path}{options}")


def test_flat_images_get_a_warning(tmp_path, caplog):
    assert len(open_images(write_set(tmp_path, "tif", lambda v: tiff(v // 64), 1))) == 4
    assert "4 of 4 images are nearly flat" in caplog.text


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
@pytest.mark.parametrize("kind", ["RGBA", "LA", "P", "WEBP", "16 bits"])
def test_ink_on_a_transparent_background_stays_visible(ink, paper, kind):
    layer = np.full((8, 8, 4), ink, np.uint8)
    layer[..., 3] = np.eye(8) * 255
    image = Image.fromarray(layer)
    data = {
        "P": lambda: encoded(image.quantize()),
        "WEBP": lambda: encoded(image, "WEBP", lossless=True),
        "16 bits": lambda: imagecodecs.png_encode(layer.astype(np.uint16) * 257),
    }.get(kind, lambda: encoded(image.convert(kind)))()
    expected = np.where(np.eye(8), ink, paper)[..., None]
    assert (np.asarray(decode(data)) == expected).all()
    assert (np.asarray(upright_rgb(image)) == expected).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_bad_exif_spares_the_pixels(format):
    image = picture(0, 0).resize((40, 20))
    plain = decode(encoded(image, format))
    turn = struct.pack(">HHIHH", 274, 3, 1, 6, 0)
    resolution_as_text = struct.pack(">HHI4s", 282, 2, 4, b"300")
    start = b"Exif\0\0MM\0*\0\0\0\x08"
    mistyped = start + b"\0\2" + turn + resolution_as_text + bytes(4)
    turned = decode(encoded(image, format, exif=mistyped))
    assert turned.tobytes() == plain.rotate(-90, expand=True).tobytes()
    assert upright_rgb(turned).size == (20, 40)
    for block in (b"Exif\0\0nonsense here", start + b"\xff\xff", start[:9]):
        assert decode(encoded(image, format, exif=block)).tobytes() == plain.tobytes()


def heic(image):
    buffer = io.BytesIO()
    pillow_heif.from_pillow(image).save(buffer, quality=95)
    return buffer.getvalue()


def test_phone_formats(tmp_path):
    image = picture(0, 0, noise=0, size=64)
    write(tmp_path / "a/IMG_1.HEIC", heic(image))
    write(tmp_path / "b/web.avif", encoded(image, "AVIF", quality=95))
    found = pixels_of(open_images(tmp_path))
    errors = [np.abs(each - np.asarray(image, float)).mean() for each in found.values()]
    assert len(errors) == 2 and max(errors) < 3


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    write(tmp_path / "a/1.heic", heic(picture(0, 0)))
    write(tmp_path / "a/2.dcm", dicom(deep(scene(0, 1).squeeze())))
    write(tmp_path / "b/3.png", picture(0, 0))
    for module in ("pillow_heif", "pydicom"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(
        InputError, match=r"(?s)1.heic.*install pillow-heif.*2.dcm.*install pydicom"
    ):
        open_images(tmp_path)
    assert "No class was made of a" in open_images(tmp_path, bad_images="skip").warnings[0]


def test_an_address_drops_its_pixel_options_and_still_opens(world):
    address = Address.parse(f"{world}/target::bands=1::level=1::range=0:9").without_pixel_options()
    assert address == Address.parse(f"{world}/target::level=1")
    assert Opener().open(address).pixels == NEW_MAPPING


@pytest.mark.parametrize(
    ("stored", "edition"), [(None, 1), ({"first_release": True}, 1), ({}, 2), ({"edition": 3}, 3)]
)
def test_a_stored_mapping_keeps_its_edition_when_stored_again(stored, edition):
    assert PixelMapping.model_validate(stored).stored() == {"edition": edition}
