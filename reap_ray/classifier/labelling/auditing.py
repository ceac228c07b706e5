"""`reap audit`: which labels to doubt, and which images are copies of each other."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from reap_ray.classifier.building.adaptation import Adaptation
from reap_ray.classifier.building.adding import job_of, start_of
from reap_ray.classifier.building.doubts import doubts_of
from reap_ray.classifier.building.fitting import Built, build
from reap_ray.classifier.building.near_copies import copies_across_classes, maps_and_outlines
from reap_ray.classifier.building.wording import read_names
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.labelling.page import Card
from reap_ray.classifier.support import Support
from reap_ray.common.errors import InputError
from reap_ray.data.class_names import usual_spellings
from reap_ray.data.image_set import ImageSet

_MOST_IMAGES = 20_000
_FOLDS = 10
_NEIGHBOURS = 16
_ROWS_AT_ONCE = 1024


class Finding(NamedTuple):
    row: int
    label: str
    margin: float | None
    """None if its class has nothing else to judge it by."""
    suggested: str
    copy: int | None = None
    """The row of a near copy: one in another class, if there is one."""
    is_in_two_classes: bool = False
    is_outvoted: bool = False
    """By its copies in another class."""


class Audit(NamedTuple):
    images: ImageSet
    findings: list[Finding]
    """One for each image, the most doubtful first."""

    def note(self, finding: Finding) -> str:
        notes = []
        if finding.copy is not None:
            label = self.images.classes[self.images.labels[finding.copy]]
            notes.append(f"near copy of {self.images.path(finding.copy)} ({label})")
        if finding.margin is None:
            notes.append("its class has no other image or group")
        return "; ".join(notes)

    def cards(self) -> list[Card]:
        return [
            Card(each.row, each.label, each.suggested, note=self.note(each), copy=each.copy)
            for each in self.findings
        ]


def audit(asked: Adaptation) -> Audit:
    """As `adapt` would judge its held-out images, but in more folds."""
    opened = []

    def announce(images: ImageSet) -> None:
        if len(images) > _MOST_IMAGES:
            raise InputError(
                f"An audit takes up to {_MOST_IMAGES:,} images, and these are {len(images):,}. "
                "Audit a part at a time, as with ::split= or ::classes=."
            )
        asked.announce(images)
        opened.append(images.renamed(usual_spellings(images.counts)))

    classifier = replace(asked, folds=0, announce=announce).run().classifier
    images, support = opened[0], classifier._support
    assert support
    copies = _sets_of_copies(images, support, classifier._examples.directions)
    if not (doubts := doubts_of(_in_folds(classifier, support, copies))):
        raise InputError(
            "No image can be judged by the others: most classes need two images of different "
            "things. Add some."
        )
    findings: list[Finding] = []
    for rows in copies:
        keys = {row: support.keys[row] for row in rows}
        judged = (Finding(row, key[0], *doubts.get(key, (None, ""))) for row, key in keys.items())
        findings += _among_copies(list(judged))
    findings.sort(key=lambda each: (not each.is_outvoted, each.margin or 0, each.row))
    return Audit(images, findings)


def _among_copies(copies: list[Finding]) -> Iterator[Finding]:
    """Their commonest label is taken for the right one, or else the one with the best margin."""
    votes = Counter(each.label for each in copies)
    ranked = sorted(copies, key=lambda each: (votes[each.label], each.margin or 0), reverse=True)
    for each in copies:
        apart = (other for other in ranked if other.label != each.label)
        twin = next(chain(apart, (other for other in ranked if other is not each)), None)
        is_outvoted = each.label != ranked[0].label
        yield each._replace(
            suggested=ranked[0].label if is_outvoted else each.suggested,
            copy=twin and twin.row,
            is_in_two_classes=len(votes) > 1,
            is_outvoted=is_outvoted,
        )


def _in_folds(classifier: Classifier, support: Support, copies: list[list[int]]) -> Built:
    """A copy in another class is held out with its twin, or each would accuse the other."""
    digests, ties = [digest for _, digest in support.keys], dict(support.ties)
    for first, *others in copies:
        ties[digests[first]] = [*ties.get(digests[first], ()), *(digests[row] for row in others)]
    job, words = job_of(classifier, []), classifier.details["names"]
    names = words and read_names(classifier.classes, words, support.names, None)
    return build(start_of(classifier, job), None, replace(support, ties=ties), job, _FOLDS, names)


def _sets_of_copies(images: ImageSet, support: Support, directions: Tensor) -> list[list[int]]:
    """Of rows. An image without a copy is a set of one."""
    linked, firsts = DisjointSet(range(len(images))), dict[str, int]()
    for row, (_, digest) in enumerate(support.keys):
        linked.merge(row, firsts.setdefault(support.first_copy(digest), row))
    for pair in copies_across_classes(
        *maps_and_outlines(images), support.labels, _nearest(directions)
    ):
        linked.merge(*pair)
    return list(map(sorted, linked.subsets()))


def _nearest(directions: Tensor) -> Iterator[Tensor]:
    for some in directions.split(_ROWS_AT_ONCE):
        yield from (some @ directions.T).topk(min(1 + _NEIGHBOURS, len(directions))).indices
