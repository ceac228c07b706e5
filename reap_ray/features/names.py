"""Class names as directions among the final features, for weights that a text tower matches."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.text_tower import embed_texts
from reap_ray.backbones.weights.sources import load_backbone
from reap_ray.backbones.weights.text_files import tower_stamp
from reap_ray.common.errors import InputError
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.config.source_stage import BackboneConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.features.cache import FeatureStore
from reap_ray.features.parts import Features
from reap_ray.features.row_store import VERSION, DamagedEntryError
from reap_ray.features.views import CENTRE, stack_views

_LEAST_MATCH = 0.3
_IMAGES_COMPARED = 16


def embed_names(
    text_tower: str, prompts: Sequence[Sequence[str]], cache: Location | None
) -> Tensor:
    """[classes, final width]"""
    key = content_key(VERSION, tower_stamp(text_tower), prompts)
    store = FeatureStore(cache / "features" / key) if cache else None
    with suppress(DamagedEntryError, OSError):
        if store and not store.missing(len(prompts), len(prompts)):
            return store.as_stored(len(prompts)).values
    embedded = embed_texts(text_tower, [text for texts in prompts for text in texts])
    by_class = embedded.split([len(texts) for texts in prompts])
    names = torch.stack(
        [F.normalize(e.mean(dim=0), dim=0) * e.norm(dim=1).mean() for e in by_class]
    )
    with suppress(OSError):
        if store:
            store.write_features(range(len(names)), Features.whole(names))
    return names


def as_published(backbone: Backbone) -> Backbone:
    """The image tower that its text tower was trained with."""
    origin = backbone.origin
    assert origin.text_tower
    if origin.started_from is None:
        return backbone
    size = backbone.architecture.image_size
    try:
        return load_backbone(BackboneConfig(weights=origin.text_tower, image_size=size))
    except InputError as error:
        cause = str(error).removesuffix(" Check backbone.weights.")
        raise InputError(
            f"To use class names, {origin.weights} needs the text tower in {origin.text_tower}. "
            f"{cause} Restore it, or set eval.names=off."
        ) from None


def matches_text_tower(backbone: Backbone, published: Backbone, images: ImageSet) -> bool:
    """Whether training has left the features of these images near to where names point."""
    if backbone.fingerprint == published.fingerprint:
        return True
    if (match := match_of(backbone, published, images)) >= _LEAST_MATCH:
        return True
    log.info(
        f"Class names are not used with {backbone.origin.weights}: training has moved its features "
        f"from the text tower's (they match by {match:.2f}, and need {_LEAST_MATCH})."
    )
    return False


@torch.no_grad()
def match_of(backbone: Backbone, published: Backbone, images: ImageSet) -> float:
    """The cosine between the two final features, less what all images share."""
    if backbone.architecture.width != published.architecture.width:
        return 0.0
    rows = np.unique(np.linspace(0, len(images) - 1, _IMAGES_COMPARED, dtype=int)).tolist()
    size = backbone.architecture.image_size
    (pixels,) = stack_views([[CENTRE.of(image, size)] for image in images.images(rows)])
    ours, theirs = (F.normalize(Encoder(each)(pixels), dim=1) for each in (backbone, published))
    ours, theirs = ((each - each.mean(dim=0)).flatten() for each in (ours, theirs))
    return float(F.cosine_similarity(ours, theirs, dim=0))
