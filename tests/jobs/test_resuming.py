"""Asking a stored run for more, for less, and from another place."""

import shutil
from pathlib import Path

import pytest
from mlflow.tracking._tracking_service import utils as mlflow_memory
from PIL import Image

from reap_ray import InputError
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.errors import ReapError
from reap_ray.common.location import Location
from reap_ray.config.loading import with_values
from reap_ray.jobs.in_process import ThisProcess
from reap_ray.report.arms import collect_arms
from reap_ray.runs.folder import RunFolder
from reap_ray.tracking.mirror import Mirror
from reap_ray.tracking.store import Store, load_any_backbone
from tests.support import GAINS, encoded, picture, write

NO_TARGETS = {"eval.targets": [], "method.name": "supervised", "method.registers": 16}


def test_what_was_only_asked_for_can_be_taken_back(make_job, run_here, tmp_path):
    fill = {"fill": "tests.plugins:failing_while", "fill_args.flag": str(tmp_path / "flag")}
    job = make_job({"method": fill, "train.epochs": 2})
    run_here(job)
    flag = write(tmp_path / "flag", "")
    with pytest.raises(ReapError, match="interrupted"):
        run_here(with_values(job, {"train.epochs": 500, "eval.episodes": 9000}))
    flag.unlink()
    for key, fewer, done in (
        ("train.epochs", 1, 2),
        ("train.epochs", 0, 2),
        ("eval.episodes", 9, 50),
    ):
        with pytest.raises(InputError, match=f"already got to {key}={done}.*--fresh"):
            run_here(with_values(job, {key: fewer}))
    run = run_here(with_values(job, {"train.epochs": 3, "eval.episodes": 60}))
    assert (run.status.checkpoint_step, run.results.results[0].episodes) == (12, 60)


def test_so_can_a_sweeps_samples(make_job, run_here, monkeypatch):
    sweep = {"space": {"eval.head_args.p": {"uniform": [1, 4]}}, "samples": 2}
    changes = {"train.epochs": 0, "eval": {"head": "tests.plugins:nearest_image", "targets": []}}
    job = make_job({"kind": "sweep", "sweep": sweep} | changes)
    run_here(job)
    with monkeypatch.context() as interrupted, pytest.raises(ReapError):
        interrupted.setattr(ThisProcess, "run_trials", None)
        run_here(with_values(job, {"sweep.samples": 500}))
    with pytest.raises(InputError, match=r"samples=1 leaves out .* which has finished"):
        run_here(with_values(job, {"sweep.samples": 1}))
    assert len(run_here(with_values(job, {"sweep.samples": 3})).results.trials) == 3


def test_images_that_change_under_a_job_never_reach_the_cache(make_job, run_here, world, tmp_path):
    data = shutil.copytree(world / "target", tmp_path / "target")
    job = make_job({"kind": "evaluate", "eval.targets": str(data)})
    first = data / "class20/20-0.png"
    original = first.read_bytes()

    class Meddling(ThisProcess):
        def connect(self, shards_left):
            # Of the same length, as the scan recorded it.
            small = encoded(Image.new("RGB", (40, 40)))
            first.write_bytes(small.ljust(len(original), b"\0"))

    with pytest.raises(InputError, match=r"20-0.png changed after it was checked: its pixels"):
        run_here(job, Meddling())
    first.write_bytes(original)
    clean = with_values(job, {"storage": str(tmp_path / "clean")})
    assert run_here(job).results.results == run_here(clean).results.results


def test_a_moved_storage_keeps_its_artifacts_and_a_copied_run_is_its_own(
    make_job, run_here, tmp_path
):
    old, new = tmp_path / "runs", tmp_path / "a%20b?c #1" / "runs"
    job = make_job(NO_TARGETS)
    run_here(job)
    new.parent.mkdir()
    mlflow_memory._artifact_repos_cache.clear()  # as in the new process that follows a move
    job = with_values(job, {"storage": str(shutil.move(old, new)), "train.epochs": 2})
    run = run_here(job)
    client, experiment = Store.of(job).open()
    (tracked,) = client.search_runs([experiment])
    assert not old.exists() and tracked.data.tags["reap.folder"] == str(run)
    assert sorted(each.name for each in tmp_path.iterdir()) == [new.parent.name]
    by_id = with_values(job, {"backbone.weights": f"runs:/{tracked.info.run_id}"})
    assert load_any_backbone(by_id.backbone, job).origin.epoch == 2
    assert len(list(Path(new, "mlflow-artifacts").rglob("model.safetensors"))) == 1

    shutil.copytree(new / "reap", new / "copy")
    run_here(with_values(job, {"name": "copy", "train.epochs": 3}))
    steps = {r.info.run_name: r.data.metrics["step"] for r in client.search_runs([experiment])}
    assert steps == {"reap": 8, "copy": 12}


