"""Folds, intervals, temperatures and boundaries, on features that need no backbone."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from reap_ray.classifier.building import fitting
from reap_ray.classifier.building.candidates import rank
from reap_ray.classifier.judging.folds import Folds
from reap_ray.classifier.judging.intervals import balanced, wilson
from reap_ray.classifier.judging.scorecard import calibration_error
from reap_ray.classifier.support import Pool, Support
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.features.parts import Features

JOB = with_values(Job(), {"eval.head": "ridge"})
WIDTH = 40


def cloud(counts, gap=2.5):
    labels = torch.repeat_interleave(torch.tensor(counts))
    return gap * torch.eye(WIDTH)[labels] + torch.randn(len(labels), WIDTH), labels


def support_of(values, labels):
    keys = [(f"{label:04}", f"{n:05}") for n, label in enumerate(labels.tolist())]
    return Support(keys, Features.whole(values))


def build(support):
    featurizer = SimpleNamespace(encoder=SimpleNamespace(device=torch.device("cpu")))
    images = SimpleNamespace(pixels=None)
    return fitting.build(fitting.Start(featurizer, "", ""), images, support, JOB, 3)


def accuracy_of(built, values, labels):
    return 100 * (built.classifier._model.logits(values).argmax(1) == labels).float().mean().item()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("right", "count"), [(0, 5), (7, 10), (300, 300)])
def test_wilsons_interval_is_scipys(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert wilson(right / count, count) == pytest.approx(100 * np.array(expected), abs=0.01)


def test_the_balanced_interval_covers_where_a_small_class_is_the_hard_one():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [200, 40, 8])
    recalls = np.array([0.98, 0.9, 0.5])
    intervals = [wilson(*balanced(rng.random(248) < recalls[labels], labels)) for _ in range(500)]
    assert np.mean([low <= 100 * recalls.mean() <= high for low, high in intervals]) > 0.92


@pytest.mark.parametrize("counts", [[3] * 4, [1, 2, 9], [2, 300], [5] * 1000])
def test_each_round_holds_every_image_out_once_and_empties_no_class(counts):
    labels = torch.repeat_interleave(torch.tensor(counts))
    folds = Folds.plan(support_of(labels, labels), JOB, 3)
    splits = list(folds.splits())
    for kept, held in splits:
        assert sorted([*kept.tolist(), *held.tolist()]) == list(range(len(labels)))
        lost = torch.tensor(counts) - labels[kept].bincount()
        assert (lost < torch.tensor(counts)).all()
        assert len(set(counts)) > 1 or lost.max() - lost.min() <= 1
    times = torch.cat([held for _, held in splits]).bincount()
    assert times.tolist() == [folds.rounds * (counts[label] > 1) for label in labels]


def test_a_copy_does_not_vouch_for_its_original():
    values, labels = cloud([4] * 10, gap=0)
    once = support_of(values, labels)
    twice = Support(sorted(2 * once.keys)).with_features_from(once)
    held_out = build(twice).classifier.details["held_out"]
    assert held_out["images"] == 40 and held_out["accuracy"] < 30


def test_the_estimate_sheds_most_of_the_folds_bias_and_its_interval_covers():
    test, errors, uncorrected, covered = cloud([1000] * 6, gap=3.5), [], [], []
    for _ in range(200):
        built = build(support_of(*cloud([2] * 6, gap=3.5)))
        truth, held_out = accuracy_of(built, *test), built.classifier.details["held_out"]
        errors.append(held_out["accuracy"] - truth)
        uncorrected.append(100 * built.held_out.right.mean() - truth)
        covered.append(held_out["interval"][0] <= truth <= held_out["interval"][1])
    assert np.mean(uncorrected) < -10 and abs(np.mean(errors)) < -np.mean(uncorrected) / 2
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("gap", [0, 2])
def test_the_temperature_mends_overconfidence(gap):
    model = build(support_of(*cloud([10] * 5, gap))).classifier._model
    values, labels = cloud([300] * 5, gap)

    def error(probabilities):
        confidences, predicted = probabilities.max(dim=1)
        return calibration_error(confidences.numpy(), (predicted == labels).numpy())

    assert error(model.probabilities(values)) < 12 < error(model.logits(values).softmax(1)) / 1.5


def test_the_boundary_keeps_known_images_even_of_a_class_of_one():
    model = build(support_of(*cloud([1, 30, 30], gap=8))).classifier._model
    values, labels = cloud([300] * 3, gap=8)
    unknown = model.is_unknown(values).float()
    assert 0.005 < unknown.mean() < 0.12 and unknown[labels == 0].mean() < 0.25
    assert model.is_unknown(cloud([0, 0, 0, 100], gap=8)[0]).float().mean() > 0.6


def test_a_comparison_tells_only_what_the_images_can():
    values, labels = cloud([8] * 5, gap=6)
    candidates = {
        "noise": torch.randn_like(values),
        "good": values,
        "blurred": values + 0.3 * torch.randn_like(values),
    }
    ranked = rank({name: build(support_of(v, labels)).held_out for name, v in candidates.items()})
    assert list(ranked) == ["good", "blurred", "noise"]
    assert ranked["blurred"]["behind"] < ranked["blurred"]["margin"]
    assert ranked["noise"]["behind"] > ranked["noise"]["margin"]


def test_a_pool_helps_and_a_lopsided_one_does_not_drown_the_labels():
    test, gains = cloud([100] * 4, gap=4), []
    for _ in range(6):
        support = support_of(*cloud([2] * 4, gap=4))
        pools = [cloud(counts, gap=4)[0] for counts in ([40] * 4, [400, 20, 2, 0])]
        built = [build(support.with_pool(Pool(["x"] * len(each), each))) for each in pools]
        gains.append([accuracy_of(b, *test) - accuracy_of(build(support), *test) for b in built])
    even, lopsided = np.mean(gains, axis=0)
    assert even > 3 and lopsided > -6
