"""Real processes, struck while a plugin holds them at a known step."""

import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import ray
from ray.job_submission import JobSubmissionClient

from cluster.local.services import free_port, kill_tree, mlflow_server, ray_head, ray_node
from reap_ray import InputError
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.errors import ReapError
from reap_ray.config.loading import with_values
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.glance import glance_at
from reap_ray.runtime import cluster
from reap_ray.runtime.on_ray import OnRay
from reap_ray.runtime.runner import run_job
from reap_ray.runtime.variables import LOOPBACK
from tests.gates import Gate, gated_job, has_ended
from tests.support import PATIENCE, ROOT, same_tensors, wait_until

pytestmark = pytest.mark.usefixtures("on_cluster")
STEPS = 12


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    gate.close()
    return gate


@pytest.fixture(scope="module")
def assert_unbroken(world, run_once, tmp_path_factory):
    expected = read_backbone(run_once(gated_job(world, tmp_path_factory.mktemp("whole"))).weights)

    def assert_unbroken(job, client, runs):
        assert same_tensors(read_backbone(RunFolder.of(job).weights).tensors, expected.tensors)
        assert [run.info.status for run in runs] == ["FINISHED"]
        history = client.get_metric_history(runs[0].info.run_id, "train/loss")
        assert sorted(point.step for point in history) == list(range(1, STEPS + 1))

    return assert_unbroken


def test_a_killed_driver_then_a_killed_worker(
    world, tmp_path, gate, start, tracked, assert_unbroken
):
    job = gated_job(world, tmp_path)
    driver, workers = start(job), gate.waiting(2)
    with pytest.raises(InputError, match="already running"):
        run_job(job)
    live = glance_at(RunFolder.of(job))
    assert (live.state, live.driver_alive) == ("running", True)
    assert re.fullmatch(r"Training reap: step \d/12", live.progress)
    driver.kill()
    wait_until(lambda: all(map(has_ended, workers)))
    assert RunFolder.of(job).status.checkpoint_step == 6
    assert glance_at(RunFolder.of(job)).state == "killed"

    gate.close()
    driver = start(job)
    os.kill(gate.waiting(2)[1], signal.SIGKILL)
    gate.open()
    assert driver.wait(PATIENCE) == 0
    log = (tmp_path / "driver.log").read_text()
    assert "Lost a training worker" in log and log.count("from step 6") == 2
    assert_unbroken(job, *tracked(job))


def test_ray_job_stop(world, tmp_path, gate, head, job_file, tracked, assert_unbroken, monkeypatch):
    # Ray's own clients would look for a head at 127.0.0.1 under the machine's address.
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", head.dashboard)
    job, client = gated_job(world, tmp_path), JobSubmissionClient(head.dashboard)
    submitted = client.submit_job(entrypoint=str(job_file(job)))
    workers = gate.waiting(2)
    client.stop_job(submitted)
    wait_until(
        lambda: client.get_job_status(submitted).is_terminal() and all(map(has_ended, workers))
    )
    assert (RunFolder.of(job).state, tracked(job)[1][0].info.status) == ("stopped", "KILLED")
    status = [Path(sys.executable).with_name("ray"), "status"]
    shown = subprocess.check_output(status, text=True, env=os.environ | LOOPBACK)
    assert re.search(r"request_resources:\s+\(none\)", shown), shown
    gate.open()
    run_job(job)
    assert_unbroken(job, *tracked(job))


def test_a_tracker_outage(world, tmp_path, gate, start, tracked, assert_unbroken):
    server = (f"sqlite:///{tmp_path}/server.db", tmp_path / "artifacts", free_port())
    job = with_values(gated_job(world, tmp_path), {"tracking.uri": f"http://127.0.0.1:{server[2]}"})
    with pytest.raises(InputError, match="Cannot reach the tracker"):
        run_job(job)
    with mlflow_server(*server):
        driver = start(job)
        gate.waiting(2)
    gate.open()
    assert driver.wait(PATIENCE) == 0 and RunFolder.of(job).state == "finished"
    assert "Nothing is lost" in (tmp_path / "driver.log").read_text()
    with mlflow_server(*server):
        run_job(job)
        assert_unbroken(job, *tracked(job))


def can_mount():
    command = ["unshare", "--mount", "mount", "-t", "tmpfs", "none", "/mnt"]
    return shutil.which("unshare") and subprocess.run(command, capture_output=True).returncode == 0


needs_mounts = pytest.mark.skipif(not can_mount(), reason="cannot mount a file system")


@needs_mounts
def test_a_full_disk(world, tmp_path, gate, start, tracked, assert_unbroken):
    job = gated_job(world, tmp_path)
    disk = Path(str(RunFolder.of(job) / "checkpoints"))
    disk.mkdir(parents=True)
    RunFolder.of(job).write("run", {})  # or the folder would count as someone else's
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", disk], check=True)
    try:
        driver = start(job)
        gate.waiting(2)
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 100_000))
        gate.open()
        assert driver.wait(PATIENCE) == 1
        assert "step 6 is intact" in (tmp_path / "driver.log").read_text()
        (disk / "filler").unlink()
        run_job(job)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    assert_unbroken(job, *tracked(job))


