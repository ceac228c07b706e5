"""Small random models of each family, against stock timm."""

import copy
import json
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import pytest
import safetensors.torch
import timm
import torch
from torch import nn
from torch.nn.utils.parametrize import register_parametrization

from reap_ray import InputError, cls_attention, load_encoder
from reap_ray.analysis.comparison import check_analysable
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.families.plain_vit import PlainVit
from reap_ray.backbones.rounding import at_precision
from reap_ray.backbones.tensor_files import pack_tensors, unpack_tensors
from reap_ray.backbones.weights.export import export_for_timm
from reap_ray.backbones.weights.sources import load_backbone, read_backbone
from reap_ray.common.location import Location
from reap_ray.config.source_stage import BackboneConfig, MethodConfig
from reap_ray.features.readouts import READOUTS
from reap_ray.methods.reap.perturbation import PerturbedEncoder, with_learnable_registers
from tests.backbones.test_encoder import DRAWS, IMAGES
from tests.support import write

VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
VITS = {
    "dinov3": ("vit_small_plus_patch16_dinov3_qkvb", VIT),
    "dinov3-cls": ("vit_small_patch16_dinov3", VIT | {"global_pool": "token"}),
    "eva02": ("eva02_small_patch14_224", VIT),
    "eva02-unfused": ("eva02_base_patch14_224", VIT),
    "mixed-rope": ("vit_small_patch16_rope_mixed_224", VIT),
    "siglip": ("vit_base_patch16_siglip_224", VIT),
    "distilled": ("deit_tiny_distilled_patch16_224", VIT),
    "post-norm": ("vit_base_patch16_rpn_224", VIT | {"class_token": True, "global_pool": "token"}),
    "plain": ("vit_tiny_patch16_224", VIT),
}
SWIN = {"img_size": 32, "patch_size": 2, "window_size": 4, "embed_dim": 8}
OTHERS = {
    "resnet": ("resnet10t", {"channels": [8, 8, 16, 24]}),
    "swin": ("swin_tiny_patch4_window7_224", SWIN | {"depths": [1, 2], "num_heads": [1, 2]}),
    "beit": ("beit_base_patch16_224", VIT),
}
MODELS = VITS | OTHERS


def timm_folder(folder, kind):
    """Writes a model as the hub holds it, and returns stock timm's reading of it."""
    name, arguments = MODELS[kind]
    torch.manual_seed(0)
    model = timm.create_model(name, **arguments, num_classes=5)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model(IMAGES)  # gives BatchNorm statistics of its own
    stated = {key: model.pretrained_cfg.get(key) for key in ("classifier", "fixed_input_size")}
    stated |= {"input_size": [3, 32, 32], "mean": [0.4] * 3, "std": [0.3] * 3}
    config = {"architecture": name, "num_classes": 5, "model_args": arguments}
    write(folder / "config.json", json.dumps(config | {"pretrained_cfg": stated}))
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()


def load(weights, **keys):
    return load_backbone(BackboneConfig(weights=str(weights), **{"image_size": 32} | keys))


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", MODELS)
def test_features_gradients_storage_and_export_equal_stock_timm(tmp_path, kind):
    stock, backbone = timm_folder(tmp_path / "in", kind), load(tmp_path / "in")
    encoder = Encoder(backbone)
    assert encoder.architecture.has_tokens == (kind in VITS)
    assert encoder.architecture.mean == [0.4] * 3
    ours, theirs = encoder(IMAGES), stock(IMAGES)
    close(ours, theirs)
    assert ours.shape == (4, encoder.feature_width)
    ((ours + theirs) * torch.randn_like(ours)).sum().backward()
    for mine, other in zip(encoder.parameters(), stock.parameters(), strict=True):
        close(mine.grad, other.grad)

    kept = copy.deepcopy(encoder).to_backbone(backbone.origin)
    assert (
        load(write(tmp_path / "w.safetensors", kept.to_bytes())).fingerprint == backbone.fingerprint
    )
    export_for_timm(kept, Location.of(tmp_path / "out"))
    close(timm.create_model(f"local-dir:{tmp_path}/out", pretrained=True).eval()(IMAGES), theirs)
    close(load_encoder(tmp_path / "out")(IMAGES), theirs)


@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_every_family_reads_in_bfloat16(tmp_path, kind):
    timm_folder(tmp_path, kind)
    encoder = Encoder(load(tmp_path))
    for read in READOUTS.values():
        exact = read(encoder, IMAGES, None).values
        rounded = read(at_precision(encoder, "bfloat16"), IMAGES, None).values
        assert rounded.dtype == torch.float32 and not torch.equal(rounded, exact)
        assert torch.cosine_similarity(rounded, exact).min() > 0.995


@pytest.mark.parametrize("kind", ["dinov3", "eva02", "mixed-rope", "siglip", "resnet", "beit"])
def test_another_size_equals_timms_own_resizing(tmp_path, kind):
    timm_folder(tmp_path, kind)
    size = {} if kind == "resnet" else {"img_size": 48}
    stock = timm.create_model(f"local-dir:{tmp_path}", pretrained=True, num_classes=0, **size)
    images = torch.randn(2, 3, 48, 48)
    close(load_encoder(tmp_path, image_size=48)(images), stock.eval()(images))


