import pytest
import torch

from reap_ray import cls_attention, domain_cka, measure_perturbation, selection_sheet, sharpness
from reap_ray.analysis.cka import linear_cka
from reap_ray.backbones.encoder import Encoder
from reap_ray.data.loading.batches import load_crops
from tests.support import backbone_of, tiny_vit


@pytest.fixture
def images(source):
    return load_crops(source, range(0, 64, 4), 32)


def test_attention_equals_timms_unfused_computation(images):
    vit, seen = tiny_vit(reg_tokens=2, no_embed_class=True), []
    vit.blocks[-1].attn.fused_attn = False
    vit.blocks[-1].attn.attn_drop.register_forward_hook(lambda _, __, output: seen.append(output))
    encoder = Encoder(backbone_of(vit))
    vit(encoder.normalise(images))
    expected, ours = seen[0][:, :, 0].mean(dim=1), cls_attention(encoder, images)
    torch.testing.assert_close(ours.patches.flatten(1), expected[:, 3:])
    torch.testing.assert_close(ours.register_share, expected[:, 1:3].sum(dim=1))
    assert (cls_attention(encoder, images, torch.randn(16, 30, 32)).register_share > 0.3).all()


def test_cka_agrees_with_hsic_and_ignores_scale_and_order():
    torch.manual_seed(0)
    first, second = torch.randn(20, 12).double() + torch.randn(12), torch.randn(30, 12).double()
    centring = torch.eye(12).double() - 1 / 12

    def hsic(x, y):
        return (x.T @ x @ centring @ y.T @ y @ centring).trace()

    expected = hsic(first, second) / (hsic(first, first) * hsic(second, second)).sqrt()
    assert linear_cka(first, second) == pytest.approx(float(expected))
    assert linear_cka(first, first) == pytest.approx(1)
    assert linear_cka(7 * first[torch.randperm(20)], second) == pytest.approx(float(expected))
    assert domain_cka(first, second) == domain_cka(first, second)
    assert 0 < domain_cka(first, second).ci95 < 0.3


def test_sharpness_is_zero_without_noise_and_repeats(backbone, source, images):
    def measure(seed):
        labels = torch.from_numpy(source.labels[::4])
        return sharpness(Encoder(backbone), images, labels, [0, 0.02, 0.5], seed=seed)

    assert measure(0) == measure(0) != measure(1)
    assert measure(0)[0] == 0 and measure(0)[2] > max(0, measure(0)[1])


def test_the_perturbation_check_warns_only_when_features_are_erased(backbone, images):
    encoder = Encoder(backbone)
    clean = measure_perturbation(encoder, images, registers=0, replace_ratio=0)
    assert clean.cosine == pytest.approx(1) and not clean.erases_features
    assert clean.token_rms == pytest.approx(
        encoder.embed(images)[:, 1:].square().mean().sqrt().item()
    )
    for block in encoder.vit.blocks:  # a model whose features come from its patches alone
        block.attn.proj.weight.data *= 20
    loud = measure_perturbation(encoder, images, replace_ratio=1, noise_std=100)
    assert loud.erases_features


def test_the_selection_sheet_has_a_row_per_rule(backbone, images):
    figure = selection_sheet(Encoder(backbone), images[:2], selection="tests.plugins:flattest")
    labels = [axes.get_ylabel() for axes in figure.axes if axes.get_ylabel()]
    assert [label.split()[0] for label in labels] == ["flattest", "cluster", "threshold", "random"]
    assert labels[1] == "cluster\n12 of 16"
