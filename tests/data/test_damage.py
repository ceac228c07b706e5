import shutil
from pathlib import Path

import pytest

from reap_ray import InputError, open_images
from reap_ray.common.location import Location
from reap_ray.data import scan
from reap_ray.data.packs.reading import verify_pack
from reap_ray.data.packs.writing import write_pack
from tests.cli.test_commands import invoke
from tests.support import ROOT


def zero_the_middle(file):
    data = file.read_bytes()
    file.write_bytes(data[: len(data) // 2] + bytes(64) + data[len(data) // 2 + 64 :])


@pytest.mark.parametrize(
    "harm", [zero_the_middle, lambda file: file.write_bytes(b"{}"), Path.unlink]
)
@pytest.mark.parametrize(
    "name", ["reap-shard-00000.parquet", "reap-index.parquet", "reap-pack.json"]
)
def test_a_damaged_pack_is_named_and_packing_again_repairs_it(world, tmp_path, name, harm):
    invoke("data", "pack", world / "target", tmp_path)
    whole = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    harm(tmp_path / name)
    with pytest.raises(InputError, match=name):
        invoke("data", "verify", tmp_path)
    invoke("data", "pack", world / "target", tmp_path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == whole
    assert "All 50 images" in invoke("data", "verify", tmp_path)


def test_an_altered_pixel_range_is_damage(target, tmp_path):
    write_pack(target, pack := Location.of(tmp_path))
    manifest = pack / "reap-pack.json"
    manifest.write_json(manifest.read_json() | {"pixels": {"range": [0, 100]}})
    with pytest.raises(InputError, match=r"reap-pack.json is damaged"):
        open_images(tmp_path)


def test_a_pack_without_checksums_is_verified_by_its_pixels(tmp_path):
    pack = Location.of(shutil.copytree(ROOT / "tests/runs/format1/pack", tmp_path / "pack"))
    images = verify_pack(pack)
    data = (shard := images.file(0)).read_bytes()
    first, second = images.encoded(0), images.encoded(1)
    shard.write_bytes(data.replace(first, second.ljust(len(first), b"\0")[: len(first)]))
    with pytest.raises(InputError, match=r"reap-shard-00000.parquet is damaged"):
        list(images.images([0]))
    with pytest.raises(InputError, match="is damaged"):
        write_pack(images, pack)  # its own only source, so it must not be deleted
    assert shard.exists()


def test_a_pack_without_checksums_gains_them_when_packed_again(tmp_path):
    old = open_images(ROOT / "tests/runs/format1/deep-pack")
    write_pack(old, pack := Location.of(tmp_path))
    new = verify_pack(pack)
    assert (new.fingerprint, new.pixels) == (old.fingerprint, old.pixels)
    assert (old.table["crc32"].null_count, new.table["crc32"].null_count) == (len(old), 0)


def test_a_damaged_demo_set_is_made_again(tmp_path, caplog):
    before = open_images("demo:shapes-val", cache=Location.of(tmp_path))
    before.file(0).delete()
    assert open_images("demo:shapes-val", cache=Location.of(tmp_path)).counts == before.counts
    assert "was damaged" in caplog.text


def test_an_interrupted_scan_keeps_its_progress(world, tmp_path, monkeypatch, target):
    seen, examine = [], scan._examine

    def counting(record, **options):
        if len(seen) == 25 and interrupts:
            raise KeyboardInterrupt
        seen.append(record)
        return examine(record, **options)

    for name, value in {"_examine": counting, "_CHUNK": 25, "_SAVE_SECONDS": 0}.items():
        monkeypatch.setattr(scan, name, value)
    interrupts = True
    with pytest.raises(KeyboardInterrupt):
        open_images(world / "target", cache=Location.of(tmp_path))
    interrupts = False
    assert (
        open_images(world / "target", cache=Location.of(tmp_path)).fingerprint == target.fingerprint
    )
    assert len(seen) == 50
