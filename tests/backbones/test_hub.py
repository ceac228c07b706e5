"""The real hub client, against a small hub of our own on loopback."""

import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub import constants

from reap_ray import InputError, adapt, load_encoder
from tests.backbones.test_encoder import IMAGES
from tests.backbones.test_weights import SMALL
from tests.support import picture, write

REFUSALS = {
    "gated": (401, "GatedRepo"),
    "private": (401, "RepoNotFound"),
    "mirrored": (404, None),
    "forbidden": (403, None),
}


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    model = transformers.Dinov2Model(transformers.Dinov2Config(**SMALL)).eval()
    model.save_pretrained(folder, max_shard_size="40KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    return folder, model(IMAGES).last_hidden_state[:, 0]


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    def use_hub(port):
        endpoint = f"http://127.0.0.1:{port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's retries
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    huggingface_hub.close_session()
    yield use_hub
    huggingface_hub.close_session()


@pytest.fixture
def hub(sharded, siglip, use_hub, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, _, repository, _, revision, name = self.path.split("/")
            file = (siglip if repository == "siglip" else sharded[0]) / name
            status, code = REFUSALS.get(repository, (200, None))
            if revision == "old":
                status, code = 404, "RevisionNotFound"
            elif repository == "flaky" and name == "config.json":
                status = 503
            elif repository == "siglip" and not file.exists():  # as a mirror answers
                status, code = (200, None) if name == "preprocessor_config.json" else (404, None)
                file = write(tmp_path / name, "{}")
            elif status == 200 and (repository == "empty" or not file.exists()):
                status, code = 404, "EntryNotFound"
            body = file.read_bytes() if status == 200 else b""
            self.send_response(status)
            headers = {"X-Error-Code": code} if code else {}
            headers |= {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(body).hexdigest()}
            for key, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(key, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        use_hub(server.server_port)
        yield
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_sharded_weights_download_and_then_load_without_the_hub(
    hub, sharded, use_hub, closed_port, monkeypatch
):
    def check():
        torch.testing.assert_close(load_encoder("lab/model", image_size=32)(IMAGES), sharded[1])

    check()
    use_hub(closed_port)
    check()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    check()


def test_a_text_tower_is_announced_and_then_reads_new_names_without_the_hub(
    hub, use_hub, closed_port, caplog
):
    def label(classes):
        made = adapt(weights="lab/siglip", classes=classes, settings={"backbone.image_size": 32})
        return made.predict(picture(0, 0))[0].label

    assert label("ant,bee") == "ant"
    use_hub(closed_port)
    assert label("ant,eel") == "ant"
    assert caplog.text.count("Downloading lab/siglip (0 MB) from Hugging Face") == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/gated", "is gated.*hf auth login"),
        ("lab/private", "not found on the hub.*private repository, log in"),
        ("lab/mirrored", "were not found"),
        ("lab/empty", "the hub has no model.safetensors"),
        ("lab/forbidden", "refused access"),
        ("lab/model@old", "revision was not found"),
        ("lab/flaky", "HTTP 503. Try again"),
    ],
)
def test_a_refusal_names_its_cause(hub, name, message):
    with pytest.raises(InputError, match=message):
        load_encoder(name)


@pytest.mark.parametrize("name", ["lab/model", "test_resnet"])
def test_a_hub_out_of_reach_is_named(use_hub, closed_port, name):
    use_hub(closed_port)
    with pytest.raises(InputError, match=r"cannot be reached.*offline"):
        load_encoder(name)


def test_a_missing_shard_is_named(sharded, tmp_path):
    for file in sharded[0].iterdir():
        if "00002-of" not in file.name:
            (tmp_path / file.name).write_bytes(file.read_bytes())
    with pytest.raises(InputError, match=r"00002-of.* is missing"):
        load_encoder(tmp_path)
