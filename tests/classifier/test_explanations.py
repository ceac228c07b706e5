"""Why an image got its label, and how far a label can be trusted."""

import csv
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reap_ray import Classifier, InputError, adapt
from reap_ray.classifier.explaining import explanation
from reap_ray.classifier.explaining.heat_map import HeatMap, log_odds
from reap_ray.classifier.judging.coverage import by_tenths, cuts_of, thresholds
from tests.classifier.test_workflow import EARLIER, write_unseen
from tests.cli.test_commands import invoke
from tests.support import encoded, picture, write, write_classes


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def weights(world):
    return world / "tiny.safetensors"


def marked(label, seed):
    """Grey noise with a red or a blue square, and where that lies."""
    rng = np.random.default_rng([label, seed])
    pixels, where = rng.integers(110, 140, (56, 56, 3), np.uint8), np.zeros((56, 56), bool)
    top, left = rng.integers(6, 36, 2)
    where[top : top + 14, left : left + 14] = True
    pixels[where] = [(255, 0, 0), (0, 0, 255)][label]
    return pixels, where


def test_hiding_the_hot_region_lowers_the_score_more_than_hiding_a_random_one(weights):
    made = adapt([(marked(n % 2, n)[0], n % 2) for n in range(24)], weights)
    rng, covered = np.random.default_rng(0), []
    for seed in range(100, 106):
        pixels, square = marked(label := seed % 2, seed)
        warmth = HeatMap.of(made, Image.fromarray(pixels), label).at_size((56, 56))
        hot = warmth > np.quantile(warmth, 0.85)
        masks = [hot, *(np.roll(hot, rng.integers(56, size=2), (0, 1)) for _ in range(8))]
        hidden = [np.where(mask[..., None], np.uint8(125), pixels) for mask in masks]
        without_hot, *others = (log_odds(p, label) for p in np.log(made.probabilities(hidden)))
        assert without_hot < np.mean(others)
        covered.append(hot[square].mean())
    assert np.mean(covered) > 0.5  # 0.15 by chance


def test_a_heat_map_is_of_the_bands_that_the_classifier_reads(weights):
    for n in range(6):
        pixels = marked(n % 2, n)[0]
        write(Path(f"rgb/{n % 2}/{n}.png"), Image.fromarray(pixels))
        write(Path(f"bgr/{n % 2}/{n}.png"), Image.fromarray(pixels[..., ::-1]))
    maps = [
        explanation.explain(adapt(path, weights), [("", f"{path[:3]}/0/0.png")])[0][0].heat.drops
        for path in ("rgb", "bgr::bands=3,2,1")
    ]
    assert np.allclose(*maps) and maps[0].max() > 0


def test_an_examples_weight_is_how_far_its_label_moves_the_answer(weights):
    images, query = [picture(n % 2, n) for n in range(12)], encoded(picture(0, 50))
    settings, labels = {"eval.readout": "cls"}, ["a", "b"] * 6

    def lead(labels):
        made = adapt(images, weights, labels=labels, settings=settings)
        odds = log_odds(np.log(made.probabilities(query)[0]), 0)
        return made, odds * made._model.temperature

    made, before = lead(labels)
    ((found,), _) = explanation.explain(made, [("query", query)])
    ours, theirs = found.for_it[0], found.against[0]
    assert ours.example.label == found.ranked[0].label != theirs.example.label
    for each in (ours, theirs):
        place = int(each.example.name.split()[1])
        assert np.array_equal(each.example.picture(), images[place])
        labels[place] = "ba"[place % 2]
    moved = (before - lead(labels)[1]) * np.sign(before)
    assert moved == pytest.approx(20 * (ours.weight - theirs.weight), rel=0.01)


@pytest.mark.parametrize("finetune", [False, True])
def test_pages_show_the_support_images_while_they_can_be_found(weights, finetune):
    write_classes(Path("support"), [1, 2], 3)
    twin = write(Path("support/class01/<b>odd.png"), picture(2, 50, noise=10))
    settings = {"finetune.steps": 1} if finetune else {}
    adapt("support", weights, finetune=finetune, folds=0, settings=settings).save("c")
    write(Path("test/class01/a.png"), picture(2, 1, noise=59))
    assert not any(twin.read_bytes()[100:140] in file.read_bytes() for file in Path("c").iterdir())

    def pages(*options):
        invoke("explain", "c", "test", *options), invoke("score", "c", "test", *options)
        return [Path(f"c-{kind}.html").read_text() for kind in ("explain", "score")]

    whole = pages()
    for page in whole:
        assert "class02/2-" in page or "&lt;b&gt;odd" in page
        assert "--support" not in page and "<b>odd" not in page
    assert whole[1].count("data:image/jpeg") == 2 < whole[0].count("data:image/jpeg")
    Path("support").rename("moved")
    write_classes(Path("support"), [1, 2], 3)
    for file in Path("support").rglob("*.png"):
        write(file, picture(9, 9))
    explained, scored = pages()
    assert "--support" in explained
    assert [page.count("data:image/jpeg") for page in (explained, scored)] == [2, 1]
    assert pages("--support", "moved") == whole
    for file in list(Path("moved").rglob("*.png")):
        write(Path("flat", file.name), file.read_bytes())
    assert "--support" not in pages("--support", "flat")[0]
    with pytest.raises(InputError, match="knows none of the images"):
        pages("--support", "test")


