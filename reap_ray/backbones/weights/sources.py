"""From whatever names some weights to a Backbone."""

import os
from dataclasses import replace
from typing import Any

from reap_ray.backbones.backbone import FORMAT, Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.families import FAMILIES
from reap_ray.backbones.tensor_files import unpack_tensors
from reap_ray.backbones.weights.configs import open_clip_facts, transformers_facts
from reap_ray.backbones.weights.files import (
    OPEN_CLIP_CONFIG,
    download,
    is_hub_id,
    is_sharded,
    looks_like_a_path,
    read_checkpoint,
    weights_in,
)
from reap_ray.backbones.weights.naming import to_timm_names
from reap_ray.backbones.weights.plain_vit_shapes import build_backbone
from reap_ray.backbones.weights.siglip_shapes import build_siglip, is_siglip
from reap_ray.backbones.weights.text_files import is_open_clip, library_of
from reap_ray.backbones.weights.timm_loading import Template, check_timm_name
from reap_ray.common.errors import InputError, check_format
from reap_ray.common.location import Location
from reap_ray.common.text import redact
from reap_ray.config.source_stage import BackboneConfig
from reap_ray.migrations.backbones import upgraded_architecture
from reap_ray.runs.origin import Origin


def load_encoder(
    weights: str | os.PathLike[str], *, image_size: int | None = None, heads: int | None = None
) -> Encoder:
    """A timm name, a Hugging Face id, a file or a run's folder, as a module in eval mode."""
    config = BackboneConfig(weights=os.fspath(weights), image_size=image_size, heads=heads)
    encoder = Encoder(load_backbone(config))
    encoder.checks_floats = True
    return encoder


def load_backbone(config: BackboneConfig) -> Backbone:
    name = config.weights
    if name.startswith("runs:/"):
        raise InputError(f"{name} needs a tracker. In Python, give the run's folder instead.")
    template = Template.named(config.architecture) if config.architecture else None
    known = template.plain_facts() if template else {}
    if config.heads:
        known["heads"] = config.heads

    location = Location.of(name)
    if location.is_folder():
        backbone = _from_folder(location, known, template)
        if library_of(location, on_the_hub=False):
            backbone = _with_text_tower(backbone, str(location))
    elif location.exists():
        backbone = _from_file(location, known, template)
    elif looks_like_a_path(name):
        raise InputError(f"The weights {location} do not exist. Check backbone.weights.")
    elif is_hub_id(name):
        backbone = _from_folder(folder := download(name), known, template)
        if library_of(folder, on_the_hub=True):
            backbone = _with_text_tower(backbone, name)
    else:
        check_timm_name(name)
        loaded = Template.pretrained(name, name, {})
        backbone = loaded.filled(loaded.model.state_dict(), known, name)

    shape = backbone.architecture
    size = shape.image_size if backbone.origin.keeps_image_size else shape.usual_image_size
    origin = backbone.origin.updated(weights=redact(name), keeps_image_size=True)
    return replace(backbone.resized(config.image_size or size), origin=origin)


def _with_text_tower(backbone: Backbone, name: str) -> Backbone:
    return replace(backbone, origin=backbone.origin.updated(text_tower=name))


def read_backbone(file: Location) -> Backbone:
    """A file of `Backbone.to_bytes`, just as it was written."""
    tensors, header = unpack_tensors(file.read_bytes(), file)
    if "architecture" not in header:
        raise InputError(f"{file} was not written by reap_ray as a backbone.")
    return _from_header(tensors, header, file)


def _from_header(tensors: dict[str, Any], header: dict[str, Any], file: Location) -> Backbone:
    check_format(header.pop("format"), FORMAT, file)
    stored = upgraded_architecture(header.pop("architecture"))
    by_name = {each.family: each for each in FAMILIES}
    try:
        architecture = by_name[stored.pop("family")](**stored)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{file} has an architecture that this release does not know ({error}). "
            "Upgrade reap_ray from your clone."
        ) from None
    return Backbone(architecture, tensors, Origin(**header))


def _from_folder(folder: Location, known: dict[str, Any], template: Template | None) -> Backbone:
    file = weights_in(folder)
    config = (folder / "config.json").read_json() if (folder / "config.json").exists() else {}
    if is_open_clip(folder):
        facts, wrapped = open_clip_facts(folder / OPEN_CLIP_CONFIG)
        return _from_file(file, facts | known, template or wrapped)
    if "model_type" in config:
        return _from_file(file, transformers_facts(config, folder) | known, template)
    if "architecture" not in config or "reap" in config:
        return _from_file(file, known, template)
    arguments = config.get("model_args") or {}
    if folder.is_local and not is_sharded(file):  # timm also converts its authors' own names
        loaded = Template.pretrained(f"local-dir:{folder}", str(folder), arguments)
        return loaded.filled(loaded.model.state_dict(), known, str(folder))
    stated = config.get("pretrained_cfg", config)
    stated = {key: stated[key] for key in ("mean", "std", "input_size", "tag") if key in stated}
    return _from_file(file, known, Template.named(config["architecture"], arguments, **stated))


def _from_file(file: Location, known: dict[str, Any], template: Template | None) -> Backbone:
    checkpoint, header = read_checkpoint(file)
    if "architecture" in header:
        return _from_header(dict(checkpoint), header, file)
    if template:
        return template.filled(checkpoint, known, str(file))
    tensors = to_timm_names(checkpoint)
    return (build_siglip if is_siglip(tensors) else build_backbone)(tensors, known, str(file))
