"""Fine-tuning on a support set: any of registers, a classifier and the backbone's weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.lora import fold_lora
from reap_ray.backbones.split import Split
from reap_ray.common.devices import explain_out_of_memory
from reap_ray.common.draws import Draws
from reap_ray.common.errors import ReapError
from reap_ray.common.progress import Progress
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.sampling import Episodes
from reap_ray.features.featurizer import read_views
from reap_ray.features.readouts import READOUTS, Features
from reap_ray.features.views import CENTRE, VIEWS, View
from reap_ray.finetune.augmentations import Sight
from reap_ray.finetune.feed import Feed
from reap_ray.finetune.losses import ClassifierLoss, MicroBatch, SupportLoss
from reap_ray.finetune.registers import random_registers, start_registers
from reap_ray.finetune.weights import check_tunable, trainable_copy
from reap_ray.heads.blend import Blend
from reap_ray.heads.interface import Task
from reap_ray.heads.prototypes import Centred, NearestMean, Prototypes
from reap_ray.heads.registry import load_head


@dataclass(frozen=True)
class Tuned:
    encoder: Encoder
    registers: Tensor  # [E, count, width]; none are left of random ones
    head: Prototypes | None = None
    """The classifier, if the loss trained one."""
    blend: Blend | None = None
    """What the support chose before tuning, if the loss was measured under it."""

    def blend_of(self, support: Features, labels: Tensor) -> Blend | None:
        """For the tuned features. Chosen anew, it would favour the parts that learned them."""
        values = support.values.unflatten(0, (len(self.registers), -1))
        if self.blend:
            return replace(self.blend, centre=values.mean(dim=1, keepdim=True))
        return Blend.fit(values, labels, support.parts) if support.is_layered else None


class FineTuner:
    """Tunes E episodes at once. They share nothing that changes, and `encoder` never does."""

    def __init__(self, encoder: Encoder, images: ImageSet, job: Job, threads: int = 1) -> None:
        check_tunable(job, encoder.architecture)
        self._encoder, self._job, self._config = encoder.requires_grad_(False), job, job.finetune
        self._feed, self._head = Feed(encoder, images, job, threads), load_head(job.eval)
        self._means = self._head if isinstance(self._head, NearestMean) else Centred()
        self._keeps_its_classifier = self._means is self._head and job.eval.readout == "cls"

    def trained_head(self, tuned: Tuned) -> Prototypes | None:
        """None if the job's head has yet to be fitted to the tuned features."""
        return tuned.head if self._keeps_its_classifier else None

    def can_learn_from(self, labels: Tensor) -> bool:
        return self._config.loss == "classifier" or bool(labels.bincount().max() > 1)

    def predict(self, episodes: Episodes, settings: list[Setting]) -> dict[Setting, Tensor]:
        """Each setting's predicted ways, [E, queries], from one round of tuning."""
        ways, labels = episodes.classes.shape[1], episodes.support_labels.to(self._encoder.device)
        rows = torch.arange(episodes.indices.start, episodes.indices.stop)
        tuned = self.tune(episodes.support, labels, ways, Draws.for_rows(rows, self._job.seed))
        support, query = (
            self.features(tuned.encoder, tuned.registers, part)
            for part in (episodes.support, episodes.query)
        )
        task = Task(
            support=support.values.unflatten(0, episodes.support.shape),
            support_labels=labels,
            query=query.values.unflatten(0, episodes.query.shape),
            ways=ways,
        )
        if blend := tuned.blend_of(support, labels):
            task = replace(task, support=blend(task.support), query=blend(task.query))
        head, predictions = self.trained_head(tuned), {}
        for setting in settings:
            task = replace(task, transductive=setting.transductive)
            scores = self._means.tuned_scores(task, head) if head else self._head.scores(task)
            predictions[setting] = scores.argmax(dim=-1).cpu()
        return predictions

    def tune(
        self,
        support: Tensor,
        labels: Tensor,
        ways: int,
        draws: Draws,
        progress: Progress | None = None,
    ) -> Tuned:
        """`support` [E, n] indexes the images, and `labels` [n] is the same for each episode."""
        config, job, frozen = self._config, self._job, self._feed.frozen
        draws, labels = draws.to(self._encoder.device), labels.to(self._encoder.device)
        pixels = self._feed.inputs(self._sights(support, [CENTRE]))
        registers = start_registers(self._encoder, job, draws, pixels)
        if not self.can_learn_from(labels):
            return Tuned(self._encoder, registers)
        tuned = Tuned(trainable_copy(self._encoder, config, job.seed), registers)
        loss: ClassifierLoss | SupportLoss
        if config.loss == "classifier":
            values = self._read(frozen, registers, support, "cls", [CENTRE]).values
            head = self._means.fit(values.unflatten(0, support.shape), labels, ways)
            tuned, loss = replace(tuned, head=head), ClassifierLoss(head, labels)
        else:
            start = self.features(self._encoder, registers, support)
            tuned = replace(tuned, blend=tuned.blend_of(start, labels))
            values = start.values.unflatten(0, support.shape)
            loss = SupportLoss(config.loss, values, labels, ways, tuned.blend, job.seed)
        with explain_out_of_memory(f"finetune.micro_batch_size (now {config.micro_batch_size})"):
            self._optimise(tuned, loss, support, draws, progress)
        fold_lora(tuned.encoder)
        return tuned

    def features(self, encoder: Encoder, registers: Tensor, images: Tensor) -> Features:
        """E * n rows for `images` [E, n], under the job's readout and views."""
        config, reader = self._job.eval, self._feed.reader(encoder)
        return self._read(reader, registers, images, config.readout, VIEWS[config.views])

    @torch.no_grad()
    def _read(
        self, reader: Split, registers: Tensor, images: Tensor, readout: str, views: Sequence[View]
    ) -> Features:
        batches, by_image = [], registers.repeat_interleave(images.shape[1], dim=0)
        extras = by_image.split(self._config.micro_batch_size)
        with explain_out_of_memory("finetune.micro_batch_size"):
            fed = self._feed.inputs(self._sights(images, views))
            for inputs, extra in zip(fed, extras, strict=True):
                by_view, own = inputs.chunk(len(views)), extra if extra.numel() else None
                batches.append(read_views(reader, by_view, readout, own))
        return Features(torch.cat([batch.values for batch in batches]), batches[0].parts)

    def _sights(self, images: Tensor, views: Sequence[View]) -> Iterator[list[Sight]]:
        for part in images.flatten().split(self._config.micro_batch_size):
            yield [(index, view) for view in views for index in part.tolist()]

    def _optimise(
        self,
        tuned: Tuned,
        loss: ClassifierLoss | SupportLoss,
        support: Tensor,
        draws: Draws,
        progress: Progress | None,
    ) -> None:
        config = self._config
        weights: list[Tensor] = [p for p in tuned.encoder.parameters() if p.requires_grad]
        groups: list[tuple[list[Tensor], float]] = [
            ([tuned.registers] if tuned.registers.numel() else [], config.register_lr),
            ([tuned.head.means] if tuned.head else [], config.head_lr),
            (weights, config.weights_lr),
        ]
        if not (trained := [each.requires_grad_() for tensors, _ in groups for each in tensors]):
            return
        optimizer = torch.optim.Adam([{"params": p, "lr": lr} for p, lr in groups], fused=True)
        batches = self._micro_batches(tuned, support, draws)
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
        keys = Draws.for_rows(torch.arange(count), self._job.seed, step).integers("order")
        return keys.argsort().tensor_split(-(-count // size))

    def _micro_batches(self, tuned: Tuned, support: Tensor, draws: Draws) -> Iterator[MicroBatch]:
        """Those of every update in turn, so that the feed keeps ahead from one to the next."""
        config, learner = self._config, self._feed.learner(tuned.encoder)
        read = READOUTS["cls" if config.loss == "classifier" else self._job.eval.readout]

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
                extra = random_registers(self._encoder, self._job, own, f"step {step}")
            else:
                extra = tuned.registers.index_select(0, episodes)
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
