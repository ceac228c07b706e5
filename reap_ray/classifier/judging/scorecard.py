"""How well a classifier does on labelled images."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from reap_ray.classifier.examples import Example
from reap_ray.classifier.judging.coverage import Cut, by_tenths, cuts_of, thresholds
from reap_ray.classifier.judging.intervals import balanced, wilson
from reap_ray.classifier.pages.rendering import Page, picture_uri
from reap_ray.classifier.support import keys_of
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log
from reap_ray.data.class_names import known_spellings
from reap_ray.data.image_set import ImageSet

_BINS = 10
_MOST_CLASSES_SHOWN, _MOST_MISTAKES_SHOWN = 30, 24
PAGE = Page("scorecard.html", "reap_ray score page")


@dataclass(frozen=True)
class ClassScore:
    images: int
    predicted: int
    precision: float | None
    """None if no image was given this label."""
    recall: float | None
    """None if the set has no image of this class."""
    recall_interval: list[float] | None


class Mistake(NamedTuple):
    position: int
    """In the set that was scored."""
    name: str
    truth: str
    label: str
    confidence: float


@dataclass(frozen=True, kw_only=True)
class Scorecard:
    """Shares are in percent, and intervals are 95% ones."""

    images: int
    accuracy: float
    interval: list[float]
    balanced_accuracy: float
    balanced_interval: list[float]
    calibration_error: float
    coverage: list[Cut]
    """The accuracy of the most confident tenth of the images, of two tenths, and so on."""
    thresholds: dict[int, Cut | None]
    """For 90, 95 and 99% right, the lowest confidence at which these images show it."""
    classes: dict[str, ClassScore]
    confusion: dict[str, dict[str, int]]
    """Images by true class and then by label, without the zeros."""
    other_classes: dict[str, int]
    """Images of classes that the classifier lacks. They count in no figure."""
    support_images: int | None
    """How many were left out for being in the support set; None if the classifier cannot tell."""
    accuracy_without_support: float | None
    warnings: list[str]
    mistakes: list[Mistake] = field(repr=False)
    """The most confident first."""
    _set: ImageSet = field(repr=False, compare=False)
    _nearest: Sequence[Example | None] = field(repr=False, compare=False)
    """By position."""

    def to_dict(self) -> dict[str, Any]:
        """What `reap score --json` prints."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return values | {
            "coverage": list(map(asdict, self.coverage)),
            "thresholds": {str(goal): cut and asdict(cut) for goal, cut in self.thresholds.items()},
            "classes": {name: asdict(each) for name, each in self.classes.items()},
        }

    def write_page(self, file: str | os.PathLike[str], title: str = "A classifier's score") -> None:
        """One HTML file, with the confusion matrix and pictures of the worst mistakes."""
        PAGE.write(file, title, **self._shown())

    def _repr_html_(self) -> str:
        return PAGE.fragment(**self._shown())

    def _shown(self) -> dict[str, Any]:
        worst, mistakes = [], self.mistakes[:_MOST_MISTAKES_SHOWN]
        pictures = self._set.images([mistake.position for mistake in mistakes])
        for mistake, picture in zip(mistakes, pictures, strict=True):
            nearest = self._nearest[mistake.position]
            beside = picture_uri(nearest.picture()) if nearest else None
            worst.append((mistake, picture_uri(picture), nearest, beside))
        return {"card": self, "shown": self._classes_of_matrix(), "worst": worst}

    def _classes_of_matrix(self) -> list[str]:
        """All of them, or else those of the commonest confusions."""
        if len(self.classes) <= _MOST_CLASSES_SHOWN:
            return list(self.classes)
        pairs = Counter((mistake.truth, mistake.label) for mistake in self.mistakes).most_common()
        names = dict.fromkeys(name for pair, _ in pairs for name in pair)
        return sorted(list(names)[:_MOST_CLASSES_SHOWN])


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten equal bins of confidence."""
    bins = np.minimum((confidences * _BINS).astype(int), _BINS - 1)
    return 100 * float(np.abs(np.bincount(bins, confidences - right)).sum()) / len(right)


@dataclass(frozen=True)
class Exam:
    """The images that a classifier can be scored on, and what was left out."""

    images: ImageSet
    classes: list[str]
    names: dict[str, str]
    """From the set's classes to the classifier's."""
    others: dict[str, int]
    left_out: int | None

    @classmethod
    def of(cls, everything: ImageSet, classes: list[str], seen: Collection[str] | None) -> "Exam":
        """`seen` holds the digests of the support images, if the classifier knows them."""
        if not (names := known_spellings(everything.classes, classes)):
            raise InputError(
                f"The images' classes ({name_some(everything.classes)}) and the classifier's "
                f"({name_some(classes)}) have no name in common. Rename the images' classes."
            )
        matched = everything.only_classes(list(names))
        images = matched.only_rows([digest not in (seen or ()) for _, digest in keys_of(matched)])
        if not len(images):
            raise InputError(
                "The classifier was made from every one of these images, so a score would mean "
                "nothing. Give images that it has not seen."
            )
        others = {name: count for name, count in everything.counts.items() if name not in names}
        left_out = None if seen is None else len(matched) - len(images)
        return cls(
            images, classes, {name: names[name] for name in images.classes}, others, left_out
        )

    @property
    def labels(self) -> np.ndarray:
        """Indices into the classifier's classes."""
        places = [self.classes.index(self.names[name]) for name in self.images.classes]
        return np.array(places)[self.images.labels]

    def warn(self) -> list[str]:
        """Of what the figures leave out."""
        warnings = _about_classes(self.names, self.others, self.classes)
        warnings += _about_overlap(self.left_out)
        for warning in warnings:
            log.warning(warning)
        return warnings

    def marked(
        self, predictions: Sequence[tuple[str, float]], nearest: Sequence[Example | None]
    ) -> Scorecard:
        """From a label, a confidence and the nearest support image for each of `images`."""
        files = self.images.table["name"].to_pylist()
        truths = [self.names[name] for name, _ in keys_of(self.images)]
        labels, confidences = zip(*predictions, strict=True)
        right = np.array([truth == label for truth, label in zip(truths, labels, strict=True)])
        confusion: dict[str, dict[str, int]] = {}
        for (truth, label), count in sorted(Counter(zip(truths, labels, strict=True)).items()):
            confusion.setdefault(truth, {})[label] = count
        even, worth = balanced(right, np.array(truths))
        wrong = sorted(np.flatnonzero(~right).tolist(), key=lambda n: -confidences[n])
        cuts = cuts_of(np.array(confidences), right)
        return Scorecard(
            images=len(right),
            accuracy=100 * float(right.mean()),
            interval=wilson(float(right.mean()), len(right)),
            balanced_accuracy=100 * even,
            balanced_interval=wilson(even, worth),
            calibration_error=calibration_error(np.array(confidences), right),
            coverage=by_tenths(cuts),
            thresholds=thresholds(cuts),
            classes=_class_scores(self.classes, confusion, Counter(labels)),
            confusion=confusion,
            other_classes=self.others,
            support_images=self.left_out,
            accuracy_without_support=None if self.left_out is None else 100 * float(right.mean()),
            warnings=self.warn(),
            mistakes=[Mistake(n, files[n], truths[n], labels[n], confidences[n]) for n in wrong],
            _set=self.images,
            _nearest=nearest,
        )


