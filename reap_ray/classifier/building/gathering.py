"""From labelled images, and any that a classifier has already, to a Support without features."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from reap_ray.classifier.building.near_copies import maps_and_outlines, near_copies
from reap_ray.classifier.originals import Originals
from reap_ray.classifier.support import Support, keys_of
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log
from reap_ray.data.class_names import known_spellings, usual_spellings
from reap_ray.data.groups import subfolders
from reap_ray.data.image_set import ImageSet
from reap_ray.data.tree import composed


def gather(images: ImageSet, known: Support | None = None) -> tuple[ImageSet, Support]:
    """The images, with one spelling for each class, and the support of them and `known`.

    An image that `known` has under another class takes its new one.
    """
    known, ties = known or Support([]), defaultdict[str, set[str]](set)
    for digest, names in known.ties.items():
        ties[digest].update(names)
    folders = dict(known.folders)
    for (_, digest), group, path in zip(
        keys_of(images), images.groups, subfolders(images), strict=True
    ):
        ties[digest].update([f"group {group}"] if group else [])
        folders |= {digest: path} if path else {}

    earlier = usual_spellings(known.counts)  # a stored classifier may keep two apart
    matched = known_spellings(images.classes, set(earlier.values()))
    spelling = earlier | usual_spellings(images.counts) | matched
    if merged := [f"{name!r} as {usual!r}" for name, usual in spelling.items() if name != usual]:
        log.info(f"Counting the class {name_some(merged)}")
    images = images.renamed(spelling)
    keys = keys_of(images)
    given = {digest for _, digest in keys}
    kept = [(earlier[name], digest) for name, digest in known.keys if digest not in given]

    maps, own = maps_and_outlines(images)
    outlines = known.outlines | dict(zip((d for _, d in keys), own, strict=True))
    compared = keys + [key for key in kept if key[1] in outlines]
    for copies in _sets_of_copies(compared, maps, outlines):
        for digest in copies:
            ties[digest].add(min(copies))
    tied = {digest: sorted(each) for digest, each in sorted(ties.items()) if each}
    return images, Support(
        sorted(keys + kept),
        ties=tied,
        folders=folders,
        outlines=dict(sorted(outlines.items())),
        originals=known.originals | Originals.of(images),
    )


def with_classes(support: Support, named: Sequence[str]) -> Support:
    """With those of `named` that it has no images of. There must be two classes in all."""
    if not all(name.strip() for name in named):
        raise InputError("A class has an empty name. Write them as in --classes cat,dog.")
    have = {name for name, _ in support.keys}
    usual = set(usual_spellings(Counter(composed(name.strip()) for name in named)).values())
    support = replace(support, imageless=sorted(usual - known_spellings(usual, have).keys()))
    if len(support.counts) < 2:
        raise InputError(
            f"There is one class, '{min(support.counts)}'. Add a second class folder, or name more "
            "with --classes."
        )
    return support


def _sets_of_copies(
    keys: list[tuple[str, str]], maps: Tensor, outlines: dict[str, Tensor]
) -> list[set[str]]:
    """Of digests. `maps` are of the first of `keys`."""
    numbers = dict[str, int]()
    labels = torch.tensor([numbers.setdefault(name, len(numbers)) for name, _ in keys])
    digests = [digest for _, digest in keys]
    linked = DisjointSet(digests)
    for first, second in near_copies(maps, torch.stack([outlines[d] for d in digests]), labels):
        linked.merge(digests[first], digests[second])
    return [copies for copies in linked.subsets() if len(copies) > 1]
