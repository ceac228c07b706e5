import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from reap_ray import InputError, open_images
from reap_ray.common.location import Location
from reap_ray.data import scan
from reap_ray.data.inspection import describe
from reap_ray.data.loading.batches import load_crops
from reap_ray.data.loading.transforms import Augmentation, Strength, augment, centre_crop
from reap_ray.data.mini_imagenet import CLASS_LISTS
from reap_ray.data.packs import parquet_shards
from reap_ray.data.packs.writing import write_pack
from reap_ray.data.pixels.decoding import decode, read_pixels
from reap_ray.data.preparation import prepare
from tests.support import encoded, picture, write, write_classes


def test_a_messy_copy_equals_a_clean_one(tmp_path):
    grey, palette = picture(0, 0).convert("L"), picture(0, 1).quantize(16)
    exif = Image.Exif()
    exif[0x0112] = 6
    plain = [picture(1, n) for n in range(5)]
    messy = {
        "é, b/grey.PNG": (grey, encoded(grey)),
        "é, b/palette.Gif": (palette, encoded(palette, "GIF")),
        "é, b/16 bit.png": (
            grey.rotate(90),
            encoded(Image.fromarray(np.asarray(grey.rotate(90)).astype(np.uint16) * 257)),
        ),
        "c/alpha.png": (plain[0], encoded(plain[0].convert("RGBA"))),
        "c/cmyk.TIFF": (plain[1], encoded(plain[1].convert("CMYK"), "TIFF")),
        "c/a,b.webp": (plain[2], encoded(plain[2], "WEBP", lossless=True)),
        "c/turned.png": (plain[3], encoded(plain[3].rotate(90), exif=exif)),
        "c/really a png.jpg": (plain[4], encoded(plain[4])),
    }
    for n, (name, (image, data)) in enumerate(messy.items()):
        write(tmp_path / "clean" / name.split("/")[0] / f"{n}.png", image.convert("RGB"))
        write(tmp_path / "messy" / unicodedata.normalize("NFD", name), data)
    for litter in (".DS_Store", "__MACOSX/c/x.png", "c/._x.png", "c/.ipynb_checkpoints/x.png"):
        write(tmp_path / "messy" / litter, b"litter")
    (tmp_path / "messy" / "c").rename(tmp_path / "elsewhere")
    (tmp_path / "messy" / "c").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "loop").symlink_to(tmp_path / "messy")

    clean, found = open_images(tmp_path / "clean"), open_images(tmp_path / "messy")
    assert (found.counts, found.fingerprint, found.skipped) == (clean.counts, clean.fingerprint, ())
    assert torch.equal(load_crops(found, range(8), 32), load_crops(clean, range(8), 32))


def test_bad_images_are_named_and_can_be_skipped(tmp_path):
    folder = write_classes(tmp_path, [0, 1], 2) / "class00"
    write(folder / "empty.png", b"")
    write(folder / "cut.jpg", encoded(picture(0, 9), "JPEG")[:-200])
    write(folder / "text.png", "hello")
    (folder / "gone.png").symlink_to(tmp_path / "nothing")
    with pytest.raises(InputError) as caught:
        open_images(tmp_path)
    for part in ("empty.png: empty", "cut.jpg: truncated", "text.png: not a", "gone.png: missing"):
        assert part in str(caught.value)
    summary = open_images(tmp_path, bad_images="skip").summary()
    assert (summary.images, summary.bad_images_skipped) == (4, 4)


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_huge_images_are_refused_from_their_header(side):
    data = bytearray(encoded(picture(0, 0)))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="150,000,000 pixels"):
        decode(bytes(data))


def test_the_scan_rereads_only_what_changed(tmp_path, monkeypatch):
    before = open_images(write_classes(tmp_path, [0, 1], 3)).fingerprint
    decoded = []
    monkeypatch.setattr(
        scan, "read_pixels", lambda *args: decoded.append(args) or read_pixels(*args)
    )
    write(tmp_path / "class00" / "0-0.png", picture(7, 7))
    assert open_images(tmp_path).fingerprint != before
    assert len(decoded) == 1


