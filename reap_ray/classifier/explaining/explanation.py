"""`reap explain`: for each image, its heat map and the support images that weigh most."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from PIL import Image

from reap_ray.classifier.classifier import Classifier, Prediction, Reading
from reap_ray.classifier.examples import Example
from reap_ray.classifier.explaining.heat_map import HeatMap
from reap_ray.classifier.pages.rendering import Page, picture_uri
from reap_ray.common.errors import InputError
from reap_ray.common.progress import Progress, log
from reap_ray.data.memory.sources import ImageSource, read_image

PAGE = Page("explanations.html", "reap_ray explanation page")
MOST_IMAGES = 200
_MOST_FOR, _MOST_AGAINST = 3, 2
_SIDE = 448
_PENALTY_OF_MEANS = 1.0  # so large that ridge weighs images much as class means do


class Influence(NamedTuple):
    example: Example
    weight: float


@dataclass(frozen=True)
class Explanation:
    name: str
    picture: Image.Image
    ranked: list[Prediction]
    """The two likeliest classes."""
    heat: HeatMap
    for_it: list[Influence]
    against: list[Influence]
    """Of other classes."""

    def in_words(self) -> str:
        label, confidence = self.ranked[0]
        names = ", ".join(dict.fromkeys(each.example.name for each in self.for_it))
        answer = f"{self.name}: {label} at {confidence:.0%}"
        return f"{answer}; heaviest examples: {names}" if names else answer


def explain(
    classifier: Classifier, images: Sequence[tuple[str, ImageSource]]
) -> tuple[list[Explanation], list[str]]:
    """Of images with their names. The second result says which could not be read, and why."""
    read: list[tuple[str, ImageSource, Reading]] = []
    faults = []
    for (name, source), outcome in classifier.readings(images, lambda image: image[1]):
        if isinstance(outcome, InputError):
            faults.append(f"{name}: {outcome}")
        else:
            read.append((name, source, outcome))
    if not read:
        return [], faults
    embeddings = torch.stack([reading.embedding for *_, reading in read])
    weighted = classifier._examples.weighted(embeddings, _penalty(classifier))
    progress, explanations = Progress("Explaining", len(read)), []
    for (name, source, reading), weights in zip(read, weighted, strict=True):
        ranked, picture = classifier.ranked(reading, 2), _working_copy(classifier, source)
        heat = HeatMap.of(classifier, picture, classifier.classes.index(ranked[0].label))
        pulling = [Influence(*each) for each in weights if each[1] > 0]
        for_it = [each for each in pulling if each.example.label == ranked[0].label]
        against = [each for each in pulling if each.example.label != ranked[0].label]
        explanations.append(
            Explanation(name, picture, ranked, heat, for_it[:_MOST_FOR], against[:_MOST_AGAINST])
        )
        progress.advance()
    return explanations, faults


def _penalty(classifier: Classifier) -> float:
    return float(classifier.details["head_args"].get("penalty", _PENALTY_OF_MEANS))


def _working_copy(classifier: Classifier, source: ImageSource) -> Image.Image:
    """Small enough to copy for each window, and no smaller than the backbone's input."""
    image = read_image(source, classifier._pixels)
    needed = max(_SIDE, 2 * classifier._model.featurizer.encoder.image_size)
    return image.reduce(max(1, min(image.size) // needed))


def write_page(file: str, title: str, classifier: Classifier, found: list[Explanation]) -> None:
    examples = {each.example for one in found for each in (*one.for_it, *one.against)}
    pictures = {example: picture_uri(example.picture()) for example in examples}
    if None in pictures.values():
        log.warning("Some support images cannot be found. Name their place with --support.")
    shown = [
        (each, picture_uri(each.picture, _SIDE), picture_uri(each.heat.over(each.picture), _SIDE))
        for each in found
    ]
    PAGE.write(file, title, explanations=shown, pictures=pictures, details=classifier.details)
