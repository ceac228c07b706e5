import csv
import http.client
import io
import pickle
import threading
from collections import Counter
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from cluster.local.services import s3_client, s3_server
from reap_ray import Classifier, InputError, adapt, open_images
from reap_ray.common.location import Location
from reap_ray.data.packs import parquet_shards
from reap_ray.data.packs.reading import verify_pack
from reap_ray.data.packs.writing import write_pack
from reap_ray.jobs.inputs import InputLoader
from reap_ray.runs.folder import RunFolder
from reap_ray.training.group import Group
from reap_ray.training.loop import train
from reap_ray.training.sampling import SourceBatches
from tests.cli.test_commands import invoke
from tests.cluster.bucket import BUCKET, bucket_uri
from tests.support import encoded, picture

CPU = Group(torch.device("cpu"))
SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class Counting(BaseHTTPRequestHandler):
    """Stands before the S3 server. It counts requests, and throttles as many as it is told to."""

    def do_GET(self):
        self.server.requests[self.command] += 1
        sent = self.read_body()
        kind = self.command + " checkpoint" * (self.command == "PUT" and "/step-" in self.path)
        if self.server.to_refuse[kind] > 0:
            self.server.to_refuse[kind] -= 1
            status, headers, body = 503, [("Content-Length", len(SLOW_DOWN))], SLOW_DOWN
        else:
            with closing(http.client.HTTPConnection(self.server.store)) as store:
                store.request(self.command, self.path, sent or None, self.headers)
                reply = store.getresponse()
                status, headers, body = reply.status, reply.getheaders(), reply.read()
        if status == 404 and self.server.bare_404:
            headers, body = [("Content-Length", 0)], b""
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def read_body(self):
        if self.headers["Expect"]:
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            del self.headers["Expect"]
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        del self.headers["Transfer-Encoding"]
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


class Front(ThreadingHTTPServer):
    request_queue_size = 128
    bare_404 = False


@pytest.fixture(scope="module")
def store():
    with s3_server(BUCKET) as env:
        yield env


@pytest.fixture
def front(store, source, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_shards, "SHARD_BYTES", 80_000)
    with Front(("127.0.0.1", 0), Counting) as front:
        front.direct = Location.of(bucket_uri(store, tmp_path.name))
        write_pack(source, front.direct)
        front.shards = len(front.direct.children()) - 2
        front.store = store["AWS_ENDPOINT_URL"].removeprefix("http://")
        front.requests, front.to_refuse = Counter(), Counter()
        endpoint = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{front.server_port}"}
        front.uri = bucket_uri(store | endpoint, tmp_path.name)
        threading.Thread(target=front.serve_forever, daemon=True).start()
        yield front
        front.shutdown()


def epoch(images, job, number, processes=0):
    batches = SourceBatches(images, job, 32, CPU)
    steps = range(number * batches.steps_per_epoch, (number + 1) * batches.steps_per_epoch)
    return torch.cat([share.batch.images for share in batches.stream(steps, processes)])


def test_an_image_costs_one_request_at_most(front, source, make_job):
    images, job = open_images(front.uri), make_job({"train.batch_size": 1})
    front.requests.clear()
    assert torch.equal(epoch(images, job, 0), epoch(source, job, 0))
    assert front.requests == {"GET": len(source), "HEAD": front.shards}
    front.requests.clear()
    epoch(images, job, 1)
    assert front.requests == {"GET": len(source)}
    front.requests.clear()
    assert len(list(images.images(range(len(source))))) == len(source)
    assert front.requests == {"GET": front.shards}


def test_processes_fetch_each_shard_once_and_later_epochs_ask_nothing(
    front, source, make_job, tmp_path
):
    job = make_job({"data": {"source": front.uri, "cache_gb": 1, "cache_dir": str(tmp_path)}})
    images = InputLoader().load(job).sets[front.uri]
    front.requests.clear()
    assert torch.equal(epoch(images, job, 0, processes=4), epoch(source, job, 0))
    assert front.requests == {"GET": front.shards, "HEAD": front.shards}
    front.requests.clear()
    assert torch.equal(epoch(images, job, 1, processes=2), epoch(source, job, 1))
    assert not front.requests


def test_throttling_is_waited_out(front, source):
    images = pickle.loads(pickle.dumps(open_images(front.uri)))  # whose client tries three times
    front.to_refuse.update(HEAD=4, GET=4)
    assert images.encoded(0) == source.encoded(0) and not +front.to_refuse
    front.to_refuse.update(HEAD=4, GET=4)
    assert verify_pack(images.home).fingerprint == source.fingerprint and not +front.to_refuse


@pytest.mark.parametrize("bare_404", [False, True])
def test_a_shard_that_goes_while_it_is_open_is_named(front, bare_404):
    front.bare_404 = bare_404
    images = open_images(front.uri)
    images.encoded(0)
    (front.direct / images.file(0).name).delete()
    with pytest.raises(InputError, match=r"reap-shard-00000.parquet is damaged"):
        images.encoded(0)


def test_predict_takes_any_key_and_keeps_the_endpoint(store, world, tmp_path):
    names = ["IMG 001.png", "a%20b.png", "café.png", "scan#2.png", "what?.png"]
    for number, name in enumerate(names):
        body = encoded(picture(10, 50 + number))
        s3_client(store).put_object(Bucket=BUCKET, Key=f"new photos/{name}", Body=body)
    adapt(world / "val", world / "tiny.safetensors").save(tmp_path / "c")
    places = [bucket_uri(store, path) for path in ("new photos", "new photos/scan#2.png")]
    _, *rows = csv.reader(io.StringIO(invoke("predict", tmp_path / "c", *places)))
    paths = [f"s3://{BUCKET}/new photos/{name}" for name in (*names, "scan#2.png")]
    assert [row[:2] for row in rows] == [[path, "class10"] for path in paths]
    assert adapt(world / "val", add_to=tmp_path / "c", unlabelled=places).details["unlabelled"] == 5
    odd = Location.of(places[0]) / "what?.png"
    assert Location.of(odd.uri).read_bytes() == odd.read_bytes()


def test_a_throttled_checkpoint_is_written_later(front, make_job, backbone, source):
    run = RunFolder(Location.of(front.uri) / "run")
    front.to_refuse["PUT checkpoint"] = 40  # the client itself gives up after about 30
    train(make_job(), backbone, source, run, CPU, until_epoch=1)
    assert run.status.checkpoint_step == 4 and not front.to_refuse["PUT checkpoint"]


def test_results_reach_a_bucket_whole_and_replace_nothing_foreign(store, world):
    made, place = adapt(world / "val", world / "tiny.safetensors"), bucket_uri(store, "model")
    made.save(place)
    assert len(Location.of(place).children(hidden=True)) == 4
    assert Classifier.load(place).classes == made.classes
    with pytest.raises(InputError, match="already exists"):
        made.save(place)
