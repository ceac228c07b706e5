import logging
import os
import secrets

# Before anything imports Ray, MLflow or an S3 client.
for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
# Two test processes share the cores: neither's Ray workers should yield to the other.
os.environ |= {"RAY_worker_niceness": "0", "RAY_enable_metrics_collection": "0"}

import pytest  # noqa: E402
import torch  # noqa: E402
from hypothesis import settings  # noqa: E402

import reap_ray.runtime  # noqa: E402
import reap_ray.tracking  # noqa: E402
from reap_ray.common.progress import log  # noqa: E402
from tests.support import backbone_of, tiny_job, tiny_vit, write_classes  # noqa: E402

torch.set_num_threads(1)  # tiny models only lose by more
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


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
def backbone():
    return backbone_of(tiny_vit())


@pytest.fixture(scope="session")
def source(world):
    return reap_ray.open_images(world / "source")


@pytest.fixture(scope="session")
def target(world):
    return reap_ray.open_images(world / "target")


@pytest.fixture
def make_job(world, tmp_path):
    return lambda changes=None: tiny_job(world, tmp_path / "runs", changes)
