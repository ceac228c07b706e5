"""Batches of pixels, decoded while the model computes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from torch import Tensor

from reap_ray.data.image_set import ImageSet
from reap_ray.data.loading.transforms import centre_crop, stack

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")


def prefetched(
    load: Callable[[Item], Loaded], items: Iterable[Item], threads: int = 1
) -> Iterator[Loaded]:
    """`map(load, items)`, kept a little ahead of the consumer."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Loaded]] = deque()
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def load_crops(images: ImageSet, indices: Sequence[int], size: int) -> Tensor:
    """uint8 [images, 3, size, size] with the evaluation crop."""
    return stack([centre_crop(image, size) for image in images.images(indices)])


def spread_crops(images: ImageSet, count: int, size: int) -> Tensor:
    """Of a few images from across the classes."""
    return load_crops(images, range(0, len(images), max(1, len(images) // count))[:count], size)
