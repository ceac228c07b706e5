"""Images that are the same picture but for a crop, a turn, light or noise.

Each image's outline, a small map of its edges with its two main tints, is slid over the others.
That needs no backbone, so all weights are judged on the same folds.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional as F

from reap_ray.data.image_set import ImageSet
from reap_ray.data.pixels.decoding import jpeg_reduction

# Stored outlines depend on these.
_SIDE, _FINE, _COARSE = 40, 0.6, 2.0
_WINDOW, _OUTLINE_SIDE = 0.75, 26
_TINT_VALUES = 6

# benchmarks/study/groups.py measures what these give.
_ZOOMS, _ANGLES, _SHIFTS = (0.92, 1, 1.08), (-0.09, 0, 0.09), np.linspace(-0.15, 0.15, 7)
_FITTING_STEPS, _FITTING_RATE = 15, 0.012
_ENOUGH_IN_ANY_CLASS, _ENOUGH_IN_ANY_SET = 0.93, 0.97
_SHARE_OF_THE_GAP = 0.6
_MOST_TINT_LEVELS = 14
_MOST_COMPARED, _MOST_FITTED, _MOST_FOR_CHANCE = 64, 8, 24
_MOST_FITTED_ACROSS_CLASSES = 2
_PAIRS_AT_ONCE = 1024


class _Match(NamedTuple):
    """Where on one image's map another's outline fits best."""

    image: int
    other: int
    outline: Tensor
    """Turned to fit."""
    placement: Tensor
    """[2, 3]: the affine map of the window."""


def maps_and_outlines(images: ImageSet) -> tuple[Tensor, Tensor]:
    """Edges [images, side, side], and int8 [images, values], too coarse to show the picture."""
    sides = np.minimum(images.table["width"], images.table["height"])
    decoded = images.images(range(len(images)), [jpeg_reduction(s, 4 * _SIDE) for s in sides])
    small = [np.asarray(each.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)) for each in decoded]
    maps, tints = (torch.tensor(np.stack(list(map(read, small)))) for read in (_edges, _tints))
    middles = _windows(maps, _WINDOW * torch.eye(2, 3).expand(len(maps), -1, -1)).flatten(1)
    scaled = 127 * F.normalize(middles, p=math.inf)
    return maps, torch.cat([scaled, tints.clamp(-127, 127)], dim=1).round().to(torch.int8)


def _edges(pixels: np.ndarray) -> np.ndarray:
    grey = pixels.mean(axis=2, dtype=np.float32)
    edges = gaussian_filter(grey, _FINE) - gaussian_filter(grey, _COARSE)
    # So that faint edges count too, and two pictures need more in common than one strong edge.
    power = gaussian_filter(edges**2, 2 * _COARSE) + 0.1 * np.mean(edges**2) + 1e-3
    return edges / np.sqrt(power)


def _tints(pixels: np.ndarray) -> np.ndarray:
    """Of the darkest and the lightest fifth. They tell one plain shape from another."""
    colours = pixels.reshape(-1, 3).astype(np.float32)
    fifths = np.split(colours[colours.sum(axis=1).argsort(kind="stable")], 5)
    ends = np.stack([fifths[0].mean(axis=0), fifths[-1].mean(axis=0)])
    return (ends - ends.mean(axis=1, keepdims=True)).ravel()


def near_copies(maps: Tensor, outlines: Tensor, labels: Tensor) -> Iterator[tuple[int, int]]:
    """Pairs of positions. `maps` are of the first images; `outlines` and `labels` are of all."""
    # A copy must stand out, both from other classes' images and from its own class's others.
    in_set = min(_ENOUGH_IN_ANY_SET, _well_above(_across_classes(maps, outlines, labels), 0.95))
    by_class = defaultdict[int, dict[tuple[int, int], float]](dict)
    for match, likeness in _fitted(maps, _matches_within_classes(maps, outlines, labels)):
        by_class[int(labels[match.image])][match.image, match.other] = likeness
    for pairs in by_class.values():
        least = max(in_set, min(_ENOUGH_IN_ANY_CLASS, _well_above(list(pairs.values()), 0.25)))
        for (image, other), likeness in pairs.items():
            if likeness > least and _are_tinted_alike(outlines[image], outlines[other]):
                yield image, other


def copies_across_classes(
    maps: Tensor, outlines: Tensor, labels: Tensor, nearest: Iterable[Tensor]
) -> Iterator[tuple[int, int]]:
    """Each image is compared with its `nearest` rows, which a backbone has found."""
    usual = _well_above(_across_classes(maps, outlines, labels), 0.95)
    # A step higher still, since these pairs were picked for being alike.
    least = min(_ENOUGH_IN_ANY_SET, usual + _SHARE_OF_THE_GAP * (1 - usual))

    def best_matches() -> Iterator[_Match]:
        for image, others in enumerate(nearest):
            if len(others := others[labels[others] != labels[image]]):
                turned = _in_every_turn(outlines[others])
                yield from _matches(maps, image, others, turned)[:_MOST_FITTED_ACROSS_CLASSES]

    for match, likeness in _fitted(maps, best_matches()):
        if likeness > least and _are_tinted_alike(outlines[match.image], outlines[match.other]):
            yield match.image, match.other


def _are_tinted_alike(first: Tensor, second: Tensor) -> bool:
    return bool((first.int() - second)[-_TINT_VALUES:].abs().max() <= _MOST_TINT_LEVELS)


def _well_above(likenesses: list[float], quantile: float) -> float:
    usual = float(np.quantile(likenesses or 0, quantile))
    return usual + _SHARE_OF_THE_GAP * (1 - usual)


def _matches_within_classes(maps: Tensor, outlines: Tensor, labels: Tensor) -> Iterator[_Match]:
    for label in labels[: len(maps)].unique():
        members = torch.nonzero(labels == label)[:, 0]
        turned = _in_every_turn(outlines[members])
        for place, image in enumerate(members[members < len(maps)].tolist()):
            unmoved = (turned @ turned[place, 0]).amax(dim=1).index_fill(0, torch.tensor(place), -2)
            nearest = unmoved.topk(min(len(members) - 1, _MOST_COMPARED)).indices
            yield from _matches(maps, image, members[nearest], turned[nearest])[:_MOST_FITTED]


def _across_classes(maps: Tensor, outlines: Tensor, labels: Tensor) -> list[float]:
    """The likeness of a sample of pairs. It is high where, say, all images are of round cells."""
    ours, theirs = (
        torch.linspace(0, count - 1, min(count, _MOST_FOR_CHANCE)).long()
        for count in (len(maps), len(outlines))
    )
    turned = _in_every_turn(outlines[theirs])
    matches = (match for image in ours.tolist() for match in _matches(maps, image, theirs, turned))
    apart = (match for match in matches if labels[match.image] != labels[match.other])
    return [likeness for _, likeness in _fitted(maps, apart)]


def _matches(maps: Tensor, image: int, others: Tensor, turned: Tensor) -> list[_Match]:
    """By a coarse search, the best first."""
    placements = _placements()
    windows = _unit(_windows(maps[image].expand(len(placements), -1, -1), placements))
    likeness, best = (turned @ windows.T).flatten(1).max(dim=1)
    turns, places = best // len(placements), best % len(placements)
    return [
        _Match(image, int(others[n]), turned[n, turns[n]], placements[places[n]])
        for n in likeness.argsort(descending=True).tolist()
    ]


def _fitted(maps: Tensor, matches: Iterator[_Match]) -> Iterator[tuple[_Match, float]]:
    """Each with its correlation, once its window has been nudged to fit."""
    while batch := list(itertools.islice(matches, _PAIRS_AT_ONCE)):
        images, _, outlines, placements = zip(*batch, strict=True)
        own, wanted = maps[list(images)], torch.stack(outlines)
        placed = torch.stack(placements).requires_grad_()
        optimizer = torch.optim.Adam([placed], _FITTING_RATE, betas=(0.5, 0.9), maximize=True)
        best = torch.zeros(len(batch))
        for _ in range(_FITTING_STEPS):
            optimizer.zero_grad()
            with torch.enable_grad():
                likeness = (_unit(_windows(own, placed)) * wanted).sum(dim=1)
                likeness.sum().backward()
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.9
            best = best.maximum(likeness.detach())
        yield from zip(batch, best.tolist(), strict=True)


def _in_every_turn(outlines: Tensor) -> Tensor:
    """[images, 8, values]"""
    edges = outlines[:, :-_TINT_VALUES].unflatten(1, (_OUTLINE_SIDE, -1))
    sides = (edges, edges.flip(2))
    return _unit(torch.stack([each.rot90(k, (1, 2)) for each in sides for k in range(4)], dim=1))


def _unit(squares: Tensor) -> Tensor:
    values = squares.flatten(-2).float()
    return F.normalize(values - values.mean(dim=-1, keepdim=True), dim=-1, eps=1e-3)


def _windows(maps: Tensor, placements: Tensor) -> Tensor:
    """One on each map."""
    steps = (2 * torch.arange(_OUTLINE_SIDE) + 1) / _OUTLINE_SIDE - 1
    points = F.pad(torch.cartesian_prod(steps, steps).flip(1), (0, 1), value=1)
    grids = (placements @ points.T).mT.unflatten(1, (_OUTLINE_SIDE, -1))  # one large product
    return F.grid_sample(maps[:, None], grids, padding_mode="border", align_corners=False)[:, 0]


@cache
def _placements() -> Tensor:
    placements = []
    for zoom, angle, x, y in itertools.product(_ZOOMS, _ANGLES, _SHIFTS, _SHIFTS):
        cos, sin = _WINDOW * zoom * math.cos(angle), _WINDOW * zoom * math.sin(angle)
        placements.append([[cos, -sin, x], [sin, cos, y]])
    return torch.tensor(placements, dtype=torch.float32)
