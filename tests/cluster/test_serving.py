import base64
import io
import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from reap_ray import Classifier, InputError, adapt, log_classifier
from reap_ray.classifier.exporting import onnx_export
from tests.cluster.model_server import fresh_environment, model_server, run_in
from tests.support import encoded, picture, write

TURNED = Image.Exif()
TURNED[274] = 6
FILES = [
    encoded(picture(10, 50)),
    encoded(picture(11, 50).resize((90, 60)), "JPEG", exif=TURNED),
    encoded(Image.fromarray(np.asarray(picture(12, 50))[..., 0].astype(np.uint16) * 9), "TIFF"),
    encoded(picture(13, 50), "JPEG2000"),
]
TEXTS = [base64.b64encode(file).decode() for file in FILES]
PREDICT = """
import json, mlflow, sys
table = mlflow.pyfunc.load_model(sys.argv[1]).predict(sys.argv[2:])
print(json.dumps([list(table.label), "torch" in sys.modules, sys.modules["reap_ray"].__file__]))
"""


@pytest.fixture(scope="module")
def saved(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving") / "classifier"
    adapt(world / "val", world / "tiny.safetensors").save(folder)
    return folder


def logged(saved):
    try:
        uri = log_classifier(saved, settings={"storage": str(saved.parent / "runs")})
        return Path(mlflow.artifacts.download_artifacts(uri))
    finally:
        mlflow.set_tracking_uri(None)


@pytest.fixture(scope="module")
def model(saved):
    return logged(saved)


@pytest.fixture(scope="module")
def python(model, tmp_path_factory):
    return fresh_environment(tmp_path_factory.mktemp("fresh"), model / "requirements.txt")


@pytest.fixture(scope="module")
def post(python, model):
    with model_server(python, model) as post:
        yield post


def answers(response):
    assert response.status_code == 200, response.text
    return json.loads(response.text, parse_constant=pytest.fail)["predictions"]


def as_parquet(images):
    content = io.BytesIO()
    pd.DataFrame({"image": images}).to_parquet(content)
    headers = {"Content-Type": "application/vnd.apache.parquet"}
    return {"data": content.getvalue(), "headers": headers}


def requests_of(texts):
    """Each form that the server takes."""
    return [
        {"json": {"inputs": texts}},
        {"json": {"instances": texts}},
        {"json": {"dataframe_records": [{"photo": text} for text in texts]}},
        {"json": {"dataframe_split": {"columns": ["image"], "data": [[text] for text in texts]}}},
        {"data": "\n".join(["image", *texts]), "headers": {"Content-Type": "text/csv"}},
        as_parquet(texts),
    ]


def test_the_server_answers_as_predict_does(saved, post):
    labels, confidences = zip(*Classifier.load(saved).predict(FILES), strict=True)
    for request in [*requests_of(TEXTS), as_parquet(FILES)]:
        rows = answers(post(**request))
        assert [(row["label"], row["error"]) for row in rows] == [(each, None) for each in labels]
        assert [row["confidence"] for row in rows] == pytest.approx(confidences, abs=0.01)


def test_a_client_can_ask_for_unknown(saved, post):
    expected = [each.label for each in Classifier.load(saved).predict(FILES, unknown=True)]
    rows = answers(post(json={"inputs": TEXTS, "params": {"unknown": True}}))
    assert [row["label"] for row in rows] == expected
    assert "unknown" in expected


def test_a_client_can_ask_for_all_probabilities(saved, model, post):
    classifier, asked = Classifier.load(saved), {"probabilities": True}
    *rows, bad = answers(post(json={"inputs": [*TEXTS, "oops"], "params": asked}))
    here = mlflow.pyfunc.load_model(str(model)).predict(TEXTS, asked).probabilities
    for found in ([row["probabilities"] for row in rows], list(here)):
        shares = pd.DataFrame(found)[classifier.classes].to_numpy()
        assert shares == pytest.approx(classifier.probabilities(FILES), abs=0.01)
    assert bad["probabilities"] is None and bad["error"]
    assert list(answers(post(json={"inputs": TEXTS}))[0]) == ["label", "confidence", "error"]


def test_the_server_opens_no_path_and_a_bad_image_spoils_only_its_row(post, tmp_path):
    file = write(tmp_path / "on-the-server.png", FILES[0])
    cut = base64.b64encode(FILES[0][:200]).decode()
    for request in requests_of([str(file), TEXTS[0], file.as_uri(), cut, "é"]):
        rows = answers(post(**request))
        assert [row["label"] for row in rows] == [None, "class10", None, None, None]
        assert "not its path" in rows[0]["error"] and "truncated" in rows[3]["error"]
    assert answers(post(json={"dataframe_records": [{"image": None}]}))[0]["error"]


def test_a_fresh_environment_needs_neither_our_package_nor_torch(model, python, tmp_path):
    assert "reap" not in (model / "requirements.txt").read_text()
    output = run_in(python, PREDICT, model, write(tmp_path / "a.png", FILES[0]))
    assert json.loads(output) == [["class10"], False, str(model / "code/reap_ray/__init__.py")]
    assert not list(python.parents[1].glob("lib/*/site-packages/torch*"))


def test_a_program_with_our_package_gets_the_classifier_itself(saved, model, tmp_path):
    loaded, file = mlflow.pyfunc.load_model(str(model)), write(tmp_path / "a.png", FILES[0])
    assert loaded.metadata.signature is not None
    expected = Classifier.load(saved).predict(file)
    forms = ([file], str(file), FILES[:1], TEXTS[:1], [picture(10, 50)], {"image": [str(file)]})
    for images in (*forms, pd.DataFrame({"path": [str(file)], "other": [1]})):
        assert list(loaded.predict(images).itertuples(index=False)) == expected
    with pytest.raises(InputError, match=r"nothing\.png"):
        loaded.predict([str(tmp_path / "nothing.png")])


def test_a_classifier_too_large_for_onnx_runs_on_torch(saved, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(onnx_export, "_MOST_WEIGHT_BYTES", 1000)
    model = logged(saved)
    assert "will run on torch" in caplog.text
    python = fresh_environment(tmp_path / "fresh", model / "requirements.txt")
    output = run_in(python, PREDICT, model, write(tmp_path / "a.png", FILES[0]))
    assert json.loads(output)[:2] == [["class10"], True]


def test_every_line_of_a_csv_gets_its_answer(post):
    def labels(*lines):
        sent = post(data="\r\n".join(lines) + "\r\n", headers={"Content-Type": "text/csv"})
        return [row["label"] for row in answers(sent)]

    first, second = labels("image", *TEXTS[:2])
    assert first != second and labels(*TEXTS[:2]) == [first, second]
    assert labels("image", TEXTS[0], "", TEXTS[1]) == [first, None, second]
    assert labels("", TEXTS[0], '""', TEXTS[1]) == [None, first, None, second]
    large = base64.b64encode(encoded(picture(10, 50, size=300))).decode()
    assert len(large) > 200_000 and labels(large)[0]


def test_a_sliver_of_an_image_is_refused(post):
    sliver = base64.b64encode(encoded(Image.new("L", (1, 10_000_000)))).decode()
    refused, answered = answers(post(json={"inputs": [sliver, TEXTS[0]]}))
    assert "100,000 pixels a side" in refused["error"] and answered["label"]
