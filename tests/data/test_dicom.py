import imagecodecs
import numpy as np
import pytest
from pydicom import uid

from reap_ray import Classifier, InputError, adapt, open_images
from reap_ray.data.pixels.decoding import decode, decode_visible
from reap_ray.runs.data_summary import NEW_MAPPING
from tests.cli.test_commands import invoke
from tests.data.scans import deep, dicom, item, scene, window
from tests.support import write

GREY = scene(0, 1)[..., 0]
WIDE = GREY.astype(np.uint16)
HALVED = {"RescaleSlope": 0.5, "RescaleIntercept": -1000}


def shown(data, bands=None):
    return np.asarray(decode_visible(data, NEW_MAPPING.updated(bands=bands))).astype(int)


def enhanced(rescale, shows):
    return item(
        PixelValueTransformationSequence=[item(**rescale)], FrameVOILUTSequence=[item(**shows)]
    )


def lookup(table, bits):
    entry = item()
    entry.add_new("LUTDescriptor", "US", [len(table), 0, bits])
    entry.add_new("LUTData", "OW", table.astype("<u2").tobytes())
    return [entry]


@pytest.mark.parametrize(
    "data",
    [
        dicom(WIDE + 700, **window(700, 955)),
        dicom(WIDE + 700, WindowCenter=[828, 5], WindowWidth=[256, 9]),
        dicom(WIDE + 700, WindowCenter=827.5, WindowWidth=255, VOILUTFunction="LINEAR_EXACT"),
        dicom(deep(GREY, 16), bits=16, **window(0, 65535)),
        dicom(WIDE * 2 + 1800, **HALVED, **window(-100, 155)),
        dicom(GREY.astype(np.int16) - 300, **window(-300, -45)),
        dicom(955 - WIDE, "MONOCHROME1", **window(700, 955)),
        dicom(2310 - WIDE * 2, "MONOCHROME1", **HALVED, **window(-100, 155)),
        dicom(955 - WIDE, "MONOCHROME1", PresentationLUTShape="INVERSE", **window(700, 955)),
        dicom(255 - WIDE, VOILUTSequence=lookup(deep(np.arange(256)[::-1]), 12)),
        dicom(
            WIDE * 2 + 1800, SharedFunctionalGroupsSequence=[enhanced(HALVED, window(-100, 155))]
        ),
        dicom(deep(GREY), WindowCenter=None, WindowWidth=None, RescaleSlope=None),
        dicom(deep(GREY), WindowCenter=0, WindowWidth=0),
        dicom(deep(GREY), WindowCenter="9.5", WindowWidth=9).replace(b"9.5", b"9,5"),
        dicom(WIDE + 700, VOILUTSequence=[item()], **window(700, 955)),
        dicom(WIDE, VOILUTSequence=lookup(deep(np.arange(256)), 16)),
        dicom(deep(GREY), bare="implicit"),
        dicom(deep(GREY), bare="explicit"),
        dicom(deep(GREY))[128:],
        dicom(deep(GREY), codec=(uid.JPEGLSLossless, imagecodecs.jpegls_encode)),
        dicom(deep(GREY), codec=(uid.JPEGLosslessSV1, imagecodecs.ljpeg_encode)),
    ],
    ids=range(21),
)
def test_a_scan_looks_as_its_header_says(data):
    assert (shown(data)[..., 0] == GREY).all()


def test_12_bit_jpeg_and_a_sigmoid_window(caplog):
    def encode(values):
        return imagecodecs.jpeg8_encode(values, level=100, bitspersample=12)

    lossy = dicom(deep(GREY), codec=(uid.JPEGExtended12Bit, encode), **window(0, 4095))
    assert np.abs(shown(lossy)[..., 0] - GREY).max() <= 1 and not caplog.text
    curved = dicom(WIDE, WindowCenter=100, WindowWidth=80, VOILUTFunction="SIGMOID")
    expected = 255 / (1 + np.exp(-4 * (GREY - 100.0) / 80))
    assert np.abs(shown(curved)[..., 0] - expected).max() < 0.51


