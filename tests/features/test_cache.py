"""The cache of features: what it saves, what keys it, and how large it grows."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

from reap_ray import adapt, evaluate
from reap_ray.common.location import Location
from reap_ray.config.cache_keys import episode_keys, feature_keys
from reap_ray.config.loading import FIELDS, with_values
from reap_ray.config.schema import Job
from reap_ray.features.featurizer import Featurizer
from reap_ray.runs.cleaning import trim_features
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.locking import exclusive
from tests.cli.test_commands import invoke
from tests.support import (
    backbone_of,
    encoded,
    picture,
    tiny_settings,
    tiny_vit,
    write,
    write_classes,
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the batches that met a backbone."""
    sizes, read = [], Featurizer.read
    monkeypatch.setattr(Featurizer, "read", lambda s, x, *a: sizes.append(len(x)) or read(s, x, *a))
    return sizes


@pytest.fixture
def adapted(world, passes):
    def adapted(settings=None, support=world / "val", weights=world / "tiny.safetensors", **more):
        """Its answers, and how many views of images the backbone saw in making it."""
        passes.clear()
        classifier = adapt(support, weights, settings=settings, **more)
        return sum(passes), classifier.probabilities([picture(10, 99), picture(12, 99)])

    return adapted


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*.parquet"))


def test_a_second_adapt_runs_no_backbone_and_gives_the_same_bits(adapted, world):
    pool = {"unlabelled": world / "target"}
    runs = [adapted(**pool), adapted(**pool), adapted({"eval.cache_gb": 0}, **pool)]
    assert [seen for seen, _ in runs] == [2 * (32 + 50), 0, 2 * (32 + 50)]
    assert all(np.array_equal(runs[0][1], answers) for _, answers in runs)


def test_only_what_decides_features_computes_them_again(adapted, tmp_path):
    adapted()
    assert adapted({"eval.head": "logistic", "eval.batch_size": 3})[0] == 0
    assert adapted(support=write_classes(tmp_path / "copy", range(10, 14), 8))[0] == 0
    assert adapted({"eval.views": "flip"})[0] == 32  # the centre crop is known
    for key, value in {"readout": "cls", "precision": "bfloat16"}.items():
        assert adapted({f"eval.{key}": value})[0] == 64
    assert adapted({"backbone.image_size": 48})[0] == 64
    other = backbone_of(tiny_vit())
    other.tensors["cls_token"] += 1
    assert adapted(weights=write(tmp_path / "other.safetensors", other.to_bytes()))[0] == 64
    write(tmp_path / "copy/class10/10-0.png", picture(10, 50))
    assert adapted(support=tmp_path / "copy")[0] == 64


@pytest.mark.parametrize("name", ["parts.parquet", "0*.parquet"])
def test_damage_to_every_store_changes_no_answer(adapted, cache, name):
    _, expected = adapted()
    for file in (cache / "features").rglob(name):
        file.write_bytes(file.read_bytes()[:-9])
    assert np.array_equal(adapted()[1], expected)
    assert adapted()[0] == 0


def test_a_cache_that_cannot_be_written_costs_only_time(adapted, cache, caplog):
    write(cache / "features", b"a file in the way")
    assert adapted()[0] == adapted()[0] == 64
    assert "Going on without the cache" in caplog.text


def test_the_features_that_were_used_longest_ago_go_first(adapted, cache, world):
    sets = {name: {"support": world / name} for name in ("val", "source", "target")}
    adapted(**sets["val"]), adapted(**sets["source"]), adapted(**sets["val"])
    limit = size_of(cache / "features")
    assert adapted({"eval.cache_gb": limit / 1e9}, **sets["target"])[0] > 0
    assert 0 < size_of(cache / "features") <= limit
    assert [adapted(**sets[name])[0] > 0 for name in ("val", "target", "source")] == [0, 0, 1]


def test_trimming_deletes_nothing_that_reap_did_not_write(adapted, cache):
    adapted()
    foreign = [next((cache / "features").iterdir()) / "notes.txt", cache / "features/a/b.parquet"]
    for file in foreign:
        write(file, b"mine")
    trim_features(Location.of(cache), 0)
    assert {file for file in (cache / "features").rglob("*") if file.is_file()} == set(foreign)


def test_a_job_trims_its_storage_and_needs_no_features_for_cached_answers(
    make_job, run_here, passes
):
    job = make_job({"kind": "evaluate", "eval.cache_gb": 0})
    first = run_here(job).results.results
    assert passes and not size_of(Path(job.storage, ".cache/features"))
    passes.clear()
    assert run_here(job, fresh=True).results.results == first and not passes


def test_what_a_live_job_may_need_is_spared_for_a_day(make_job, world):
    job = make_job()
    features = Path(job.storage, ".cache/features")
    keys = tiny_settings(world) | {"storage": job.storage, "eval.cache_gb": 0}
    with exclusive(RunFolder.of(job)):
        evaluate(world / "tiny.safetensors", world / "target", settings=keys)
        assert size_of(features)
        for file in features.rglob("*.parquet"):
            os.utime(file, (0, time.time() - 2 * 24 * 3600))
        evaluate(world / "tiny.safetensors", world / "target", settings=keys)
        assert not size_of(features)


def test_clean_deletes_the_cache_of_a_user_who_has_run_no_job(
    adapted, cache, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    adapted()
    assert str(cache) in invoke("clean") and size_of(cache / "features")
    invoke("clean", "--caches")
    assert not size_of(cache)


def test_with_no_room_adapt_leaves_the_cache_alone(adapted, cache, world):
    earlier = adapt(world / "val", world / "tiny.safetensors")
    before = size_of(cache / "features")
    adapt(world / "target", add_to=earlier, settings={"eval.cache_gb": 0})
    assert size_of(cache / "features") == before > 0


def test_a_pool_file_is_known_by_its_pixels_and_not_by_its_date(adapted, tmp_path):
    def answers(label):
        for number in range(50, 56):
            file = write(tmp_path / f"pool/{number}.bmp", encoded(picture(label, number), "BMP"))
            os.utime(file, (0, 0))
        return adapted(unlabelled=tmp_path / "pool")[1]

    assert not np.array_equal(answers(10), answers(12))


def test_every_key_of_the_target_stage_keys_the_cache_unless_it_cannot_matter():
    stage = {key for key in FIELDS if key.startswith(("eval.", "finetune."))}
    counts = {"eval.targets", "eval.shots", "eval.settings", "eval.episodes", "finetune.episodes"}
    speed = {"eval.batch_size", "eval.cache_gb", "finetune.micro_batch_size", "finetune.shard_size"}
    through_their_embeddings = {"eval.names", "eval.about"}  # see tests/jobs/test_names.py
    tuned = stage - counts - speed - through_their_embeddings | {"seed", "method.noise_std"}
    assert episode_keys(Job(), tunes=True).keys() == tuned
    assert episode_keys(Job(), tunes=False).keys() == {k for k in tuned if k.startswith("eval.")}
    job = with_values(Job(), {"eval.readout": "layers"})
    assert feature_keys(job.eval) == {"readout": "layers", "views": "centre", "precision": "auto"}
