import pytest
import torch

from reap_ray.features.parts import Part
from reap_ray.heads.blend import Blend, deciding_images

WIDTH = 300  # as in real parts, more than the images that choose the weights
PARTS = [Part("signal", WIDTH, 1.0), Part("noise", WIDTH, 1.0), Part("dead", 4, 1.0)]


def support_of(shots, ways=5):
    generator, labels = torch.Generator().manual_seed(0), torch.arange(ways).repeat(shots)
    means = torch.randn(4, ways, WIDTH, generator=generator)
    signal = 0.85 * means[:, labels] + 0.5 * torch.randn(4, len(labels), WIDTH, generator=generator)
    noise = torch.randn(4, len(labels), WIDTH, generator=generator)
    return torch.cat([signal, noise, torch.ones(4, len(labels), 4)], dim=-1), labels


@pytest.mark.parametrize(("shots", "ways"), [(5, 5), (30, 10), (3, 300)])
def test_the_support_gives_its_weight_to_the_part_that_tells_the_classes_apart(shots, ways):
    weights = Blend.fit(*support_of(shots, ways), PARTS).weights
    assert weights[:, 0].min() > 0.7 and weights[:, 2].max() < 1e-3


def test_one_shot_takes_the_prior_times_the_squared_variance():
    support, labels = support_of(1)
    parts = [Part("signal", WIDTH, 3.0), *PARTS[1:]]
    signal, noise, _ = (piece.var(dim=1).sum(-1).square() for piece in support.split(WIDTH, dim=-1))
    weights = Blend.fit(support, labels, parts).weights
    torch.testing.assert_close(weights[:, 0] / weights[:, 1], 3 * signal / noise, rtol=1e-5, atol=0)


def test_a_weight_is_the_parts_share_of_the_variance():
    support, labels = support_of(5)
    blend = Blend.fit(support, labels, PARTS)
    shares = [piece.square().sum(-1).mean(1) for piece in blend(support).split(WIDTH, dim=-1)]
    torch.testing.assert_close(torch.stack(shares, dim=1), blend.weights, atol=1e-3, rtol=0)


def test_a_large_support_is_thinned_but_keeps_its_small_classes():
    labels = torch.arange(3).repeat_interleave(torch.tensor([2, 500, 5000]))
    kept = labels[deciding_images(labels)].bincount()
    assert kept[0] == 2 and kept[1:].min() > 60 and kept.sum() <= 256
