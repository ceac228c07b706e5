"""How far each label disagrees with what the other images say."""

from typing import NamedTuple

from reap_ray.classifier.building.fitting import Built

_NAMED = 3


class Doubt(NamedTuple):
    margin: float
    """The log of how much likelier its label is than any other, when it is held out."""
    suggested: str
    """The likeliest class, which is its own label if the margin is not negative."""


def doubts_of(built: Built) -> dict[tuple[str, str], Doubt]:
    """By class and digest, for the images that were held out."""
    classifier, scores = built
    if not (scores and classifier._support):
        return {}
    keys = [classifier._support.keys[row] for row in scores.folds.held.tolist()]
    margins, rivals = (each.tolist() for each in scores.margins())
    return {
        key: Doubt(margin, classifier.classes[rival] if margin < 0 else key[0])
        for key, margin, rival in zip(keys, margins, rivals, strict=True)
    }


def most_doubtful(built: Built) -> str:
    """Some lines for people, or none."""
    wrong = sorted((doubt, key) for key, doubt in doubts_of(built).items() if doubt.margin < 0)
    if not (wrong and (support := built.classifier._support)):
        return ""
    lines = (
        f"\n  {support.originals.name(digest)} ({label}) looks like {doubt.suggested}"
        for doubt, (label, digest) in wrong[:_NAMED]
    )
    return f"The most doubtful labels (`reap audit` shows more):{''.join(lines)}"
