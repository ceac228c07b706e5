"""Episodes on features that are already extracted, many at a time."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from reap_ray.data.loading.batches import prefetched
from reap_ray.episodes.sampling import Episodes
from reap_ray.features.parts import Features
from reap_ray.heads.blend import Blend, deciding_images, part_products, weigh_parts
from reap_ray.heads.fit import Evidence, query_scores
from reap_ray.heads.interface import Head

# Few enough for a batch of episodes to stay in the processor's cache.
_VALUES_PER_BATCH = 4000 * 384
_PAIRS_PER_BATCH = 400_000
# Up to these sizes, inner products take less time than the features, and at most 150 MB.
_MOST_IMAGES_AS_PRODUCTS = 1500
_LARGEST_EPISODE_AS_PRODUCTS = 500
_JITTER = 1e-4


@torch.no_grad()
def predict_frozen(
    features: Features, episodes: Episodes, head: Head, transductive: bool
) -> Tensor:
    """The predicted way of each query, [E, queries]."""
    images, labels = torch.cat([episodes.support, episodes.query], 1), episodes.support_labels
    rotates = (
        features.is_layered and head.geometric and images.shape[1] <= _LARGEST_EPISODE_AS_PRODUCTS
    )
    predictions, ways = [], episodes.classes.shape[1]
    for points in _rotated(features, images, labels) if rotates else _gathered(features, images):
        known, query = points[:, : len(labels)], points[:, len(labels) :]
        support = Features.whole(known) if rotates else Features(known, features.parts)
        evidence = Evidence(support=support, labels=labels, ways=ways)
        predictions.append(query_scores(evidence, query, head, transductive).max(dim=-1).indices)
    return torch.cat(predictions)


@torch.no_grad()
def mean_part_weights(features: Features, episodes: Episodes) -> dict[str, float]:
    labels, parts = episodes.support_labels, features.parts
    batches = _gathered(features, episodes.support)
    weights = torch.cat([Blend.fit(support, labels, parts).weights for support in batches])
    return dict(zip([part.name for part in parts], weights.mean(dim=0).tolist(), strict=True))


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


def _rotated(features: Features, images: Tensor, labels: Tensor) -> Iterator[Tensor]:
    """Batches [E, n, n] with the lengths and angles of the features as `fit` would blend them."""
    known, chosen = len(labels), deciding_images(labels)
    batches = images.split(max(1, _PAIRS_PER_BATCH // images.shape[1] ** 2))
    # A large set's products take most of the time. Whole batches to a thread change no result.
    for products in prefetched(_products(features), batches, threads=2):
        weights, variances = weigh_parts(
            products[:, chosen[:, None], chosen], labels[chosen], features.parts
        )
        mixed = torch.einsum("eijp,ep->eij", products, weights / variances)
        rows = mixed[:, :, :known].mean(dim=2, keepdim=True)
        centre = rows[:, :known].mean(dim=1, keepdim=True)
        # Centring, like a repeated image, makes the matrix singular.
        jitter = _JITTER * (mixed.diagonal(dim1=1, dim2=2) + centre[:, 0]) + 1e-12
        yield torch.linalg.cholesky(mixed - rows - rows.mT + centre + torch.diag_embed(jitter))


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
