from pathlib import Path

import pytest

from cluster.local.services import s3_server
from reap_ray import InputError, open_images
from reap_ray.common.location import Location
from reap_ray.config.recipe import job_text
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.locking import exclusive
from reap_ray.runs.resuming import move_aside
from tests.cluster.bucket import BUCKET, bucket_uri
from tests.support import reap, write


def test_runs_and_loose_images_on_an_object_store(make_job, world, target, tmp_path):
    with s3_server(BUCKET) as env:
        storage = bucket_uri(env, "runs")
        job = make_job({"storage": storage})
        refused = reap("run", write(tmp_path / "job.yaml", job_text(job)), f"storage={storage}")
        assert refused.returncode == 2 and "needs a tracking server" in refused.stderr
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
