import csv
import io
import json
import subprocess
import sys

import mlflow
import pytest
from typer.testing import CliRunner

from reap_ray import Classifier, InputError, load_encoder
from reap_ray.cli import app
from tests.support import SHARED, encoded, needs_samples, picture, reap, write, write_classes


def invoke(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False).stdout


def test_help_imports_nothing_heavy():
    script = (
        "import sys, reap_ray.cli; print({'torch', 'ray', 'mlflow', 'pyarrow'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    assert "predict" in invoke("--help")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "source", "train.epoch=1"], "Did you mean 'train.epochs'"),
        (["run", "sorce"], "Did you mean 'source'"),
        (["check", "source", "data.root=/nowhere"], "/nowhere/miniImageNet/base does not exist"),
        (["submit", "source", "storage=s3://key:hunter2@bucket"], "cluster's environment"),
        (["submit", "source", "storage=runs"], "temporary folder"),
        (["data", "inspect", "/nowhere"], "does not exist"),
    ],
)
def test_bad_input_exits_2_with_one_plain_message(words, message):
    done = reap(*words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert message in done.stderr and "hunter2" not in done.stderr


def test_inspect_and_pack(tmp_path):
    write(write_classes(tmp_path / "d", [0, 1], 2) / "class00" / "bad.png", b"")
    found = json.loads(
        invoke("data", "inspect", tmp_path / "d", "--json", "--sheet", tmp_path / "s.png")
    )
    assert (found["images"], found["classes"]) == (4, {"class00": 2, "class01": 2})
    assert found["skipped"] == [{"path": "class00/bad.png", "reason": "empty file"}]
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="--skip-bad"):
        invoke("data", "pack", tmp_path / "d", tmp_path / "p")
    invoke("data", "pack", tmp_path / "d", tmp_path / "p", "--skip-bad")
    assert "4 images in 2 classes (pack)" in invoke("data", "inspect", tmp_path / "p")


def test_adapt_predict_and_export(tmp_path, world, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "support", [1, 2], 3).joinpath("class01").rename("support/=1+1")
    weights = world / "tiny.safetensors"
    assert "leave-one-out accuracy" in invoke(
        "adapt", "support::level=1", "--weights", weights, "--out", "c"
    )
    write(tmp_path / "@new" / 'a, "b".png', picture(1, 0))
    rows = list(csv.reader(io.StringIO(invoke("predict", "c", "@new"))))
    assert [row[:2] for row in rows] == [["path", "label"], ['\'@new/a, "b".png', "'=1+1"]]

    write(tmp_path / "@new" / "0.png", b"junk")
    result = CliRunner().invoke(app, ["predict", "c", "@new"])
    assert len(result.stdout.splitlines()) == 2 and "1 file(s) could not" in str(result.exception)

    invoke("export", "c", "--out", "backbone")
    assert load_encoder("backbone").architecture.image_size == 32
    uri = invoke("export", "c", "--mlflow", "storage=runs").splitlines()[-1]
    try:
        model = mlflow.pyfunc.load_model(uri)
    finally:
        mlflow.set_tracking_uri(None)
    images = ["support/class02/2-0.png", encoded(picture(1, 0))]
    predicted = model.predict(images)
    assert list(predicted.itertuples(index=False)) == Classifier.load("c").predict(images)


@needs_samples
def test_five_eurosat_images_per_class_make_a_useful_classifier(tmp_path):
    held_out = []
    for folder in sorted((SHARED / "data/EuroSAT/2750").iterdir()):
        files = sorted(folder.iterdir())
        held_out += files[5:20]
        for file in files[:5]:
            write(tmp_path / "support" / folder.name / file.name, file.read_bytes())
    options = ["--weights", "facebook/dinov2-small", "--out", tmp_path / "c"]
    invoke("adapt", tmp_path / "support", *options, "backbone.image_size=112")
    predictions = Classifier.load(tmp_path / "c").predict(held_out)
    right = [p.label == file.parent.name for p, file in zip(predictions, held_out, strict=True)]
    assert sum(right) / len(right) >= 0.6
