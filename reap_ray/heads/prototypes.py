"""From support features to scores for the queries, for many episodes at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.common.errors import InputError
from reap_ray.config.plugins import load_plugin
from reap_ray.config.target_stage import EvalConfig

HEADS = ("centred", "euclidean")
LOGIT_SCALE = 10.0
_REFINE_SCALE = 40.0
_REFINE_THRESHOLD = 0.225
_ROUNDING = 1e-7  # below this, a squared distance between unit vectors is float32 noise


@dataclass(frozen=True, kw_only=True)
class Task:
    """E episodes as a head sees them. It returns scores [E, queries, ways]; the highest wins."""

    support: Tensor
    """[E, supports, width]"""
    support_labels: Tensor
    """[supports], from 0 to ways - 1, the same in each episode."""
    query: Tensor
    """[E, queries, width], in random order."""
    ways: int
    transductive: bool = False
    """Whether a query's scores may depend on the other queries."""


@dataclass(frozen=True)
class Prototypes:
    """A nearest-mean classifier per episode, in a space where features have about unit length."""

    centred: bool
    centre: Tensor  # [E, 1, width]
    radius: Tensor  # [E, 1, 1]
    means: Tensor  # [E, ways, width]

    @classmethod
    def fit(
        cls, support: Tensor, labels: Tensor, ways: int, head: str, around: Tensor | None = None
    ) -> "Prototypes":
        """Centred on the mean of `around`, by default the support."""
        centred = head != "euclidean"
        if centred:
            support = _unit(support)
            around = None if around is None else _unit(around)
        centre = (support if around is None else around).mean(dim=1, keepdim=True)
        offsets = support - centre
        lengths = _lengths(offsets)
        radius = torch.ones_like(centre[..., :1])
        if not centred:  # one factor for all, which changes no prediction
            lengths = radius = lengths.mean(dim=1, keepdim=True)
        return cls(centred, centre, radius, (_shares(labels, ways, offsets) / lengths.mT) @ offsets)

    def project(self, features: Tensor) -> Tensor:
        if self.centred:
            return F.normalize(F.normalize(features, dim=-1) - self.centre, dim=-1)
        return (features - self.centre) / self.radius

    def logits(self, features: Tensor) -> Tensor:
        """[E, n, ways]: the negative squared distance, scaled, up to a constant per row."""
        products = (
            self._products(features) if self.centred else self.project(features) @ self.means.mT
        )
        return LOGIT_SCALE * (2 * products - self.means.square().sum(dim=-1)[:, None])

    def _products(self, features: Tensor) -> Tensor:
        """`project(features) @ means.mT`, multiplied out so that it never copies the features."""
        axes = torch.cat([self.means, self.centre], dim=1)
        of_unit, of_centre = (axes @ features.mT).mT / _lengths(features), self.centre @ axes.mT
        squared = 1 - 2 * of_unit[..., -1:] + of_centre[..., -1:]
        return (of_unit - of_centre)[..., :-1] * squared.clamp(min=_ROUNDING).rsqrt()

    def of_episodes(self, episodes: Tensor) -> "Prototypes":
        parts = (self.centre, self.radius, self.means)
        return Prototypes(self.centred, *(part.index_select(0, episodes) for part in parts))


def _lengths(points: Tensor) -> Tensor:
    return torch.linalg.vector_norm(points, dim=-1, keepdim=True).clamp(min=1e-12)


def _unit(points: Tensor) -> Tensor:
    return points * _lengths(points).reciprocal()


def _shares(labels: Tensor, ways: int, like: Tensor) -> Tensor:
    """[ways, n]: each point's weight in each class's mean."""
    members = F.one_hot(labels, ways).T.to(like)
    return members / members.sum(dim=1, keepdim=True)


def class_means(points: Tensor, labels: Tensor, ways: int) -> Tensor:
    return _shares(labels, ways, points) @ points


class Head:
    """The head that `eval.head` names."""

    def __init__(self, config: EvalConfig) -> None:
        self._config = config
        self._own: Callable[[Task], Tensor] | None = load_plugin(
            "eval.head", config.head, config.head_args, HEADS
        )

    def scores(self, task: Task, tuned: Prototypes | None = None) -> Tensor:
        """`tuned` is the classifier that fine-tuning trained, which a plugin replaces."""
        if self._own:
            scores, expected = self._own(task), (*task.query.shape[:2], task.ways)
            if not isinstance(scores, Tensor) or scores.shape != expected:
                raise InputError(
                    f"{self._config.head} must return scores of shape {list(expected)}."
                )
            return scores
        if task.transductive:
            return self._transductive(task, tuned).logits(task.query)
        head = tuned or Prototypes.fit(
            task.support, task.support_labels, task.ways, self._config.head
        )
        return head.logits(task.query)

    def _transductive(self, task: Task, tuned: Prototypes | None) -> Prototypes:
        labels, ways = task.support_labels, task.ways
        head = Prototypes.fit(task.support, labels, ways, self._config.head, around=task.query)
        if tuned:  # keep what the classifier learned beyond the class means
            learned = tuned.means - class_means(tuned.project(task.support), labels, ways)
            head = replace(head, means=head.means + learned)
        shots, rounds = len(labels) // ways, self._config.refine_rounds
        start, query = head.means, head.project(task.query)
        for _ in range((6 if shots == 1 else 1) if rounds == "auto" else rounds):
            cosines = F.normalize(query, dim=-1) @ F.normalize(head.means, dim=-1).mT
            joins = ((_REFINE_SCALE * cosines).softmax(dim=-1) > _REFINE_THRESHOLD).to(query).mT
            means = (shots * start + joins @ query) / (shots + joins.sum(dim=-1, keepdim=True))
            head = replace(head, means=means)
        return head
