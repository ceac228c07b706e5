import os
import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from reap_ray import InputError, open_images
from reap_ray.common.location import Location, shard_cache_folder
from reap_ray.data.packs import parquet_shards
from reap_ray.data.packs.writing import write_pack
from reap_ray.data.store.shard_cache import IDLE_SECONDS, ShardCache
from tests.cli.test_commands import invoke
from tests.support import ROOT, write


def as_remote(pack):
    """tests/cluster/test_packs_on_s3.py has a real store."""
    images = open_images(pack)
    return replace(images, home=replace(images.home, scheme="remote"))


@pytest.fixture
def remote(target, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_shards, "SHARD_BYTES", 50_000)
    write_pack(target, Location.of(tmp_path / "pack"))
    return as_remote(tmp_path / "pack")


def everything(images):
    return list(pickle.loads(pickle.dumps(images)).all_encoded(range(len(images))))


def copies(folder):
    return sorted(Path(folder).glob("*.reap-shard"))


def test_copies_serve_without_the_store_until_they_are_cleaned(
    remote, target, tmp_path, monkeypatch
):
    monkeypatch.setenv("REAP_CACHE", str(tmp_path / "cache"))
    cached = remote.cached_in(ShardCache(None, 1))
    assert everything(cached) == everything(target)
    shutil.rmtree(remote.home.path)
    assert everything(cached) == everything(target)
    assert "shard-copies" in invoke("clean", tmp_path) and copies(shard_cache_folder().path)
    invoke("clean", tmp_path, "--caches")
    with pytest.raises(InputError, match=r"reap-shard-00000.parquet is damaged"):
        everything(cached)


@pytest.mark.parametrize("harm", [lambda data: data[::-1], lambda data: b""])
@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_damaged_copy_is_fetched_again(remote, tmp_path, caplog, harm, has_checksums):
    images = remote if has_checksums else as_remote(ROOT / "tests/runs/format1/pack")
    cached = images.cached_in(ShardCache(str(tmp_path), 1))
    expected = everything(cached)
    whole = (copy := copies(tmp_path)[0]).read_bytes()
    copy.write_bytes(harm(whole))
    assert everything(cached) == everything(cached) == expected
    assert copy.read_bytes() == whole and "was damaged" in caplog.text


def test_only_idle_copies_give_way(remote, source, target, tmp_path, caplog):
    write_pack(source, Location.of(tmp_path / "other"))
    cache, mine = ShardCache(str(tmp_path), 120e3 / 1e9), write(tmp_path / "notes.txt", "keep")
    other = as_remote(tmp_path / "other").cached_in(cache)
    assert everything(remote.cached_in(cache)) == everything(target)
    first = copies(tmp_path)
    assert len(first) == 2 and "fill the data.cache_gb" in caplog.text
    assert everything(other) == everything(source) and copies(tmp_path) == first

    for file in [*first, mine]:
        os.utime(file, (0, time.time() - IDLE_SECONDS - 1))
    assert everything(other) == everything(source)
    assert copies(tmp_path) and not {*first} & {*copies(tmp_path)} and mine.exists()
    assert sum(file.stat().st_size for file in copies(tmp_path)) <= 120e3


def test_of_many_that_ask_at_once_one_downloads_and_the_limit_holds(tmp_path):
    downloads = []

    def download():
        downloads.append(time.sleep(0.02))
        return bytes(1000)

    def add(number):
        ShardCache(str(tmp_path), 3500 / 1e9).add(f"key{number % 6}", lambda: 1000, download)

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(add, range(24)))
    assert len(downloads) == len(copies(tmp_path)) == 3


def test_an_unusable_folder_costs_only_requests(remote, target, tmp_path, caplog):
    cache = ShardCache(str(write(tmp_path / "file", "") / "below"), 1)
    assert everything(remote.cached_in(cache)) == everything(target)
    assert "Cannot copy a shard" in caplog.text


@pytest.mark.parametrize("folder", ["s3://bucket/cache", "relative"])
def test_the_folder_must_be_on_a_disk(make_job, folder):
    with pytest.raises(InputError, match="each node's disk"):
        make_job({"data.cache_dir": folder})
