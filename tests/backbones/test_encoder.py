import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from reap_ray import InputError
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.draws import Draws
from reap_ray.config.source_stage import MethodConfig
from reap_ray.methods.reap.patches import patchify
from reap_ray.methods.reap.perturbation import PerturbedEncoder
from reap_ray.methods.reap.selection import (
    anchor_similarity,
    built_in_scores,
    draw_anchors,
    rank_patches,
    share_of,
)
from tests.support import backbone_of, needs_cuda, tiny_vit

IMAGES = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
DRAWS = Draws.for_rows(torch.arange(4), 0)
FAMILIES = [{}, {"pre_norm": True, "act_layer": "quick_gelu", "norm_layer": torch.nn.LayerNorm}]
FAMILIES += [{"init_values": 0.5, "reg_tokens": 2, "no_embed_class": True}, {"qkv_bias": False}]


def perturbed(backbone, **method):
    return PerturbedEncoder(Encoder(backbone), MethodConfig(**method))


def block_inputs(model, *arguments):
    seen = []
    hooks = [
        block.norm1.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        for block in model.encoder.vit.blocks
    ]
    model(*arguments)
    for hook in hooks:
        hook.remove()
    return seen


@pytest.mark.parametrize("family", FAMILIES)
def test_forward_and_backward_equal_plain_timm(family):
    vit = tiny_vit(**family)
    encoder, weights = Encoder(backbone_of(vit)), torch.randn(4, 32)
    ours, theirs = encoder(IMAGES), vit(IMAGES)
    torch.testing.assert_close(ours, theirs)
    ((ours + theirs) * weights).sum().backward()
    for name, parameter in vit.named_parameters():
        torch.testing.assert_close(
            encoder.vit.get_parameter(name).grad, parameter.grad, atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize(("count", "blocks"), [(1, [6]), (3, [2, 4, 6]), (9, [1, 2, 3, 4, 5, 6])])
def test_stages_are_evenly_spaced_blocks_that_end_with_the_feature(count, blocks):
    vit = tiny_vit(depth=6, reg_tokens=2)
    encoder = Encoder(backbone_of(vit))
    stages = encoder.stages(IMAGES, count)
    assert [stage.name for stage in stages] == [f"block {block}" for block in blocks]
    torch.testing.assert_close(stages[-1].summary, encoder(IMAGES))
    torch.testing.assert_close(stages[-1].patches, vit.forward_features(IMAGES)[:, 3:])
    inner = vit.forward_intermediates(IMAGES, output_fmt="NLC", intermediates_only=True)
    for stage, block in zip(stages[:-1], blocks, strict=False):
        torch.testing.assert_close(stage.patches, F.layer_norm(inner[block - 1], [32]))


def test_reap_equals_a_plain_loop_over_timms_blocks():
    vit = tiny_vit()
    model, tau = perturbed(backbone_of(vit), registers=3), torch.tensor(0.1, requires_grad=True)
    noise, anchors = DRAWS.normal("noise", 12 + 3, 32) * tau, draw_anchors(DRAWS, 16, 0.7)
    ties, rows = DRAWS.integers("ties", 16).argsort(dim=1), []
    for n, tokens in enumerate(vit._pos_embed(vit.patch_embed(IMAGES))):
        pixels = F.unfold(IMAGES[n], 8, stride=8).T
        unit = F.normalize(pixels - pixels.mean(dim=1, keepdim=True))
        scores = [
            max(float(unit[i] @ unit[j]) for j in range(16) if anchors[n, j] and j != i)
            for i in range(16)
        ]
        kept = sorted(ties[n].tolist(), key=lambda i, scores=scores: -scores[i])[12:]
        rows.append(torch.cat([tokens[:1], tokens[1:][kept], noise[n]]))
    expected, ours = vit.norm(vit.blocks(torch.stack(rows)))[:, 0], model(IMAGES, DRAWS)
    torch.testing.assert_close(ours, expected)
    ((ours + expected) * torch.randn(4, 32)).sum().backward()
    assert tau.grad != 0
    torch.testing.assert_close(model.tau.grad, tau.grad, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("patches", "ratio", "kept"), [(196, 0.7, 58), (100, 0.9, 10), (16, 1, 0)])
def test_the_replaced_count_is_exact(patches, ratio, kept):
    size = 2 * int(patches**0.5)
    model = perturbed(backbone_of(tiny_vit(img_size=size, patch_size=2)), replace_ratio=ratio)
    images = torch.randn(4, 3, size, size)
    clean, seen = model.encoder.embed(images)[:, 1:], block_inputs(model, images, DRAWS)[0][:, 1:]
    survivors = (seen[:, :, None] == clean[:, None]).all(dim=-1).any(dim=-1).sum(dim=1)
    assert survivors.tolist() == [kept] * 4 and seen.shape[1] == patches + 16
    assert share_of(patches, 1 - ratio) == kept


@pytest.mark.parametrize(("rule", "low", "high"), [("cluster", 0.99, 1), ("random", 0.2, 0.4)])
def test_the_default_rule_keeps_what_is_unique_and_a_random_mask_does_not(rule, low, high):
    torch.manual_seed(0)
    pixels = torch.randn(1, 1, 192) + 0.05 * torch.randn(64, 196, 192)
    pixels[:, :40] = torch.randn(64, 40, 192)
    draws = Draws.for_rows(torch.arange(64), 0)
    kept = rank_patches(built_in_scores(pixels, draws, MethodConfig(selection=rule)), draws)[
        :, -58:
    ]
    assert low <= (kept < 40).sum() / (64 * 40) <= high


def test_the_descriptors_see_different_things():
    pixels = torch.randn(1, 2, 192)
    pixels[0, 1] = pixels[0, 0].view(3, 64).flip(1).flatten()  # the same colour, another pattern
    anchors = torch.ones(1, 2, dtype=torch.bool)
    assert anchor_similarity(pixels, anchors, "mean").min() > 0.999
    assert anchor_similarity(pixels, anchors, "pixels").max() < 0.5


@pytest.mark.parametrize("method", [{}, {"descriptor": "mean"}, {"selection": "threshold"}])
def test_flat_images_give_no_nan_and_random_ties(backbone, method):
    model, flat = perturbed(backbone, **method), torch.zeros(4, 3, 32, 32)
    features = model(flat, DRAWS)
    features.square().sum().backward()
    assert features.isfinite().all() and all(p.grad.isfinite().all() for p in model.parameters())
    order = model.rank(flat, model.encoder.embed(flat), DRAWS, 1.0)[1]
    assert len({tuple(row) for row in order.tolist()}) == 4


def test_the_threshold_rule_follows_the_least_clustered_image(backbone):
    model = perturbed(backbone, selection="threshold")
    tiled = torch.randn(3, 8, 8).repeat(4, 1, 4, 4)
    assert model.kept_count(tiled, DRAWS) == 0
    assert model.kept_count(torch.cat([tiled[:3], IMAGES[:1]]), DRAWS) == 16 - 11
    assert (
        perturbed(backbone, selection="threshold", anchor_ratio=0.1).kept_count(IMAGES, DRAWS) == 11
    )


def test_compact_noise_at_the_full_count_is_the_exact_method(backbone):
    exact, full = (perturbed(backbone, registers=4, noise_tokens=m) for m in (None, 16))
    assert torch.equal(exact(IMAGES, DRAWS), full(IMAGES, DRAWS))


def test_compact_tokens_weigh_as_much_as_those_they_stand_for_on_a_fused_kernel(backbone):
    # With no variance all noise tokens are equal, so the approximation must be exact.
    exact, compact = (perturbed(backbone, noise_std=0, noise_tokens=m) for m in (None, 3))
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        torch.testing.assert_close(compact(IMAGES, DRAWS), exact(IMAGES, DRAWS))
    assert block_inputs(compact, IMAGES, DRAWS)[0].shape[1] == 1 + 4 + 3


@pytest.mark.parametrize("noise_tokens", [None, 4])
def test_the_whole_forward_is_one_static_graph_with_no_sync(backbone, noise_tokens):
    model = perturbed(backbone, noise_tokens=noise_tokens)
    compiled = torch.compile(model, fullgraph=True, dynamic=False, backend="eager")
    torch.testing.assert_close(compiled(IMAGES, DRAWS), model(IMAGES, DRAWS))


def test_a_fill_that_embeds_the_real_pixels_changes_nothing(backbone):
    model = perturbed(backbone)
    patches, order = model.rank(IMAGES, model.encoder.embed(IMAGES), DRAWS, 1.0)
    patches = type(patches)(**(vars(patches) | {"replaced": order[:, :5]}))
    torch.testing.assert_close(
        patches.embed(patches.take(patchify(IMAGES, 8))), patches.take(patches.tokens)
    )


@pytest.mark.parametrize("key", ["selection", "fill"])
def test_a_plugin_that_returns_the_wrong_shape_is_named(backbone, key):
    with pytest.raises(InputError, match="wrong_shape must return a tensor of shape"):
        perturbed(backbone, **{key: "tests.plugins:wrong_shape"})(IMAGES, DRAWS)


@needs_cuda
@pytest.mark.gpu
@pytest.mark.parametrize("noise_tokens", [None, 4])
def test_cuda_agrees_with_the_cpu_and_never_syncs(backbone, noise_tokens):
    model = perturbed(backbone, noise_tokens=noise_tokens)
    expected, images, draws = model(IMAGES, DRAWS), IMAGES.cuda(), DRAWS.to("cuda")
    model.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            features = model(images, draws)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(features.cpu(), expected, atol=1e-2, rtol=1e-2)
