import argparse
import json
import os
import re

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from timm.data import OPENAI_CLIP_MEAN

from reap_ray import InputError, load_encoder
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.weights.export import export_for_timm
from reap_ray.common.location import Location
from reap_ray.config.source_stage import MethodConfig
from reap_ray.data.loading.transforms import centre_crop, stack
from reap_ray.methods.reap.perturbation import with_learnable_registers
from tests.backbones.test_encoder import FAMILIES, IMAGES
from tests.support import backbone_of, picture, reap, tiny_vit, write


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def zeros(state):
    return {name: torch.zeros_like(tensor) for name, tensor in state.items()}


EXTRAS = {"head.mlp.0.weight": torch.ones(2), "masked_embed": torch.ones(1, 32)}
LAYOUTS = {
    "flat": lambda s: s,
    "state_dict": lambda s: {"state_dict": s | EXTRAS},
    "model": lambda s: {"model": prefixed("module.", s), "best": np.float64(1)},
    "student": lambda s: {"student": prefixed("module.backbone.", s)},
    "teacher": lambda s: {
        "student": prefixed("module.backbone.", zeros(s)),
        "teacher": prefixed("backbone.", s) | EXTRAS,
        "args": argparse.Namespace(arch="vit"),
    },
    "chunked": lambda s: {
        re.sub(r"^blocks\.(\d)", lambda m: f"blocks.{int(m[1]) // 2}.{m[1]}", k): v
        for k, v in s.items()
    },
    "reap": lambda s: {
        "epoch": 3,
        "state": prefixed("feature.", s | {"learnable_std": torch.ones(1)})
        | {"classifier.weight": torch.ones(4, 32)},
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_checkpoint_layout_gives_the_plain_features(tmp_path, layout):
    vit = tiny_vit(embed_dim=192, num_heads=3, init_values=0.5 if layout == "chunked" else None)
    torch.save(LAYOUTS[layout](vit.state_dict()), tmp_path / "w.pth")
    torch.testing.assert_close(
        load_encoder(tmp_path / "w.pth", image_size=32)(IMAGES), vit(IMAGES), atol=1e-4, rtol=1e-4
    )


def test_openai_clip_names(tmp_path):
    vit = tiny_vit(**FAMILIES[1])
    names = {"patch_embed.proj": "conv1", "cls_token": "class_embedding", "norm_pre": "ln_pre"}
    names |= {"pos_embed": "positional_embedding", "blocks": "transformer.resblocks"}
    names |= {"norm1": "ln_1", "norm2": "ln_2", "qkv.": "in_proj_", "attn.proj": "attn.out_proj"}
    names |= {"fc1": "c_fc", "fc2": "c_proj", "norm.": "ln_post."}
    state = {}
    for name, tensor in vit.state_dict().items():
        for ours, theirs in names.items():
            name = name.replace(ours, theirs)
        state |= {f"visual.{name}": tensor.squeeze().contiguous(), name: torch.zeros(1)}
    safetensors.torch.save_file(state, tmp_path / "clip.safetensors")
    encoder = load_encoder(tmp_path / "clip.safetensors", image_size=32, heads=2)
    torch.testing.assert_close(encoder(IMAGES), vit(IMAGES))
    assert encoder.architecture.mean == list(OPENAI_CLIP_MEAN)


SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "image_size": 32,
    "patch_size": 8,
}
WIDE = SMALL | {"intermediate_size": 48}
TEXT = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 1, "intermediate_size": 8}


@pytest.mark.parametrize("size", [16, 32, 48])
@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("ViT", WIDE),
        ("Dinov2", SMALL),
        ("Dinov2WithRegisters", SMALL),
        ("CLIP", {"vision_config": WIDE, "text_config": TEXT}),
    ],
)
def test_transformers_families_match_at_any_size(tmp_path, name, config, size):
    torch.manual_seed(0)
    model = getattr(transformers, f"{name}Model")(
        getattr(transformers, f"{name}Config")(**config)
    ).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path)
    images = torch.randn(2, 3, size, size)
    if name == "CLIP":
        expected = model.vision_model(images, interpolate_pos_encoding=True).pooler_output
    else:
        options = {"interpolate_pos_encoding": True} if name == "ViT" else {}
        expected = model(images, **options).last_hidden_state[:, 0]
    torch.testing.assert_close(
        load_encoder(tmp_path, image_size=size)(images), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("facebook/dinov2-small", 112),
        ("facebook/dinov2-with-registers-small", 112),
        ("google/vit-base-patch16-224", 224),
    ],
)
def test_published_weights_match_transformers(name, size):
    try:
        encoder = load_encoder(name, image_size=size)
    except InputError:
        if os.environ.get("CI"):
            raise
        pytest.skip("the model hub cannot be reached")
    images = stack([centre_crop(picture(0, n), size) for n in range(2)])
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(encoder.normalise(images))
        torch.testing.assert_close(
            encoder(images), expected.last_hidden_state[:, 0], atol=1e-4, rtol=0
        )


