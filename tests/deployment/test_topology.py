"""Two nodes, MLflow on PostgreSQL and an S3 server, as real processes."""

from pathlib import Path

import pytest
from mlflow import MlflowClient

from cluster.local.services import postgres_programs, s3_server
from cluster.local.topology import BUCKET, topology
from reap_ray import InputError, open_images
from reap_ray.common.location import Location
from reap_ray.config.loading import with_values
from reap_ray.config.recipe import job_text
from reap_ray.data.packs import write_pack
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.locking import exclusive
from reap_ray.runs.resuming import move_aside
from reap_ray.runtime.runner import run_job
from tests.support import reap, write


def bucket_uri(env, path):
    keys = f"{env['AWS_ACCESS_KEY_ID']}:{env['AWS_SECRET_ACCESS_KEY']}"
    endpoint = env["AWS_ENDPOINT_URL"].removeprefix("http://")
    options = f"endpoint_override={endpoint}&scheme=http&region=us-east-1"
    return f"s3://{keys}@{BUCKET}/{path}?{options}"


@pytest.mark.skipif(postgres_programs() is None, reason="no PostgreSQL")
def test_a_submitted_job_runs_from_a_bucket_and_no_credential_leaks(make_job, world, tmp_path):
    with topology() as env:
        for name in ("source", "target"):
            write_pack(open_images(world / name), Location.of(bucket_uri(env, f"data/{name}")))
        places = {
            "storage": f"s3://{BUCKET}/runs",
            "data": {"root": f"s3://{BUCKET}/data", "val": None},
        }
        job = make_job(places | {"scaling.workers": 2, "method.fill": "own_fill:zeros"})
        write(tmp_path / "own_fill.py", "def zeros(p):\n    return 0 * p.take(p.tokens)\n")
        done = reap("submit", write(tmp_path / "job.yaml", job_text(job)), **env)
        assert done.returncode == 0 and "Paired differences" in done.stderr, done.stderr

        secret = env["AWS_SECRET_ACCESS_KEY"]
        tracker = env["MLFLOW_TRACKING_URI"].replace("//", f"//me:{secret}@")
        changes = {
            "name": "second",
            "kind": "evaluate",
            "method.fill": "noise",
            "tracking.uri": tracker,
        }
        changes |= {"storage": bucket_uri(env, "runs"), "data.root": bucket_uri(env, "data")}
        changes["backbone.weights"] = bucket_uri(env, "runs/reap")
        second = with_values(job, changes)
        done = reap(
            "run",
            write(tmp_path / "job.yaml", job_text(job)),
            *(f"{k}={v}" for k, v in changes.items()),
        )
        assert done.returncode == 0 and "already in the cache" in done.stderr, done.stderr

        client = MlflowClient(env["MLFLOW_TRACKING_URI"])
        runs = client.search_runs([client.get_experiment_by_name("reap").experiment_id])
        assert [run.info.status for run in runs] == ["FINISHED"] * 2
        assert len({run.data.metrics["accuracy/target/2shot/frozen"] for run in runs}) == 1
        stored = [
            file.read_bytes()
            for file in RunFolder.of(second).location.children()
            if not file.is_folder()
        ]
        assert len(stored) >= 4 and secret not in f"{done.stdout}{done.stderr}{runs}{stored}"


def test_runs_and_loose_images_on_an_object_store(make_job, world, target):
    with s3_server(BUCKET) as env:
        job = make_job({"storage": bucket_uri(env, "runs")})
        with pytest.raises(InputError, match="needs a tracking server"):
            run_job(job)
        run = RunFolder.of(job)
        with exclusive(run), pytest.raises(InputError, match="already running"), exclusive(run):
            pass
        with exclusive(run):
            run.write_job(job)
            move_aside(run)
        assert [RunFolder(each).exists for each in run.location.parent.children()] == [True]

        for file in Path(world, "target").rglob("*.png"):
            Location.of(bucket_uri(env, f"loose/{file.parent.name}/{file.name}")).write_bytes(
                file.read_bytes()
            )
        assert open_images(bucket_uri(env, "loose")).fingerprint == target.fingerprint
