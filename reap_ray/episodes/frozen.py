"""Episodes on features that are already extracted, many at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.data.loading.batches import prefetched
from reap_ray.episodes.sampling import Episodes
from reap_ray.features.parts import Features, Part
from reap_ray.heads.blend import Blend, deciding_images, part_products, weigh_parts
from reap_ray.heads.fit import Evidence, blend_of, query_scores
from reap_ray.heads.geometry import unit
from reap_ray.heads.interface import Head
from reap_ray.heads.trust import spread_of

# Few enough for a batch of episodes to stay in the processor's cache.
_VALUES_PER_BATCH = 4000 * 384
_PAIRS_PER_BATCH = 400_000
# Up to these sizes, inner products take less time than the features, and at most 150 MB.
_MOST_IMAGES_AS_PRODUCTS = 1500
_LARGEST_EPISODE_AS_PRODUCTS = 500
_JITTER = 1e-4
_Batch = tuple[Evidence, Tensor]
"""Some episodes, and their queries."""


@torch.no_grad()
def predict_frozen(
    features: Features,
    episodes: Episodes,
    head: Head,
    transductive: bool,
    names: Tensor | None = None,
) -> Tensor:
    """The predicted way of each query, [E, queries]. `names` are those of the set's classes."""
    size = episodes.support.shape[1] + episodes.query.shape[1]
    rotates = features.is_layered and head.geometric and size <= _LARGEST_EPISODE_AS_PRODUCTS
    batches = (_rotated if rotates else _as_they_are)(features, episodes, names)
    return torch.cat([query_scores(*each, head, transductive).max(dim=-1)[1] for each in batches])


@torch.no_grad()
def mean_part_weights(
    features: Features, episodes: Episodes, names: Tensor | None = None
) -> dict[str, float]:
    without_queries = replace(episodes, query=episodes.query[:, :0])
    blends = (blend_of(each) for each, _ in _as_they_are(features, without_queries, names))
    weights = torch.cat([blend.weights for blend in blends if blend]).mean(dim=0).tolist()
    return dict(zip([part.name for part in features.parts], weights, strict=True))


def _as_they_are(features: Features, episodes: Episodes, names: Tensor | None) -> Iterator[_Batch]:
    done = 0
    for points in _gathered(features, torch.cat([episodes.support, episodes.query], dim=1)):
        classes, done = episodes.classes[done : done + len(points)], done + len(points)
        own = None if names is None else names[classes]
        yield _batch(Features(points, features.parts), episodes, own)


def _batch(
    points: Features, episodes: Episodes, names: Tensor | None, blend: Blend | None = None
) -> _Batch:
    labels, ways = episodes.support_labels, episodes.classes.shape[1]
    support = replace(points, values=points.values[:, : len(labels)])
    evidence = Evidence(support=support, labels=labels, ways=ways, names=names, blend=blend)
    return evidence, points.values[:, len(labels) :]


def _gathered(features: Features, images: Tensor) -> Iterator[Tensor]:
    """Batches [E, n, width], each valid until the next."""
    values = features.values
    batches = images.split(max(1, _VALUES_PER_BATCH // (images.shape[1] * values.shape[1])))
    # One buffer for all batches: fresh memory costs more in page faults than the head does.
    buffer = values.new_empty(batches[0].numel(), values.shape[1])
    floats = buffer.float()
    for batch in batches:
        rows = torch.index_select(values, 0, batch.flatten(), out=buffer[: batch.numel()])
        yield floats[: batch.numel()].copy_(rows).unflatten(0, batch.shape)


def _rotated(features: Features, episodes: Episodes, names: Tensor | None) -> Iterator[_Batch]:
    """In n channels, with the lengths and angles of the features as `fit` would blend them."""
    images, labels = torch.cat([episodes.support, episodes.query], dim=1), episodes.support_labels
    known, chosen = len(labels), deciding_images(labels)
    size = max(1, _PAIRS_PER_BATCH // images.shape[1] ** 2)
    finals = None if names is None else unit(features.values[:, features.final_span].float())
    # A large set's products take most of the time. Whole batches to a thread change no result.
    all_products = prefetched(_products(features), images.split(size), threads=2)
    for products, batch, classes in zip(
        all_products, images.split(size), episodes.classes.split(size), strict=True
    ):
        spread = None
        if finals is not None and names is not None:
            final, own = _along_names(finals[batch], names[classes])
            spread = spread_of(final[:, :known] @ own.mT)
        weights, variances = weigh_parts(
            products[:, chosen[:, None], chosen], labels[chosen], features.parts, spread
        )
        points = _with_products(torch.einsum("eijp,ep->eij", products, weights / variances), known)
        if spread is None:
            yield _batch(Features.whole(points), episodes, None)
            continue
        # The final feature is there for the names alone: the blend has its share of it already.
        values = torch.cat([points, final], dim=-1)
        parts = Part("blend", points.shape[-1], 1), Part("final feature", final.shape[-1], 0)
        scale = F.pad(torch.ones_like(points[:, :1]), (0, final.shape[-1]))
        yield _batch(Features(values, parts), episodes, own, Blend(0 * scale, scale, weights))


def _with_products(products: Tensor, known: int) -> Tensor:
    """Points [E, n, n] that have these inner products, once centred on the first `known`."""
    rows = products[:, :, :known].mean(dim=2, keepdim=True)
    centre = rows[:, :known].mean(dim=1, keepdim=True)
    # Centring, like a repeated image, makes the matrix singular.
    jitter = _JITTER * (products.diagonal(dim1=1, dim2=2) + centre[:, 0]) + 1e-12
    return torch.linalg.cholesky(products - rows - rows.mT + centre + torch.diag_embed(jitter))


def _along_names(finals: Tensor, names: Tensor) -> tuple[Tensor, Tensor]:
    """Both in the axes that the names span, and one more that keeps the features' unit length."""
    axes, coordinates = torch.linalg.qr(names.mT)
    along = finals @ axes
    rest = (1 - along.square().sum(dim=-1, keepdim=True)).clamp(min=0).sqrt()
    return torch.cat([along, rest], dim=-1), F.pad(coordinates.mT, (0, 1))


def _products(features: Features) -> Callable[[Tensor], Tensor]:
    """From images [E, n] to each part's inner products, [E, n, n, parts]."""
    values, parts = features.values, features.parts
    # Any origin gives the same blend. One among the images keeps float32's digits.
    origin = values[:_MOST_IMAGES_AS_PRODUCTS].float().mean(dim=0)
    if len(values) > _MOST_IMAGES_AS_PRODUCTS:
        return lambda images: torch.cat(
            [part_products(batch.sub_(origin), parts) for batch in _gathered(features, images)]
        )
    of_all = part_products(values[None] - origin, parts).flatten(0, 2)
    return lambda images: torch.embedding(
        of_all, images[:, :, None] * len(values) + images[:, None]
    )
