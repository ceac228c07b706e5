"""Kinds of network. A new one is an `Architecture` in its own file, and a line here."""

import pkgutil

from reap_ray.backbones.architecture import Architecture

# A timm model belongs to the first family that accepts it.
FAMILIES = (
    "plain_vit:PlainVit",
    "timm_vit:TimmVit",
    "rope_vit:RopeVit",
    "timm_model:TimmModel",
)


def families() -> list[type[Architecture]]:
    return [pkgutil.resolve_name(f"{__name__}.{home}") for home in FAMILIES]
