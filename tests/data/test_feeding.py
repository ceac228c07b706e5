import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from reap_ray import InputError, open_images
from reap_ray.common.location import Location
from reap_ray.data import image_set
from reap_ray.data.loading.device_augmentation import augment_crops, cut_out, gather_crops
from reap_ray.data.loading.transforms import Augmentation, Strength, stack
from reap_ray.data.packs.reading import verify_pack
from reap_ray.data.packs.shrinking import Shrinking
from reap_ray.data.packs.writing import write_pack
from reap_ray.data.pixels.decoding import decode
from reap_ray.migrations.packs import upgraded_index
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches
from tests.cli.test_commands import invoke
from tests.support import encoded, picture, write

CPU = torch.device("cpu")


def photo(label, number, size=(400, 300)):
    return picture(label, number, size=12).resize(size, Image.Resampling.BICUBIC)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Large JPEGs, of which some are stored on their side, a large PNG and a small one."""
    folder, exif = tmp_path_factory.mktemp("photos"), Image.Exif()
    exif[0x0112] = 6
    for label in range(2):
        for number in range(7):
            image, options = photo(label, number), {"exif": exif} if number % 2 else {}
            write(folder / f"{label}/{number}.jpg", encoded(image, "JPEG", quality=95, **options))
    write(folder / "0/large.png", photo(0, 8))
    write(folder / "1/small.png", picture(1, 8, size=20))
    return folder


def batch_of(images, job, step=0):
    return SourceBatches(images, job, 32, Group(CPU))[step].batch


def differences(first, second):
    return (first.cpu().float() - second.float()).abs()


def both_ways(images, augmentations, size, device=CPU):
    pairs = list(zip(images, augmentations, strict=True))
    crops = gather_crops([cut_out(*pair, size) for pair in pairs], augmentations)
    by_pillow = stack([augmentation.apply(image, size) for image, augmentation in pairs])
    return augment_crops(crops, size, device), by_pillow


def test_the_device_jitters_and_flips_exactly_as_pillow_does():
    images = [picture(n, n, noise=200, size=32) for n in range(41)]
    drawn = [Augmentation.draw(32, 32, np.random.default_rng(n), Strength()) for n in range(41)]
    unresized = [each._replace(box=(0, 0, 32, 32)) for each in drawn]
    assert torch.equal(*both_ways(images, unresized, 32))


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_device_resizes_almost_as_pillow_does(place, request):
    if place == "cuda":
        request.getfixturevalue("gpu")
    shapes = [(40, 40), (1, 1), (500, 2), (20, 30), (64, 60), (300, 200)] * 4
    images = [picture(n, n, noise=200).resize(shape) for n, shape in enumerate(shapes)]
    drawn = [
        Augmentation.draw(*shape, np.random.default_rng(n), Strength())
        for n, shape in enumerate(shapes)
    ]
    apart = differences(*both_ways(images, drawn, 32, torch.device(place)))
    assert apart.mean() < 0.5 and apart.max() <= 5  # jitter magnifies a difference of one level


def test_augmenting_on_the_device_is_keyed_as_in_pillow(source, make_job):
    job = make_job({"train.augment_on_device": True})
    for step in (0, 5):
        usual, ours = batch_of(source, make_job(), step), batch_of(source, job, step)
        assert torch.equal(ours.keys, usual.keys) and torch.equal(ours.labels, usual.labels)
        assert differences(ours.images, usual.images).max() <= 5
    shares = [SourceBatches(source, job, 32, Group(CPU, rank, 3))[5].batch for rank in range(3)]
    assert torch.equal(torch.cat([share.images for share in shares]), ours.images)


@pytest.mark.parametrize("augment", [True, False])
def test_reduced_decoding_gives_the_same_crops_from_fewer_pixels(
    photos, make_job, monkeypatch, augment
):
    images, sizes = open_images(photos), []
    usual = batch_of(images, make_job({"train.augment": augment})).images

    def measured(*arguments):
        sizes.append((image := decode(*arguments)).size)
        return image

    monkeypatch.setattr(image_set, "decode", measured)
    job = make_job({"train.augment": augment, "train.reduced_decoding": True})
    reduced = batch_of(images, job).images
    assert sum(max(size) <= 200 for size in sizes) == 15 and sizes.count((400, 300)) == 1
    assert differences(reduced, usual).mean(dim=(1, 2, 3)).max() < 4
    without_checksums = replace(images, table=upgraded_index(images.table.drop_columns("crc32")))
    assert torch.equal(batch_of(without_checksums, job).images, reduced)


def test_decoding_processes_get_no_index_and_report_damage_plainly(source, make_job, tmp_path):
    write_pack(source, Location.of(tmp_path / "pack"))
    packed, job = open_images(tmp_path / "pack"), make_job({"train.augment_on_device": True})
    many = replace(packed, table=packed.table.take(np.arange(100_000) * len(packed) // 100_000))
    batches = SourceBatches(many, job, 32, Group(CPU))
    assert len(pickle.dumps(batches._pixels)) < 10_000
    for step, share in enumerate(batches.stream(range(3), processes=2)):
        assert all(map(torch.equal, share.batch, batches[step].batch))

    shard = packed.file(0)
    shard.write_bytes(bytes(shard.info().size))
    with pytest.raises(InputError, match=r"^\S+reap-shard-00000.parquet is damaged"):
        next(batches.stream(range(1), processes=1))


def test_a_pack_at_training_size(photos, tmp_path):
    invoke("data", "pack", photos, tmp_path / "pack", "--short-side", 60)
    whole, small = open_images(photos), verify_pack(Location.of(tmp_path / "pack"))
    assert small.counts == whole.counts and small.fingerprint != whole.fingerprint
    assert small.table == small.ordered().table
    originals = dict(zip(whole.table["name"].to_pylist(), whole.images(range(16)), strict=True))
    for row, image in zip(small.table.to_pylist(), small.images(range(16)), strict=True):
        original = originals[row["name"]]
        expected = {(400, 300): (80, 60), (300, 400): (60, 80), (20, 20): (20, 20)}[original.size]
        assert image.size == (row["width"], row["height"]) == expected
        assert row["digest"] == image_set.pixel_digest(image)
        apart = differences(stack([image]), stack([original.resize(expected)])).mean()
        assert apart == 0 if row["name"] == "1/small.png" else apart < 6

    invoke("data", "pack", tmp_path / "pack", tmp_path / "copy")
    assert "shorter side of 60 px" in invoke("data", "inspect", tmp_path / "copy")
    invoke("data", "pack", photos, tmp_path / "pack", "--short-side", 60)
    for other in ([], ["--short-side", 64], ["--short-side", 60, "--quality", 50]):
        with pytest.raises(InputError, match="already holds another pack"):
            invoke("data", "pack", photos, tmp_path / "pack", *other)
    with pytest.raises(InputError, match="--quality needs --short-side"):
        invoke("data", "pack", photos, tmp_path / "new", "--quality", 50)


def test_a_shrunk_pack_keeps_its_range_and_refuses_another(photos, tmp_path):
    for number in range(2):
        values = np.asarray(photo(0, number).convert("L")).astype(np.uint16) * 10
        write(tmp_path / "deep" / str(number) / "scan.png", Image.fromarray(values))
    deep, pack = open_images(f"{tmp_path}/deep::range=0:2550"), Location.of(tmp_path / "pack")
    write_pack(deep, pack, Shrinking(30))
    small = open_images(pack.path)
    assert small.pixels.range == (0, 2550)
    assert np.mean(next(small.images([0]))) == pytest.approx(np.mean(next(deep.images([0]))), abs=1)
    with pytest.raises(InputError, match="shrunk to 8 bits"):
        open_images(f"{pack}::range=0:4095")
    with pytest.raises(InputError, match="cannot be used with ::bands="):
        write_pack(open_images(f"{photos}::bands=1"), pack / "bands", Shrinking(30))
