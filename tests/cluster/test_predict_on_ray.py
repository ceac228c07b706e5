import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pandas as pd
import psutil
import pytest

from cluster.local.services import s3_server
from reap_ray import Classifier, InputError, adapt, label_images
from reap_ray.common.location import Location
from reap_ray.config.loading import load_job
from reap_ray.runs.folder import RunFolder
from reap_ray.runtime.runner import run_job
from tests.cluster.bucket import BUCKET, bucket_uri
from tests.support import picture, wait_until, write, write_classes

pytestmark = pytest.mark.usefixtures("on_cluster")


@pytest.fixture(scope="module")
def classifier(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict") / "classifier"
    adapt(world / "val", world / "tiny.safetensors").save(folder)
    return folder


def assert_equals_predict(folder, classifier, files):
    rows, expected = pd.read_parquet(folder), Classifier.load(classifier).predict(files)
    assert [path.rpartition("/")[2] for path in rows["path"]] == [file.name for file in files]
    assert list(rows["label"]) == [each.label for each in expected]
    assert list(rows["confidence"]) == pytest.approx([p.confidence for p in expected], abs=1e-5)


def test_a_bucket_from_python(classifier, world, tmp_path):
    files = sorted((world / "target").glob("*/*.png"))
    settings = {"storage": tmp_path, "scaling.device": "cpu"}
    with s3_server(BUCKET) as env:
        for file in files:
            Location.of(bucket_uri(env, f"new/{file.name}")).write_bytes(file.read_bytes())
        Location.of(bucket_uri(env, "new/broken.png")).write_bytes(b"junk")
        folder = label_images(classifier, bucket_uri(env, "new"), settings=settings)
        with pytest.raises(InputError, match=r"^s3://reap/old does not exist"):
            label_images(classifier, bucket_uri(env, "old"), settings=settings | {"name": "old"})
    assert_equals_predict(folder, classifier, files)
    assert "s3://reap/new/broken.png" in (tmp_path / "predict/unreadable.csv").read_text()
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert f":{env['AWS_SECRET_ACCESS_KEY']}@".encode() not in stored


def test_a_killed_actor_is_replaced(classifier, tmp_path, caplog):
    photos = write_classes(tmp_path / "photos", [10, 11], 50)
    last = write(tmp_path / "last.png", picture(12, 0))
    os.mkfifo(pipe := tmp_path / "pipe.png")  # its reader waits, at a known image
    overrides = [f"predict.classifier={classifier}", f"predict.images=[{photos}, {pipe}]"]
    job = load_job("predict", [*overrides, f"storage={tmp_path}/runs", "scaling.device=cpu"])

    def strike():
        wait_until(lambda: len((RunFolder.of(job) / "predictions").children()) == 4)
        actors = []
        for process in psutil.Process().children(recursive=True):  # the test's own head
            with suppress(psutil.Error):
                if "MapWorker" in " ".join(process.cmdline()):
                    actors.append(process)
        last.replace(pipe)
        for actor in actors:
            with suppress(psutil.NoSuchProcess):
                actor.kill()
        assert actors

    with ThreadPoolExecutor(1) as pool:
        struck = pool.submit(strike)
        run_job(job)
        struck.result()
    assert "Lost an actor" in caplog.text
    files = [*sorted(photos.glob("*/*.png")), pipe]
    assert_equals_predict(str(RunFolder.of(job) / "predictions"), classifier, files)
