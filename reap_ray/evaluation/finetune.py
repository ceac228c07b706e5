"""Fine-tuning on a support set: registers, a classifier and, at its own rate, the backbone."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.backbones.encoder import Encoder
from reap_ray.common.devices import autocast, explain_out_of_memory
from reap_ray.common.draws import Draws
from reap_ray.common.errors import ReapError
from reap_ray.common.progress import Progress
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation.episodes import Episodes
from reap_ray.evaluation.views import CLEAN, Views
from reap_ray.heads.interface import Task
from reap_ray.heads.prototypes import Centred, NearestMean, Prototypes
from reap_ray.heads.registry import load_head

_JITTER = 0.003  # of the starting token's scale: enough to tell the registers apart


@dataclass(frozen=True)
class Tuned:
    encoder: Encoder
    registers: Tensor  # [E, count, width]; none are left of random ones
    head: Prototypes


class FineTuner:
    """Tunes E episodes at once. They share nothing that changes, and `encoder` never does."""

    def __init__(self, encoder: Encoder, images: ImageSet, job: Job) -> None:
        self._encoder = encoder.requires_grad_(False)
        self._job, self._config = job, job.finetune
        self._views = Views(images, encoder.image_size, job.seed)
        self._head = load_head(job.eval)
        # The loss needs class means to train. Any other head is fitted to the tuned features.
        self._trained = self._head if isinstance(self._head, NearestMean) else Centred()

    def predict(self, episodes: Episodes, settings: list[Setting]) -> dict[Setting, Tensor]:
        """Each setting's predicted ways, [E, queries], from one round of tuning."""
        ways, labels = episodes.classes.shape[1], episodes.support_labels.to(self._encoder.device)
        rows = torch.arange(episodes.indices.start, episodes.indices.stop)
        tuned = self.tune(episodes.support, labels, ways, Draws.for_rows(rows, self._job.seed))
        support, query = (
            self.features(tuned.encoder, tuned.registers, part)
            for part in (episodes.support, episodes.query)
        )
        task, predictions = Task(support=support, support_labels=labels, query=query, ways=ways), {}
        for setting in settings:
            task = replace(task, transductive=setting.transductive)
            if isinstance(self._head, NearestMean):
                scores = self._head.tuned_scores(task, tuned.head)
            else:
                scores = self._head.scores(task)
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
        config, encoder = self._config, self._encoder
        draws, labels = draws.to(encoder.device), labels.to(encoder.device)
        self._views.forget_decoded()
        if config.backbone_lr and config.steps:
            encoder = copy.deepcopy(encoder).requires_grad_(True)
        registers = self._start_registers(support, draws)
        features = self.features(encoder, registers, support)
        head = self._trained.fit(features, labels, ways)
        groups = [
            {"params": [registers.requires_grad_(registers.numel() > 0)], "lr": config.register_lr},
            {"params": [head.means.requires_grad_()], "lr": config.head_lr},
            {"params": list(encoder.parameters()), "lr": config.backbone_lr},
        ]
        optimizer = torch.optim.Adam(groups, fused=True)
        tuned = Tuned(encoder, registers, head)
        with explain_out_of_memory(f"finetune.micro_batch_size (now {config.micro_batch_size})"):
            for step in range(config.steps):
                self._accumulate_gradients(tuned, support, labels, draws, step)
                optimizer.step()
                optimizer.zero_grad()
                if progress:
                    progress.advance()
        if not head.means.isfinite().all():
            raise ReapError("Fine-tuning diverged. Lower finetune.backbone_lr or finetune.head_lr.")
        return Tuned(encoder, registers.detach(), replace(head, means=head.means.detach()))

    @torch.no_grad()
    def features(self, encoder: Encoder, registers: Tensor, images: Tensor) -> Tensor:
        """[E, n, width] of the clean `images` [E, n]."""
        with explain_out_of_memory("finetune.micro_batch_size"):
            parts = [
                encoder(self._views.pixels(indices, CLEAN), registers[episodes])
                for indices, episodes, _ in self._micro_batches(images)
            ]
        return torch.cat(parts).unflatten(0, images.shape)

    def _accumulate_gradients(
        self, tuned: Tuned, support: Tensor, labels: Tensor, draws: Draws, step: int
    ) -> None:
        config = self._config
        views = config.views or config.steps
        for indices, episodes, positions in self._micro_batches(support):
            if config.register_kind == "random":
                own = Draws(draws.keys[episodes] + positions)
                extra = self._noise(own, f"step {step}") * self._job.method.noise_std
            else:
                extra = tuned.registers.index_select(0, episodes)
            with autocast(tuned.encoder.device, config.precision):
                features = tuned.encoder(self._views.pixels(indices, step % views), extra)
            logits = tuned.head.of_episodes(episodes).logits(features[:, None])[:, 0]
            (F.cross_entropy(logits, labels[positions], reduction="sum") / len(labels)).backward()

    def _micro_batches(self, images: Tensor) -> Iterator[tuple[list[int], Tensor, Tensor]]:
        """Image indices, with each one's episode and its position in it."""
        for flat in torch.arange(images.numel()).split(self._config.micro_batch_size):
            rows = flat.to(self._encoder.device)
            yield images.flatten()[flat].tolist(), rows // images.shape[1], rows % images.shape[1]

    def _noise(self, draws: Draws, stream: str) -> Tensor:
        return draws.normal(stream, self._config.registers, self._encoder.architecture.width)

    @torch.no_grad()
    def _start_registers(self, support: Tensor, draws: Draws) -> Tensor:
        noise, encoder = self._noise(draws, "registers"), self._encoder
        if self._config.register_kind == "random" or not self._config.registers:
            return noise[:, :0]
        if self._config.register_init == "noise":
            return noise * self._job.method.noise_std
        batches = (self._views.pixels(part, CLEAN) for part, _, _ in self._micro_batches(support))
        colours = torch.cat([encoder.normalise(images).mean(dim=(2, 3)) for images in batches])
        colour, size = (
            colours.unflatten(0, support.shape).mean(dim=1),
            encoder.architecture.image_size,
        )
        flat = colour[:, :, None, None].expand(-1, -1, size, size)
        tokens = encoder.embed(flat)[:, encoder.prefix_length :]
        # An averaged position is one that the backbone never saw, and it disturbs the features.
        start = (
            tokens[:, :1]
            if self._config.register_init == "corner"
            else tokens.mean(1, keepdim=True)
        )
        return start + _JITTER * start.std(dim=-1, keepdim=True) * noise
