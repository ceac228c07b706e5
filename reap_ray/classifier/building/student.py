"""A student's classifier: ridge regression from its features to a teacher's probabilities."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy  # its parts load on first use, and most jobs use none
import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.classifier.boundary import Boundary
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.details import Details
from reap_ray.classifier.examples import features_of_originals
from reap_ray.classifier.model import Model
from reap_ray.classifier.support import Support
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features
from reap_ray.heads.blend import Blend
from reap_ray.heads.fit import Fitted
from reap_ray.heads.ridge import Ridge

_HEAD = Ridge(penalty=0.5)
_MOST_LESSONS, _LEAST_LESSONS_A_CLASS = 4096, 8
_MOST_LABELLED_A_CLASS = 20
_WORTH_OF_A_LABEL = 3.0  # lessons
_LOG_TEMPERATURES = (-4.0, 4.0)


class Taught(NamedTuple):
    """Images as the student sees them, and what the teacher made of them."""

    features: Features
    probabilities: Tensor
    is_unknown: Tensor


def rows_to_fit(probabilities: np.ndarray) -> np.ndarray:
    """A few thousand lessons settle the head. The classes take turns, so that none is left out."""
    labels = probabilities.argmax(axis=1)
    by_class = labels.argsort(kind="stable")
    turns = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    most = max(_MOST_LESSONS, _LEAST_LESSONS_A_CLASS * probabilities.shape[1])
    return np.sort(by_class[turns.argsort(kind="stable")[:most]])


def fit_student(
    featurizer: Featurizer, teacher: Classifier, lessons: Taught, held_out: Taught
) -> Model:
    """The teacher's own images count too, for the classes that the unlabelled ones lack."""
    own, labels = _labelled_images(featurizer, teacher)
    values = torch.cat([lessons.features.values, own])
    targets = torch.cat([lessons.probabilities, F.one_hot(labels, len(teacher.classes))])
    trust = torch.ones(len(values))
    trust[len(lessons.probabilities) :] = _WORTH_OF_A_LABEL
    parts, likeliest = lessons.features.parts, targets.argmax(dim=1).unique(return_inverse=True)[1]
    blend = Blend.fit(values[None], likeliest, parts) if lessons.features.is_layered else None
    points = blend(values[None]) if blend else values[None]
    model = Model(featurizer, Fitted(blend, _HEAD.regress(points, targets, trust), parts=parts))
    is_known = torch.cat([~lessons.is_unknown, torch.ones(len(own), dtype=torch.bool)])
    boundary = _boundary(model, points[0, is_known], likeliest[is_known], held_out)
    return replace(model, temperature=_temperature(model, held_out), boundary=boundary)


def _labelled_images(featurizer: Featurizer, teacher: Classifier) -> tuple[Tensor, Tensor]:
    """The features and labels of those that can still be found."""
    support = teacher._support or Support([])
    places = torch.arange(len(support.keys)).split(list(support.counts.values()))
    keys = [support.keys[n] for own in places for n in own[:_MOST_LABELLED_A_CLASS].tolist()]
    keys, values = features_of_originals(keys, support.originals, teacher._pixels, featurizer)
    return values, torch.tensor([teacher.classes.index(name) for name, _ in keys], dtype=torch.long)


def divergence(model: Model, images: Taught) -> float:
    """Kullback and Leibler's, of the student's probabilities from the teacher's."""
    return _divergence(model.logits(images.features.values) / model.temperature, images)


def _divergence(logits: Tensor, images: Taught) -> float:
    return float(F.kl_div(logits.log_softmax(dim=1), images.probabilities, reduction="batchmean"))


def _temperature(model: Model, held_out: Taught) -> float:
    logits = model.logits(held_out.features.values)
    best = scipy.optimize.minimize_scalar(
        lambda log: _divergence(logits / math.exp(log), held_out), bounds=_LOG_TEMPERATURES
    )
    return math.exp(best.x)


def _boundary(model: Model, points: Tensor, labels: Tensor, held_out: Taught) -> Boundary | None:
    """Around the images that the teacher finds familiar."""
    familiar = held_out.features.values[~held_out.is_unknown]
    if not len(points) or not len(familiar):
        return None
    present, labels = labels.unique(return_inverse=True)
    boundary = Boundary.fit(points, labels, len(present))
    return boundary.enclosing(boundary.distances(model.embeddings(familiar)).numpy())


def as_classifier(
    model: Model, teacher: Classifier, weights: str, fingerprint: str, lessons: int
) -> Classifier:
    """It remembers the teacher's images, so that `score` leaves them out and pages show them."""
    config = model.featurizer.config
    details = Details(
        weights=weights,
        weights_fingerprint=fingerprint,
        setting="distilled",
        head="ridge",
        head_args=_HEAD.model_dump(),
        readout=config.readout,
        views=config.views,
        precision=config.precision,
        part_weights=model.fitted.part_weights(),
        names=None,
        finetune=None,
        images=teacher.details["images"],
        groups=teacher.details["groups"],
        unlabelled=lessons,
        held_out=None,
        calibrated=teacher.details["calibrated"],
    )
    known = teacher._support
    support = known and Support(known.keys, imageless=known.imageless, originals=known.originals)
    return Classifier(teacher.classes, details, model, teacher._pixels, support)
