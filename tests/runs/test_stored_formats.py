"""format1/ holds what the first release wrote. Never regenerate it: add a folder per format."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from reap_ray import Classifier, InputError, load_encoder, open_images
from reap_ray.backbones.weights.sources import load_backbone
from reap_ray.common.location import Location
from reap_ray.config.loading import with_values
from reap_ray.config.source_stage import BackboneConfig
from reap_ray.report.writing import write_report
from reap_ray.runs.folder import RunFolder
from reap_ray.training.group import Group
from reap_ray.training.loop import train
from tests.support import write

STORED = Path(__file__).parent / "format1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def run(tmp_path):
    return RunFolder(Location.of(shutil.copytree(STORED / "run", tmp_path / "run")))


def test_the_pack_and_the_classifier_open():
    images = open_images(STORED / "pack")
    predictions = Classifier.load(STORED / "classifier").predict(images.images(range(len(images))))
    assert [p.label for p in predictions] == EXPECTED["labels"]
    assert [p.confidence for p in predictions] == pytest.approx(EXPECTED["confidences"], abs=1e-3)


def test_the_run_reports_and_its_weights_load(run, tmp_path):
    page = write_report([run], Location.of(tmp_path / "report")).read_bytes().decode()
    assert f"{run.read('results')['results'][0]['accuracy']:.2f}" in page
    features = load_encoder(str(run))(torch.ones(1, 3, 16, 16))
    assert features[0].tolist() == pytest.approx(EXPECTED["features"], abs=1e-4)


def test_the_run_resumes_from_its_checkpoint(run, caplog):
    job, backbone = (
        with_values(run.read_job(), {"train.epochs": 2}),
        load_backbone(BackboneConfig(weights=str(run))),
    )
    train(
        job, backbone, open_images(STORED / "pack"), run, Group(torch.device("cpu")), until_epoch=2
    )
    assert "from step 1" in caplog.text and run.read("status")["checkpoint_step"] == 2


def test_a_newer_format_is_refused(run):
    write(Path(str(run), "status.json"), '{"format": 2}')
    with pytest.raises(InputError, match="Upgrade reap_ray"):
        run.read_job()