def test_a_timm_name_loads_from_the_hub_cache_and_resizes_by_its_familys_rule(tmp_path):
    torch.manual_seed(0)
    vit = timm.create_model("vit_small_patch14_dinov2", init_values=0.5)
    repository = tmp_path / "hub" / "models--timm--vit_small_patch14_dinov2.lvd142m"
    write(repository / "refs" / "main", "0" * 40)
    file = write(
        repository / "snapshots" / ("0" * 40) / "model.safetensors",
        safetensors.torch.save(vit.state_dict()),
    )
    offline = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    done = reap(
        "export",
        "vit_small_patch14_dinov2.lvd142m",
        "backbone.image_size=28",
        "--out",
        tmp_path / "out",
        **offline,
    )
    assert done.returncode == 0, done.stderr
    by_name, by_file = load_encoder(tmp_path / "out"), load_encoder(file, image_size=28)
    assert by_name.architecture == by_file.architecture and not by_name.architecture.antialias
    assert torch.equal(by_name.vit.pos_embed, by_file.vit.pos_embed)


def test_weights_that_cannot_be_had_are_an_error(tmp_path):
    offline = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = reap("export", "vit_tiny_patch16_224", "--out", tmp_path / "out", **offline)
    assert done.returncode == 2 and "Cannot get the weights" in done.stderr
    assert "HF_HUB_OFFLINE is set" in done.stderr


class Boobytrap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_bad_weights_are_explained(tmp_path):
    state = tiny_vit().state_dict()
    files = {
        "blocks.1.attn.proj.bias, norm.weight": {
            k: v for k, v in state.items() if k not in ("norm.weight", "blocks.1.attn.proj.bias")
        },
        "lacks cls_token": {"conv.weight": torch.ones(1)},
        "q_norm": tiny_vit(qk_norm=True).state_dict(),
        "NaN": state | {"norm.bias": state["norm.bias"] * torch.nan},
        "pickled code": {"model": Boobytrap(tmp_path / "sprung")},
    }
    for message, content in files.items():
        torch.save(content, tmp_path / "w.pth")
        with pytest.raises(InputError, match=message):
            load_encoder(tmp_path / "w.pth", heads=2)
    assert not (tmp_path / "sprung").exists()
    torch.save(state, tmp_path / "w.pth")
    for weights, options, message in [
        (tmp_path / "w.pth", {}, "backbone.heads"),
        (tmp_path / "w.pth", {"heads": 2, "image_size": 30}, "Use 32"),
        (write(tmp_path / "cut.safetensors", b"123456789"), {}, "damaged"),
        (tmp_path / "none.pth", {}, "do not exist"),
        (tmp_path, {}, "holds no weights"),
        ("vit_smal_patch16_224.dino", {}, "Did you mean 'vit_small_patch16_224.dino'"),
    ]:
        with pytest.raises(InputError, match=message):
            load_encoder(weights, **options)


@pytest.mark.parametrize("registers", [0, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_stock_timm_loads_an_export_with_the_same_features(tmp_path, family, registers):
    method = MethodConfig(registers=registers, register_kind="learnable")
    backbone = with_learnable_registers(backbone_of(tiny_vit(**family)), method, 0)
    export_for_timm(backbone, Location.of(tmp_path))
    model = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = picture(0, 0).resize((70, 50))
    pixels = stack([centre_crop(image, 32)])
    torch.testing.assert_close(model(transform(image)[None]), Encoder(backbone)(pixels))
    torch.testing.assert_close(load_encoder(tmp_path)(pixels), Encoder(backbone)(pixels))

    config = json.loads((tmp_path / "config.json").read_text())
    assert config.pop("reap")["weights"] == "tiny"
    (tmp_path / "config.json").write_text(json.dumps(config))  # now any timm model folder
    torch.testing.assert_close(
        load_encoder(tmp_path, image_size=32)(pixels), Encoder(backbone)(pixels)
    )


def test_deep_registers_cannot_be_exported(tmp_path, backbone):
    method = MethodConfig(register_kind="learnable", register_depth="deep")
    with pytest.raises(InputError, match="deep learned registers"):
        export_for_timm(with_learnable_registers(backbone, method, 0), Location.of(tmp_path))
