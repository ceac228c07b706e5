import numpy as np
import pytest

from reap_ray import Classifier
from reap_ray.classifier.exporting.onnx_classifier import OnnxClassifier
from reap_ray.config.loading import with_values
from tests.students import distil_job
from tests.support import picture

pytestmark = pytest.mark.usefixtures("on_cluster")


def test_two_workers_teach_the_student_that_one_does(school, start, run_here, tmp_path):
    job = distil_job(school, tmp_path / "runs", {"scaling.workers": 2, "eval.readout": "layers"})
    assert start(job).wait() == 0
    alone = run_here(with_values(job, {"name": "alone", "scaling.workers": 1}))
    student, expected = map(
        Classifier.load, (tmp_path / "runs/distil/classifier", alone.classifier)
    )
    images = [picture(label, 99, noise=40) for label in range(4)]
    assert np.allclose(student.probabilities(images), expected.probabilities(images), atol=0.01)
    log = (tmp_path / "driver.log").read_text()
    assert "Starting 2 training worker(s)" in log and "times as fast on 1 CPU" in log

    student.export_onnx(tmp_path / "student.onnx")
    exported = OnnxClassifier(str(tmp_path / "student.onnx")).stream(images)
    assert [answer.label for _, answer in exported] == student.classes