@pytest.mark.parametrize("size", [32, 112, 224])
def test_the_evaluation_crop_is_torchvisions(size):
    image = picture(0, 0).resize((90, 60))
    expected = v2.CenterCrop(size)(v2.Resize([int(1.15 * size)] * 2)(image))
    assert centre_crop(image, size).tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(40, 40), (1, 1), (500, 2)])
def test_augmentation_follows_its_generator(shape):
    image = picture(0, 0).resize(shape)
    first, again, other = (
        augment(image, 32, np.random.default_rng(s), Strength()) for s in (0, 0, 1)
    )
    assert first.size == (32, 32) and first.tobytes() == again.tobytes() != other.tobytes()


def test_a_weak_augmentation_keeps_sides_colours_and_most_of_the_image():
    weak = Strength(least_crop=0.6, jitter=0, mirror=False)
    drawn = [Augmentation.draw(100, 100, np.random.default_rng(n), weak) for n in range(50)]
    assert {(each.flips, each.jitter) for each in drawn} == {(False, (1, 1, 1))}
    assert 0.59 < min(np.prod(each.crop_size) for each in drawn) / 100**2 < 0.65


def test_a_pack_equals_its_source_after_a_move(tmp_path, target, monkeypatch):
    monkeypatch.setattr(parquet_shards, "SHARD_BYTES", 50_000)
    write_pack(target, Location.of(tmp_path / "pack"))
    moved = shutil.move(tmp_path / "pack", tmp_path / "moved")
    packed = open_images(moved)
    assert (packed.fingerprint, packed.counts) == (target.fingerprint, target.counts)
    assert all(packed.encoded(i) == target.encoded(i) for i in range(len(target)))
    files = sorted(moved.glob("reap-shard-*"))
    assert len(files) > 2 and sum(pq.read_table(file).num_rows for file in files) == len(target)

    write(files[0], files[0].read_bytes()[:-5])
    with pytest.raises(InputError, match="missing or truncated"):
        open_images(moved)
    (moved / "reap-pack.json").unlink()
    with pytest.raises(InputError, match="unfinished pack"):
        open_images(moved)
    write_pack(target, Location.of(moved))
    assert open_images(moved).fingerprint == target.fingerprint


def test_packing_overwrites_nothing(tmp_path, target, source):
    write(tmp_path / "mine" / "notes.txt", "keep")
    write_pack(source, Location.of(tmp_path / "pack"))
    for folder in ("mine", "pack"):
        with pytest.raises(InputError, match="already"):
            write_pack(target, Location.of(tmp_path / folder))


def test_prepare_cuts_mini_imagenet_and_checks_the_counts(tmp_path):
    for n, name in enumerate(name for names in CLASS_LISTS.values() for name in names):
        for number, split in enumerate(["train", "test"]):
            write(tmp_path / "download" / split / name / "0.png", picture(n, number, size=8))
    arguments = ("miniimagenet", str(tmp_path / "download"), Location.of(tmp_path / "root"), "stop")
    with pytest.raises(InputError, match=r"128 images in 64 classes.*38,400"):
        prepare(*arguments, any_count=False)
    assert not (tmp_path / "root").exists()
    prepare(*arguments, any_count=True)
    for split in ("base", "val"):
        images = open_images(f"miniImageNet/{split}", root=str(tmp_path / "root"))
        assert images.classes == sorted(CLASS_LISTS[f"mini-{split}"])
        assert images.summary().resolution == "8x8"


def test_inspection_finds_duplicates_and_episode_sizes(tmp_path):
    write(write_classes(tmp_path, range(5), 17) / "class01" / "copy.png", picture(0, 0))
    found = describe(open_images(tmp_path))
    assert found["duplicates"] == [["class00/0-0.png", "class01/copy.png"]]
    assert found["episodes"]["max_shots_at_5_ways_15_queries"] == 2
