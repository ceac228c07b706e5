"""Fine-tuning on a support set: any of registers, a classifier and the backbone's weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.lora import fold_lora
from reap_ray.backbones.split import Split
from reap_ray.common.arithmetic import without_tf32
from reap_ray.common.devices import explain_out_of_memory
from reap_ray.common.draws import Draws
from reap_ray.common.errors import ReapError
from reap_ray.common.progress import Progress
from reap_ray.config.schema import Job
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features
from reap_ray.features.readouts import READOUTS
from reap_ray.features.views import CENTRE, View
from reap_ray.finetune.augmentations import Sight
from reap_ray.finetune.feed import Feed
from reap_ray.finetune.losses import ClassifierLoss, MicroBatch, SupportLoss
from reap_ray.finetune.registers import random_registers, start_registers
from reap_ray.finetune.weights import check_tunable, trainable_copy
from reap_ray.heads.fit import Evidence, blend_of
from reap_ray.heads.prototypes import Centred, NearestMean
from reap_ray.heads.registry import load_head

_FINAL_FEATURE = {"readout": "cls", "views": "centre"}


class Tuned(NamedTuple):
    featurizer: Featurizer
    evidence: Evidence
    """The support under that featurizer, ready for `fit`."""


class FineTuner:
    """Tunes E episodes at once. They share nothing that changes, and `encoder` never does."""

    def __init__(self, encoder: Encoder, images: ImageSet, job: Job, threads: int = 1) -> None:
        check_tunable(job, encoder.architecture)
        self._encoder, self.job, self._config = encoder.requires_grad_(False), job, job.finetune
        self._feed, head = Feed(encoder, images, job, threads), load_head(job.eval)
        self._means = head if isinstance(head, NearestMean) else Centred()

    def can_learn_from(self, labels: Tensor) -> bool:
        return self._config.loss == "classifier" or bool(labels.bincount().max() > 1)

    def tune(
        self,
        support: Tensor,
        labels: Tensor,
        ways: int,
        draws: Draws,
        progress: Progress | None = None,
    ) -> Tuned:
        """`support` [E, n] indexes the images, and `labels` [n] is the same for each episode."""
        config, job, encoder = self._config, self.job, self._encoder
        draws, labels = draws.to(encoder.device), labels.to(encoder.device)
        pixels = self._feed.inputs(self._sights(support, [CENTRE]))
        with without_tf32(encoder.device):
            registers = start_registers(encoder, job, draws, pixels)

        def seen(encoder: Encoder, reading: EvalConfig = job.eval) -> Tuned:
            featurizer = Featurizer(encoder, reading, registers)
            features = self.features(featurizer, support)
            return Tuned(featurizer, Evidence(support=features, labels=labels, ways=ways))

        if not self.can_learn_from(labels):
            return seen(encoder)
        loss: ClassifierLoss | SupportLoss
        blend = prototypes = None
        if config.loss == "classifier":
            start = seen(encoder, job.eval.model_copy(update=_FINAL_FEATURE)).evidence
            prototypes = self._means.fit(start.support.values, labels, ways)
            loss = ClassifierLoss(prototypes, labels)
        else:
            blend = blend_of(start := seen(encoder).evidence)
            loss = SupportLoss(config.loss, start.support.values, labels, ways, blend, job.seed)
        trained = trainable_copy(encoder, config, job.seed)
        limit = f"finetune.micro_batch_size (now {config.micro_batch_size})"
        with explain_out_of_memory(limit), without_tf32(encoder.device):
            self._optimise(trained, registers, loss, support, draws, progress)
        fold_lora(trained)
        featurizer, evidence = seen(trained)
        return Tuned(featurizer, replace(evidence, blend=blend, prototypes=prototypes))

    def features(self, featurizer: Featurizer, images: Tensor) -> Features:
        """[E, n, width] for `images` [E, n]. Unlike `featurize`, it reuses the feed's tokens."""
        views, size = featurizer.views, self._config.micro_batch_size
        episodes = self._on_device(torch.arange(len(images)).repeat_interleave(images.shape[1]))
        with explain_out_of_memory("finetune.micro_batch_size"):
            fed = self._feed.inputs(self._sights(images, views))
            batches = [
                featurizer(inputs.chunk(len(views)), own, self._feed.trunk_blocks)
                for inputs, own in zip(fed, episodes.split(size), strict=True)
            ]
        values = torch.cat([batch.values for batch in batches])
        return Features(values.unflatten(0, images.shape), batches[0].parts)

    def _sights(self, images: Tensor, views: Sequence[View]) -> Iterator[list[Sight]]:
        for part in images.flatten().split(self._config.micro_batch_size):
            yield [(index, view) for view in views for index in part.tolist()]

    def _optimise(
        self,
        encoder: Encoder,
        registers: Tensor,
        loss: ClassifierLoss | SupportLoss,
        support: Tensor,
        draws: Draws,
        progress: Progress | None,
    ) -> None:
        config = self._config
        weights: list[Tensor] = [p for p in encoder.parameters() if p.requires_grad]
        groups: list[tuple[list[Tensor], float]] = [
            ([registers] if registers.numel() else [], config.register_lr),
            ([loss.head.means] if isinstance(loss, ClassifierLoss) else [], config.head_lr),
            (weights, config.weights_lr),
        ]
        if not (trained := [each.requires_grad_() for tensors, _ in groups for each in tensors]):
            return
        optimizer = torch.optim.Adam([{"params": p, "lr": lr} for p, lr in groups], fused=True)
        batches = self._micro_batches(encoder, registers, support, draws)
        for step in range(config.steps):
            for positions in self._batches(support, step):
                count = -(-len(support) * len(positions) // config.micro_batch_size)
                loss.backward(self._on_device(positions), islice(batches, count))
                optimizer.step()
                optimizer.zero_grad()
            if progress:
                progress.advance()
        if not torch.stack([each.requires_grad_(False).isfinite().all() for each in trained]).all():
            raise ReapError("Fine-tuning diverged. Lower its rates, the finetune.*_lr keys.")

    def _batches(self, support: Tensor, step: int) -> Sequence[Tensor]:
        """The positions in each update of one pass over the support."""
        count, size = support.shape[1], self._config.batch_size
        if size is None or count <= size:
            return [torch.arange(count)]
        keys = Draws.for_rows(torch.arange(count), self.job.seed, step).integers("order")
        return keys.argsort().tensor_split(-(-count // size))

    def _micro_batches(
        self, encoder: Encoder, registers: Tensor, support: Tensor, draws: Draws
    ) -> Iterator[MicroBatch]:
        """Those of every update in turn, so that the feed keeps ahead from one to the next."""
        config = self._config
        learner = Split(encoder, self._feed.trunk_blocks, config.precision)
        read = READOUTS["cls" if config.loss == "classifier" else self.job.eval.readout]

        def plan() -> Iterator[tuple[int, Tensor, bool]]:
            for step in range(config.steps):
                for positions in self._batches(support, step):
                    pairs = torch.cartesian_prod(torch.arange(len(support)), positions)
                    parts = pairs.split(config.micro_batch_size)
                    yield from ((step, part, part is parts[-1]) for part in parts)

        def features(inputs: Tensor, episodes: Tensor, positions: Tensor, step: int) -> Tensor:
            if not config.registers:
                extra = None
            elif config.register_kind == "random":
                own = Draws(draws.keys[episodes] + positions)
                extra = random_registers(self._encoder, self.job, own, f"step {step}")
            else:
                extra = registers.index_select(0, episodes)
            return read(learner, inputs, extra).values

        indices, view = support.tolist(), self._feed.training_view
        sights = (
            [(indices[episode][place], view(place, step)) for episode, place in pairs.tolist()]
            for step, pairs, _ in plan()
        )
        for (step, pairs, is_last), inputs in zip(plan(), self._feed.inputs(sights), strict=True):
            episodes, positions = self._on_device(pairs).T
            reading = partial(features, inputs, episodes, positions, step)
            yield MicroBatch(reading, episodes, positions, is_last)

    def _on_device(self, indices: Tensor) -> Tensor:
        return indices.to(self._encoder.device, non_blocking=True)
