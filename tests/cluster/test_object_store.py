import threading
from pathlib import Path

import pytest

from cluster.local.services import s3_server
from reap_ray import InputError, open_images
from reap_ray.common.location import Location
from reap_ray.config.recipe import job_text
from reap_ray.runs import locking, resuming
from reap_ray.runs.description import InputIdentity
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.glance import glance_at_all
from reap_ray.runs.locking import exclusive
from reap_ray.runs.resuming import move_aside
from tests.cluster.bucket import BUCKET, bucket_uri
from tests.support import reap, wait_until, write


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


def test_a_lease_shows_who_is_alive_and_yields_to_a_new_owner(make_job, monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 6)
    with s3_server(BUCKET) as env:
        job = make_job({"storage": bucket_uri(env, "runs")})
        run, lost = RunFolder.of(job), threading.Event()
        resuming.begin(job, run, InputIdentity(weights={}, data={}), [])
        assert [each.state for each in glance_at_all(run.location.parent)] == ["killed"]
        lease = run.location.parent / ".locks" / job.name
        with exclusive(run, lost.set):
            assert [each.state for each in glance_at_all(run.location.parent)] == ["running"]

            def is_taken_over():  # a renewal that is under way may overwrite one attempt
                lease.write_json(lease.read_json() | {"id": "another job"})
                return lost.wait(3)

            wait_until(is_taken_over)
        assert lease.read_json()["id"] == "another job"