def test_added_images_join_the_earlier_ones_and_a_pickle_holds_none(weights):
    first = adapt(write_classes(Path("first"), [1, 2], 2), weights)
    made = adapt([picture(3, 0), picture(3, 1)], labels=["x", "x"], add_to=first)
    asked = [(str(label), picture(label, 50)) for label in (1, 3)]

    def shown(classifier):
        return [
            bool(e.for_it[0].example.picture()) for e in explanation.explain(classifier, asked)[0]
        ]

    assert shown(made) == [True, True]
    assert shown(pickle.loads(pickle.dumps(made))) == [True, False]


@pytest.mark.parametrize("earlier", [*EARLIER, EARLIER[1].parents[1] / "format4"])
def test_earlier_classifiers_are_explained_and_bad_files_are_named(earlier, caplog, monkeypatch):
    write(Path("new/a.png"), picture(3, 50))
    write(Path("new/b.png"), b"no picture")
    with pytest.raises(InputError, match=r"1 file\(s\) could not be read; 1 were"):
        invoke("explain", earlier, "new", "--page", "why.html")
    assert "Heat map of new/a.png" in Path("why.html").read_text() and "b.png" in caplog.text
    monkeypatch.setattr(explanation, "MOST_IMAGES", 1)
    with pytest.raises(InputError, match="up to 1 images"):
        invoke("explain", earlier, "new")


def test_a_threshold_is_given_only_where_the_images_show_it():
    confidences, right = np.linspace(0.99999, 0.5, 200), np.arange(200) < 100
    found = thresholds(cuts := cuts_of(confidences, right))
    assert [cut and cut.images for cut in found.values()] == [104, 100, None]
    assert (confidences >= found[90].confidence).sum() == 104
    assert [(cut.coverage, cut.accuracy) for cut in by_tenths(cuts)][4::5] == [(50, 100), (100, 50)]
    assert not any(thresholds(cuts_of(confidences[:30], right[:30])).values())
    assert [cut.images for cut in by_tenths(cuts_of(np.ones(200), right))] == [200]


def test_thresholds_seldom_promise_too_much():
    rng, misses = np.random.default_rng(0), []
    for _ in range(200):  # calibrated, so the accuracy above c is (1 + c) / 2
        confidences = rng.uniform(0.6, 1, 500)
        cut = thresholds(cuts_of(confidences, rng.random(500) < confidences))[90]
        misses += [(1 + cut.confidence) / 2 < 0.9] if cut else []
    assert len(misses) > 150 and np.mean(misses) < 0.05


def test_predict_withholds_what_score_counted_as_withheld(weights):
    adapt(write_classes(Path("support"), [1, 2, 3], 5), weights).save("c")
    write_unseen(Path("test"), {f"class0{n}": n for n in (1, 2, 3)}, 20, noise=90)
    card = json.loads(invoke("score", "c", "test", "--json"))
    assert list(card["thresholds"]) == ["90", "95", "99"] and card["thresholds"]["99"] is None
    cut = card["coverage"][5]
    printed = invoke("predict", "c", "test", "--min-confidence", cut["confidence"])
    rows = list(csv.DictReader(io.StringIO(printed)))
    right = [row["label"] in row["path"] for row in rows if row["label"]]
    assert len(right) == cut["images"] < len(rows) == 60
    assert 100 * np.mean(right) == pytest.approx(cut["accuracy"])
    answers = Classifier.load("c").predict("test", min_confidence=cut["confidence"])
    assert [each.label for each in answers] == [row["label"] for row in rows]
    for value in (90, "nan"):
        with pytest.raises(InputError, match=r"For 90%, give 0\.9"):
            invoke("predict", "c", "test", "--min-confidence", value)
