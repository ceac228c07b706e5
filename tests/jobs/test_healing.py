"""Any one stored file may be damaged or lost. A rerun gives the clean result, or a working fix."""

import os
import random
import re
import shutil
from pathlib import Path

import pytest

from reap_ray import InputError
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.location import Location
from reap_ray.config.loading import with_values
from reap_ray.jobs.healing import damaged_files
from reap_ray.jobs.in_process import ThisProcess
from reap_ray.jobs.lifecycle import run_on
from reap_ray.report.arms import collect_arms
from reap_ray.runs.glance import glance_at
from reap_ray.runs.history import read_history
from tests.support import tiny_job

EVERY_HARM = bool(os.environ.get("REAP_TEST_EVERY_HARM"))


def zeroed(data, rng):
    start = rng.randrange(max(1, len(data) - 512))
    return (data[:start] + bytes(512) + data[start + 512 :])[: len(data)]


def flipped(data, rng):
    """In text, a digit changes, so that the file still parses."""
    digits = [n for n, byte in enumerate(data) if chr(byte).isdigit()] if data.isascii() else []
    place = rng.choice(digits or range(len(data)))
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


HARMS = {
    "deleted": None,
    "cut": lambda data, rng: data[: rng.randrange(len(data))],
    "zeroed": zeroed,
    "flipped": flipped,
}


def harm(file, how, rng):
    if HARMS[how]:
        file.write_bytes(HARMS[how](file.read_bytes(), rng))
    else:
        file.unlink()


def outcome(run):
    """All that a user would take from it."""
    folders = run.trials() or [run]
    assert [damaged_files(each) for each in (run, *folders)] == [[]] * (1 + len(folders))
    rows = [
        (section, row.accuracy, row.gain, row.part_weights, (each / row.episodes_file).read_table())
        for each in folders
        for section, rows in each.results.sections().items()
        for row in rows
    ]
    weights = [read_backbone(each.weights).fingerprint for each in folders]
    curves = [[point["train/loss"] for point in read_history(each)] for each in folders]
    passing = r"(^|/)(\.|checkpoints/|curves/|trained/|progress\.json)"
    files = {name for name in run.location.file_sizes() if not re.search(passing, name)}
    return rows, weights, curves, files, run.results.best, [each.state for each in folders]


class Finished:
    """A finished job, whose storage can be put back as it was."""

    def __init__(self, job, run_here):
        self.job, self.storage, self._run_here = job, Path(job.storage), run_here
        self.clean = outcome(run_here(job))
        self._saved = shutil.copytree(self.storage, self.storage.with_name("saved"))

    def reset(self):
        for folder in ("reap", ".cache"):
            shutil.rmtree(self.storage / folder)
            shutil.copytree(self._saved / folder, self.storage / folder)

    def files(self, folder):
        found = (self._saved / folder).rglob("*")
        names = (file.relative_to(self._saved) for file in found if file.is_file())
        return sorted(self.storage / name for name in names if ".locks" not in name.parts)

    def rerun(self, file, **options):
        try:
            return outcome(self._run_here(self.job, **options))
        except InputError as error:
            assert str(file) in str(error) and "--fresh" in str(error)
            return outcome(self._run_here(self.job, fresh=True))


@pytest.fixture(scope="module")
def single(world, run_here, tmp_path_factory):
    scoring = {"readout": "layers", "head": "ridge", "episodes": 5}
    changes = {"method.name": "supervised", "method.registers": 16, "data.val": None}
    changes |= {"eval": scoring, "train": {"checkpoint_steps": 3, "log_steps": 1}}
    return Finished(tiny_job(world, tmp_path_factory.mktemp("single") / "runs", changes), run_here)


@pytest.fixture(scope="module")
def sweep(world, run_here, tmp_path_factory):
    changes = {"method.name": "supervised", "method.registers": 16, "eval.targets": []}
    changes |= {"kind": "sweep", "sweep.grid": {"eval.head": ["centred", "euclidean"]}}
    return Finished(tiny_job(world, tmp_path_factory.mktemp("sweep") / "runs", changes), run_here)


def cases(files, share=1.0):
    """Each file with one seeded harm, or with REAP_TEST_EVERY_HARM=1 with all four."""
    rng = random.Random(0)
    if EVERY_HARM:
        return [(file, how, rng) for file in files for how in HARMS]
    return [(file, rng.choice(list(HARMS)), rng) for file in files if rng.random() < share]


def test_any_file_of_a_run(single):
    files = single.files("reap")
    assert len(files) > 14
    for file, how, rng in cases(files):
        single.reset()
        harm(file, how, rng)
        assert single.rerun(file) == single.clean, (file, how)


def test_any_file_of_a_sweep(sweep):
    for file, how, rng in cases(sweep.files("reap"), share=0.2):
        sweep.reset()
        harm(file, how, rng)
        assert sweep.rerun(file) == sweep.clean, (file, how)


