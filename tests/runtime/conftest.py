"""One real Ray head for all these tests. Its two GPUs exist only for the scheduler."""

import subprocess

import pytest
from mlflow import MlflowClient

from cluster.local.services import kill_tree, ray_head
from reap_ray.config.recipe import job_text
from reap_ray.runtime.runner import run_job
from tests.support import REAP, ROOT, tiny_job, write


@pytest.fixture(scope="session")
def head():
    with ray_head("--num-cpus=2", "--num-gpus=2", cwd=ROOT) as started:
        yield started


@pytest.fixture
def on_cluster(head, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", head.address)


@pytest.fixture(scope="session")
def run_once(head):
    """For fixtures that several tests share."""

    def run_once(job):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_ADDRESS", head.address)
            return run_job(job)

    return run_once


@pytest.fixture(scope="session")
def trained(world, run_once, tmp_path_factory):
    """REAP for a few epochs on two workers."""
    changes = {"train.epochs": 12, "scaling.workers": 2, "method.replace_ratio": 0.3}
    job = tiny_job(world, tmp_path_factory.mktemp("trained"), changes | {"train.log_steps": 2})
    return job, run_once(job)


@pytest.fixture
def job_file(tmp_path):
    def job_file(job):
        path = write(tmp_path / f"{job.name}.yaml", job_text(job))
        path.chmod(0o755)
        return path

    return job_file


@pytest.fixture
def start(job_file, tmp_path):
    """`reap run` as a process of its own, with its log in a file."""
    processes = []

    def start(job):
        with (tmp_path / "driver.log").open("a") as log:
            command = [*REAP, "run", job_file(job)]
            processes.append(subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT))
        return processes[-1]

    yield start
    for process in processes:
        if process.poll() is None:
            kill_tree(process)
    print((tmp_path / "driver.log").read_text())


@pytest.fixture
def tracked():
    def tracked(job):
        client = MlflowClient(job.tracking.uri or f"sqlite:///{job.storage}/mlflow.db")
        experiment = client.get_experiment_by_name(job.tracking.experiment)
        return client, client.search_runs([experiment.experiment_id])

    return tracked