@pytest.fixture(scope="module")
def small_head():
    """One CPU, and labelled as KubeRay labels its nodes."""
    options = ("--num-cpus=1", "--include-dashboard=false", "--include-log-monitor=false")
    with ray_head(*options, env={"RAY_NODE_TYPE_NAME": "head"}, cwd=ROOT) as head:
        yield head


def test_a_killed_node(
    world, tmp_path, gate, start, small_head, monkeypatch, tracked, assert_unbroken
):
    monkeypatch.setenv("RAY_ADDRESS", small_head.address)
    job, options = gated_job(world, tmp_path), (f"--address={small_head.address}", "--num-cpus=1")
    with ray_node(*options, cwd=ROOT) as node:
        driver = start(job)
        gate.waiting(2)
        kill_tree(node)
    gate.open()
    with ray_node(*options, cwd=ROOT):
        assert driver.wait(PATIENCE) == 0
    assert_unbroken(job, *tracked(job))


@needs_mounts
def test_what_another_node_cannot_reach_is_refused(make_job, tmp_path, head):
    (hidden := tmp_path / "hidden").mkdir()
    hide = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {hidden} && exec "$@"', "-"]
    with ray_node(f"--address={head.address}", "--num-cpus=0", wrapper=hide) as node:
        with pytest.raises(InputError, match="cannot reach the storage"):
            run_job(make_job({"storage": str(hidden)}))
        with pytest.raises(InputError, match="cannot reach the SQLite tracker"):
            run_job(make_job({"tracking.uri": f"sqlite:///{hidden}/mlflow.db"}))
        node.terminate()
        node.wait(60)


def test_an_autoscalers_gpus_are_waited_for(make_job, small_head, monkeypatch, caplog):
    monkeypatch.setenv("RAY_ADDRESS", small_head.address)
    job = make_job({"scaling": {"device": "cuda", "workers": 1, "wait_minutes": 0.02}})
    with pytest.raises(ReapError, match="did not provide 1 worker"):
        run_job(job)
    assert "Waiting for 1 worker" in caplog.text
    with OnRay(), ThreadPoolExecutor() as pool:
        cluster.connect()
        waiting = pool.submit(cluster.wait_for, [{"CPU": 1, "GPU": 1}], minutes=3, hoped_for=2)

        def states():
            return [group["state"] for group in ray.util.placement_group_table().values()]

        wait_until(lambda: states().count("PENDING") == 2)
        options = (f"--address={small_head.address}", "--num-cpus=1", "--num-gpus=1")
        with ray_node(*options):
            wait_until(lambda: "1 of the 2 GPUs" in caplog.text)
            assert not waiting.done()
            with ray_node(*options):
                assert waiting.result() is None and set(states()) == {"REMOVED"}


def test_killed_episodes_resume_and_ignore_workers_and_shard_size(make_job, tmp_path, gate, start):
    head = {"head": "tests.plugins:gated_head", "head_args": {"gate": str(gate.file)}}
    finetune = {"episodes": 5, "shard_size": 1}
    changes = {"kind": "evaluate", "eval": head | {"settings": ["finetune"]}, "finetune": finetune}
    job = make_job(changes | {"scaling.workers": 1})
    driver, actors = start(job), gate.waiting(1)
    driver.kill()
    wait_until(lambda: all(map(has_ended, actors)))
    gate.open()
    (done,) = Path(job.storage).glob(".cache/episodes/*/*.parquet")
    written = done.stat().st_mtime_ns

    resumed = run_job(
        with_values(job, {"finetune": {"shard_size": 2, "episodes": 6}, "scaling.workers": 2})
    )
    assert done.stat().st_mtime_ns == written and len(list(done.parent.iterdir())) == 1 + 3
    changes = {"storage": str(tmp_path / "whole"), "finetune": {"shard_size": 6, "episodes": 6}}
    unbroken, file = run_job(with_values(job, changes)), "episodes/target-2shot-finetune.parquet"
    assert (resumed / file).read_table().equals((unbroken / file).read_table())


def test_a_killed_sweep_retrains_no_finished_trial(world, tmp_path, gate, start, tracked):
    arms = {"first": {"method.fill_args.at": 2}, "second": {}}
    job = with_values(
        gated_job(world, tmp_path), {"kind": "sweep", "sweep.arms": arms, "scaling.workers": 1}
    )
    driver, workers = start(job), gate.waiting(1)
    first = RunFolder(RunFolder.of(job) / "trials/first")
    wait_until(lambda: first.state == "finished")
    driver.kill()
    wait_until(lambda: all(map(has_ended, workers)))
    gate.open()
    before = first.read("status")
    assert [trial.state for trial in run_job(job).trials()] == ["finished"] * 2
    assert first.read("status") == before
    assert [run.info.status for run in tracked(job)[1]] == ["FINISHED"] * 3