def test_each_frame_has_its_own_rescale_and_window():
    groups = [enhanced({}, window(0, 255)), enhanced(HALVED, window(-1000, -745))]
    data = dicom(np.stack([255 - WIDE, WIDE * 2]), PerFrameFunctionalGroupsSequence=groups)
    assert (shown(data, (1,))[..., 0] == 255 - GREY).all()
    assert (shown(data, (2,))[..., 0] == GREY).all()


def test_frames_are_never_colours_and_the_advice_takes_one():
    with pytest.raises(InputError, match="3 frames; PATH::bands=1 takes the first"):
        shown(dicom(np.stack([WIDE] * 3)))
    clip = dicom(np.stack([scene(0), scene(1)]), "RGB", 8)
    with pytest.raises(InputError, match="::bands=1,2,3 takes the first, ::bands=4,5,6 the second"):
        shown(clip)
    assert (shown(clip, (1, 2, 3)) == scene(0)).all() and (shown(clip, (4, 5, 6)) == scene(1)).all()


def scan(number, bits, has_window):
    shows = window(0, 2**bits - 1) if has_window else {}
    return dicom(deep(scene(number, 1)[..., 0], bits), bits=bits, **shows)


def write_scans(folder, depths, has_window, name="{}.dcm"):
    for n, bits in enumerate(depths):
        write(folder / "ab"[n % 2] / name.format(n), scan(n, bits, has_window))
    return folder


@pytest.mark.parametrize("has_window", [True, False])
@pytest.mark.parametrize("name", ["{}.dcm", "IM000{}", "1.2.840.{}"])
def test_machines_of_different_depths_agree(tmp_path, has_window, name):
    images = open_images(write_scans(tmp_path, [10, 12, 14, 16], has_window, name))
    found = {np.asarray(image)[..., 0].tobytes() for image in images.images(range(4))}
    assert found == {scene(n, 1).tobytes() for n in range(4)}


@pytest.mark.parametrize("has_window", [True, False])
def test_a_classifier_reads_another_machines_scans_alike(world, tmp_path, has_window):
    support = write_scans(tmp_path / "support", [10] * 4, has_window)
    invoke("data", "pack", support, tmp_path / "pack")
    adapt(tmp_path / "pack", world / "tiny.safetensors").save(tmp_path / "c")
    found = Classifier.load(tmp_path / "c").probabilities(
        [scan(7, b, has_window) for b in (10, 15)]
    )
    assert found[0] == pytest.approx(found[1], abs=1e-5)


def test_a_range_overrides_the_window_and_predict_refuses_what_it_would_blank(world, tmp_path):
    support = write_scans(tmp_path, [10] * 4, True)
    dimmer = open_images(f"{support}::range=0:2046")
    assert np.asarray(next(dimmer.images([0]))).max() in (127, 128)
    classifier = adapt(f"{support}::range=0:1023", world / "tiny.safetensors")
    with pytest.raises(InputError, match=r"from 9\d+ to .* the range 0:1023 would blank it"):
        classifier.predict(dicom(deep(GREY, 14) + 9000, bits=15, **window(0, 32767)))
    with pytest.raises(InputError, match="would blank it"):
        classifier.predict(scan(0, 15, True))


def test_hounsfield_units_are_alike_at_any_depth(tmp_path):
    for name, bits in (("a", 12), ("b", 16)):
        write(tmp_path / name / "0.dcm", dicom(WIDE * 8, bits=bits, Modality="CT"))
    assert len(set(open_images(tmp_path).table["digest"].to_pylist())) == 1


@pytest.mark.parametrize("shows", [window(2000, 3000), window(0, 65535)])
def test_a_window_that_misses_the_image_is_refused(shows):
    data = dicom(WIDE, **shows)
    with pytest.raises(InputError, match="its own window would blank it; set a ::range="):
        shown(data)
    assert np.asarray(decode(data)).max() <= 1
