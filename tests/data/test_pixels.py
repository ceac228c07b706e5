import io
import struct
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image

from reap_ray import InputError, open_images
from reap_ray.common.location import Location
from reap_ray.data.decoding import decode, upright_rgb
from reap_ray.data.packing import write_pack
from reap_ray.runs.data_summary import PixelMapping
from tests.support import ROOT, encoded, picture, write


def scene(number, bands=3):
    """8-bit values that reach from black to white."""
    return np.random.default_rng(number).integers(0, 256, (24, 32, bands), np.uint8)


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def dicom(values, photometric="MONOCHROME2", **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, photometric, 12)
    dataset.update(elements)
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def twelve_bit(values):
    return np.rint(values * (4095 / 255)).astype(np.uint16)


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
        ("png", 1, lambda v: encoded(Image.fromarray(twelve_bit(v))), ""),
        ("png", 3, lambda v: imagecodecs.png_encode(twelve_bit(v)), ""),
        ("png", 3, lambda v: imagecodecs.png_encode(v.astype(np.uint16) * 257), ""),
        ("png", 1, lambda v: encoded(Image.fromarray(v.astype(np.uint16))), ""),
        ("pgm", 1, lambda v: encoded(Image.fromarray(twelve_bit(v)), "PPM"), ""),
        ("jp2", 3, lambda v: imagecodecs.jpeg2k_encode(twelve_bit(v), level=0), ""),
        ("tif", 3, lambda v: tiff(twelve_bit(v), compression="lzw", byteorder=">"), ""),
        ("tif", 3, lambda v: tiff(v / 255), ""),
        ("tif", 1, lambda v: tiff(v.astype(np.float32)), ""),
        ("tif", 3, lambda v: tiff(twelve_bit(v).transpose(2, 0, 1), photometric="minisblack"), ""),
        ("tif", 3, lambda v: tiff(np.rot90(twelve_bit(v)), extratags=[(274, 3, 1, 6)]), ""),
        ("tif", 1, lambda v: tiff(v.astype(np.int16) * 4 - 500), "::range=-500:520"),
        ("tif", 3, lambda v: tiff(thirteen_bands(v), planarconfig="contig"), "::bands=4,3,2"),
        ("tif", 3, lambda v: tiff(thirteen_bands(v / 255).transpose(2, 0, 1)), "::bands=4,3,2"),
        ("png", 3, lambda v: encoded(Image.fromarray(v[..., ::-1])), "::bands=3,2,1"),
        ("dcm", 1, lambda v: dicom(twelve_bit(v)), ""),
        ("dcm", 1, lambda v: dicom(4095 - twelve_bit(v), "MONOCHROME1"), ""),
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
    deep = open_images(f"{write_set(tmp_path / 'deep', extension, encode, bands)}{options}")
    assert (deep.fingerprint, deep.warnings) == (open_images(clean).fingerprint, ())
    assert all((found == scene(int(n[2]), bands)).all() for n, found in pixels_of(deep).items())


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


def test_one_range_keeps_dark_images_dark_and_ignores_a_stray(tmp_path, caplog):
    for n in range(12):
        values = 1000 + scene(n, 1).squeeze().astype(np.uint16) * (1 + n % 2)
        write(tmp_path / ("dark", "bright")[n % 2] / f"{n}.tif", tiff(values))
    write(tmp_path / "bright" / "stray.tif", tiff(30_000 + scene(0, 1).astype(np.uint16) * 99))
    images = open_images(tmp_path)
    found = pixels_of(images)
    assert images.pixels.range == pytest.approx((1000, 1510), abs=5)
    assert 120 < found["dark/0.tif"].max() < 135 and found["bright/1.tif"].max() == 255
    assert images.pixels.as_options() in caplog.text and "stray.tif" in images.warnings[0]
    assert open_images(f"{tmp_path}{images.pixels.as_options()}").fingerprint == images.fingerprint


def test_a_pack_keeps_its_range_and_takes_another(tmp_path):
    folder = write_set(tmp_path / "d", "tif", lambda v: tiff(twelve_bit(v)))
    source = open_images(folder)
    write_pack(source, Location.of(tmp_path / "pack"))
    packed = open_images(tmp_path / "pack")
    assert packed.summary().stored()["pixels"] == {"range": [0, 4095]}
    assert (pixels_of(packed)["a/0.tif"] == scene(0)).all()
    dimmer = open_images(f"{tmp_path}/pack::range=0:8190")
    alike = open_images(folder, pixels=PixelMapping(range=(0, 8190)))
    assert dimmer.fingerprint == alike.fingerprint != source.fingerprint


def test_a_format_1_pack_decodes_as_it_did():
    """The first release wrote it, so reading also checks each image against that one's pixels."""
    values = twelve_bit(scene(0, 1).squeeze())
    found = pixels_of(open_images(ROOT / "tests/runs/format1/deep-pack"))
    assert len(found) == 9
    assert (found["a/grey.png"][..., 0] == np.rint(values / 257)).all()
    assert (found["a/colour.png"] == twelve_bit(scene(1)) >> 8).all()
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
    write_set(tmp_path, "tif", lambda v: tiff(twelve_bit(v), planarconfig="contig"), count)
    with pytest.raises(InputError, match=message):
        open_images(f"{tmp_path}{options}")


@pytest.mark.parametrize(
    ("encode", "warning"),
    [
        (lambda v: tiff(v // 64), "4 of 4 images are nearly flat"),
        (lambda v: tiff(np.stack([v] * 5)), "Only the first page"),
    ],
)
def test_doubtful_pixels_get_a_warning(tmp_path, caplog, encode, warning):
    assert len(open_images(write_set(tmp_path, "tif", encode, 1))) == 4
    assert warning in caplog.text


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
    write(tmp_path / "a/2.dcm", dicom(twelve_bit(scene(0, 1).squeeze())))
    write(tmp_path / "b/3.png", picture(0, 0))
    for module in ("pillow_heif", "pydicom"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r"(?s)1.heic.*reap-ray\[heic\].*2.dcm.*reap-ray\[dicom\]"):
        open_images(tmp_path)
    assert "No class was made of a" in open_images(tmp_path, bad_images="skip").warnings[0]