def _class_scores(
    classes: list[str], confusion: dict[str, dict[str, int]], predicted: Counter[str]
) -> dict[str, ClassScore]:
    scores = {}
    for name in classes:
        row = confusion.get(name, {})
        images, right = sum(row.values()), row.get(name, 0)
        scores[name] = ClassScore(
            images=images,
            predicted=predicted[name],
            precision=100 * right / predicted[name] if predicted[name] else None,
            recall=100 * right / images if images else None,
            recall_interval=wilson(right / images, images) if images else None,
        )
    return scores


def _about_classes(names: dict[str, str], others: dict[str, int], classes: list[str]) -> list[str]:
    warnings, present = [], set(names.values())
    if renamed := [f"'{name}' as '{known}'" for name, known in names.items() if name != known]:
        warnings.append(f"Counting {name_some(renamed)}. If they differ, rename one.")
    if others:
        warnings.append(
            f"The classifier has no class {name_some(others)}, so {sum(others.values())} image(s) "
            "count in no figure. If it has them under other names, rename them."
        )
    if missing := [name for name in classes if name not in present]:
        warnings.append(
            f"There is no image of {name_some(missing)}, so the figures omit them. Add some."
        )
    return warnings


def _about_overlap(left_out: int | None) -> list[str]:
    if left_out is None:
        return ["This classifier keeps no record of its support images. Check that none is here."]
    if not left_out:
        return []
    return [f"{left_out} image(s) were in the support set, and count in no figure."]
