"""Fitting a Model to some of the support images, frozen or after fine-tuning."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.classifier.boundary import Boundary
from reap_ray.classifier.model import Model
from reap_ray.classifier.support import Support
from reap_ray.common.draws import Draws
from reap_ray.common.progress import Progress, log
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.features.readouts import Features
from reap_ray.finetune.tuner import FineTuner
from reap_ray.heads.blend import Blend, Part
from reap_ray.heads.interface import FittedHead
from reap_ray.heads.registry import load_head
from reap_ray.heads.ridge import Ridge


class Fitter(ABC):
    parts: tuple[Part, ...] = ()
    """Of the readout, once `fit` has run."""
    _pool: Tensor | None = None

    def __init__(self, labels: Tensor, job: Job) -> None:
        self._config, self._head = job.eval, load_head(job.eval)
        self._labels, self._ways = labels, int(labels.max()) + 1

    @abstractmethod
    def fit(self, indices: Tensor) -> Model: ...

    @abstractmethod
    def features(self, model: Model, indices: Tensor) -> Features: ...

    def _model(
        self,
        encoder: Encoder,
        registers: Tensor,
        features: Features,
        indices: Tensor,
        head: FittedHead | None = None,
        blend: Blend | None = None,
    ) -> Model:
        support, labels = features.values[None], self._labels[indices].to(encoder.device)
        self.parts = features.parts
        if features.is_layered and not blend:
            blend = Blend.fit(support, labels, features.parts)
        points = blend(support) if blend else support
        pool = blend(self._pool) if blend and self._pool is not None else self._pool
        return Model(
            encoder=encoder,
            registers=registers,
            readout=self._config.readout,
            views=self._config.views,
            precision=self._config.precision,
            blend=blend,
            head=head or self._head.fit(points, labels, self._ways, pool),
            boundary=Boundary.fit(points[0], labels, self._ways),
        )


class FrozenFitter(Fitter):
    def __init__(self, encoder: Encoder, support: Support, job: Job) -> None:
        super().__init__(support.labels, job)
        assert support.features
        self._encoder, self.parts = encoder, support.features.parts
        self._values = support.features.values.to(encoder.device)
        if support.pool and isinstance(self._head, Ridge):
            self._head = self._head.for_pools()
            self._pool = support.pool.values[None].to(encoder.device)

    def fit(self, indices: Tensor) -> Model:
        features = Features(self._values[indices], self.parts)
        return self._model(self._encoder, self._values.new_empty(1, 0, 0), features, indices)

    def features(self, model: Model, indices: Tensor) -> Features:
        return Features(self._values[indices], self.parts)


class TuningFitter(Fitter):
    def __init__(self, encoder: Encoder, images: ImageSet, job: Job, fits: int) -> None:
        super().__init__(torch.from_numpy(images.labels), job)
        self._tuner = FineTuner(encoder, images, job)
        if not self._tuner.can_learn_from(self._labels):
            log.warning(
                "Nothing is fine-tuned, since that needs a class with two images. Add images, or "
                "leave out --finetune."
            )
        self._draws = Draws.for_rows(torch.zeros(1), job.seed)
        self._progress = Progress(
            "Fine-tuning and cross-validating: step", fits * job.finetune.steps
        )

    def fit(self, indices: Tensor) -> Model:
        tuner, labels = self._tuner, self._labels[indices]
        tuned = tuner.tune(indices[None], labels, self._ways, self._draws, self._progress)
        features = tuner.features(tuned.encoder, tuned.registers, indices[None])
        head = tuner.trained_head(tuned)
        blend = tuned.blend_of(features, labels.to(tuned.encoder.device))
        return self._model(tuned.encoder, tuned.registers, features, indices, head, blend)

    def features(self, model: Model, indices: Tensor) -> Features:
        return self._tuner.features(model.encoder, model.registers, indices[None])
