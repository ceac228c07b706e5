"""From timm's names, folders and models to a Backbone."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.families import FAMILIES
from reap_ray.backbones.families.plain_vit import ACTIVATIONS, PlainVit
from reap_ray.backbones.families.timm_model import TimmModel
from reap_ray.backbones.weights.files import getting_weights
from reap_ray.backbones.weights.naming import bare_names, to_timm_names
from reap_ray.backbones.weights.plain_vit_shapes import build_backbone, check_finite
from reap_ray.common.errors import InputError, did_you_mean, first_line, name_some
from reap_ray.runs.origin import Origin


@dataclass(frozen=True)
class Template:
    """A timm model that says what some tensors are."""

    model: Any
    arguments: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, name: str, arguments: dict[str, Any] | None = None, **stated: Any) -> "Template":
        """With no weights. `stated` overrides timm's preprocessing for that name."""
        import timm

        check_timm_name(name)
        try:
            with torch.device("meta"):
                model = timm.create_model(name, pretrained_cfg_overlay=stated, **(arguments or {}))
        except Exception as error:  # an unknown tag, or arguments that the model lacks
            raise InputError(f"timm cannot build '{name}': {first_line(error)}") from None
        return cls(model, arguments or {})

    @classmethod
    def pretrained(cls, name: str, shown: str, arguments: dict[str, Any]) -> "Template":
        """With the weights that timm finds under `name`. Errors call them `shown`."""
        import timm

        with getting_weights(shown):
            return cls(timm.create_model(name, pretrained=True), arguments)

    def plain_facts(self) -> dict[str, Any]:
        """What the tensors of a plain ViT leave unsaid. Nothing, for any other model."""
        if not PlainVit.accepts(self.model):
            return {}
        block = self.model.blocks[0]
        built_with = ACTIVATIONS[type(block.mlp.act).__name__.lower()]
        return {
            "depth": len(self.model.blocks),
            "heads": block.attn.num_heads,
            "activation": "quick_gelu" if self._was_trained_with_quick_gelu() else built_with,
            "norm_eps": block.norm1.eps,
            "mean": list(self.model.pretrained_cfg["mean"]),
            "std": list(self.model.pretrained_cfg["std"]),
        }

    def _was_trained_with_quick_gelu(self) -> bool:
        """timm builds such weights with GELU, and only notes it in its own list of them."""
        import timm

        stated = self.model.pretrained_cfg
        if not stated.get("tag") or "act_layer" in self.arguments:
            return False
        name = f"{stated['architecture']}.{stated['tag']}"
        listed = timm.get_pretrained_cfg(name) if name in timm.list_pretrained() else None
        return listed is not None and "QuickGELU" in str(listed.notes)

    def filled(self, checkpoint: Any, known: dict[str, Any], name: str) -> Backbone:
        """`known` overrides `plain_facts`."""
        if (channels := self.model.pretrained_cfg["input_size"][0]) != 3:
            raise InputError(f"{name} takes {channels} channel(s). Choose a model of RGB images.")
        family = next(each for each in FAMILIES if each.accepts(self.model))
        if not issubclass(family, TimmModel):
            return build_backbone(to_timm_names(checkpoint), self.plain_facts() | known, name)
        given = {key: value for key, value in self.arguments.items() if value is not None}
        architecture, tensors = family.of(self.model, given), bare_names(checkpoint)
        wanted: dict[str, Tensor] = architecture.empty_model().state_dict()
        # Old checkpoints lack this counter, which nothing reads.
        tensors = {k: t for k, t in wanted.items() if k.endswith("num_batches_tracked")} | tensors
        if wrong := [k for k in wanted if k not in tensors or tensors[k].shape != wanted[k].shape]:
            raise InputError(
                f"{name} does not fit timm's {architecture.name}: {name_some(wrong)} are missing "
                "or of another shape. Give a whole checkpoint in timm's naming."
            )
        kept = {key: tensors[key].to(like.dtype, copy=True) for key, like in wanted.items()}
        check_finite(kept, name)
        return Backbone(architecture, kept, Origin(weights=name))


def check_timm_name(name: str) -> None:
    import timm

    if ":" not in name and not timm.is_model(name):
        suggestion = did_you_mean(name, timm.list_pretrained())
        raise InputError(f"'{name}' is no file, folder or timm model.{suggestion}")
