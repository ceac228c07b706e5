"""From the names of classes, as folders and tables spell them, to texts for a text tower."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reap_ray.config.target_stage import NAME
from reap_ray.data.class_names import class_key, known_spellings

# The mean of several phrases is steadier than any one of them.
_GENERAL = ("{}", "a photo of a {}.", "this is a photo of {}.", "an image of {}")
_FEWEST_TO_RECOGNISE = 5
_BENCHMARKS = {
    "a chest x-ray showing {}": {
        "Atelectasis": "atelectasis",
        "Cardiomegaly": "cardiomegaly",
        "Effusion": "pleural effusion",
        "Infiltration": "lung infiltration",
        "Mass": "a lung mass",
        "Nodule": "a lung nodule",
        "Pneumothorax": "pneumothorax",
    },
    "a dermoscopy image of {}": {
        "AKIEC": "actinic keratosis",
        "BCC": "basal cell carcinoma",
        "BKL": "benign keratosis",
        "DF": "dermatofibroma",
        "MEL": "melanoma",
        "NV": "a melanocytic nevus",
        "VASC": "a vascular lesion",
    },
    "a satellite image of {}": {
        "AnnualCrop": "annual crop land",
        "Forest": "forest",
        "HerbaceousVegetation": "brushland or shrubland",
        "Highway": "a highway or road",
        "Industrial": "industrial buildings",
        "Pasture": "pasture land",
        "PermanentCrop": "permanent crop land",
        "Residential": "residential buildings",
        "River": "a river",
        "SeaLake": "a sea or lake",
    },
}
_PLANT_AND_DISEASE = "___"  # as CropDiseases joins them


class Prompts(NamedTuple):
    by_class: list[tuple[str, ...]]
    """The texts whose mean stands for each."""
    about: str | None
    """The phrase that they share, unless they are general ones."""
    descriptions: dict[str, str]
    """Of the classes that are not read by their own names."""


def prompts_of(
    classes: Sequence[str], about: str | None = None, descriptions: Mapping[str, str] | None = None
) -> Prompts:
    """A benchmark target is known by its classes, and has its own words and phrase."""
    described, usual = _benchmark_words(classes) or ({}, None)
    described, about = described | dict(descriptions or {}), about or usual
    spelling = known_spellings(described, classes)
    words = _spelt_out(classes) | {own: described[written] for written, own in spelling.items()}
    phrases = [about] if about else _GENERAL
    # The towers have seen only lower case.
    by_class = [tuple(each.replace(NAME, words[c]).lower() for each in phrases) for c in classes]
    return Prompts(by_class, about, described)


def _spelt_out(classes: Sequence[str]) -> dict[str, str]:
    """Without the numbers that only order them, as in `001.Black_footed_Albatross`."""
    bare = [re.sub(r"^\d+[._](?=\s*[^\W\d_]{3})", "", name) for name in classes]
    is_numbered = len(set(bare)) == len(bare) and set(bare).isdisjoint(classes)
    return dict(zip(classes, map(_as_words, bare if is_numbered else classes), strict=True))


def _as_words(name: str) -> str:
    spaced = re.sub(r"_|(?<=\w\w)-(?=\w)|(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)
    return " ".join(spaced.split()) or name


def _benchmark_words(classes: Sequence[str]) -> tuple[dict[str, str], str] | None:
    if len(classes) < _FEWEST_TO_RECOGNISE:
        return None
    for about, words in _BENCHMARKS.items():
        by_key = {class_key(name.lower()): word for name, word in words.items()}
        if all(class_key(name.lower()) in by_key for name in classes):
            return {name: by_key[class_key(name.lower())] for name in classes}, about
    if all(_PLANT_AND_DISEASE in name for name in classes) and any(
        name.endswith(f"{_PLANT_AND_DISEASE}healthy") for name in classes
    ):
        return {name: _leaf(name) for name in classes}, "a photo of {}"
    return None


def _leaf(name: str) -> str:
    plant, state = map(_as_words, name.lower().split(_PLANT_AND_DISEASE, 1))
    plant = " ".join(reversed(re.sub(r" ?\(.*\)", "", plant).split(", ")))
    if state == "healthy":
        return f"a healthy {plant} leaf"
    article = "an" if plant.startswith(tuple("aeiou")) else "a"
    return f"{article} {plant} leaf with {state.removeprefix(f'{plant} ')}"
