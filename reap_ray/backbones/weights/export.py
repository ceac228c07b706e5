"""A backbone as a folder that stock timm loads."""

from dataclasses import replace

import torch

from reap_ray import __version__
from reap_ray.backbones.backbone import LEARNED_REGISTERS, Backbone
from reap_ray.backbones.families.plain_vit import PlainVit
from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.config.benchmark import RESIZE_FACTOR

_README = """\
# Backbone exported by reap_ray

```python
import timm

model = timm.create_model("local-dir:PATH_OF_THIS_FOLDER", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
features = model(transform(rgb_image)[None])
```

`config.json` holds the preprocessing, and the provenance under `reap`.
"""


def can_export(backbone: Backbone) -> bool:
    learned = backbone.tensors.get(LEARNED_REGISTERS)
    return learned is None or (len(learned) == 1 and isinstance(backbone.architecture, PlainVit))


def export_for_timm(backbone: Backbone, folder: Location) -> None:
    if not can_export(backbone):
        raise InputError(
            "timm cannot hold deep learned registers, nor any in a model other than a plain ViT. "
            "Share the run's weights.safetensors, which reap_ray.load_encoder opens."
        )
    backbone = _with_registers_as_its_own(backbone)
    shape = backbone.architecture
    name, arguments = shape.timm_call()
    size = shape.image_size
    config = {
        "architecture": name,
        "num_classes": arguments.pop("num_classes"),
        "model_args": arguments,
        "pretrained_cfg": {
            "input_size": [3, size, size],
            "fixed_input_size": "img_size" in arguments,
            "interpolation": "bilinear",
            "crop_mode": "squash",
            "crop_pct": size / (int(RESIZE_FACTOR * size) + 0.25),  # timm rounds the side down
            "mean": shape.mean,
            "std": shape.std,
            "num_classes": 0,
        },
        "reap": {"format": 1, "version": __version__, **backbone.origin.stored()},
    }
    (folder / "model.safetensors").write_bytes(backbone.to_bytes())
    (folder / "README.md").write_bytes(_README.encode())
    (folder / "config.json").write_json(config)


def _with_registers_as_its_own(backbone: Backbone) -> Backbone:
    tensors = dict(backbone.tensors)
    if (learned := tensors.pop(LEARNED_REGISTERS, None)) is None:
        return backbone
    assert isinstance(backbone.architecture, PlainVit)
    if "reg_token" in tensors:
        tensors["reg_token"] = torch.cat([tensors["reg_token"], learned], dim=1)
    else:
        tensors["reg_token"] = learned
        tensors["cls_token"] = tensors["cls_token"] + tensors["pos_embed"][:, :1]
        tensors["pos_embed"] = tensors["pos_embed"][:, 1:]
    architecture = replace(backbone.architecture, own_registers=tensors["reg_token"].shape[1])
    return Backbone(architecture, tensors, backbone.origin)
