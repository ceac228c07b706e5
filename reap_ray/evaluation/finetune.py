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
from reap_ray.common.errors import InputError, ReapError
from reap_ray.common.progress import Progress
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation.augmentations import CLEAN, Augmentations
from reap_ray.evaluation.episodes import Episodes
from reap_ray.evaluation.extraction import load_views, read_views
from reap_ray.evaluation.frozen import blended
from reap_ray.evaluation.readouts import Features
from reap_ray.evaluation.views import VIEWS
from reap_ray.heads.interface import Task
from reap_ray.heads.prototypes import Centred, NearestMean, Prototypes
from reap_ray.heads.registry import load_head

_JITTER = 0.003  # of the starting token's scale: enough to tell the registers apart


@dataclass(frozen=True)
class Tuned:
    encoder: Encoder
    registers: Tensor  # [E, count, width]; none are left of random ones
    head: Prototypes


def check_registers(job: Job, takes_registers: bool) -> None:
    if job.finetune.registers and not takes_registers:
        raise InputError(
            f"{job.backbone.weights} is not a ViT that takes extra tokens, so fine-tuning cannot "
            "give it registers. Set finetune.registers=0."
        )


class FineTuner:
    """Tunes E episodes at once. They share nothing that changes, and `encoder` never does."""

    def __init__(self, encoder: Encoder, images: ImageSet, job: Job) -> None:
        check_registers(job, encoder.takes_registers)
        self._encoder, self._images = encoder.requires_grad_(False), images
        self._job, self._config = job, job.finetune
        self._augmentations = Augmentations(images, encoder.image_size, job.seed)
        self._head = load_head(job.eval)
        # The loss is always that of class means of the final feature.
        self._means = self._head if isinstance(self._head, NearestMean) else Centred()
        self.trains_the_head = self._means is self._head and job.eval.readout == "cls"
        """Otherwise the job's head is fitted afterwards, to the tuned features."""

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
        task, predictions = blended(task, support.parts), {}
        for setting in settings:
            task = replace(task, transductive=setting.transductive)
            if self.trains_the_head:
                scores = self._means.tuned_scores(task, tuned.head)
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
        self._augmentations.forget_decoded()
        if config.backbone_lr and config.steps:
            encoder = copy.deepcopy(encoder).requires_grad_(True)
        registers = self._start_registers(support, draws)
        features = self._read(encoder, registers, support, "cls", "centre").values
        head = self._means.fit(features.unflatten(0, support.shape), labels, ways)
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

    def features(self, encoder: Encoder, registers: Tensor, images: Tensor) -> Features:
        """E * n rows for `images` [E, n], under the job's readout and views."""
        return self._read(encoder, registers, images, self._job.eval.readout, self._job.eval.views)

    @torch.no_grad()
    def _read(
        self, encoder: Encoder, registers: Tensor, images: Tensor, readout: str, views: str
    ) -> Features:
        batches = []
        with explain_out_of_memory("finetune.micro_batch_size"):
            for indices, episodes, _ in self._micro_batches(images):
                pixels = load_views(self._images, indices, VIEWS[views], encoder.image_size)
                extra = registers[episodes] if registers.numel() else None
                batches.append(read_views(encoder, pixels, readout, extra))
        return Features(torch.cat([batch.values for batch in batches]), batches[0].parts)

    def _accumulate_gradients(
        self, tuned: Tuned, support: Tensor, labels: Tensor, draws: Draws, step: int
    ) -> None:
        config = self._config
        views = config.views or config.steps
        for indices, episodes, positions in self._micro_batches(support):
            if not config.registers:
                extra = None
            elif config.register_kind == "random":
                own = Draws(draws.keys[episodes] + positions)
                extra = self._noise(own, f"step {step}") * self._job.method.noise_std
            else:
                extra = tuned.registers.index_select(0, episodes)
            with autocast(tuned.encoder.device, config.precision):
                features = tuned.encoder(self._augmentations.pixels(indices, step % views), extra)
            logits = tuned.head.of_episodes(episodes).logits(features[:, None])[:, 0]
            (F.cross_entropy(logits, labels[positions], reduction="sum") / len(labels)).backward()

    def _micro_batches(self, images: Tensor) -> Iterator[tuple[list[int], Tensor, Tensor]]:
        """Image indices, with each one's episode and its position in it."""
        for flat in torch.arange(images.numel()).split(self._config.micro_batch_size):
            rows = flat.to(self._encoder.device)
            yield images.flatten()[flat].tolist(), rows // images.shape[1], rows % images.shape[1]

    def _noise(self, draws: Draws, stream: str) -> Tensor:
        return draws.normal(stream, self._config.registers, self._encoder.token_width)

    @torch.no_grad()
    def _start_registers(self, support: Tensor, draws: Draws) -> Tensor:
        encoder = self._encoder
        if self._config.register_kind == "random" or not self._config.registers:
            return torch.empty(len(support), 0, encoder.token_width, device=encoder.device)
        noise = self._noise(draws, "registers")
        if self._config.register_init == "noise":
            return noise * self._job.method.noise_std
        batches = (
            self._augmentations.pixels(part, CLEAN) for part, _, _ in self._micro_batches(support)
        )
        colours = torch.cat([encoder.normalise(images).mean(dim=(2, 3)) for images in batches])
        colour, size = colours.unflatten(0, support.shape).mean(dim=1), encoder.image_size
        flat = colour[:, :, None, None].expand(-1, -1, size, size)
        tokens = encoder.embed(flat)[:, encoder.prefix_length :]
        # An averaged position is one that the backbone never saw, and it disturbs the features.
        start = (
            tokens[:, :1]
            if self._config.register_init == "corner"
            else tokens.mean(1, keepdim=True)
        )
        return start + _JITTER * start.std(dim=-1, keepdim=True) * noise
