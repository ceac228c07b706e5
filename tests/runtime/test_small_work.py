"""Jobs as `reap run` starts them on a laptop. None of these may start Ray."""

import shutil

import pytest
import ray
import torch

from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.errors import ReapError
from reap_ray.config.loading import with_values
from reap_ray.episodes.cache_entries import cache_of
from reap_ray.episodes.scoring import WeightsOnSet, missing_shards
from reap_ray.episodes.shards import FeatureShard, InProcess
from reap_ray.episodes.threaded import InThreads
from reap_ray.runtime import cluster
from reap_ray.runtime.on_ray import OnRay
from tests.support import same_tensors


class RayWasStartedError(Exception):
    pass


@pytest.fixture
def run_on_laptop(run_here, monkeypatch):
    def connect(plugins):
        raise RayWasStartedError

    def run_on_laptop(job):
        with OnRay() as platform:
            return run_here(job, platform)

    assert not ray.is_initialized()
    monkeypatch.setattr(cluster, "connect", connect)
    return run_on_laptop


def test_a_small_evaluation_needs_no_ray(run_on_laptop, run_here, make_job, tmp_path):
    job = make_job({"kind": "evaluate"})
    plain = run_here(with_values(job, {"storage": str(tmp_path / "other")}))
    assert run_on_laptop(job).results.results == plain.results.results


def test_a_short_training_on_one_worker_needs_no_ray(run_on_laptop, run_here, make_job, tmp_path):
    job = make_job({"scaling.cpus_per_worker": 1, "eval.targets": []})
    here, plain = run_on_laptop(job), run_here(with_values(job, {"storage": str(tmp_path / "b")}))
    assert same_tensors(*(read_backbone(run.weights).tensors for run in (here, plain)))
    assert (here / "figures/selection.png").exists()


def test_a_long_training_needs_ray_and_any_job_may_ask_for_it(run_on_laptop, make_job, monkeypatch):
    with pytest.raises(RayWasStartedError):
        run_on_laptop(make_job({"train.epochs": 1000}))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(RayWasStartedError):
        run_on_laptop(make_job({"kind": "evaluate"}))


def test_two_workers_and_fine_tuning_need_ray_until_they_are_done(
    run_on_laptop, run_here, make_job
):
    two = make_job({"scaling.workers": 2})
    tuning = make_job({"kind": "evaluate", "name": "tuning", "eval.settings": ["finetune"]})
    for job, more in ((two, {"eval.episodes": 60}), (tuning, {"name": "again"})):
        with pytest.raises(RayWasStartedError):
            run_on_laptop(job)
        run_here(job)
        assert run_on_laptop(with_values(job, more)).state == "finished"


def test_many_images_need_ray(run_on_laptop, make_job, monkeypatch):
    monkeypatch.setattr("reap_ray.runtime.small_work._MOST_PASSES_PER_CORE", 1)
    with pytest.raises(RayWasStartedError):
        run_on_laptop(make_job({"kind": "evaluate"}))


def test_threads_give_the_bits_of_one_worker(make_job, backbone, target):
    def features(executor):
        job = make_job({"eval.precision": "float32"})
        shutil.rmtree(str(cache_of(job)), ignore_errors=True)
        wanted = WeightsOnSet(backbone=backbone, path="target", images=target)
        (shard,) = missing_shards(job, [wanted], "cpu")
        executor.run([shard])
        return [store.read(len(target)) for store in shard.stores.values()]

    assert torch.equal(*features(InThreads("cpu", 3)), *features(InProcess()))


def test_an_error_in_a_thread_fails_the_run(run_on_laptop, make_job, monkeypatch):
    def fail(shard, worker):
        raise ReapError("The disk is full.")

    monkeypatch.setattr(FeatureShard, "run", fail)
    with pytest.raises(ReapError, match="disk is full"):
        run_on_laptop(make_job({"kind": "evaluate"}))
