"""Every readout, view, head and family in onnxruntime. Each export takes seconds."""

from dataclasses import replace

import pytest
import torch

from reap_ray import Classifier, InputError, adapt
from reap_ray.backbones.backbone import LEARNED_REGISTERS
from reap_ray.classifier.exporting import onnx_export
from tests.backbones.test_families import timm_folder
from tests.classifier.test_onnx import assert_agrees
from tests.support import ROOT, write


@pytest.fixture
def check(tmp_path):
    def check(classifier):
        classifier.export_onnx(tmp_path / "model.onnx")
        assert_agrees(classifier, tmp_path / "model.onnx")

    return check


@pytest.mark.parametrize(
    ("head", "readout", "views", "finetune"),
    [
        ("centred", "cls", "centre", False),
        ("euclidean", "layers", "flip", False),
        ("logistic", "cls", "turns", False),
        ("ridge", "layers", "wide", True),
        ("centred", "cls", "flip", True),
    ],
)
def test_heads_readouts_and_views(world, check, head, readout, views, finetune):
    settings = {"eval": {"head": head, "readout": readout, "views": views}, "finetune.steps": 3}
    options = {"finetune": True, "folds": 0} if finetune else {}  # or it might stay frozen
    check(adapt(world / "val", world / "tiny.safetensors", settings=settings, **options))


@pytest.mark.parametrize("family", ["resnet", "swin", "dinov3", "siglip"])
def test_families(world, tmp_path, check, family):
    timm_folder(tmp_path / "weights", family)
    check(adapt(world / "val", tmp_path / "weights", settings={"backbone.image_size": 32}))


def test_deep_registers_that_were_learned_on_the_source(world, backbone, tmp_path, check):
    tensors = backbone.tensors | {LEARNED_REGISTERS: torch.randn(3, 2, 32)}
    weights = write(tmp_path / "own.safetensors", replace(backbone, tensors=tensors).to_bytes())
    check(adapt(world / "val", weights, settings={"eval.readout": "cls"}))


@pytest.mark.parametrize("folder", ["runs/format1/project", "classifier/format2"])
def test_classifiers_of_earlier_releases(check, folder):
    check(Classifier.load(ROOT / "tests" / folder / "classifier"))


def test_a_file_that_answers_otherwise_than_torch_is_not_written(world, tmp_path, monkeypatch):
    classifier = adapt(world / "val", world / "tiny.safetensors", settings={"eval.head": "centred"})
    monkeypatch.setitem(onnx_export._TURNS, None, lambda square: square.flip(1))
    with pytest.raises(InputError, match="other probabilities"):
        classifier.export_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