def test_a_sweep_keeps_only_its_winners_checkpoint_and_can_still_grow(
    make_job, run_here, tracked, tmp_path, caplog
):
    changes = {"kind": "sweep", "sweep.grid": {"seed": [0, 1]}, "train.checkpoint_steps": 2}
    job = make_job(NO_TARGETS | GAINS | changes)
    run = run_here(job)
    kept = [file.parts[-3] for file in Path(job.storage).rglob("step-*.safetensors")]
    assert kept == [run.results.best]
    assert len(list(Path(job.storage, "mlflow-artifacts").rglob("*.safetensors"))) == 1
    folders = {each.location.name: each for each in run.trials()}
    for each in tracked(job)[1]:
        by_id = with_values(job, {"backbone.weights": f"runs:/{each.info.run_id}"})
        folder = folders.get(each.info.run_name, folders[run.results.best])
        fetched = load_any_backbone(by_id.backbone, job)
        assert fetched.fingerprint == read_backbone(folder.weights).fingerprint

    longer = with_values(job, {"train.epochs": 2})
    unbroken = with_values(
        longer, {"storage": str(tmp_path / "b"), "sweep.keep_checkpoints": "all"}
    )
    for pair in zip(run_here(longer).trials(), run_here(unbroken).trials(), strict=True):
        assert len({read_backbone(trial.weights).fingerprint for trial in pair}) == 1
    assert caplog.text.count("has no checkpoint left") == 1
    assert len(list((tmp_path / "b").rglob("step-*.safetensors"))) == 2


def test_a_trials_id_never_gives_the_weights_of_its_successor(make_job, run_here):
    job = make_job(NO_TARGETS | {"kind": "sweep", "sweep.seeds": [0]})
    (trial,) = run_here(job).trials()
    by_id = with_values(job, {"backbone.weights": f"runs:/{trial.read('tracking')['run_id']}"})
    fingerprint = read_backbone(trial.weights).fingerprint
    run_here(with_values(job, {"train.backbone_lr": 0.01}), fresh=True)
    assert load_any_backbone(by_id.backbone, job).fingerprint == fingerprint


def test_other_data_under_the_same_name_shares_no_training_and_no_row(
    make_job, run_here, world, tmp_path
):
    other = shutil.copytree(world, tmp_path / "other")
    write(other / "source/class00/more.png", picture(0, 99))
    sweep = {"kind": "sweep", "sweep.grid": {"data.root": [str(world), str(other)]}}
    trials = run_here(make_job(NO_TARGETS | sweep)).trials()
    assert len({read_backbone(trial.weights).fingerprint for trial in trials}) == 2

    write(other / "target/class20/more.png", picture(20, 99))
    jobs = (
        make_job({"kind": "evaluate", "name": r.name, "data.root": str(r)}) for r in (world, other)
    )
    runs = list(map(run_here, jobs))
    copy = RunFolder(Location.of(shutil.copytree(str(runs[0]), tmp_path / "copy")))
    assert [len(arm.runs) for arm in collect_arms([*runs, copy])] == [1, 1]


def test_a_trial_deleted_in_mlflow_does_not_stop_the_others(make_job, run_here, tracked):
    job = make_job(NO_TARGETS | {"kind": "sweep", "train.epochs": 0, "sweep.seeds": [0, 1]})
    run = run_here(job)
    for folder in (run, *run.trials()):
        folder.set_state("running")
    mirror = Mirror(Store.of(job), run)
    mirror.close()
    client, _ = tracked(job)
    first, second = (trial.read("tracking")["run_id"] for trial in run.trials())
    client.delete_run(first)
    for trial in run.trials():
        trial.set_state("failed", "on purpose")
    mirror.close()
    assert client.get_run(second).info.status == "FAILED"
    assert client.get_run(first).info.lifecycle_stage == "deleted"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"eval.episodes": 4_000_000_000},
            "eval.episodes=4000000000 is over the limit of 1,000,000",
        ),
        ({"backbone.image_size": 8000}, "over the limit of 2,048"),
        ({"eval.ways": 1000, "eval.episodes": 10**6}, "100,000,000 images in all"),
    ],
)
def test_limits(make_job, changes, message):
    with pytest.raises(InputError, match=message):
        make_job(changes)


@pytest.mark.parametrize(
    "changes", [{"kind": "evaluate"}, {"kind": "sweep", "train.epochs": 0, "sweep.seeds": [0]}]
)
def test_results_follow_a_renamed_class_or_image(
    make_job, run_here, world, tmp_path, caplog, changes
):
    target = shutil.copytree(world / "target", tmp_path / "target")
    job = make_job(changes | {"eval.targets": [str(target)]})
    before = run_here(job).results.results[0].accuracy
    for old, new in (("class24", "class99"), ("class20/20-0.png", "class20/first.png")):
        (target / old).rename(target / new)
        run = run_here(job)
        (row,) = run.results.results
        episodes = str((run / row.episodes_file).read_table().to_pydict())
        assert new in episodes and old not in episodes and row.accuracy == before
    assert "already finished" not in caplog.text
    run_here(job)
    assert "already finished" in caplog.text


def test_a_trials_id_never_gives_the_weights_of_its_copy(make_job, run_here):
    job = make_job(NO_TARGETS | {"kind": "sweep", "sweep.seeds": [0]})
    (trial,) = (sweep := run_here(job)).trials()
    shutil.copytree(str(sweep), Path(job.storage, "a-copy"))
    run_here(with_values(job, {"name": "a-copy", "train.epochs": 2}))
    by_id = with_values(job, {"backbone.weights": f"runs:/{trial.read('tracking')['run_id']}"})
    fetched = load_any_backbone(by_id.backbone, job)
    assert fetched.fingerprint == read_backbone(trial.weights).fingerprint
