"""`reap audit`: which labels to doubt, and which images are copies of each other."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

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
    suggested: str
    margin: float | None
    """None if its class has nothing else to judge it by."""
    copy: int | None
    """The row of a near copy: one in another class, if there is one."""
    is_in_two_classes: bool


class Audit(NamedTuple):
    images: ImageSet
    findings: list[Finding]
    """One for each image, the most doubtful first."""

    def note(self, finding: Finding) -> str:
        notes = ["its class has no other image or group"] * (finding.margin is None)
        if finding.copy is not None:
            label = self.images.classes[self.images.labels[finding.copy]]
            notes.insert(0, f"near copy of {self.images.path(finding.copy)} ({label})")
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
    images, support, findings = opened[0], classifier._support, []
    assert support
    keys, copies = support.keys, _copies(images, support, classifier._examples.directions)
    if not (doubts := doubts_of(_in_folds(classifier, support, copies))):
        raise InputError(
            "No image can be judged by the others: most classes need two images of different "
            "things. Add some."
        )
    for row, key in enumerate(keys):
        margin, suggested = doubts.get(key, (None, ""))
        apart = [other for other in copies[row] if keys[other][0] != key[0]]
        copy = min(apart or copies[row], default=None)
        findings.append(Finding(row, key[0], suggested, margin, copy, bool(apart)))
    # One of two copies in two classes is wrong for certain.
    findings.sort(key=lambda each: (not each.is_in_two_classes, each.margin or 0))
    return Audit(images, findings)


def _in_folds(classifier: Classifier, support: Support, copies: dict[int, set[int]]) -> Built:
    """A copy in another class is held out with its twin, or each would accuse the other."""
    digests, ties = [digest for _, digest in support.keys], dict(support.ties)
    for row, others in copies.items():
        ties[digests[row]] = [*ties.get(digests[row], ()), *(digests[other] for other in others)]
    job, words = job_of(classifier, []), classifier.details["names"]
    names = words and read_names(classifier.classes, words, support.names, None)
    return build(start_of(classifier, job), None, replace(support, ties=ties), job, _FOLDS, names)


def _copies(images: ImageSet, support: Support, directions: Tensor) -> dict[int, set[int]]:
    """From a row to those of its near copies."""
    sets = defaultdict(list)
    for row, (_, digest) in enumerate(support.keys):
        sets[support.first_copy(digest)].append(row)
    pairs = [(rows[0], other) for rows in sets.values() for other in rows[1:]]
    pairs += copies_across_classes(*maps_and_outlines(images), support.labels, _nearest(directions))
    copies = defaultdict[int, set[int]](set)
    for first, second in pairs:
        copies[first].add(second)
        copies[second].add(first)
    return copies


def _nearest(directions: Tensor) -> Iterator[Tensor]:
    for some in directions.split(_ROWS_AT_ONCE):
        yield from (some @ directions.T).topk(min(1 + _NEIGHBOURS, len(directions))).indices
