"""From whatever names some weights to a Backbone."""

import argparse
import io
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import timm
import torch
from timm.models.vision_transformer import VisionTransformer

from reap_ray.backbones.backbone import Backbone, unpack_tensors
from reap_ray.backbones.inference import build_backbone
from reap_ray.backbones.naming import to_timm_names
from reap_ray.common.errors import InputError, did_you_mean, first_line
from reap_ray.common.location import Location, is_uri
from reap_ray.common.text import redact
from reap_ray.config.source_stage import BackboneConfig

DEFAULT_IMAGE_SIZE = 224
_FILES_IN_A_FOLDER = ("weights.safetensors", "model.safetensors", "pytorch_model.bin")
_FILE_SUFFIXES = (".pth", ".pt", ".bin", ".safetensors", ".tar", ".ckpt")
_ACTIVATIONS = {"gelu": "gelu", "quick_gelu": "quick_gelu", "quickgelu": "quick_gelu"}
# Plain data that training scripts save beside their tensors.
_HARMLESS_CLASSES: list[Any] = [
    argparse.Namespace,
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("float64", "float32", "int64")),
    *(
        (np.float64(0).__reduce__()[0], f"numpy.{core}.multiarray.scalar")
        for core in ("core", "_core")
    ),
]


def load_backbone(config: BackboneConfig) -> Backbone:
    name = config.weights
    if name.startswith("runs:/"):
        raise InputError(f"{name} needs a tracker. In Python, give the run's folder instead.")
    known = {}
    if config.architecture:
        with torch.device("meta"):
            known = _timm_facts(_timm_model(config.architecture, pretrained=False))
    if config.heads:
        known["heads"] = config.heads

    location = Location.of(name)
    if location.is_folder():
        backbone = _from_folder(location, known)
    elif location.exists():
        backbone = _from_file(location, known)
    elif is_uri(name) or name.startswith(("/", ".", "~")) or name.endswith(_FILE_SUFFIXES):
        raise InputError(f"The weights {location} do not exist. Check backbone.weights.")
    elif "/" in name:
        backbone = _from_folder(_download(name), known)
    else:
        backbone = _from_timm(name, known)

    is_ours = backbone.origin.keeps_image_size
    size = config.image_size or (backbone.architecture.image_size if is_ours else None)
    origin = backbone.origin.updated(weights=redact(name), keeps_image_size=True)
    return replace(backbone.resized(size or DEFAULT_IMAGE_SIZE), origin=origin)


def _download(name: str) -> Location:
    from huggingface_hub import snapshot_download

    repository, _, revision = re.sub(r"^hf[-_]hub:", "", name).partition("@")
    try:
        for weights in _FILES_IN_A_FOLDER[1:]:
            files = ["config.json", "preprocessor_config.json", weights]
            path = snapshot_download(repository, revision=revision or None, allow_patterns=files)
            if (Location.of(str(path)) / weights).exists():
                break
    except Exception as error:  # the hub client's errors share no base class
        raise _unavailable(name, error) from None
    return Location.of(str(path))


def _unavailable(name: str, error: Exception) -> InputError:
    return InputError(
        f"Cannot get the weights '{name}': {first_line(error)}\nCheck the name and the network, "
        "or download them elsewhere and set backbone.weights to the file or folder."
    )


def _timm_model(name: str, pretrained: bool) -> VisionTransformer:
    if ":" not in name and not timm.is_model(name):
        suggestion = did_you_mean(name, timm.list_pretrained("vit_*"))
        raise InputError(f"'{name}' is no file, folder or timm model.{suggestion}")
    try:
        model = timm.create_model(name, pretrained=pretrained)
    except Exception as error:  # timm passes on whatever the download raised
        raise _unavailable(name, error) from None
    if not isinstance(model, VisionTransformer) or model.cls_token is None:
        raise InputError(f"{name} is not a ViT with a CLS token. Try vit_small_patch16_224.dino.")
    return model


def _timm_facts(model: Any) -> dict[str, Any]:
    block = model.blocks[0]
    return {
        "depth": len(model.blocks),
        "heads": block.attn.num_heads,
        "activation": _activation(type(block.mlp.act).__name__),
        "norm_eps": block.norm1.eps,
        "mean": list(model.pretrained_cfg["mean"]),
        "std": list(model.pretrained_cfg["std"]),
    }


def _activation(name: str) -> str:
    if name.lower() not in _ACTIVATIONS:
        raise InputError(f"These weights use {name}. Choose a ViT with GELU or QuickGELU.")
    return _ACTIVATIONS[name.lower()]


def _from_timm(name: str, known: dict[str, Any]) -> Backbone:
    model = _timm_model(name, pretrained=True)
    return build_backbone(to_timm_names(model.state_dict()), _timm_facts(model) | known, name)


def _from_folder(folder: Location, known: dict[str, Any]) -> Backbone:
    file = next((folder / name for name in _FILES_IN_A_FOLDER if (folder / name).exists()), None)
    if file is None:
        raise InputError(
            f"{folder} holds no weights. Give a file, a model folder, or the folder of a source "
            "job (or of a sweep's trial) that has finished training."
        )
    config = (folder / "config.json").read_json() if (folder / "config.json").exists() else {}
    if "model_type" in config:
        return _from_file(file, _transformers_facts(config, folder) | known)
    if "architecture" in config and "reap" not in config and folder.is_local:
        return _from_timm(f"local-dir:{folder}", known)
    return _from_file(file, known)


def _transformers_facts(config: dict[str, Any], folder: Location) -> dict[str, Any]:
    vision = config.get("vision_config", config)
    facts = {
        "depth": vision.get("num_hidden_layers"),
        "heads": vision.get("num_attention_heads"),
        "norm_eps": vision.get("layer_norm_eps"),
        "activation": vision.get("hidden_act") and _activation(vision["hidden_act"]),
    }
    if config["model_type"] == "vit":  # the defaults of its image processor
        facts |= {"mean": [0.5] * 3, "std": [0.5] * 3}
    if (processor := folder / "preprocessor_config.json").exists():
        stated = processor.read_json()
        facts |= {
            key: stated[f"image_{key}"] for key in ("mean", "std") if f"image_{key}" in stated
        }
    return {key: value for key, value in facts.items() if value is not None}


def _from_file(file: Location, known: dict[str, Any]) -> Backbone:
    data = file.read_bytes()
    if file.name.endswith(".safetensors"):
        tensors, header = unpack_tensors(data, file)
        if "architecture" in header:
            return Backbone.from_header(tensors, header, file)
        return build_backbone(to_timm_names(tensors), known, str(file))
    try:
        with torch.serialization.safe_globals(_HARMLESS_CLASSES):
            checkpoint = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception:  # damage shows as any of half a dozen errors
        checkpoint = None
    if not isinstance(checkpoint, Mapping):
        raise InputError(
            f"{file} is damaged, or holds pickled code, which is never run. Download it again, "
            "or save just its state_dict where you trust it."
        )
    return build_backbone(to_timm_names(checkpoint), known, str(file))