@pytest.mark.parametrize(
    ("kind", "shapes"),
    [
        ("resnet", [(64, 8), (16, 8), (4, 16), (1, 24)]),
        ("swin", [(256, 8), (64, 16)]),
        *((kind, [(16, 32)] * 2) for kind in ("beit", "dinov3", "eva02", "siglip")),
    ],
)
def test_every_family_has_stages(tmp_path, kind, shapes):
    timm_folder(tmp_path, kind)
    encoder = Encoder(load(tmp_path))
    stages = encoder.stages(IMAGES, 4)
    assert [stage.patches.shape[1:] for stage in stages] == shapes
    assert [stage.summary.shape for stage in stages] == [(4, width) for _, width in shapes]
    close(stages[-1].summary, encoder(IMAGES))
    close(stages[0].patches.mean(dim=-1), torch.zeros(4, shapes[0][0]))


@pytest.mark.parametrize("kind", VITS)
def test_tokens_keep_their_positions_and_silenced_ones_change_nothing(tmp_path, kind):
    stock, method = (
        timm_folder(tmp_path, kind),
        MethodConfig(registers=2, register_kind="learnable"),
    )
    encoder = Encoder(with_learnable_registers(load(tmp_path), method, 0))
    tokens, first = encoder.embed(IMAGES), encoder.prefix_length
    order = DRAWS.integers("order", 16).argsort(dim=1)
    shuffled = tokens[:, first:][torch.arange(4)[:, None], order]
    tokens = torch.cat([tokens[:, :first], shuffled, torch.randn(4, 3, 32)], dim=1)
    bias = torch.zeros(1, 1, 1, first + 19)
    bias[..., first - 2 : first] = bias[..., -3:] = -torch.inf
    close(encoder.features(tokens, patches=order, key_bias=bias), stock(IMAGES))
    assert not torch.allclose(encoder.features(tokens, patches=order), stock(IMAGES), atol=1e-3)


def test_a_register_is_as_unrotated_as_dinov3s_own(tmp_path):
    stock, extra = timm_folder(tmp_path, "dinov3"), torch.randn(1, 3, 32)
    ours = Encoder(load(tmp_path))(IMAGES, extra.expand(4, -1, -1))
    more = timm.create_model(VITS["dinov3"][0], **VIT, num_reg_tokens=7, num_classes=0).eval()
    more.load_state_dict(stock.state_dict() | {"reg_token": torch.cat([stock.reg_token, extra], 1)})
    close(ours, more(IMAGES))


@pytest.mark.parametrize("kind", ["dinov3", "eva02", "siglip"])
def test_reap_on_other_vits(tmp_path, kind):
    stock, encoder = timm_folder(tmp_path, kind), Encoder(load(tmp_path))

    def features(**method):
        return PerturbedEncoder(encoder, MethodConfig(**method))(IMAGES, DRAWS)

    close(features(registers=0, fill=f"{__name__}:same_pixels"), stock(IMAGES))
    close(features(noise_std=0, noise_tokens=3), features(noise_std=0))
    assert features(replace_ratio=1, fill="drop", registers=0).isfinite().all()


def same_pixels(patches):
    return patches.embed(patches.take(patches.pixels))


def test_attention_is_read_from_a_blocks_own_forward(tmp_path):
    stock, seen = timm_folder(tmp_path, "dinov3"), []
    stock.blocks[-1].attn.fused_attn = False
    stock.blocks[-1].attn.attn_drop.register_forward_hook(lambda _, __, output: seen.append(output))
    stock(IMAGES)
    ours = cls_attention(Encoder(load(tmp_path)), IMAGES)
    close(ours.patches.flatten(1), seen[0][:, :, 0, 5:].mean(dim=1))


