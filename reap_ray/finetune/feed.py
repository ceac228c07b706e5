"""The inputs of fine-tuning, prepared ahead: pixels, or their tokens after the frozen blocks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.rounding import at_precision
from reap_ray.backbones.split import Split
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.loading.batches import prefetched
from reap_ray.features.readouts import STAGES
from reap_ray.features.views import VIEWS, View
from reap_ray.finetune.augmentations import Augmentations, Recent, Sight
from reap_ray.finetune.weights import trunk_blocks

_TOKEN_BYTES = 512 * 2**20


class _Loaded(NamedTuple):
    sights: Sequence[Sight]
    tokens: dict[Sight, Tensor]
    """Of the sights that had some in the cache."""
    pixels: Tensor | None
    """Of the others, in their order."""


class Feed:
    def __init__(self, encoder: Encoder, images: ImageSet, job: Job, threads: int) -> None:
        self._config, self._threads = job.finetune, threads
        self._fixed = VIEWS[job.eval.views]
        self._augmentations = Augmentations(
            images,
            encoder.image_size,
            job.seed,
            self._fixed,
            job.finetune.augment,
            job.finetune.mirror,
        )
        self.trunk_blocks = trunk_blocks(job.finetune, encoder.architecture)
        self._device = encoder.device
        self._stages = 1 if job.eval.readout == "cls" else STAGES
        self._tokens: Recent[Tensor] = Recent(_TOKEN_BYTES, lambda tokens: tokens.nbytes)
        frozen = at_precision(encoder, job.eval.precision)
        self._frozen = Split(frozen, self.trunk_blocks, frozen.precision)

    def training_view(self, position: int, step: int) -> View | int:
        if self._config.augment:
            return step % (self._config.views or self._config.steps)
        return self._fixed[(position + step) % len(self._fixed)]

    def inputs(self, batches: Iterable[Sequence[Sight]]) -> Iterator[Tensor]:
        """Each batch, on the device."""
        for sights, tokens, pixels in prefetched(self._load, batches, self._threads):
            if pixels is not None:
                pixels = pixels.to(self._device, non_blocking=True)
                if not self.trunk_blocks:
                    yield pixels
                    continue
                self._add_tokens(tokens, [each for each in sights if each not in tokens], pixels)
            yield torch.stack([tokens[sight] for sight in sights])

    def _load(self, sights: Sequence[Sight]) -> _Loaded:
        tokens = self._cached(sights)
        if not (others := [sight for sight in sights if sight not in tokens]):
            return _Loaded(sights, tokens, None)
        pixels = self._augmentations.pixels(others)
        if self._device.type == "cuda":
            pixels = pixels.pin_memory()
        return _Loaded(sights, tokens, pixels)

    def _add_tokens(self, tokens: dict[Sight, Tensor], sights: list[Sight], pixels: Tensor) -> None:
        tokens |= self._cached(sights)  # the batches ahead of this one may have brought some
        if not (rows := [row for row, sight in enumerate(sights) if sight not in tokens]):
            return
        made = self._frozen.trunk(torch.stack([pixels[row] for row in rows]), self._stages)
        for row, own in zip(rows, made, strict=True):
            tokens[sights[row]] = own
            if isinstance(sights[row][1], View) or self._config.views:  # others never come again
                self._tokens.keep(sights[row], own.clone())

    def _cached(self, sights: Sequence[Sight]) -> dict[Sight, Tensor]:
        found = ((sight, self._tokens.get(sight)) for sight in sights)
        return {sight: tokens for sight, tokens in found if tokens is not None}
