"""Kinds of network. A new one is an `Architecture` in its own file, and a line here."""

from reap_ray.backbones.architecture import Architecture
from reap_ray.backbones.families.plain_vit import PlainVit
from reap_ray.backbones.families.rope_vit import RopeVit
from reap_ray.backbones.families.timm_model import TimmModel
from reap_ray.backbones.families.timm_vit import TimmVit

# A timm model belongs to the first family that accepts it.
FAMILIES: tuple[type[Architecture], ...] = (PlainVit, TimmVit, RopeVit, TimmModel)
