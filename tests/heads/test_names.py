"""Class names as evidence, on features whose geometry is known."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from reap_ray.episodes import frozen
from reap_ray.episodes.sampling import EpisodeSpec, sample_episodes
from reap_ray.features.parts import Features, Part
from reap_ray.heads.fit import Evidence, Fitted, blend_of, fit
from reap_ray.heads.registry import HEADS, named_head
from reap_ray.heads.ridge import Ridge

PARTS = (Part("block 1 mean", 48, 3.0), Part("block 2 summary", 64, 1.0), Part("last", 16, 1.0))


@pytest.fixture(scope="module")
def world_of_names(target):
    """Five classes that one image hardly shows, and names that point at them."""
    torch.manual_seed(0)
    labels = torch.from_numpy(target.labels)
    means = [torch.randn(5, part.width) for part in PARTS]
    pieces = [F.normalize(m[labels] + 2.5 * torch.randn(50, m.shape[1]) + 2) for m in means]
    return Features(torch.cat(pieces, dim=1), PARTS), 30 * F.normalize(means[1])


def episodes_of(target, shots=1):
    return sample_episodes(target, EpisodeSpec(seed=0, ways=5, shots=shots, queries=5), range(60))


def evidence_of(features, episodes, names):
    support = Features(features.values[episodes.support], PARTS)
    own = None if names is None else names[episodes.classes]
    return Evidence(support=support, labels=episodes.support_labels, ways=5, names=own)


@pytest.mark.parametrize("transductive", [False, True])
@pytest.mark.parametrize("head", HEADS)
def test_right_names_help_and_others_cost_little(world_of_names, target, head, transductive):
    (features, names), episodes = world_of_names, episodes_of(target)
    features = Features.whole(features.pieces()[1])  # or the names would also choose the blend

    def accuracy(names):
        answers = frozen.predict_frozen(
            features, episodes, named_head(head, {}), transductive, names
        )
        return episodes.accuracies(answers).mean()

    without = accuracy(None)
    assert accuracy(names) > without + 3
    assert accuracy(names.roll(1, dims=0)) > without - 1
    assert abs(accuracy(names[:1].expand(5, -1)) - without) < 0.2


@pytest.mark.parametrize("shots", [1, 3])
@pytest.mark.parametrize("transductive", [False, True])
def test_the_fast_path_gives_the_plain_answers(
    world_of_names, target, monkeypatch, shots, transductive
):
    (features, names), episodes = world_of_names, episodes_of(target, shots)
    fast = frozen.predict_frozen(features, episodes, Ridge(), transductive, names)
    monkeypatch.setattr(frozen, "_LARGEST_EPISODE_AS_PRODUCTS", 0)
    plain = frozen.predict_frozen(features, episodes, Ridge(), transductive, names)
    assert (fast == plain).float().mean() > 0.995


def test_trust_follows_the_support_and_episodes_share_nothing(world_of_names, target):
    (features, names), episodes = world_of_names, episodes_of(target, 3)
    right, wrong = (evidence_of(features, episodes, each) for each in (names, names.roll(1, 0)))
    assert fit(right, Ridge()).trust.min() > 0.2 and fit(wrong, Ridge()).trust.max() < 0.05
    first = replace(right, support=Features(right.support.values[:1], PARTS), names=right.names[:1])
    torch.testing.assert_close(fit(first, Ridge()).trust, fit(right, Ridge()).trust[:1])


def test_names_that_tell_single_shots_apart_favour_the_final_feature(world_of_names, target):
    (features, names), episodes = world_of_names, episodes_of(target)
    telling, dull, none = (
        blend_of(evidence_of(features, episodes, each)).weights[:, 1].mean()
        for each in (names, names / 20, None)
    )
    assert telling > 2 * none and abs(dull - none) < 0.01


@pytest.mark.parametrize("with_images", [[], [3], [0, 4], [1, 2, 3, 4]])
def test_classes_without_images_are_found_by_name(world_of_names, target, with_images):
    (features, names), labels = world_of_names, torch.from_numpy(target.labels)
    rows = torch.isin(labels, torch.tensor(with_images)) & (torch.arange(50) % 10 < 4)
    support = Features(features.values[rows][None], PARTS)
    fitted = fit(Evidence(support=support, labels=labels[rows], ways=5, names=names[None]), Ridge())
    logits = fitted.logits(features.values[None])
    assert (labels.bincount(logits[0].argmax(dim=-1) == labels) >= 6).all()
    assert torch.equal(
        Fitted.restore(Ridge(), fitted.tensors()).logits(features.values[None]), logits
    )


def test_a_name_that_suits_every_image_takes_none_of_the_support(world_of_names, target):
    (features, names), labels = world_of_names, torch.from_numpy(target.labels)
    names = names.clone()
    names[4] = 30 * F.normalize(features.pieces()[1].mean(dim=0), dim=0)
    support = Features(features.values[None, :40], PARTS)
    fitted = fit(Evidence(support=support, labels=labels[:40], ways=5, names=names[None]), Ridge())
    assert (fitted.logits(support.values)[0].argmax(dim=-1) == labels[:40]).float().mean() > 0.8
