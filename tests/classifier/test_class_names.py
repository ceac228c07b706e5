"""Classifiers that read their class names, with images and without."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from reap_ray import Classifier, InputError, adapt
from reap_ray.classifier.building.recipe import adaptation_job
from reap_ray.classifier.exporting.onnx_classifier import OnnxClassifier
from tests.cli.test_commands import invoke
from tests.support import picture, write
from tests.text_towers import NAMES, transformers_model, write_named

SMALL = {"backbone.image_size": 32}
RIGHT = {name: label for label, name in enumerate(NAMES)}
PICTURES = [picture(label, 50 + n) for label in range(5) for n in range(6)]


def accuracy(classifier, names=NAMES):
    labels = [each.label for each in classifier.predict(PICTURES)]
    return np.mean(np.array(labels) == np.repeat(names, 6))


def some(*names):
    return {name: RIGHT[name] for name in names}


def test_adapt_needs_no_weights():
    assert adaptation_job([], None, False).backbone.weights == "google/siglip2-base-patch16-224"
    assert adaptation_job([("backbone.weights", "x")], None, False).backbone.weights == "x"


def test_from_no_images_to_all_without_the_text_tower(siglip, tmp_path):
    tower = shutil.copytree(siglip, tmp_path / "tower")
    listed, out = ", ".join(reversed(NAMES)), tmp_path / "named"
    said = invoke(
        "adapt", "--classes", listed, "--weights", tower, "--out", out, "backbone.image_size=32"
    )
    assert "5 classes from 0 images" in said and "Known by name alone: ant, bee" in said
    whole = adapt(write_named(tmp_path / "all", RIGHT, range(3)), tower, settings=SMALL)
    shutil.rmtree(tower)

    named = Classifier.load(out)
    assert named.classes == NAMES and accuracy(named) > 0.8
    assert not named.details["calibrated"] and named.score(tmp_path / "all").accuracy > 80
    first = adapt(write_named(tmp_path / "one", {"Cat": 2}, range(3)), add_to=named)
    second = adapt(write_named(tmp_path / "two", some("ant", "eel"), range(3)), add_to=first)
    assert second.details["images"] == {"ant": 3, "bee": 0, "cat": 3, "dog": 0, "eel": 3}
    assert min(accuracy(first), accuracy(second)) > accuracy(named) - 0.05
    assert second.details["held_out"]["images"] == 9 and not second.details["calibrated"]
    with pytest.raises(InputError, match="images of every class"):
        second.predict(PICTURES, unknown=True)

    second.save(tmp_path / "second")
    last = adapt(tmp_path / "all", add_to=tmp_path / "second")
    np.testing.assert_allclose(
        last.probabilities(PICTURES), whole.probabilities(PICTURES), atol=1e-3
    )
    assert accuracy(last) > accuracy(named) + 0.1
    assert last.details["calibrated"] and last.details["names"]["trust"] > 0.3
    with pytest.raises(InputError, match=r"text tower of .* is missing"):
        adapt(classes=["fox"], add_to=last)


def test_onnx_holds_the_names(siglip, tmp_path):
    support = write_named(tmp_path / "some", some("bee", "dog"), range(2))
    classifier = adapt(support, siglip, classes=NAMES, settings=SMALL | {"eval.readout": "cls"})
    classifier.export_onnx(tmp_path / "model.onnx")
    found = OnnxClassifier((tmp_path / "model.onnx").read_bytes()).outputs(np.stack(PICTURES))[0]
    np.testing.assert_allclose(found, classifier.probabilities(PICTURES), atol=0.05)


def test_descriptions_stand_in_for_codes(siglip, tmp_path):
    codes = [f"Z{n}" for n in range(5)]
    support = write_named(tmp_path / "coded", dict(zip(codes, range(5), strict=True)), range(2))
    table = write(tmp_path / "codes.csv", "\n".join(map(",".join, zip(codes, NAMES, strict=True))))
    coded = adapt(support, siglip, settings=SMALL)
    described = adapt(add_to=coded, describe=table)
    named = adapt(write_named(tmp_path / "named", RIGHT, range(2)), siglip, settings=SMALL)
    assert coded.details["names"]["trust"] < 0.01 and described.classes == codes
    np.testing.assert_allclose(
        described.probabilities(PICTURES), named.probabilities(PICTURES), atol=1e-4
    )

    phrased = adapt(add_to=described, about="a sketch of {}")
    more = adapt(write_named(tmp_path / "more", {"Z0": 0}, [7]), add_to=phrased)
    assert more.details["names"]["about"] == "a sketch of {}"
    assert more.details["names"]["descriptions"]["Z4"] == "eel"
    with pytest.raises(InputError, match="already has every image"):
        adapt(add_to=described, describe=table)


def test_each_fold_fits_its_own_trust(siglip, tmp_path, monkeypatch):
    from reap_ray.heads import fit

    sizes, trusted = [], fit.trusted
    monkeypatch.setattr(
        fit, "trusted", lambda *given: sizes.append(len(given[2])) or trusted(*given)
    )
    adapt(write_named(tmp_path, RIGHT, range(3)), siglip, settings=SMALL)
    assert sizes[-1] == 15 and set(sizes[:-1]) == {10}


@pytest.mark.parametrize("how", ["finetune", "unlabelled", "off"])
def test_names_with_other_options(siglip, tmp_path, how):
    options = {
        "finetune": {"finetune": True, "folds": 0, "settings": SMALL | {"finetune.steps": 1}},
        "unlabelled": {"unlabelled": write_named(tmp_path / "pool", RIGHT, range(10, 14))},
        "off": {"settings": SMALL | {"eval.names": "off"}},
    }[how]
    support = write_named(tmp_path / "support", RIGHT, range(2))
    classifier = adapt(support, siglip, **{"settings": SMALL} | options)
    names = classifier.details["names"]
    if how == "off":
        with pytest.raises(InputError, match=r"leave out eval\.names"):
            adapt(support, add_to=classifier, settings={"eval.names": "auto"})
    assert names is None if how == "off" else names["trust"] > 0.3 and accuracy(classifier) > 0.8


def test_a_text_tower_that_has_changed_reads_no_new_names(siglip, tmp_path):
    tower = shutil.copytree(siglip, tmp_path / "tower")
    first = adapt(weights=tower, classes="ant,bee", settings=SMALL)
    assert adapt(classes=["cat"], add_to=first).predict(picture(2, 0))[0].label == "cat"
    with torch.random.fork_rng():
        transformers_model(tower, "Siglip")
    with pytest.raises(InputError, match="has changed since"):
        adapt(classes=["dog"], add_to=first)


def test_a_retrained_text_tower_is_not_read_from_the_cache(siglip, tmp_path):
    tower = shutil.copytree(siglip, tmp_path / "tower")
    assert accuracy(adapt(weights=tower, classes=NAMES, settings=SMALL)) > 0.8
    tensors = safetensors.torch.load((tower / "model.safetensors").read_bytes())
    tensors["text_model.head.weight"] *= -1
    safetensors.torch.save_file(tensors, tower / "model.safetensors")
    assert accuracy(adapt(weights=tower, classes=NAMES, settings=SMALL)) < 0.2


def test_words_outlast_the_classes_that_join(siglip):
    isic = adapt(weights=siglip, classes="akiec,bcc,bkl,df,mel", settings=SMALL)
    names = adapt(add_to=isic, classes=["other"]).details["names"]
    assert (names["about"], names["descriptions"]["mel"]) == (
        "a dermoscopy image of {}",
        "melanoma",
    )
    described = {"Z0": "ant", "Z1": "bee", "z2": "cat"}
    first = adapt(weights=siglip, classes="Z0,Z1", describe=described, settings=SMALL)
    assert adapt(add_to=first, classes=["z2"]).predict(picture(2, 0))[0].label == "z2"


def test_a_meaningless_name_leaves_the_other_classes_most_of_their_images(siglip, tmp_path):
    support = write_named(tmp_path, RIGHT, range(4))
    assert accuracy(adapt(support, siglip, classes=["fox"], settings=SMALL)) > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give a folder of labelled images, or names"),
        ({"classes": ["cat", "Cat"]}, "There is one class"),
        ({"classes": "cat,,dog"}, "only commas between"),
        ({"classes": "['cat', 'dog']"}, "only commas between"),
        ({"classes": "names.txt", "support": "target"}, "only commas between"),
        ({"classes": ["cat", " "]}, "empty name"),
        ({"classes": NAMES, "weights": ["a", "b"], "support": "target"}, "none without images"),
        ({"classes": NAMES, "about": "a sketch"}, "needs {} where the name"),
        ({"classes": NAMES, "finetune": True}, "Fine-tuning needs images of every class"),
        ({"classes": NAMES, "unlabelled": "target"}, "only once two classes"),
        ({"classes": NAMES, "settings": SMALL | {"eval.names": "off"}}, "Leave out eval.names=off"),
        ({"classes": NAMES, "weights": "tiny.safetensors"}, "need weights with a text tower"),
        ({"support": "target", "about": "{}", "weights": "tiny.safetensors"}, "has none"),
    ],
)
def test_refusals(siglip, world, monkeypatch, options, message):
    monkeypatch.chdir(world)
    with pytest.raises(InputError, match=message):
        adapt(**{"weights": siglip, "settings": SMALL} | options)
