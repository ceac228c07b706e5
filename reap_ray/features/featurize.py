"""The one loop from images to features, and the cache in front of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

import torch
from PIL import Image
from torch import Tensor

from reap_ray.common.devices import explain_out_of_memory
from reap_ray.common.errors import InputError, first_line
from reap_ray.common.location import Location
from reap_ray.common.progress import Progress, log
from reap_ray.data.image_set import ImageSet
from reap_ray.data.loading.batches import prefetched
from reap_ray.features.cache import Stores, missing_features, read_features, stores_of
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features
from reap_ray.features.row_store import DamagedEntryError, discard
from reap_ray.features.views import View, squares_of, stack_views

CPU_IMAGES_PER_THREAD = 8
"""More in one pass are slower: their tensors leave the cache, and each costs page faults."""
_ACTIVITY = "Extracting features"
Item = TypeVar("Item")


def featurize(
    images: ImageSet,
    featurizer: Featurizer,
    cache: Location | None = None,
    progress: Progress | None = None,
) -> Features:
    """A row for each image, on the CPU. A cache that fails costs time, and nothing else."""
    if cache and not featurizer.registers.numel():
        try:
            return _through(cache, images, featurizer, progress)
        except (DamagedEntryError, OSError) as error:
            log.info(f"Going on without the cache in {cache}: {first_line(error)}")
    progress = progress or Progress(_ACTIVITY, len(images))
    return Features.mean(
        features_by_view(images, range(len(images)), featurizer, progress=progress)
    )


def featurize_in_pieces(
    images: ImageSet, featurizer: Featurizer, cache: Location | None, size: int
) -> Iterator[Features]:
    """For a set whose features would not fit in memory. Each piece is cached as a set."""
    progress = Progress(_ACTIVITY, len(images))
    for start in range(0, len(images), size):
        piece = images.taken(range(len(images))[start : start + size])
        yield featurize(piece, featurizer, cache, progress)


def _through(
    cache: Location, images: ImageSet, featurizer: Featurizer, progress: Progress | None
) -> Features:
    weights, config, device = featurizer.identity
    stores = stores_of(cache, images, weights, config, device, compact=False)
    missing = missing_features(stores, len(images))
    if progress:
        progress.skip(len(images) - sum(map(len, missing)))
    elif not missing:
        log.info(f"The features of these {len(images)} images are already in the cache.")
    try:
        return _completed(stores, missing, images, featurizer, progress)
    except DamagedEntryError as error:
        log.info(str(error))
        for store in stores.values():  # the damage may go further
            discard(store.folder)
        return _completed(stores, missing_features(stores, len(images)), images, featurizer, None)


def _completed(
    stores: Stores,
    missing: dict[range, Stores],
    images: ImageSet,
    featurizer: Featurizer,
    progress: Progress | None,
) -> Features:
    progress = progress or Progress(_ACTIVITY, sum(map(len, missing)))
    for rows, lacking in missing.items():
        store_features(images, rows, featurizer, lacking, progress=progress)
    return read_features(stores, len(images))


def store_features(
    images: ImageSet,
    rows: range,
    featurizer: Featurizer,
    stores: Stores,
    threads: int = 1,
    progress: Progress | None = None,
) -> None:
    by_view = features_by_view(images, rows, featurizer, list(stores), threads, progress)
    for store, features in zip(stores.values(), by_view, strict=True):
        store.write_features(rows, features)


def features_by_view(
    images: ImageSet,
    rows: Sequence[int],
    featurizer: Featurizer,
    views: Sequence[View] = (),
    threads: int = 1,
    progress: Progress | None = None,
) -> list[Features]:
    size, found = featurizer.config.batch_size, []
    if featurizer.encoder.device.type == "cpu":
        size = min(size, CPU_IMAGES_PER_THREAD * torch.get_num_threads())
    with explain_out_of_memory(f"eval.batch_size (now {size})"):
        for batch in in_batches(rows, images.images, featurizer, size, views, threads):
            found.append([each.values.cpu() for each in batch.by_view])
            if progress:
                progress.advance(len(batch.items))
    parts = batch.by_view[0].parts
    return [Features(torch.cat(of_view), parts) for of_view in zip(*found, strict=True)]


@dataclass(frozen=True)
class FeatureBatch(Generic[Item]):
    items: list[Item]
    faults: dict[int, InputError]
    """By their places in `items`."""
    by_view: list[Features]
    """A row for each other item, on the featurizer's device."""


def in_batches(
    items: Iterable[Item],
    decode: Callable[[list[Item]], Iterable[Image.Image | InputError]],
    featurizer: Featurizer,
    size: int,
    views: Sequence[View] = (),
    threads: int = 1,
) -> Iterator[FeatureBatch[Item]]:
    """In bounded memory. `threads` decode ahead, each image once for all of its views."""
    views, side, remaining = views or featurizer.views, featurizer.encoder.image_size, iter(items)

    def load(batch: list[Item]) -> tuple[list[Item], dict[int, InputError], list[Tensor]]:
        squares, faults = [], {}
        for place, image in enumerate(decode(batch)):
            if isinstance(image, InputError):
                faults[place] = image
            else:
                squares.append(squares_of(image, views, side))
        return batch, faults, stack_views(squares)

    batches = iter(lambda: list(islice(remaining, size)), [])
    for batch, faults, pixels in prefetched(load, batches, threads):
        yield FeatureBatch(batch, faults, [featurizer.read(view) for view in pixels])
