"""Weights and inputs that would give wrong features without a word."""

import json

import pytest
import safetensors.torch
import timm
import torch

from reap_ray import InputError, load_encoder
from reap_ray.backbones.weights.timm_loading import Template
from tests.backbones.test_families import VIT
from tests.support import write

PIXELS = torch.randint(256, (2, 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()


@pytest.mark.parametrize("scale", [1, 255])
def test_floats_that_are_not_normalised_are_refused(world, scale):
    with pytest.raises(InputError, match="not normalised"):
        load_encoder(world / "tiny.safetensors")((1.01 * PIXELS - 1) / scale)  # as resized


def test_normalised_floats_pass_even_between_zero_and_one(world):
    encoder, pale = load_encoder(world / "tiny.safetensors"), 125 + PIXELS // 8
    for pixels in (PIXELS, pale, 200 + PIXELS // 8):
        assert encoder((pixels / 255 - encoder.mean) / encoder.std).equal(encoder(pixels))
    assert 0 < encoder.normalise(pale).min() < encoder.normalise(pale).max() < 1
    assert encoder(torch.zeros(1, 3, 32, 32)).isfinite().all()


def test_every_name_that_timm_notes_as_quick_gelu_gets_it():
    names = [name for name in timm.list_pretrained("vit_*clip*") if "quickgelu" not in name]
    noted = {name for name in names if "QuickGELU" in str(timm.get_pretrained_cfg(name).notes)}
    facts = {name: Template.named(name, {"depth": 1}).plain_facts() for name in names}
    assert {name for name in names if facts[name].get("activation") == "quick_gelu"} == noted
    assert len(noted) >= 17


def test_the_hubs_folder_of_such_weights_gives_the_makers_features(tmp_path):
    makers = timm.create_model("vit_base_patch16_clip_quickgelu_224", **VIT, num_classes=0).eval()
    for parameter in makers.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    stated = {"tag": "openai", "mean": [0.5] * 3, "std": [0.5] * 3, "num_classes": 0}
    config = {"architecture": "vit_base_patch16_clip_224", "num_classes": 0, "model_args": VIT}
    write(tmp_path / "config.json", json.dumps(config | {"pretrained_cfg": stated}))
    safetensors.torch.save_file(makers.state_dict(), tmp_path / "model.safetensors")
    found = load_encoder(tmp_path, image_size=32)(PIXELS)
    torch.testing.assert_close(found, makers(PIXELS / 127.5 - 1), atol=1e-4, rtol=0)
