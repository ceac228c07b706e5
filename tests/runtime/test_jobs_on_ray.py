import json
import os
import shutil
import urllib.request
from pathlib import Path

import pytest
import ray
import torch
from ray import tune
from safetensors.torch import load_file

from reap_ray import InputError
from reap_ray.common.errors import ReapError
from reap_ray.config.loading import with_values
from reap_ray.runs.folder import RunFolder
from reap_ray.runtime import cluster
from reap_ray.runtime.runner import check_job, run_job
from reap_ray.runtime.tune.tuner import run_tune
from tests.support import tiny_job, wait_until

pytestmark = pytest.mark.usefixtures("on_cluster")
ONE_CORE = {"scaling.workers": 1, "scaling.cpus_per_worker": 1}


@pytest.fixture(scope="module")
def trained(world, run_once, run_here, tmp_path_factory):
    """One step on two workers, and the same job in this process."""
    # The threshold rule's count and the uneven shares both belong to the global batch.
    changes = {"train": {"batch_size": 63, "micro_batch_size": 20, "augment": False}}
    changes |= {"method": {"selection": "threshold", "threshold": 0.8, "noise_std": 0}}
    changes |= {"eval.head": "tests.plugins:learning_head", "scaling.workers": 2}
    job = tiny_job(world, tmp_path_factory.mktemp("two"), changes)
    alone = with_values(job, {"storage": str(tmp_path_factory.mktemp("alone"))})
    return job, run_once(job), run_here(alone)


def test_one_and_two_workers_make_the_same_update(trained):
    # Adam's first moment after one step is the gradient, which its update would normalise away.
    two, one = (load_file(str(r / "checkpoints/step-00000001.safetensors")) for r in trained[1:])
    gradients = [key for key in one if key.endswith("exp_avg")]
    assert len(gradients) > 30
    for key in gradients:
        torch.testing.assert_close(two[key], one[key], atol=1e-6, rtol=1e-4)


def test_tune_and_this_process_score_alike_with_a_head_that_uses_autograd(trained):
    on_ray, here = (run.results.initial[0] for run in trained[1:])
    assert on_ray == here and on_ray.accuracy > 50


def test_rays_dashboard_lists_the_run_and_its_reports(trained, head, connected):
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    request = urllib.request.Request(f"{head.dashboard}/api/train/v2/runs/v1", headers=token)
    with urllib.request.urlopen(request) as answer:
        runs = json.load(answer)["train_runs"]
    assert ("reap", "FINISHED") in [(run["name"].split("-")[0], run["status"]) for run in runs]
    logs = Path(ray.nodes()[0]["RayletSocketName"]).parents[1] / "logs"
    annotations = "".join(file.read_text() for file in logs.rglob("*annotation*.*"))
    assert "ray.train.report" in annotations and "train/loss" in annotations


@pytest.fixture
def connected():
    cluster.connect()
    yield
    ray.shutdown()


def test_training_leaves_no_actor_or_standing_request(trained, connected):
    names = [actor["name"] for actor in ray.util.list_named_actors(all_namespaces=True)]
    assert not [name for name in names if "Autoscaling" in name or "datasets" in name.lower()]
    assert {each["state"] for each in ray.util.placement_group_table().values()} == {"REMOVED"}


def test_a_dead_actors_placement_group_is_released(connected):
    @ray.remote(num_cpus=0)
    class Holder:
        def hold(self):
            group = ray.util.placement_group([{"CPU": 1}])
            ray.get(group.ready())
            return group

    holder, mine = Holder.remote(), ray.util.placement_group([{"CPU": 1}])
    held = ray.get(holder.hold.remote())
    ray.kill(holder)

    def is_released():
        cluster.release_orphaned_resources()
        return ray.util.placement_group_table(held)["state"] == "REMOVED"

    wait_until(is_released)
    assert ray.util.placement_group_table(mine)["state"] == "CREATED"


def test_a_later_trial_takes_no_cpu_after_an_earlier_one_ran_shards(connected, tmp_path):
    """With the shards' CPU or GPU, it would wait for ever for a worker that needs the same one."""

    def trial(config, step):
        held = ray.util.get_current_placement_group().bundle_specs
        (tmp_path / config["name"]).write_text(json.dumps(held))
        if config["name"] == "earlier":
            run_tune(lambda config, step: {"done": True}, {"cpu": 1}, {}, tune.TuneConfig(), 0)
        return {"done": True}

    space = {"name": tune.grid_search(["earlier", "later"])}
    in_turn = tune.TuneConfig(max_concurrent_trials=1, reuse_actors=True)
    assert not run_tune(trial, {"cpu": 0, "memory": 1}, space, in_turn, 0)
    assert json.loads((tmp_path / "later").read_text()) == [{"memory": 1}]


def test_more_epochs_go_on_with_another_number_of_workers(trained, tmp_path):
    job, stored, _ = trained
    shutil.copytree(job.storage, tmp_path / "runs", ignore=shutil.ignore_patterns("mlflow*"))
    changes = {"storage": str(tmp_path / "runs"), "train.epochs": 12, "scaling.workers": 1}
    history = run_job(with_values(job, changes)).read("metrics")["history"]
    assert history[:1] == stored.read("metrics")["history"] and len(history) == 12
    assert history[-1]["train/loss"] < 0.8 * history[0]["train/loss"]


def test_an_exception_in_training_fails_once_and_shows_the_plugins_frame(
    make_job, tmp_path, caplog
):
    fill = {"fill": "tests.plugins:faulty_fill", "fill_args": {"calls": str(tmp_path / "calls")}}
    job = make_job({"method": fill} | ONE_CORE)
    with pytest.raises(
        ReapError, match=r'(?s)a slip in the fill.*plugins.py", line \d+, in faulty_f'
    ):
        run_job(job)
    assert (tmp_path / "calls").read_text() == "call\n" and "Restarting" not in caplog.text
    assert "memory" not in RunFolder.of(job).status.error


def test_a_gpu_that_torch_cannot_use_fails_once_and_says_what_to_do(make_job):
    if torch.cuda.is_available():
        pytest.skip("this machine's GPU works")
    with pytest.raises(InputError, match=r"has no usable GPU.*scaling.device=cpu"):
        run_job(make_job({"kind": "evaluate", "scaling": {"device": "cuda", "workers": 1}}))


def test_check_prints_the_plan_and_times_steps_without_starting_a_run(make_job):
    lines = dict(check_job(make_job(), trial_steps=2))
    assert "4 steps of 16" in lines["Training"] and "cosine" in lines["Perturbation"]
    assert "GB at the peak" in lines["Trial steps"] and not RunFolder.of(make_job()).exists


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scaling": {"device": "cuda", "workers": 3}, "backbone.weights": "/none"}, "needs 3 GPU"),
        ({"data.source": "sorce", "scaling.workers": 99}, "Did you mean 'source'"),
    ],
)
def test_paths_are_checked_before_resources_and_those_before_weights(make_job, changes, message):
    with pytest.raises(InputError, match=message):
        run_job(make_job(changes))
    assert not RunFolder.of(make_job()).exists
