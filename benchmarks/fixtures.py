"""A ViT-S/16 and JPEG photographs to time."""

from pathlib import Path

import numpy as np
import timm
from PIL import Image

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.weights.plain_vit_shapes import build_backbone


def vit_small() -> Backbone:
    state = timm.create_model("vit_small_patch16_224", num_classes=0).state_dict()
    return build_backbone(state, {}, "ViT-S/16")


def write_photos(
    folder: Path, classes: int, per_class: int, size: tuple[int, int] = (500, 375)
) -> Path:
    """By default of ImageNet's usual size."""
    rng = np.random.default_rng(0)
    for label in range(classes):
        (folder / str(label)).mkdir(parents=True)
        for number in range(per_class):
            coarse = rng.integers(0, 256, (size[1] // 4, size[0] // 4, 3), dtype=np.uint8)
            image = Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)
            image.save(folder / str(label) / f"{number}.jpg", quality=85)
    return folder
