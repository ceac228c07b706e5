"""format1/project is a user's folder as the first release left it. Never regenerate it.

Its `resumed` weights and expected.json are what that release reached when it went on from there.
"""

import json
import shutil
import sys
from pathlib import Path

import mlflow
import pytest
import torch

from reap_ray import Classifier, open_images
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.config import identity
from reap_ray.config.loading import FIELDS, load_job, with_values
from reap_ray.config.roles import Role
from reap_ray.report.writing import write_report
from reap_ray.runs.folder import RunFolder

STORED = Path(__file__).parent / "format1" / "project"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "ideas", raising=False)


@pytest.fixture(autouse=True)
def _where_new_runs_take_bfloat16(monkeypatch):
    monkeypatch.setenv("REAP_AUTO_PRECISION", "bfloat16")


def stored_job(name, *overrides):
    return load_job(f"runs/{name}/job.yaml", overrides)


def without_key_biases(backbone):
    """Softmax cancels them. Their gradient is a processor's rounding, which Adam scales up."""
    return {
        name: tensor.view(3, -1)[::2] if name.endswith("qkv.bias") else tensor
        for name, tensor in backbone.tensors.items()
    }


def assert_same_weights(run, name):
    ours, theirs = (read_backbone(Location.of(f)) for f in (run.weights, f"resumed/{name}"))
    assert ours.architecture == theirs.architecture
    torch.testing.assert_close(*map(without_key_biases, (ours, theirs)), atol=2e-5, rtol=0)


def test_finished_runs_are_known_as_finished_and_report(run_here, caplog):
    runs = [run_here(stored_job(name)) for name in ("run", "sweep")]
    assert caplog.text.count("has already finished") == 2
    page = write_report(runs, Location.of("report")).read_bytes().decode()
    assert "sweep: own" in page and f"{runs[0].results.results[1].accuracy:.2f}" in page


def test_the_run_resumes_to_the_weights_of_the_release(run_here, caplog):
    run = run_here(stored_job("run", "train.epochs=3"))
    assert "from step 2" in caplog.text
    assert_same_weights(run, "run.safetensors")
    losses = [point["train/loss"] for point in run.read("metrics")["history"]]
    assert losses == pytest.approx(EXPECTED["run_losses"], abs=1e-5)
    assert [row.accuracy for row in run.results.results] == EXPECTED["run"]
    assert run.results.model.epoch == EXPECTED["run_epoch"]


@pytest.mark.parametrize("loses_its_record", [False, True])
def test_the_run_keeps_the_precision_of_the_release(run_here, loses_its_record):
    if loses_its_record:
        Path("runs/run/run.json").unlink()
    run = run_here(stored_job("run", "train.epochs=3"))
    assert run.read("run")["auto_precision"] == {"training": "float32", "features": "float32"}


def test_the_sweep_and_its_function_plugins_resume(run_here, caplog):
    own, plain = run_here(stored_job("sweep", "train.epochs=2")).trials()
    assert caplog.text.count("from step 2") == 2
    for trial, name in ((own, "own"), (plain, "plain")):
        assert_same_weights(trial, f"{name}.safetensors")
        assert trial.results.objective == pytest.approx(EXPECTED[name])


def test_the_weights_score_as_before_and_shared_trainings_keep_their_names(run_here):
    changes = {"kind": "evaluate", "name": "again", "backbone.weights": "runs/run"}
    changes |= {"eval.precision": "float32", "finetune.precision": "float32"}
    again = run_here(with_values(stored_job("run"), changes))
    stored = RunFolder(Location.of("runs/run")).results.results
    assert [row.accuracy for row in again.results.results] == [row.accuracy for row in stored]
    for trial in RunFolder(Location.of("runs/sweep")).trials():
        pointer = Path(
            "runs/sweep/trained", content_key(identity.training_recipe(trial.read_job()))
        )
        assert pointer.read_text() == trial.location.name


def test_every_key_has_a_role_and_a_new_one_counts_only_when_set():
    assert {identity.role_of(key) for key in FIELDS} == set(Role)
    job = stored_job("run")
    assert (
        identity.training_recipe(job)
        == read_backbone(Location.of("runs/run/weights.safetensors")).origin.recipe
    )
    other = with_values(job, {"method.name": "supervised"})
    assert identity.training_recipe(other)["method.name"] == "supervised"
    assert identity.recipe_differences(*map(identity.recipe_of, (job, other))) == [
        "method.name: reap -> supervised"
    ]


def test_the_fine_tuned_classifier_and_its_mlflow_model_predict_as_they_did():
    images = open_images("data/target")
    pictures, classifier = list(images.images(range(len(images)))), Classifier.load("classifier")
    table = mlflow.pyfunc.load_model("model").predict(pictures)
    assert min(EXPECTED["confidences"]) < 0.7
    for predictions in (classifier.predict(pictures), list(table.itertuples(index=False))):
        assert [each.label for each in predictions] == EXPECTED["labels"]
        confidences = [each.confidence for each in predictions]
        assert confidences == pytest.approx(EXPECTED["confidences"], abs=1e-3)
    assert json.loads(json.dumps(classifier.details)).items() >= EXPECTED["details"].items()
