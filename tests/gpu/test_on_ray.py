"""Whole commands on an embedded Ray with this machine's GPUs, or else as a rehearsal on its CPUs.

Only `make gpu-check` runs these. tests/cluster does the like on CPUs.
"""

import os
import signal

import pytest
import torch

from reap_ray.config.loading import with_values
from reap_ray.runs.folder import RunFolder
from tests.gates import Gate, gated_job, has_ended
from tests.support import PATIENCE, wait_until
from tests.training.test_loop import losses

pytestmark = pytest.mark.gpu
GPUS = torch.cuda.device_count() if torch.cuda.is_available() else 0
DEVICE = "cuda" if GPUS else "cpu"


@pytest.fixture(autouse=True)
def _on_ray_however_small(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")


def test_a_source_job_is_killed_and_resumed(world, tmp_path, start, run_here, tracked):
    """First its driver, and then a worker. With two GPUs, NCCL joins the workers."""
    workers, gate = 2 if GPUS > 1 else 1, Gate(tmp_path)
    scaling = {"device": DEVICE, "workers": workers, "decode_workers": 2 if GPUS else 0}
    job = with_values(gated_job(world, tmp_path), {"scaling": scaling})
    unbroken = run_here(with_values(job, {"storage": str(tmp_path / "unbroken")}))

    def at_the_gate():
        gate.close()
        driver = start(job)
        return driver, gate.waiting(workers, driver)

    driver, waiting = at_the_gate()
    driver.kill()
    wait_until(lambda: all(map(has_ended, waiting)))
    driver, waiting = at_the_gate()
    os.kill(waiting[0], signal.SIGKILL)
    gate.open()
    assert driver.wait(PATIENCE) == 0

    log = (tmp_path / "driver.log").read_text()
    assert f"on {DEVICE}: {workers} training worker(s)" in log
    assert "Lost a training worker" in log and log.count("from step 6") == 2
    assert losses(RunFolder.of(job)) == pytest.approx(losses(unbroken), abs=0.01)
    assert [run.info.status for run in tracked(job)[1]] == ["FINISHED"]


def test_a_short_job_stays_in_its_own_process(make_job, tmp_path, start, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS")
    job = make_job({"scaling": {"device": DEVICE, "decode_workers": 2}})
    assert start(job).wait(PATIENCE) == 0
    assert "starts no Ray" in (tmp_path / "driver.log").read_text()
    assert RunFolder.of(job).results.results[0].accuracy > 50


def test_a_sweep_on_fractions_of_a_gpu(make_job, tmp_path, start, monkeypatch):
    monkeypatch.delenv("REAP_AUTO_PRECISION")
    keys = {"kind": "sweep", "sweep.grid": {"finetune.registers": [0, 2]}, "train.epochs": 0}
    keys |= {"eval.settings": "finetune", "finetune.shard_size": 2}
    job = make_job(keys | {"scaling": {"device": DEVICE, "gpus_per_worker": 0.5}})
    assert start(job).wait(PATIENCE) == 0
    trials = RunFolder.of(job).trials()
    assert [trial.state for trial in trials] == ["finished"] * 2
    assert min(trial.results.results[0].accuracy for trial in trials) > 50
    assert ("0.5 GPU" if GPUS else "of 1 CPU") in (tmp_path / "driver.log").read_text()