class Adapted(nn.Module):
    """As LoRA libraries do, it still shows the weight of the layer that it wraps."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def __getattr__(self, name):
        return super().__getattr__(name) if name == "inner" else getattr(self.inner, name)

    def forward(self, *inputs, **options):
        return 1.5 * self.inner(*inputs, **options)


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


def _patch_forward(block):
    forward = block.attn.qkv.forward
    block.attn.qkv.forward = lambda tokens: 2 * forward(tokens)


ADAPTERS = {
    "wrapped qkv": lambda block: setattr(block.attn, "qkv", Adapted(block.attn.qkv)),
    "wrapped attention": lambda block: setattr(block, "attn", Adapted(block.attn)),
    "hooked qkv": lambda block: block.attn.qkv.register_forward_hook(lambda _, __, y: 2 * y),
    "hooked block": lambda block: block.register_forward_hook(lambda _, __, y: y.flip(-1)),
    "hooked query": lambda block: block.attn.q_norm.register_forward_hook(lambda _, __, y: 9 * y),
    "parametrized": lambda block: register_parametrization(block.attn.qkv, "weight", Doubled()),
    "patched": _patch_forward,
}


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("kind", ["plain", "eva02"])
def test_nothing_that_wraps_or_hooks_the_last_block_is_skipped(tmp_path, kind, adapter):
    stock, encoder = timm_folder(tmp_path, kind), Encoder(load(tmp_path))
    before = encoder(IMAGES)
    stock.blocks[-1].attn.qkv_bias_separate = True  # else timm itself skips EVA's qkv
    for model in (stock, encoder.vit):
        ADAPTERS[adapter](model.blocks[-1])
    close(encoder(IMAGES), stock(IMAGES))
    assert not torch.allclose(encoder(IMAGES), before, atol=1e-3)


@pytest.mark.parametrize("layer", ["attn.qkv", "mlp.fc1"])
def test_compiled_blocks_share_no_graph_with_a_hooked_one(backbone, monkeypatch, layer):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    torch.compiler.reset()
    encoder = Encoder(backbone).requires_grad_(False)
    encoder.vit.blocks[1].get_submodule(layer).register_forward_hook(lambda _, __, y: 2 * y)
    expected = encoder(IMAGES)
    encoder.compile_blocks()
    close(encoder(IMAGES), expected)


def test_an_untouched_plain_vit_takes_the_short_cut(backbone, monkeypatch):
    expected = Encoder(backbone)(IMAGES)
    monkeypatch.delattr(timm.models.vision_transformer.Block, "forward")
    assert torch.equal(Encoder(backbone)(IMAGES), expected)


@pytest.mark.parametrize(
    "changes",
    [{}, {"pre_norm": True}, {"layer_scale": True, "own_registers": 2}, {"qkv_bias": False}],
)
def test_a_plain_vit_knows_the_shapes_of_timms_tensors(backbone, changes):
    shape = replace(backbone.architecture, **changes)
    built = [(name, each.shape) for name, each in shape.empty_model().state_dict().items()]
    assert list(shape.shapes().items()) == built


def test_a_bare_file_of_any_model_loads_by_its_architecture(tmp_path):
    stock, file = timm.create_model("test_resnet", num_classes=0).eval(), tmp_path / "w.pth"
    state = {f"module.{name}": tensor for name, tensor in stock.state_dict().items()}
    torch.save({"state_dict": state}, file)
    close(Encoder(load(file, architecture="test_resnet"))(IMAGES), stock(IMAGES))
    with pytest.raises(InputError, match=r"set backbone\.architecture"):
        load(file)
    del state["module.bn1.running_var"]
    torch.save(state, file)
    with pytest.raises(InputError, match=r"bn1\.running_var are missing"):
        load(file, architecture="test_resnet")


def test_what_cannot_apply_says_so(tmp_path):
    for kind in ("resnet", "siglip", "swin"):
        timm_folder(tmp_path / kind, kind)
    resnet, siglip = load(tmp_path / "resnet"), load(tmp_path / "siglip")
    learned = with_learnable_registers(siglip, MethodConfig(register_kind="learnable"), 0)
    for message, attempt in {
        "Registers need a ViT": lambda: Encoder(resnet)(IMAGES, torch.ones(4, 1, 24)),
        "attention map needs a ViT": lambda: cls_attention(Encoder(resnet), IMAGES),
        "has no CLS token": lambda: check_analysable(siglip),
        "other than a plain ViT": lambda: export_for_timm(learned, Location.of(tmp_path / "out")),
        "Use 32": lambda: load(tmp_path / "siglip", image_size=30),
        "cannot run at 1 px.*image_size=32": lambda: load(tmp_path / "swin", image_size=1),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()


def test_a_new_field_at_its_default_changes_no_fingerprint(backbone):
    @dataclass(frozen=True, kw_only=True)
    class Later(PlainVit):
        gated: bool = False
        windows: list[int] = field(default_factory=list)

    def fingerprint(**new):
        later = Later(**asdict(backbone.architecture), **new)
        return replace(backbone, architecture=later).fingerprint

    assert backbone.fingerprint == fingerprint() != fingerprint(gated=True)
    ones = {name: torch.ones_like(tensor) for name, tensor in backbone.tensors.items()}
    assert (
        replace(backbone, tensors=ones).fingerprint == "c2dcb5eb633020a17b645271ef71eece"
    )  # as released


@pytest.mark.parametrize("new", [{"family": "later"}, {"gated": True}])
def test_weights_of_a_later_release_ask_for_an_upgrade(backbone, tmp_path, new):
    header = {"format": 2, "architecture": backbone.architecture.stored() | new, "weights": "x"}
    file = write(tmp_path / "w.safetensors", pack_tensors(backbone.tensors, header))
    with pytest.raises(InputError, match="Upgrade reap_ray"):
        read_backbone(Location.of(file))


def test_a_plain_vit_is_written_in_the_newest_format(backbone, tmp_path):
    file = Location.of(write(tmp_path / "w.safetensors", backbone.to_bytes()))
    _, header = unpack_tensors(file.read_bytes(), file)
    assert (header["format"], header["architecture"]["family"]) == (2, "vit")
    assert read_backbone(file).fingerprint == backbone.fingerprint
