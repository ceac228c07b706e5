"""What held-out support images tell of a classifier: its accuracy, temperature and boundary."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import scipy  # its parts load on first use, and most jobs use none
import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.classifier.details import HeldOut
from reap_ray.classifier.judging.folds import Folds
from reap_ray.classifier.judging.intervals import balanced, wilson
from reap_ray.classifier.model import Model

# benchmarks/study/classifiers.py measures what these constants give.
VARIANCE_FACTOR = 1.6
"""Held-out images also train each other's folds, so they vary more than independent ones."""
_HALF_SIGNAL_SHOTS = 4.0
_SHOTS_FOR_FULL_TRUST = 4.0
_LARGEST_LEAD = 1.2
_TEMPERATURE_SPREAD = 0.3  # of its logarithm, before any image is seen
_LOG_TEMPERATURES = (-4.0, 4.0)
Learn = Callable[[Tensor], tuple[Model, Callable[[Tensor], Tensor]]]
"""From some rows of the support to their model, and to what gives any rows' features under it."""


@dataclass(frozen=True)
class HeldOutScores:
    """Each held-out image, as scored by classifiers that never saw it."""

    folds: Folds
    logits: Tensor  # [rounds, images, classes]
    distances: Tensor  # [rounds, images]
    trust: float = 0.0
    """In the class names, on average. Each fold chose its own, without its held-out images."""

    @classmethod
    def run(cls, learn: Learn, folds: Folds) -> "HeldOutScores":
        logits, distances, trusts = [], [], []
        for kept, held in folds.splits():
            model, features_of = learn(kept)
            features = features_of(held)
            logits.append(model.logits(features).cpu())
            distances.append(model.strangeness(features).cpu())
            trusts.append(0.0 if model.fitted.trust is None else float(model.fitted.trust))
        order = torch.cat([held for _, held in folds.splits()]).view(folds.rounds, -1).argsort()
        rounds = torch.arange(folds.rounds)[:, None]
        by_round = (torch.cat(each).unflatten(0, order.shape) for each in (logits, distances))
        in_order, lengths = (each[rounds, order] for each in by_round)
        return cls(folds, in_order, lengths, fmean(trusts))

    @property
    def right(self) -> np.ndarray:
        """[images]: the share of the rounds that labelled each correctly."""
        return (self.logits.argmax(dim=-1) == self.folds.held_labels).double().mean(dim=0).numpy()

    def margins(self) -> tuple[Tensor, Tensor]:
        """[images]: each one's logit less that of its likeliest other class, and that class."""
        logits, labels = self.logits.mean(dim=0), self.folds.held_labels[:, None]
        best, rivals = logits.scatter(1, labels, -torch.inf).max(dim=1)
        return (logits.gather(1, labels)[:, 0] - best) / self.temperature(), rivals

    def estimate(self) -> HeldOut:
        right = self.right
        accuracy = self._with_every_image(float(right.mean()), np.ones(len(right)))
        labels = self.folds.held_labels.numpy()
        even, worth = balanced(right, labels)
        even = self._with_every_image(even, 1 / np.bincount(labels)[labels])
        return HeldOut(
            method=self.folds.method,
            images=len(right),
            groups=len(self.folds.groups[self.folds.held].unique()),
            accuracy=100 * accuracy,
            interval=wilson(accuracy, self.folds.worth / VARIANCE_FACTOR),
            balanced_accuracy=100 * even,
            balanced_interval=wilson(even, worth * self.folds.worth / len(right) / VARIANCE_FACTOR),
        )

    def merit(self) -> tuple[float, float]:
        """For ranking. Equal accuracies go by how sure of the right answers each was."""
        return round(self.estimate()["accuracy"], 6), -self.loss(self.temperature())

    def _with_every_image(self, accuracy: float, weights: np.ndarray) -> float:
        """A fold learns from fewer images than the classifier does, so it scores lower.

        With n images a class, the lead over chance, in normal quantiles, grows about as
        sqrt(n / (n + 4)). Classes that lie far apart gain no more than middling ones. Names
        that are trusted count as a few images, so that one more adds less.
        """
        extra = _SHOTS_FOR_FULL_TRUST * self.trust
        in_fold, in_all = (
            1 + _HALF_SIGNAL_SHOTS * np.average(1 / (shots + extra), weights=weights)
            for shots in self.folds.shots()
        )
        score, chance = scipy.special.ndtri([accuracy, 1 / self.logits.shape[-1]])
        lead = np.clip(score - chance, 0, _LARGEST_LEAD)
        return float(scipy.special.ndtr(score + lead * (math.sqrt(in_fold / in_all) - 1)))

    def loss(self, temperature: float) -> float:
        """The cross-entropy, summed over the groups."""
        labels = self.folds.held_labels.repeat(self.folds.rounds)
        losses = F.cross_entropy(self.logits.flatten(0, 1) / temperature, labels, reduction="none")
        by_image = losses.view(self.folds.rounds, -1).double().mean(dim=0).numpy()
        return float((by_image / self.folds.company).sum())

    def temperature(self) -> float:
        """Held near 1, or a few images that are all right would make every answer certain."""
        best = scipy.optimize.minimize_scalar(
            lambda log: self.loss(math.exp(log)) + math.hypot(1, log / _TEMPERATURE_SPREAD),
            bounds=_LOG_TEMPERATURES,
            options={"xatol": 1e-3},
        )
        return math.exp(best.x)

    def calibrated(self, model: Model) -> Model:
        assert model.boundary
        boundary = model.boundary.enclosing(self.distances.mean(dim=0).numpy())
        return replace(model, temperature=self.temperature(), boundary=boundary)
