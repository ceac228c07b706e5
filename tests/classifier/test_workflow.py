"""Scoring, probabilities, unknown images, adding images and pools, as a user meets them."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics
from typer.testing import CliRunner

from reap_ray import Classifier, InputError, adapt
from reap_ray.classifier.building import pool as pools
from reap_ray.cli import app
from tests.support import ROOT, backbone_of, picture, tiny_vit, write, write_classes

EARLIER = [ROOT / "tests/runs/format1/classifier", ROOT / "tests/classifier/format2/classifier"]
NEW = [picture(label, 50 + n, noise=120) for label in (1, 2, 3, 4) for n in range(4)]


def invoke(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False).stdout


def write_unseen(folder, labels, count=6, noise=200):
    for name, label in labels.items():
        for n in range(count):
            write(folder / name / f"{n}.png", picture(label, 50 + n, noise=noise))
    return folder


@pytest.fixture(scope="module")
def weights(world):
    return world / "tiny.safetensors"


@pytest.fixture(scope="module")
def made(tmp_path_factory, weights):
    folder = tmp_path_factory.mktemp("made")
    adapt(write_classes(folder / "support", [1, 2, 3], 6), weights).save(folder / "c")
    return folder / "c"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(pools.log, "warning", said.append)
    return said


def test_the_score_is_scikit_learns_of_what_predict_says(made):
    test = write_unseen(Path("test"), {"class01": 1, "class02": 2}, 15)
    write_unseen(test, {"class03": 3}, 5)
    files = sorted(test.glob("*/*.png"))
    truth = [file.parent.name for file in files]
    labels = [each.label for each in Classifier.load(made).predict(files)]
    card = json.loads(invoke("score", made, test, "--json"))
    assert card["interval"][0] < card["accuracy"] < 100
    assert card["accuracy"] == pytest.approx(100 * metrics.accuracy_score(truth, labels))
    expected = 100 * metrics.balanced_accuracy_score(truth, labels)
    assert card["balanced_accuracy"] == pytest.approx(expected)
    precisions, recalls, _, _ = metrics.precision_recall_fscore_support(truth, labels)
    assert [c["precision"] for c in card["classes"].values()] == pytest.approx(100 * precisions)
    assert [c["recall"] for c in card["classes"].values()] == pytest.approx(100 * recalls)
    matrix = [[card["confusion"][t].get(p, 0) for p in card["classes"]] for t in card["classes"]]
    assert matrix == metrics.confusion_matrix(truth, labels).tolist()
    assert (card["warnings"], card["support_images"], list(Path().glob("*.html"))) == ([], 0, [])


def test_a_test_set_may_lack_classes_have_others_and_spell_them_otherwise(made):
    write_unseen(Path("test"), {"Class 03": 3, "ant": 9}, noise=60)
    write(Path("test/Class 03/renamed.bmp"), picture(3, 0))
    card = Classifier.load(made).score("test")
    assert (card.images, card.other_classes, card.support_images) == (6, {"ant": 6}, 1)
    assert card.accuracy > 80 and card.classes["class01"].recall is None
    said = " ".join(card.warnings)
    for words in (
        "'Class 03' as 'class03'",
        "no class ant",
        "no image of class01",
        "1 image(s) were",
    ):
        assert words in said
    with pytest.raises(InputError, match="would mean nothing"):
        Classifier.load(made).score(made.parent / "support")
    with pytest.raises(InputError, match="no name in common"):
        Classifier.load(made).score(write_classes(Path("other"), [7, 8], 1))


def test_the_page_shows_the_worst_mistakes_and_keeps_names_as_text(weights):
    write_classes(Path("support"), [1, 2], 3).joinpath("class01").rename("support/<i>&{{x}}")
    adapt("support::level=1", weights).save("c")
    write_unseen(Path("test"), {"<i>&{{x}}": 1, "class02": 2}, noise=30)
    write(Path('test/class02/"><script>.png'), picture(1, 70, noise=30))
    assert "Accuracy: 92.3% (95% interval 66.7 to 98.6) on 13" in invoke("score", "c", "test")
    page = Path("c-score.html").read_text()
    assert page.count("data:image/jpeg") == 2 and "&lt;i&gt;&amp;{{x}}" in page
    assert "<script" not in page and "<i>" not in page
    for words, message in ((["--page", "test"], "names the file"), (["eval.views=flip"], "as it")):
        with pytest.raises(InputError, match=message):
            invoke("score", "c", "test", *words)


def test_the_matrix_of_many_classes_keeps_to_those_that_are_confused(weights):
    classifier = adapt(write_classes(Path("support"), range(60), 1), weights)
    test = write_unseen(Path("test"), {f"class{n:02}": n for n in range(60)}, 1)
    classifier.score(test).write_page("page.html")
    assert Path("page.html").read_text().count('scope="row"') == 30


def test_predict_lists_the_top_classes_every_class_and_the_unknown(made):
    write(Path("new/a.png"), picture(2, 50))
    write(Path("new/b.png"), Image.new("RGB", (40, 40), "red"))
    printed = invoke("predict", made, "new", "--top", 9, "--probabilities", "--unknown")
    known, strange = rows = list(csv.DictReader(io.StringIO(printed)))
    assert " ".join(known) == (
        "path label confidence label_2 confidence_2 label_3 confidence_3 nearest "
        "p_class01 p_class02 p_class03"
    )
    assert (known["label"], known["nearest"], strange["label"]) == ("class02", "class02", "unknown")
    classifier = Classifier.load(made)
    for row in rows:
        shares = [float(row[f"p_{name}"]) for name in classifier.classes]
        assert sum(shares) == pytest.approx(1, abs=1e-3)
        assert shares == pytest.approx(classifier.probabilities(row["path"])[0], abs=1e-4)
        ranked = [each.label for each in classifier.top(row["path"], 3)[0]]
        assert ranked == [row["nearest"], row["label_2"], row["label_3"]]
    assert "unknown" not in invoke("predict", made, "new").replace(str(made), "")
    assert classifier.probabilities([]).shape == (0, 3)


def test_a_class_named_unknown_stays_apart_from_unknown_images(weights):
    write_classes(Path("support"), [1, 2], 6).joinpath("class01").rename("support/unknown")
    images = [picture(1, 0), Image.new("RGB", (40, 40), "red")]
    predictions = adapt("support", weights).predict(images, unknown=True)
    assert [each.label for each in predictions] == ["unknown", "(unknown)"]


def test_one_shot_says_what_it_cannot_do(weights, warnings):
    support = write_classes(Path("support"), [1, 2], 1)
    assert "No accuracy estimate" in invoke("adapt", support, "--weights", weights, "--out", "c")
    with pytest.raises(InputError, match="two different things or more"):
        invoke("predict", "c", support, "--unknown")
    invoke("predict", "c", support, "--top", 2)
    assert "not calibrated" in warnings[0]
    with pytest.raises(InputError, match="Comparing weights needs"):
        adapt(support, [weights, "other"])


@pytest.mark.parametrize("folder", EARLIER)
def test_earlier_classifiers_score_and_explain_what_they_lack(folder):
    classifier = Classifier.load(folder)
    card = classifier.score(write_unseen(Path("test"), dict.fromkeys(classifier.classes, 1), 2))
    assert card.accuracy == pytest.approx(100 / len(classifier.classes))
    assert card.support_images is None and "no record" in card.warnings[0]
    with pytest.raises(InputError, match=r"cannot tell unknown images.*Make it again"):
        classifier.predict(NEW, unknown=True)
    with pytest.raises(InputError, match="all the images together"):
        adapt("test", add_to=folder)
    classifier.save("again")
    assert Classifier.load("again").predict(NEW) == classifier.predict(NEW)


def test_several_weights_are_compared_and_the_best_is_kept(weights):
    blind = tiny_vit()
    blind.patch_embed.proj.weight.data.zero_()
    write(Path("blind.safetensors"), backbone_of(blind).to_bytes())
    shutil.copy(weights, "twin.safetensors")
    words = ["adapt", write_classes(Path("support"), [1, 2, 3], 8), "--weights"]
    printed = invoke(*words, "blind.safetensors", "--weights", weights, "--out", "c")
    assert f"Kept {weights}, which is clearly the best" in printed
    assert Classifier.load("c").predict(NEW) == adapt("support", weights).predict(NEW)
    printed = invoke(*words, weights, "--weights", "twin.safetensors", "--out", "d")
    assert "cannot tell it from twin.safetensors" in printed


@pytest.mark.parametrize(
    "options",
    [{}, {"settings": {"eval.head": "centred"}}, {"unlabelled": "pool"}],
)
def test_adding_images_and_classes_equals_building_from_all(weights, options):
    write_classes(Path("pool"), [1, 2, 3, 4], 7)
    adapt(write_classes(Path("first"), [2, 4], 2), weights, **options).save("c")
    shutil.copytree("first", "all")
    shutil.rmtree("first")
    # New images of a class, some that it already has, and classes that sort among the others.
    shutil.copytree(write_classes(Path("more"), [1, 2, 3], 4), "all", dirs_exist_ok=True)
    invoke("adapt", "more", "--add-to", "c", "--out", "grown")
    grown, whole = Classifier.load("grown"), adapt("all", weights, **options)
    assert (grown.classes, grown.details["images"]) == (whole.classes, whole.details["images"])
    assert grown.details["held_out"] == whole.details["held_out"]
    assert grown.details["unlabelled"] == (14 if "unlabelled" in options else 0)
    assert grown.probabilities(NEW) == pytest.approx(whole.probabilities(NEW), abs=1e-3)
    labels = [[each.label for each in c.predict(NEW, unknown=True)] for c in (grown, whole)]
    assert labels[0] == labels[1]


def test_adding_refuses_what_would_mislead(made, weights):
    more = write_classes(Path("more"), [5], 1)
    tuned = adapt(
        made.parent / "support", weights, finetune=True, folds=0, settings={"finetune.steps": 1}
    )
    for options, message in (
        ({"add_to": made, "weights": weights}, "Leave out --weights"),
        ({"add_to": made, "settings": {"eval.views": "centre"}}, "leave out eval.views"),
        ({"add_to": tuned}, "fine-tuned"),
    ):
        with pytest.raises(InputError, match=message):
            adapt(more, **options)
    with pytest.raises(InputError, match="already has every image"):
        adapt(made.parent / "support", add_to=made)
    same = {"backbone.image_size": 32, "data.bad_images": "skip"}
    assert len(adapt(more, add_to=made, settings=same).classes) == 4


def test_a_pool_changes_the_classifier_which_still_labels_each_image_alone(
    made, weights, warnings, monkeypatch
):
    support, pool = made.parent / "support", write_unseen(Path("pool"), {"a": 1, "b": 3, "c": 9})
    write(pool / "broken.png", b"junk")
    printed = invoke("adapt", support, "--weights", weights, "--unlabelled", pool, "--out", "c")
    assert "18 images and 18 unlabelled ones" in printed and "broken.png" in warnings[0]
    together = Classifier.load("c").probabilities(NEW)
    assert np.abs(together - Classifier.load(made).probabilities(NEW)).max() > 0.01
    assert Classifier.load("c").probabilities(NEW[5])[0] == pytest.approx(together[5], abs=1e-4)
    later = adapt(support, add_to=made, unlabelled=pool)
    assert later.probabilities(NEW) == pytest.approx(together, abs=1e-3)
    monkeypatch.setattr(pools, "LARGEST_POOL", 5)
    assert adapt(support, weights, unlabelled=pool / "a").details["unlabelled"] == 5
    for options, message in (
        ({"unlabelled": pool, "finetune": True}, "Only a frozen"),
        ({"unlabelled": "nowhere"}, "does not exist"),
        ({"unlabelled": pool / "broken.png"}, "No unlabelled image could be read"),
    ):
        with pytest.raises(InputError, match=message):
            adapt(support, weights, **options)


def test_deep_images_keep_the_first_range_when_scored_added_or_pooled(weights):
    def write_deep(folder, levels):
        rng = np.random.default_rng(list(folder.encode()))
        for name, level in levels.items():
            for n in range(3):
                pixels = rng.integers(level, level + 300, (40, 40), dtype=np.uint16)
                write(Path(folder, name, f"{n}.png"), Image.fromarray(pixels))
        return folder

    first = adapt(write_deep("first", {"dim": 1000, "bright": 3000}), weights)
    assert first.score(write_deep("test", {"dim": 1000})).accuracy == 100
    shutil.copytree("test", shutil.copytree("first", "both") + "/dim/more")
    assert first.score("both").support_images == 6
    grown = adapt(write_deep("more", {"middling": 2000}), add_to=first, unlabelled=["more", "test"])
    assert grown.details["unlabelled"] == 3
    assert grown.score(write_deep("all", {"dim": 1000, "middling": 2000})).accuracy == 100
    with pytest.raises(InputError, match="Remove ::range="):
        first.score("test::range=0:9")


def test_a_classifier_keeps_its_precision_and_needs_no_support_file(made, weights):
    rounded = adapt(made.parent / "support", weights, settings={"eval.precision": "bfloat16"})
    rounded.save("c")
    assert adapt(write_classes(Path("m"), [5], 1), add_to="c").details["precision"] == "bfloat16"
    Path("c/support.safetensors").unlink()
    assert Classifier.load("c").predict(NEW) == rounded.predict(NEW)
    exact = Classifier.load("c", precision="float32").probabilities(NEW)
    assert 0 < np.abs(exact - rounded.probabilities(NEW)).max() < 0.2
