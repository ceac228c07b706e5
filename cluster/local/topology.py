"""`make topology`: two Ray nodes, MLflow on PostgreSQL and an S3 server, running three jobs."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cluster.local.services import mlflow_server, postgres, ray_head, ray_node, s3_server

BUCKET = "reap"
DEMO = [
    *("backbone.weights=facebook/dinov2-small", "backbone.image_size=28"),
    *("train.epochs=1", "train.batch_size=32", "eval.episodes=200"),
]


@contextmanager
def topology() -> Iterator[dict[str, str]]:
    """Yields the environment of a client."""
    with (
        tempfile.TemporaryDirectory() as artifacts,
        s3_server(BUCKET) as s3,
        postgres() as database,
        mlflow_server(database, Path(artifacts)) as tracker,
    ):
        env = s3 | {"MLFLOW_TRACKING_URI": tracker, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        with (
            ray_head("--num-cpus=1", env=env) as head,
            ray_node(f"--address={head.address}", "--num-cpus=1", env=env),
        ):
            yield env | {"RAY_API_SERVER_ADDRESS": head.dashboard}


def run_jobs(env: dict[str, str], data: Sequence[str], overrides: Sequence[str]) -> None:
    """Packs `data` (source, validation, target) into the bucket, then submits each kind of job."""

    def reap(*words: str) -> None:
        subprocess.run([sys.executable, "-m", "reap_ray", *words], env=os.environ | env, check=True)

    for path, name in zip(data, ("source", "val", "target"), strict=True):
        reap("data", "pack", path, f"s3://{BUCKET}/data/{name}")
    common = [*overrides, f"storage=s3://{BUCKET}/runs", f"data.root=s3://{BUCKET}/data"]
    common += ["data.source=source", "data.val=val", "eval.targets=target"]
    reap("submit", "source", *common, "scaling.workers=2")
    reap("submit", "sweep", *common, "sweep.grid={method.registers: [0, 4]}")
    reap("submit", "evaluate", *common, f"backbone.weights=s3://{BUCKET}/runs/reap")


if __name__ == "__main__":
    with topology() as environment:
        run_jobs(environment, ["demo:shapes", "demo:shapes-val", "demo:digits"], DEMO)
    print("A source job, a sweep and an evaluation finished on two nodes.")