def test_any_file_of_the_cache(single, caplog):
    files = single.files(".cache")
    assert len(files) >= 10
    for file, how, rng in cases(files):
        single.reset()
        harm(file, how, rng)
        (single.storage / "reap/results.json").unlink()  # or the cache would not be read
        if "features" in file.parts:
            shutil.rmtree(single.storage / ".cache/episodes")
        assert single.rerun(file) == single.clean, (file, how)
    assert "was damaged" in caplog.text


@pytest.mark.parametrize("name", ["results.json", "status.json", "run.json"])
def test_a_run_without_checksums_is_rebuilt_with_no_training(
    single, run_here, tracked, name, caplog
):
    single.reset()
    (single.storage / "reap/.checksums.json").unlink()
    harm(single.storage / "reap" / name, "cut", random.Random(0))
    shutil.rmtree(single.storage / "reap/checkpoints")
    before = len(tracked(single.job)[1])
    assert outcome(run_here(single.job)) == single.clean
    assert not (single.storage / "reap/checkpoints").exists() and name in caplog.text
    assert len(tracked(single.job)[1]) == before


def test_damaged_checksums_do_not_hide_damaged_weights(single, run_here):
    single.reset()
    for name in (".checksums.json", "weights.safetensors"):
        harm(single.storage / "reap" / name, "cut", random.Random(0))
    assert outcome(run_here(single.job)) == single.clean


def test_an_altered_result_is_never_shown_and_a_users_own_file_stays(single, run_here):
    single.reset()
    run = run_here(single.job)
    (run / "notes.txt").write_bytes(b"first")
    run.finish()
    (run / "notes.txt").write_bytes(b"second")
    (file := run / "results.json").write_bytes(
        file.read_bytes().replace(b'"shots": 2', b'"shots": 3')
    )
    assert glance_at(run).state == "damaged"
    assert run_here(single.job).results.results[0].shots == 2
    assert (run / "notes.txt").read_bytes() == b"second"


def test_a_stopped_trial_that_lost_its_weights_trains_again(sweep, run_here):
    sweep.reset()
    trial = run_here(sweep.job).trials()[0]
    trial.update_status(pruned=True)
    trial.finish("pruned")
    trial.weights.delete()
    assert outcome(run_here(sweep.job)) == sweep.clean


def test_a_lost_index_costs_no_step(single, run_here, caplog):
    single.reset()
    (single.storage / "reap/checkpoints/index.json").unlink()
    run_here(with_values(single.job, {"train.epochs": 2}))
    assert "from step 4" in caplog.text


def test_lost_records_let_in_no_other_recipe_or_data(single, run_here, tmp_path):
    single.reset()
    (single.storage / "reap/job.yaml").unlink()
    with pytest.raises(InputError, match=r"job.yaml is missing or damaged.*--fresh"):
        run_here(with_values(single.job, {"train.head_lr": 0.5}))
    single.reset()
    (single.storage / "reap/run.json").unlink()
    root = shutil.copytree(single.job.data.root, tmp_path / "data")
    (root / "source/class00/0-0.png").unlink()
    with pytest.raises(InputError, match="the images of source changed"):
        run_here(with_values(single.job, {"data.root": str(root)}))


def test_a_damaged_trial_blocks_no_report_and_a_deleted_one_is_rerun(sweep, run_here, caplog):
    sweep.reset()
    run = run_here(sweep.job)
    first, _ = run.trials()
    (first / "results.json").write_bytes(b"{")
    assert [arm.name for arm in collect_arms([run]) if arm.objective] == ["head=euclidean"]
    assert f"Leaving out {first}" in caplog.text
    first.location.delete()
    assert outcome(run_here(sweep.job)) == sweep.clean


def test_a_damaged_tracker_is_named_and_a_new_one_is_filled(single, tracked, tmp_path, caplog):
    single.reset()
    job = with_values(single.job, {"storage": str(shutil.copytree(single.storage, tmp_path / "s"))})
    harm(database := tmp_path / "s/mlflow.db", "cut", random.Random(0))
    assert outcome(run_on(ThisProcess(), job)) == single.clean
    with pytest.raises(InputError, match=f"If {database} is damaged, move it away"):
        run_on(ThisProcess(), with_values(job, {"name": "new"}))
    database.unlink()
    # Elsewhere, since MLflow holds the old file open for as long as this process lives.
    job = with_values(job, {"storage": str(shutil.move(tmp_path / "s", tmp_path / "t"))})
    run_on(ThisProcess(), job)
    assert [each.info.status for each in tracked(job)[1]] == ["FINISHED"]


def test_damaged_weights_are_refused_by_whatever_reads_them(single):
    single.reset()
    harm(file := single.storage / "reap/weights.safetensors", "zeroed", random.Random(0))
    with pytest.raises(InputError, match=r"weights.safetensors is damaged \(its checksum"):
        read_backbone(Location.of(file))
