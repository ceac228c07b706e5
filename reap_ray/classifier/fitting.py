"""Fitting a Model to some of the support images, frozen or after fine-tuning."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.classifier.model import Model
from reap_ray.common.draws import Draws
from reap_ray.common.progress import Progress
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation.extraction import extract_features
from reap_ray.evaluation.finetune import FineTuner
from reap_ray.evaluation.readouts import Features
from reap_ray.heads.blend import Blend, Part
from reap_ray.heads.interface import FittedHead
from reap_ray.heads.registry import load_head


class Fitter(ABC):
    parts: tuple[Part, ...] = ()
    """Of the readout, once `fit` has run."""

    def __init__(self, images: ImageSet, job: Job) -> None:
        self._config, self._head = job.eval, load_head(job.eval)
        self._labels, self._ways = torch.from_numpy(images.labels), len(images.counts)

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
    ) -> Model:
        support, labels = features.values[None], self._labels[indices].to(encoder.device)
        self.parts = features.parts
        blend = Blend.fit(support, labels, features.parts) if features.is_layered else None
        return Model(
            encoder=encoder,
            registers=registers,
            readout=self._config.readout,
            views=self._config.views,
            blend=blend,
            head=head or self._head.fit(blend(support) if blend else support, labels, self._ways),
        )


class FrozenFitter(Fitter):
    def __init__(self, encoder: Encoder, images: ImageSet, job: Job) -> None:
        super().__init__(images, job)
        progress, chunks = Progress("Extracting features", len(images)), []
        for chunk in torch.arange(len(images)).split(job.eval.batch_size):
            chunks.append(extract_features(encoder, images, chunk.tolist(), job.eval))
            progress.advance(len(chunk))
        self._encoder, self.parts = encoder, chunks[0].parts
        self._values = torch.cat([chunk.values for chunk in chunks]).to(encoder.device)

    def fit(self, indices: Tensor) -> Model:
        features = Features(self._values[indices], self.parts)
        return self._model(self._encoder, self._values.new_empty(1, 0, 0), features, indices)

    def features(self, model: Model, indices: Tensor) -> Features:
        return Features(self._values[indices], self.parts)


class TuningFitter(Fitter):
    def __init__(self, encoder: Encoder, images: ImageSet, job: Job, fits: int) -> None:
        super().__init__(images, job)
        self._tuner = FineTuner(encoder, images, job)
        self._draws = Draws.for_rows(torch.zeros(1), job.seed)
        self._progress = Progress(
            "Fine-tuning and cross-validating: step", fits * job.finetune.steps
        )

    def fit(self, indices: Tensor) -> Model:
        tuner, labels = self._tuner, self._labels[indices]
        tuned = tuner.tune(indices[None], labels, self._ways, self._draws, self._progress)
        features = tuner.features(tuned.encoder, tuned.registers, indices[None])
        head = tuned.head if tuner.trains_the_head else None
        return self._model(tuned.encoder, tuned.registers, features, indices, head)

    def features(self, model: Model, indices: Tensor) -> Features:
        return self._tuner.features(model.encoder, model.registers, indices[None])
