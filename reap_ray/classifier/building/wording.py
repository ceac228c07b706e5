"""The class names of a classifier that is being built, as its text tower reads them."""

import csv
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.classifier.details import Names
from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.data.descriptions import read_descriptions
from reap_ray.data.image_set import ImageSet
from reap_ray.data.prompts import prompts_of
from reap_ray.features.names import as_published, embed_names, matches_text_tower


@dataclass(frozen=True)
class ReadNames:
    details: Names
    """With no trust yet."""
    prompts: list[tuple[str, ...]]
    embeddings: Tensor
    """[classes, final width]"""


def text_tower_of(backbone: Backbone, images: ImageSet | None) -> str | None:
    """That of trained weights only if some images show that it still suits them."""
    if not backbone.origin.text_tower:
        return None
    published = as_published(backbone)
    if images is None and published.fingerprint != backbone.fingerprint:
        raise InputError(
            f"{backbone.origin.weights} was trained, and only images can show whether its text "
            f"tower still suits it. Give some, or use --weights {backbone.origin.text_tower}."
        )
    suits = images is None or matches_text_tower(backbone, published, images)
    return backbone.origin.text_tower if suits else None


def split_classes(text: str) -> list[str]:
    """At its commas. A name that holds one goes in double quotes."""
    looks_otherwise = re.search(r"^\s*\[|;|\.(txt|csv|json|xlsx)$", re.sub('".*?"', "", text))
    with suppress(csv.Error):
        rows = list(csv.reader(text.strip().splitlines(), skipinitialspace=True, strict=True))
        names = [name.strip() for row in rows for name in row]
        if names and all(names) and not looks_otherwise:
            return names
    raise InputError(
        f"Cannot read the classes '{text[:60]}'. Write their names with only commas between them, "
        "as in --classes 'cat,sea lion', and one that holds a comma in double quotes."
    )


def words_of(
    classes: Sequence[str],
    before: Names | None,
    about: str | dict[str, str] | None,
    describe: str | Mapping[str, str] | None,
) -> Names:
    """What names are read with, by any text tower. A benchmark's words stay as classes join."""
    if isinstance(about, dict):
        raise InputError("A classifier has one phrase. Give it as in --about 'a sketch of {}'.")
    words = before or Names(text_tower="", about=None, descriptions={}, trust=None)
    described = {} if describe is None else read_descriptions(describe, classes)
    prompts = prompts_of(classes, about, words["descriptions"] | described)
    return words | {"about": prompts.about, "descriptions": prompts.descriptions}


def read_names(
    classes: Sequence[str],
    details: Names,
    known: Mapping[tuple[str, ...], Tensor],
    cache: Location | None,
) -> ReadNames:
    """`known` are the names of the classifier that is added to."""
    prompts = prompts_of(classes, details["about"], details["descriptions"]).by_class
    found, tower = dict(known), details["text_tower"]
    if new := [texts for texts in dict.fromkeys(prompts) if texts not in known]:
        witness = list(known)[:1]
        embedded = embed_names(tower, witness + new, cache)
        if witness and not _is_alike(embedded[0], known[witness[0]]):
            raise InputError(
                f"{tower} has changed since this classifier was made from it, so it cannot read "
                "new names. Restore it, or run `reap adapt` on all the images together."
            )
        found |= zip(new, embedded[len(witness) :], strict=True)
    return ReadNames(details, prompts, torch.stack([found[texts] for texts in prompts]))


def _is_alike(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool((first - second).norm() < 0.01 * second.norm())
