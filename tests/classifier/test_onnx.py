import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from reap_ray import InputError, adapt
from reap_ray.classifier.exporting import onnx_export
from reap_ray.features.views import VIEWS
from tests.support import ROOT, picture


def assert_agrees(classifier, file):
    """In stock onnxruntime, on batches of several counts and sizes."""
    session = onnxruntime.InferenceSession(file)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == classifier.classes
    for count, size in ((1, (7, 1)), (8, (40, 40)), (3, (301, 97))):
        images = [picture(10 + n, 70 + n, noise=120).resize(size) for n in range(count)]
        probabilities, *unknown = session.run(None, {"image": np.stack(images)})
        assert probabilities == pytest.approx(classifier.probabilities(images), abs=0.01)
        if unknown:
            labels = [each.label for each in classifier.predict(images, unknown=True)]
            assert list(unknown[0]) == [label == "unknown" for label in labels]
    return session


@pytest.fixture(scope="module")
def classifier(world):
    return adapt(world / "val", world / "tiny.safetensors")


def test_the_default_classifier_runs_in_onnxruntime(classifier, tmp_path):
    classifier.export_onnx(file := tmp_path / "new" / "model.onnx")
    session = assert_agrees(classifier, file)
    ((name, shape, kind),) = [(each.name, each.shape, each.type) for each in session.get_inputs()]
    assert (name, shape, kind) == ("image", ["batch", "height", "width", 3], "tensor(uint8)")
    assert [each.name for each in session.get_outputs()] == ["probabilities", "unknown"]
    assert str(ROOT).encode() not in file.read_bytes()
    with pytest.raises(InputError, match="already exists"):
        classifier.export_onnx(file)


def test_what_cannot_be_exported_is_refused_and_leaves_no_file(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "_MOST_WEIGHT_BYTES", 1000)
    with pytest.raises(InputError, match="a file holds 2 GB"):
        classifier.export_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_every_view_has_its_turn():
    square = picture(1, 0)
    pixels = onnx_export.stack_views([[square]])[0]
    for view in {view for views in VIEWS.values() for view in views}:
        turned = onnx_export._TURNS[view.transpose](pixels)[0].permute(1, 2, 0).numpy()
        expected = square if view.transpose is None else square.transpose(view.transpose)
        assert Image.fromarray(turned).tobytes() == expected.tobytes()
