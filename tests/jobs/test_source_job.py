import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

from reap_ray import InputError, load_encoder
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.errors import ReapError
from reap_ray.config.loading import with_values
from reap_ray.episodes.shards import InProcess
from reap_ray.jobs.checks.dry_run import plan_lines
from reap_ray.jobs.checks.preflight import preflight
from reap_ray.jobs.in_process import ThisProcess
from reap_ray.jobs.lifecycle import run_on
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.statistics import episode_accuracies
from reap_ray.tracking.store import load_any_backbone
from tests.support import picture, tiny_job, write


@pytest.fixture(scope="module")
def trained(world, run_here, tmp_path_factory):
    changes = {"train.epochs": 12, "method.replace_ratio": 0.3, "train.log_steps": 2}
    job = tiny_job(world, tmp_path_factory.mktemp("trained"), changes)
    return job, run_here(job)


def check_job(job):
    return dict(plan_lines(preflight(job, ThisProcess())))


@pytest.fixture
def copy_of_trained(trained, tmp_path):
    """The run and its cache in another storage, with a new tracker."""
    job, _ = trained
    shutil.copytree(job.storage, tmp_path / "runs", ignore=shutil.ignore_patterns("mlflow*"))
    return with_values(job, {"storage": str(tmp_path / "runs")})


def test_a_tiny_model_learns(trained):
    history = trained[1].read("metrics")["history"]
    assert history[-1]["train/loss"] < 0.5 * history[0]["train/loss"]
    assert history[-1]["train/accuracy"] > 75


def test_results_and_status_have_the_fixed_shape(trained):
    job, run = trained
    stored = json.loads((run / "results.json").read_bytes())
    (row,), (initial,) = stored["results"], stored["initial"]
    fixed = {"target": "target", "shots": 2, "setting": "frozen", "ways": 3, "queries": 4}
    assert stored["format"] == 1 and row | fixed | {"head": "centred", "episodes": 50} == row
    assert (row["weights"], initial["weights"]) == (str(run), job.backbone.weights)
    assert row["accuracy"] == pytest.approx(episode_accuracies(run, run.results.results[0]).mean())
    assert row["gain"] == pytest.approx(row["accuracy"] - initial["accuracy"])
    assert run.read("status") | {"state": "finished", "checkpoint_step": 48} == run.read("status")


def test_mlflow_has_the_whole_run(trained, tracked, tmp_path):
    job, run = trained
    client, (logged,) = tracked(job)
    data, run_id = logged.data, logged.info.run_id
    assert (logged.info.status, data.params["method.registers"]) == ("FINISHED", "4")
    assert {"version.torch", "reap.code_hash", "data.source.fingerprint"} <= data.tags.keys()
    assert {"train/tau", "train/images_per_second", "val/accuracy"} <= data.metrics.keys()
    assert data.metrics["accuracy/target/2shot/frozen"] == run.results.results[0].accuracy
    folder = Path(client.download_artifacts(run_id, "", str(tmp_path)))
    for name in ("job.yaml", "figures/selection.png", "episodes/target-2shot-frozen-confusion.png"):
        assert (folder / name).exists()
    images = torch.randn(2, 3, 32, 32)
    stock = timm.create_model(f"local-dir:{folder / 'backbone'}", pretrained=True).eval()
    torch.testing.assert_close(stock(images), load_encoder(str(run))(images))
    by_uri = with_values(job, {"backbone.weights": f"runs:/{run_id}"})
    assert (
        load_any_backbone(by_uri.backbone, job).fingerprint
        == read_backbone(run.weights).fingerprint
    )


def test_a_finished_job_says_so_and_fills_a_tracker_that_lacks_it(
    copy_of_trained, tracked, caplog, run_here
):
    run = RunFolder.of(copy_of_trained)
    run.write("run", run.read("run") | {"code": {"commit": None, "hash": "older"}})
    run.finish()
    before = run.read("status")
    assert run_here(copy_of_trained).read("status") == before
    assert "already finished" in caplog.text and "code has changed" in caplog.text
    assert [each.info.status for each in tracked(copy_of_trained)[1]] == ["FINISHED"]


def test_another_recipe_or_other_images_are_refused(copy_of_trained, world, tmp_path, run_here):
    with pytest.raises(InputError, match=r"(?s)method.registers: 4 -> 2.*--fresh"):
        run_here(with_values(copy_of_trained, {"method.registers": 2}))
    write(shutil.copytree(world, tmp_path / "data") / "target/class20/new.png", picture(20, 99))
    with pytest.raises(InputError, match="the images of target changed"):
        run_here(with_values(copy_of_trained, {"data.root": str(tmp_path / "data")}))


