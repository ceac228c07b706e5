"""format3/ is a user's folder with packs and backbones of format 2, and classifiers of format 3.

Never regenerate it. Each expected.json holds what the release that wrote it computed.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from reap_ray import Classifier, InputError, adapt, load_encoder, open_images
from reap_ray.config.loading import load_job
from reap_ray.data.image_set import pixel_digest
from tests.cli.test_commands import invoke
from tests.support import picture, write

STORED = Path(__file__).parent / "format3"
EXPECTED = json.loads((STORED / "expected.json").read_text())
NEW = [picture(label, 50 + n) for label in (3, 4) for n in range(3)]


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))


@pytest.mark.parametrize("name", ["frozen", "tuned"])
def test_classifiers_predict_as_before(name):
    Classifier.load(name).save("again")
    for folder in (name, "again"):
        found = Classifier.load(folder).probabilities(NEW)
        assert found == pytest.approx(np.array(EXPECTED["classifiers"][name]), abs=1e-3)


def test_a_classifier_grows_with_its_own_views():
    write(Path("more/class5/a.png"), picture(5, 0))
    details = adapt("more", add_to="frozen").details
    assert (details["views"], details["unlabelled"]) == ("wide", 8)
    assert details["images"] == details["groups"] == {"class3": 4, "class4": 4, "class5": 1}


def test_a_changed_class_name_is_caught_without_a_checksum():
    file = Path("frozen/classifier.json")
    file.write_text(file.read_text().replace("class3", "class2", 1))
    with pytest.raises(InputError, match=r"classifier\.json is damaged"):
        Classifier.load("frozen")


def test_packs_and_backbones_open():
    for name, fingerprint in EXPECTED["packs"].items():
        assert open_images(f"data/{name}").fingerprint == fingerprint
        assert "All 8 images" in invoke("data", "verify", f"data/{name}")
    invoke("data", "pack", "data/target", "copy")
    assert open_images("copy").fingerprint == EXPECTED["packs"]["target"]
    features = load_encoder("siglip.safetensors")(torch.ones(1, 3, 16, 16))
    assert features[0].tolist() == pytest.approx(EXPECTED["features"], abs=1e-4)


def test_runs_stay_finished_and_go_on_as_before(run_here, caplog):
    for name in ("predict", "recommended"):
        run_here(load_job(f"runs/{name}/job.yaml"))
    assert caplog.text.count("has already finished") == 2
    run = run_here(load_job("runs/recommended/job.yaml", ["train.epochs=2"]))
    losses = [point["train/loss"] for point in run.read("metrics")["history"]]
    assert losses == pytest.approx(EXPECTED["losses"], abs=2e-4)
    assert run.results.results[0].accuracy == pytest.approx(EXPECTED["accuracy_after_two_epochs"])


def test_a_run_learns_of_a_renamed_class(run_here):
    images = open_images("data/target")
    for n, name in enumerate(images.table["name"].to_pylist()):
        write(Path("renamed/target", name.replace("class4", "new")), images.encoded(n))
    shutil.copytree("data/source", "renamed/source")
    run = run_here(load_job("runs/recommended/job.yaml", ["data.root=renamed"]))
    stored = (run / "episodes/target-1shot-frozen-classes.json").read_json()
    assert stored["classes"] == ["class3", "new"]


def test_scans_keep_the_mapping_that_they_were_stored_with():
    """Today's rules would window, rescale or refuse most of these files."""
    expected = json.loads(Path("scans/expected.json").read_text())
    pack = open_images("scans/pack")
    digests = [pixel_digest(image) for image in pack.images(range(len(pack)))]
    assert digests == pack.table["digest"].to_pylist()
    assert pack.fingerprint == expected["fingerprint"]
    Classifier.load("scans/classifier").save("again")
    for classifier in map(Classifier.load, ("scans/classifier", "again")):
        found = classifier.probabilities(list(expected["probabilities"]))
        assert found == pytest.approx(np.array([*expected["probabilities"].values()]), abs=1e-3)
        with pytest.raises(InputError, match="would blank it"):
            classifier.predict("scans/loose/b/blank.dcm")


def test_a_run_reads_its_loose_scans_as_before_though_their_folder_now_asks(run_here):
    expected = json.loads(Path("scans/expected.json").read_text())["accuracy_of_12_episodes"]
    for _ in range(2):
        run = run_here(load_job("scans/runs/evaluate/job.yaml", ["eval.episodes=12"]))
        assert [row.accuracy for row in run.results.results] == pytest.approx(expected)
    with pytest.raises(InputError, match="::layout=folders"):
        run_here(load_job("scans/runs/evaluate/job.yaml"), fresh=True)
