import logging
import os
import secrets
import subprocess
from pathlib import Path

from reap_ray.runtime.variables import configure_process
from reap_ray.tracking.environment import configure_mlflow

# Before anything imports Ray, MLflow or an S3 client.
for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Two test processes share the cores: neither's Ray workers should yield to the other.
os.environ |= {"RAY_worker_niceness": "0", "RAY_enable_metrics_collection": "0"}
os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.3"  # tiny models finish within one poll
# So that results are alike on every processor. Tests of bfloat16 ask for it.
os.environ["REAP_AUTO_PRECISION"] = "float32"
configure_process()
configure_mlflow()

import pytest  # noqa: E402
import torch  # noqa: E402
from hypothesis import settings  # noqa: E402
from mlflow import MlflowClient  # noqa: E402

from cluster.local.services import kill_tree, ray_head  # noqa: E402
from reap_ray import open_images  # noqa: E402
from reap_ray.common.progress import log  # noqa: E402
from reap_ray.config.recipe import job_text  # noqa: E402
from reap_ray.jobs.in_process import ThisProcess  # noqa: E402
from reap_ray.jobs.lifecycle import run_on  # noqa: E402
from reap_ray.runtime.runner import run_job  # noqa: E402
from tests.gpu.pretend import PretendGpu, RealGpu  # noqa: E402
from tests.students import write_school  # noqa: E402
from tests.support import (  # noqa: E402
    REAP,
    ROOT,
    backbone_of,
    tiny_job,
    tiny_vit,
    write,
    write_classes,
)

torch.set_num_threads(1)  # tiny models only lose by more
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker("gpu")


@pytest.fixture
def gpu():
    """This machine's, or else a pretend one that fails the test if a tensor is misplaced."""
    if torch.cuda.is_available():
        yield RealGpu()
        return
    with PretendGpu().plugged_in() as pretend:
        yield pretend
    assert pretend.calls and not pretend.faults


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["REAP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _logs_reach_caplog():
    log.handlers, log.propagate = [], True
    log.setLevel(logging.INFO)


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """Weights, and three data sets with no class in common."""
    folder = tmp_path_factory.mktemp("world")
    (folder / "tiny.safetensors").write_bytes(backbone_of(tiny_vit()).to_bytes())
    write_classes(folder / "source", range(4), 16)
    write_classes(folder / "val", range(10, 14), 8)
    write_classes(folder / "target", range(20, 25), 10)
    return folder


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    from tests.text_towers import knowing_siglip  # transformers takes seconds to import

    return knowing_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def school(world, tmp_path_factory):
    return write_school(tmp_path_factory.mktemp("school"), world)


@pytest.fixture(scope="session")
def backbone():
    return backbone_of(tiny_vit())


@pytest.fixture(scope="session")
def source(world):
    return open_images(world / "source")


@pytest.fixture(scope="session")
def target(world):
    return open_images(world / "target")


@pytest.fixture
def make_job(world, tmp_path):
    return lambda changes=None: tiny_job(world, tmp_path / "runs", changes)


@pytest.fixture(scope="session")
def run_here(tmp_path_factory):
    """A whole job with no Ray. Its tracker starts as a copy, since making one takes seconds."""
    empty = tmp_path_factory.mktemp("tracker") / "mlflow.db"
    MlflowClient(f"sqlite:///{empty}").search_experiments()

    def run_here(job, platform=None, **options):
        if not (database := Path(job.storage, "mlflow.db")).exists():
            write(database, empty.read_bytes())
        return run_on(platform or ThisProcess(), job, **options)

    return run_here


@pytest.fixture
def tracked():
    def tracked(job):
        client = MlflowClient(job.tracking.uri or f"sqlite:///{job.storage}/mlflow.db")
        experiment = client.get_experiment_by_name(job.tracking.experiment)
        return client, client.search_runs([experiment.experiment_id])

    return tracked


@pytest.fixture(scope="session")
def head():
    """One real Ray head for all tests. Its two GPUs exist only for the scheduler."""
    with ray_head("--num-cpus=2", "--num-gpus=2", cwd=ROOT) as started:
        yield started


@pytest.fixture
def on_cluster(head, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", head.address)


@pytest.fixture(scope="session")
def run_once(head):
    """On that head, for fixtures that several tests share."""

    def run_once(job):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_ADDRESS", head.address)
            return run_job(job)

    return run_once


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
