"""SigLIP and CLIP in both layouts, against their makers' code."""

import json
import shutil

import pytest
import torch
import transformers
from torch.nn import functional as F

from reap_ray import InputError, load_encoder
from reap_ray.backbones.text_tower import embed_texts
from reap_ray.backbones.weights.sources import load_backbone
from reap_ray.config.source_stage import BackboneConfig
from tests.backbones.test_encoder import IMAGES
from tests.backbones.test_weights import SMALL
from tests.support import write
from tests.text_towers import PIXELS, open_clip_model, shaken, tokens_of, transformers_model

TEXTS = ["a photo of a cat.", "dog", "an image of an eel"]


def tower_of(folder):
    return load_backbone(BackboneConfig(weights=str(folder), image_size=32)).origin.text_tower


def assert_same_logits(folder, theirs, projects):
    """A projection may stretch each image's logits, but by one factor."""
    ours = (
        F.normalize(load_encoder(folder, image_size=32)(IMAGES)) @ embed_texts(str(folder), TEXTS).T
    )
    stretch = ours.norm(dim=1, keepdim=True) / theirs.norm(dim=1, keepdim=True)
    torch.testing.assert_close(ours / stretch, theirs, atol=1e-4, rtol=1e-4)
    assert ((stretch - 1).abs() < (0.4 if projects else 1e-4)).all()


@pytest.mark.parametrize(
    ("kind", "activation"),
    [("Siglip", "gelu_pytorch_tanh"), ("Siglip", "gelu"), ("CLIP", "quick_gelu"), ("CLIP", "gelu")],
)
@torch.no_grad()
def test_transformers_layout(tmp_path, kind, activation):
    model, tokenizer = transformers_model(tmp_path, kind, hidden_act=activation)
    stated = {f"image_{key}": value for key, value in PIXELS.items()}
    write(tmp_path / "preprocessor_config.json", json.dumps(stated))
    encoder = load_encoder(tmp_path, image_size=32)
    theirs = model.vision_model(IMAGES).pooler_output
    torch.testing.assert_close(encoder(IMAGES), theirs, atol=1e-5, rtol=1e-5)
    assert {key: getattr(encoder.architecture, key) for key in PIXELS} == PIXELS

    logits = model(tokens_of(tokenizer, TEXTS), IMAGES).logits_per_image
    assert_same_logits(tmp_path, logits - getattr(model, "logit_bias", 0), kind == "CLIP")


@pytest.mark.parametrize("kind", ["siglip", "clip", "quick clip"])
@torch.no_grad()
def test_open_clip_layout(tmp_path, kind):
    model, tokenizer = open_clip_model(tmp_path, kind)
    encoder = load_encoder(tmp_path, image_size=32)
    ours = encoder(IMAGES) if kind == "siglip" else encoder(IMAGES) @ model.visual.proj
    torch.testing.assert_close(ours, model.encode_image(IMAGES), atol=1e-5, rtol=1e-5)
    assert {key: getattr(encoder.architecture, key) for key in PIXELS} == PIXELS
    assert_same_logits(tmp_path, model.get_logits(IMAGES, tokenizer(TEXTS))[0], kind != "siglip")


@pytest.mark.parametrize("kind", ["Dinov2", "Dinov2WithRegisters", "SiglipVision"])
@torch.no_grad()
def test_a_saved_state_dict_of_transformers(tmp_path, kind):
    config = getattr(transformers, f"{kind}Config")(**SMALL)
    model = shaken(getattr(transformers, f"{kind}Model")(config))
    torch.save(model.state_dict(), tmp_path / "state.pth")
    ours = load_encoder(tmp_path / "state.pth", image_size=32, heads=config.num_attention_heads)
    torch.testing.assert_close(ours(IMAGES), model(IMAGES).pooler_output, atol=1e-5, rtol=1e-5)


def test_a_folder_without_its_tokenizer_is_an_image_tower(tmp_path):
    transformers_model(tmp_path, "CLIP")
    assert tower_of(tmp_path) == str(tmp_path)
    (tmp_path / "tokenizer.json").unlink()  # transformers would make up an empty vocabulary
    assert tower_of(tmp_path) is None
    with pytest.raises(InputError, match=r"or its tokenizer, is missing.*eval.names=off"):
        embed_texts(str(tmp_path), TEXTS)


def test_a_text_tower_without_its_tensors_is_never_random(tmp_path):
    model, _ = transformers_model(tmp_path, "Siglip")
    model.vision_model.save_pretrained(tmp_path / "half")
    shutil.copy(tmp_path / "half" / "model.safetensors", tmp_path)
    with pytest.raises(InputError, match=r"Cannot run the text tower.*lacks"):
        embed_texts(str(tmp_path), TEXTS)


def test_a_text_that_is_cut_is_named(tmp_path, caplog):
    transformers_model(tmp_path, "Siglip")
    embed_texts(str(tmp_path), ["a cat", "a dog " * 9])
    assert "read 12 tokens" in caplog.text and "a dog" in caplog.text and "a cat" not in caplog.text


def test_an_open_clip_tower_that_pools_otherwise_is_refused(tmp_path):
    write(tmp_path / "open_clip_model.safetensors", b"")
    config = {"model_cfg": {"vision_cfg": {"pool_type": "avg"}}}
    write(tmp_path / "open_clip_config.json", json.dumps(config))
    with pytest.raises(InputError, match="sets pool_type"):
        load_encoder(tmp_path)