def test_more_episodes_extract_no_features_and_fresh_keeps_the_old_run(
    copy_of_trained, caplog, run_here
):
    run = RunFolder.of(copy_of_trained)
    before = episode_accuracies(run, run.results.results[0])
    run_here(with_values(copy_of_trained, {"eval.episodes": 80}))
    after = episode_accuracies(run, run.results.results[0])
    assert len(after) == 80 and np.array_equal(after[:50], before)
    run_here(
        with_values(copy_of_trained, {"kind": "evaluate", "eval.head": "euclidean"}), fresh=True
    )
    assert caplog.text.count("already in the cache") == 2
    (aside,) = Path(copy_of_trained.storage).glob("reap.*")
    assert (aside / "weights.safetensors").exists() and not run.weights.exists()


def test_more_epochs_go_on_in_the_same_mlflow_run(copy_of_trained, tracked, run_here):
    run_here(copy_of_trained)
    before = RunFolder.of(copy_of_trained).read("metrics")["history"]
    run = run_here(with_values(copy_of_trained, {"train.epochs": 13}))
    assert run.read("metrics")["history"][:-2] == before
    client, (logged,) = tracked(copy_of_trained)
    steps = [point.step for point in client.get_metric_history(logged.info.run_id, "train/loss")]
    assert (
        sorted(steps) == list(range(2, 53, 2)) and logged.data.tags["resumed.train.epochs"] == "13"
    )
    accuracy = run.results.results[0].accuracy
    assert logged.data.metrics["accuracy/target/2shot/frozen"] == accuracy


def test_a_non_finite_loss_fails_the_job_without_a_retry(make_job, tracked, caplog, run_here):
    job = make_job({"method.fill": "tests.plugins:poisoned", "train.checkpoint_steps": 1})
    with pytest.raises(ReapError, match="not finite"):
        run_here(job)
    status = RunFolder.of(job).read("status")
    assert (status["state"], status["checkpoint_step"]) == ("failed", 2)
    assert "Restarting" not in caplog.text and tracked(job)[1][0].info.status == "FAILED"


@pytest.mark.parametrize(
    ("key", "name"), [("method.fill", "faulty_fill"), ("eval.head", "faulty_head")]
)
def test_check_tries_each_plugin_and_a_job_shows_its_frame(make_job, run_here, key, name):
    for attempt in (check_job, run_here):
        with pytest.raises(ReapError, match=rf'(?s)a slip in.*plugins.py", line \d+, in {name}'):
            attempt(make_job({key: f"tests.plugins:{name}"}))


def test_check_says_what_it_read_and_tried(make_job):
    own = {"method.fill": "tests.plugins:pixel_noise", "eval.head": "tests.plugins:learning_head"}
    lines = list(plan_lines(preflight(make_job(own), ThisProcess())))
    assert ("Plugins", f"{', '.join(own.values())} ran on a small batch") in lines
    assert ("", "Classes: class10 (8), class11 (8), class12 (8), class13 (8)") in lines


def test_cache_folders_exist_before_any_worker_looks_for_them(make_job, run_here, monkeypatch):
    found, run_shards = [], InProcess.run

    def look_first(executor, shards):
        found.extend(s.folder.is_folder() for shard in shards for s in shard.stores.values())
        run_shards(executor, shards)

    monkeypatch.setattr(InProcess, "run", look_first)
    run_here(make_job({"kind": "evaluate"}))
    assert found == [True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eval.shots": [7], "backbone.weights": "/none"}, "needs 9 images.*'class10' has 8"),
        ({"train.batch_size": 65}, "Lower train.batch_size"),
        ({"method.block": 3}, "numbered 0 to 2"),
        ({"data.val": "target", "train.select": "best"}, "shares its images with the target"),
        ({"tracking.uri": "./mlruns"}, "not a tracker"),
        ({"storage": "/proc/nowhere"}, "Cannot write to the storage"),
    ],
)
def test_bad_jobs_are_refused_before_they_start_cheapest_check_first(make_job, changes, message):
    with pytest.raises(InputError, match=message):
        run_on(ThisProcess(), make_job(changes))
    assert not RunFolder.of(make_job()).exists


def test_classes_shared_with_the_source_raise_a_warning(make_job, caplog):
    check_job(make_job({"eval.targets": ["source"]}))
    assert "shares 4 class name(s) with the source" in caplog.text


def test_an_analysis_compares_models(trained, make_job, tracked, run_here):
    models = {"start": trained[0].backbone.weights, "$reap^": str(trained[1])}
    job = make_job({"kind": "analyze", "analyze": {"models": models, "images": 16, "bootstrap": 5}})
    run = run_here(job)
    start, reap = run.read("analysis")["models"].values()
    assert start["cka"] != reap["cka"] and start["sharpness"][0] == {"level": 0, "rise": 0}
    assert not start["random_register_share"] and reap["random_register_share"]["target"] > 0
    assert (run / "report/report.html").read_bytes().count(b"data:image/png") == 4
    assert tracked(job)[1][0].data.metrics["cka/start/target"] == start["cka"]["target"]["value"]
