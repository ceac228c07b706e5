"""From evidence to a classifier, for many episodes at once. A saved classifier is one episode."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from reap_ray.common.errors import InputError
from reap_ray.features.parts import Features, Part
from reap_ray.heads.blend import Blend
from reap_ray.heads.interface import FittedHead, Head
from reap_ray.heads.prototypes import NearestMean, Prototypes


@dataclass(frozen=True, kw_only=True)
class Evidence:
    support: Features
    """[E, n, width]"""
    labels: Tensor
    """[n], from 0 to ways - 1, the same in each episode."""
    ways: int
    unlabelled: Tensor | None = None
    """[E, m, width]: a pool or, in a transductive setting, the queries."""
    blend: Blend | None = None
    """Chosen before fine-tuning. A new one would favour the parts that learned the support."""
    prototypes: Prototypes | None = None
    """Class means of the final feature that fine-tuning trained."""


@dataclass(frozen=True)
class Fitted:
    blend: Blend | None
    head: FittedHead
    parts: tuple[Part, ...] = ()
    """Those that were blended. They are not stored."""

    def embeddings(self, features: Tensor) -> Tensor:
        """[E, n, width], as the head sees them."""
        return self.blend(features) if self.blend else features

    def logits(self, features: Tensor) -> Tensor:
        """[E, n, width] to [E, n, ways]."""
        return self.head.logits(self.embeddings(features))

    def part_weights(self) -> dict[str, float] | None:
        """Each part's share of the blend, in the first episode."""
        if not self.blend:
            return None
        shares = self.blend.weights[0].tolist()
        return {part.name: share for part, share in zip(self.parts, shares, strict=True)}

    def tensors(self) -> dict[str, Tensor]:
        blend = vars(self.blend) if self.blend else {}
        return self.head.tensors() | {f"blend.{name}": each for name, each in blend.items()}

    @classmethod
    def restore(cls, head: Head, tensors: dict[str, Tensor]) -> "Fitted":
        own = {name: each for name, each in tensors.items() if not name.startswith("blend.")}
        blend = {name.removeprefix("blend."): tensors[name] for name in tensors.keys() - own}
        return cls(Blend(**blend) if blend else None, head.restore(own))


def fit(evidence: Evidence, head: Head) -> Fitted:
    """Blend the parts of a layered feature, and fit the head to the result."""
    support, labels, unlabelled = evidence.support.values, evidence.labels, evidence.unlabelled
    if blend := blend_of(evidence):
        support, unlabelled = blend(support), None if unlabelled is None else blend(unlabelled)
    elif evidence.prototypes and isinstance(head, NearestMean):
        return Fitted(None, head.refit(evidence.prototypes, support, labels, unlabelled))
    return Fitted(
        blend, head.fit(support, labels, evidence.ways, unlabelled), evidence.support.parts
    )


def blend_of(evidence: Evidence) -> Blend | None:
    support = evidence.support
    if evidence.blend:
        return replace(evidence.blend, centre=support.values.mean(dim=1, keepdim=True))
    return Blend.fit(support.values, evidence.labels, support.parts) if support.is_layered else None


@torch.enable_grad()  # a researcher's head may use autograd, whatever the caller's mode
def query_scores(evidence: Evidence, query: Tensor, head: Head, transductive: bool) -> Tensor:
    """[E, queries, ways], for episodes."""
    known = replace(evidence, unlabelled=query) if transductive else evidence
    scores, expected = fit(known, head).logits(query), (*query.shape[:2], evidence.ways)
    if not isinstance(scores, Tensor) or scores.shape != expected:
        raise InputError(f"Your eval.head must return scores of shape {list(expected)}.")
    return scores.detach()
