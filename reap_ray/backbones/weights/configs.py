"""What transformers' and open_clip's configs say of an image tower, beyond its tensors."""

from typing import Any

from reap_ray.backbones.families.plain_vit import ACTIVATIONS
from reap_ray.backbones.weights.plain_vit_shapes import CLIP_PIXELS
from reap_ray.backbones.weights.timm_loading import Template
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.location import Location

_SIGLIP_ACTIVATIONS = ACTIVATIONS | {"gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
# open_clip's options that leave no trace in the tensors, with the values of a plain ViT.
_PLAIN_OPEN_CLIP: dict[str, Any] = {
    "attentional_pool": False,
    "pool_type": "tok",
    "scaled_cosine_attn": False,
    "act_kwargs": {},
}


def transformers_facts(config: dict[str, Any], folder: Location) -> dict[str, Any]:
    vision, kind = config.get("vision_config", config), config["model_type"]
    activations = _SIGLIP_ACTIVATIONS if kind.startswith("siglip") else ACTIVATIONS
    activation = vision.get("hidden_act")
    if activation and activation.lower() not in activations:
        raise InputError(
            f"{folder} is transformers' {kind}, with {activation}. In that layout only SigLIP, and "
            "plain ViTs with GELU or QuickGELU, load. Use timm's copy of the weights."
        )
    facts = {
        "depth": vision.get("num_hidden_layers"),
        "heads": vision.get("num_attention_heads"),
        "norm_eps": vision.get("layer_norm_eps"),
        "activation": activation and activations[activation.lower()],
    }
    if kind == "vit":  # the defaults of its image processor
        facts |= {"mean": [0.5] * 3, "std": [0.5] * 3}
    if (processor := folder / "preprocessor_config.json").exists():
        stated = processor.read_json()
        facts |= {
            key: stated[f"image_{key}"] for key in ("mean", "std") if f"image_{key}" in stated
        }
    return {key: value for key, value in facts.items() if value is not None}


def open_clip_facts(file: Location) -> tuple[dict[str, Any], Template | None]:
    """With the timm model that the image tower wraps, if it wraps one."""
    match config := file.read_json():
        case {"model_cfg": {"vision_cfg": dict(vision)} as model}:
            stated = CLIP_PIXELS | (config.get("preprocess_cfg") or {})
            pixels = {key: list(stated[key]) for key in ("mean", "std")}
        case _:
            raise InputError(f"{file} describes no image tower. Download it again.")
    if name := vision.get("timm_model_name"):
        pool, own = vision.get("timm_pool", "avg"), vision.get("timm_model_kwargs") or {}
        return {}, Template.named(name, own | ({"global_pool": pool} if pool else {}), **pixels)
    if odd := [k for k, plain in _PLAIN_OPEN_CLIP.items() if (vision.get(k) or plain) != plain]:
        raise InputError(
            f"{file} sets {name_some(odd)}, so its image tower is no plain ViT. Use timm's copy of "
            "the weights."
        )
    return pixels | {
        "heads": vision.get("width", 768) // vision.get("head_width", 64),
        "activation": "quick_gelu" if model.get("quick_gelu") else "gelu",
        "norm_eps": (vision.get("norm_kwargs") or {}).get("eps", 1e-5),
    }, None
