"""From evidence to a classifier, for many episodes at once. A saved classifier is one episode."""

from collections import defaultdict
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from reap_ray.common.errors import InputError
from reap_ray.features.parts import Features, Part
from reap_ray.heads.blend import Blend
from reap_ray.heads.imageless import Imageless
from reap_ray.heads.interface import FittedHead, Head
from reap_ray.heads.prototypes import NearestMean, Prototypes
from reap_ray.heads.ridge import Ridge
from reap_ray.heads.trust import NameLogits, spread_of, trusted


@dataclass(frozen=True, kw_only=True)
class Evidence:
    support: Features
    """[E, n, width]"""
    labels: Tensor
    """[n], from 0 to ways - 1, the same in each episode."""
    ways: int
    unlabelled: Tensor | None = None
    """[E, m, width]: a pool or, in a transductive setting, the queries."""
    names: Tensor | None = None
    """[E, ways, final width]: the classes' text embeddings. Then a class may have no images."""
    blend: Blend | None = None
    """Chosen before fine-tuning. A new one would favour the parts that learned the support."""
    prototypes: Prototypes | None = None
    """Class means of the final feature that fine-tuning trained."""


@dataclass(frozen=True)
class Fitted:
    blend: Blend | None
    head: FittedHead | None
    """Of the classes that have images, if two or more do."""
    names: NameLogits | None = None
    """Added to the head's logits."""
    imageless: Imageless | None = None
    parts: tuple[Part, ...] = ()
    """Those that were blended. They are not stored, and nor is the trust."""
    trust: Tensor | None = None
    """[E]: in the names."""

    def embeddings(self, features: Tensor) -> Tensor:
        """[E, n, width], as the head sees them."""
        return self.blend(features) if self.blend else features

    def logits(self, features: Tensor) -> Tensor:
        """[E, n, width] to [E, n, ways]."""
        if not self.head:
            assert self.imageless
            return self.imageless.names(features)
        logits = self.head.logits(self.embeddings(features))
        if self.names:
            logits = logits + self.names(features)
        return self.imageless.joined(features, logits) if self.imageless else logits

    def part_weights(self) -> dict[str, float] | None:
        """Each part's share of the blend, in the first episode."""
        if not self.blend:
            return None
        shares = self.blend.weights[0].tolist()
        return {part.name: share for part, share in zip(self.parts, shares, strict=True)}

    def tensors(self) -> dict[str, Tensor]:
        beside = {
            "blend": vars(self.blend) if self.blend else {},
            "names": self.names.tensors() if self.names else {},
            "imageless": self.imageless.tensors() if self.imageless else {},
        }
        return (self.head.tensors() if self.head else {}) | {
            f"{part}.{name}": each for part, own in beside.items() for name, each in own.items()
        }

    @classmethod
    def restore(cls, head: Head, tensors: dict[str, Tensor]) -> "Fitted":
        by_part = defaultdict[str, dict[str, Tensor]](dict)
        for key, tensor in tensors.items():
            part, _, name = key.rpartition(".")
            by_part[part][name] = tensor
        return cls(
            Blend(**own) if (own := by_part["blend"]) else None,
            head.restore(own) if (own := by_part[""]) else None,
            NameLogits.restore(own) if (own := by_part["names"]) else None,
            Imageless.restore(own) if (own := by_part["imageless"]) else None,
        )


def fit(evidence: Evidence, head: Head) -> Fitted:
    """Blend the parts of a layered feature, weigh the names, and fit the head to the rest."""
    if evidence.names is not None and len(evidence.labels.unique()) < evidence.ways:
        return _with_imageless(evidence, evidence.names, head)
    points, labels, unlabelled = evidence.support.values, evidence.labels, evidence.unlabelled
    if blend := blend_of(evidence):
        points, unlabelled = blend(points), None if unlabelled is None else blend(unlabelled)
    names = trust = None
    if evidence.names is not None:
        names, trust = trusted(evidence.support, points, labels, evidence.names, head.name_scale)

    fitted: FittedHead
    if names and isinstance(head, Ridge):
        seen = (evidence.support.values, evidence.unlabelled)
        given = torch.cat([names(each) for each in seen if each is not None], dim=1)
        fitted = head.fit(points, labels, evidence.ways, unlabelled, given)
    elif evidence.prototypes and not blend and isinstance(head, NearestMean):
        fitted = head.refit(evidence.prototypes, points, labels, unlabelled)
    else:
        fitted = head.fit(points, labels, evidence.ways, unlabelled)
    return Fitted(blend, fitted, names, parts=evidence.support.parts, trust=trust)


def _with_imageless(evidence: Evidence, names: Tensor, head: Head) -> Fitted:
    imageless = Imageless.fit(evidence.support, evidence.labels, names)
    known, labels = evidence.labels.unique(return_inverse=True)
    if len(known) < 2:
        return Fitted(None, None, imageless=imageless)
    others = replace(evidence, labels=labels, ways=len(known), names=names[:, known])
    return replace(fit(others, head), imageless=imageless)


def blend_of(evidence: Evidence) -> Blend | None:
    support, names = evidence.support, evidence.names
    if evidence.blend:
        return replace(evidence.blend, centre=support.values.mean(dim=1, keepdim=True))
    if not support.is_layered:
        return None
    spread = None if names is None else spread_of(NameLogits.of(support, names)(support.values))
    return Blend.fit(support.values, evidence.labels, support.parts, spread)


@torch.enable_grad()  # a researcher's head may use autograd, whatever the caller's mode
def query_scores(evidence: Evidence, query: Tensor, head: Head, transductive: bool) -> Tensor:
    """[E, queries, ways], for episodes."""
    known = replace(evidence, unlabelled=query) if transductive else evidence
    scores, expected = fit(known, head).logits(query), (*query.shape[:2], evidence.ways)
    if not isinstance(scores, Tensor) or scores.shape != expected:
        raise InputError(f"Your eval.head must return scores of shape {list(expected)}.")
    return scores.detach()
