"""The columns of a table of predictions."""

from dataclasses import dataclass

from reap_ray.classifier.classifier import Classifier, Reading, check_min_confidence
from reap_ray.common.progress import log


@dataclass(frozen=True)
class Columns:
    classifier: Classifier
    top: int = 1
    probabilities: bool = False
    unknown: bool = False
    min_confidence: float = 0

    def check(self) -> None:
        """Before any image is read."""
        check_min_confidence(self.min_confidence)
        if self.unknown:
            self.classifier.require_boundary()
        leans_on_them = self.top > 1 or self.probabilities or self.min_confidence
        if leans_on_them and not self.classifier.details["calibrated"]:
            log.warning(
                "These probabilities are not calibrated on held-out images. Run `reap adapt` "
                "again, with two images or more of each class."
            )

    def types(self) -> dict[str, type]:
        """Each column's name, and `str` or `float`."""
        classes = self.classifier.classes
        types: dict[str, type] = {"label": str, "confidence": float}
        for rank in range(2, min(self.top, len(classes)) + 1):
            types |= {f"label_{rank}": str, f"confidence_{rank}": float}
        if self.unknown:
            types["nearest"] = str
        return types | {f"p_{name}": float for name in classes if self.probabilities}

    def values(self, reading: Reading) -> list[str | float]:
        best, *others = self.classifier.ranked(reading, self.top)
        shown = self.classifier.prediction(reading, self.unknown, self.min_confidence)
        return [
            *shown,
            *(value for other in others for value in other),
            *([best.label] if self.unknown else []),
            *(reading.probabilities.tolist() if self.probabilities else []),
        ]
