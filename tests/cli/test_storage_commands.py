import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from reap_ray import InputError
from reap_ray.common.progress import Activity
from reap_ray.config.loading import with_values
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.locking import exclusive
from tests.cli.test_commands import invoke
from tests.support import tiny_job, write


@pytest.fixture(scope="module")
def finished(world, run_here, tmp_path_factory):
    """A source job, and an evaluation that `--fresh` moved aside."""
    job = tiny_job(world, tmp_path_factory.mktemp("storage"))
    run_here(with_values(job, {"kind": "evaluate"}))
    run_here(job, fresh=True)
    return job


@pytest.fixture
def job(finished, tmp_path):
    return with_values(
        finished, {"storage": str(shutil.copytree(finished.storage, tmp_path / "s"))}
    )


def listed(job):
    return json.loads(invoke("list", f"storage={job.storage}", "--json"))


def test_list_shows_every_run_even_a_damaged_one(job):
    write(Path(job.storage, "broken/run.json"), "{")
    broken, run, aside = listed(job)
    assert (broken["name"], broken["state"]) == ("broken", "damaged")
    assert (aside["kind"], aside["moved_aside"], run["moved_aside"]) == ("evaluate", True, False)
    assert (run["name"], run["kind"], run["state"]) == ("reap", "source", "finished")
    assert run["accuracy"] == RunFolder.of(job).results.results[0].accuracy
    files = Path(job.storage, "reap").rglob("*")
    assert run["bytes"] == sum(file.stat().st_size for file in files if file.is_file())
    assert f"{run['accuracy']:.2f} (2-shot frozen)" in invoke("list", f"storage={job.storage}")


def test_status_tells_a_live_job_from_a_killed_one(job):
    run = RunFolder.of(job)
    assert run.activity is not None  # the job left one
    run.set_state("running")
    run.note_activity(Activity("Training reap: step", 30, 120, 3600, time.time() - 600))
    with exclusive(run):
        shown = invoke("status", "reap", f"storage={job.storage}")
    assert all(text in shown for text in ("running", "alive", "step 30/120", " 50m", "step 4"))
    shown = invoke("status", str(run))
    assert "killed" in shown and "not running" in shown and "ETA" not in shown
    assert listed(job)[0]["state"] == "killed"
    run.set_state("failed", "The disk is full.")
    assert "The disk is full." in invoke("status", str(run))
    with pytest.raises(InputError, match="Did you mean 'reap'"):
        invoke("status", "raep", f"storage={job.storage}")


def test_they_import_nothing_slow(job):
    script = f"""
import sys
from reap_ray.cli import app
for words in (["list"], ["status", "reap"], ["clean"]):
    app([*words, {job.storage!r}], standalone_mode=False)
print({{"torch", "ray", "mlflow", "matplotlib", "pandas"}} & {{*sys.modules}})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")


def test_clean_deletes_only_what_it_is_told_and_never_of_a_live_run(job, run_here, caplog):
    storage, everything = Path(job.storage), ("--caches", "--checkpoints", "--aside")

    def files():
        return {str(f.relative_to(storage)) for f in storage.rglob("*") if ".locks" not in f.parts}

    before, shown = files(), invoke("clean", f"storage={storage}")
    assert files() == before and "no longer be extended" in shown
    assert all(f"{flag} would free" in shown for flag in everything)
    with exclusive(RunFolder.of(job)):
        assert "left alone with the cache: reap" in invoke("clean", storage, *everything[:2])
    assert files() == before

    invoke("clean", storage, *everything)
    gone = (".cache", "reap/checkpoints", "reap.")
    assert files() == {name for name in before if not name.startswith(gone)}
    run_here(job)
    assert "already finished" in caplog.text


def test_an_unfinished_run_keeps_its_checkpoints(job):
    RunFolder.of(job).set_state("stopped")
    invoke("clean", job.storage, "--checkpoints")
    assert Path(job.storage, "reap/checkpoints/index.json").exists()


def test_a_report_takes_a_whole_storage_and_says_what_ran(job, tmp_path, caplog):
    RunFolder.of(with_values(job, {"name": "unfinished"})).write_job(job)
    invoke("report", job.storage, "--out", tmp_path / "report")
    page = (tmp_path / "report/report.html").read_text()
    for text in ("<h1>reap</h1>", "tiny.safetensors", "32 px", "1 epoch(s) on source", "40x40 px"):
        assert text in page
    assert "Training curves" in page and "Leaving out" in caplog.text


@pytest.mark.parametrize(
    "words",
    [
        ["adapt", "/nowhere", "--weights", "/nowhere", "--out"],
        ["export", "/nowhere", "--out"],
        ["report", "/nowhere", "--out"],
        ["data", "pack", "/nowhere"],
        ["data", "inspect", "/nowhere", "--sheet"],
    ],
)
def test_the_output_is_checked_before_the_work(tmp_path, words):
    with pytest.raises(InputError, match=r"Cannot write to .*file is not a folder"):
        invoke(*words, write(tmp_path / "file", "") / "a" / "out")


def test_a_signal_leaves_no_half_built_folder(tmp_path):
    script = f"""
import os, signal, time
from reap_ray import cli
from reap_ray.common.guard import OutputFolder

def work():
    with OutputFolder.claim({str(tmp_path / "out")!r}, last="part").filling() as folder:
        (folder / "part").write_bytes(b"")
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)

cli.app = work
cli.main()
"""
    assert subprocess.call([sys.executable, "-c", script]) == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == []
