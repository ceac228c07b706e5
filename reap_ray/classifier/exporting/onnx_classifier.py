"""An exported classifier, run by onnxruntime. A served model imports this, and has no torch."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from reap_ray.common.errors import InputError
from reap_ray.common.record import Record
from reap_ray.data.memory.sources import ImageSource, read_image
from reap_ray.runs.data_summary import PixelMapping

INPUT = "image"
OUTPUTS = ["probabilities", "unknown"]


class Answer(NamedTuple):
    """What a served model says of an image."""

    label: str
    confidence: float
    probabilities: dict[str, float]


class Metadata(Record):
    """The file holds each as JSON."""

    classes: list[str]
    unknown: str
    """The label for an image that is like none of the classes."""
    pixels: PixelMapping


class OnnxClassifier:
    def __init__(self, file: str | bytes, threads: int = 0) -> None:
        """With 0 `threads`, onnxruntime takes every core."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        texts = self._session.get_modelmeta().custom_metadata_map
        self._described = Metadata(**{key: json.loads(texts[key]) for key in Metadata.model_fields})

    def outputs(self, images: np.ndarray) -> list[np.ndarray]:
        """Of uint8 [batch, height, width, 3]."""
        return list(self._session.run(None, {INPUT: images}))

    def stream(
        self, images: Iterable[ImageSource], *, unknown: bool = False
    ) -> Iterator[tuple[ImageSource, Answer | InputError]]:
        """As `Classifier.stream`. Images go one by one, since a batch has one size."""
        if unknown and len(self._session.get_outputs()) < len(OUTPUTS):
            raise InputError(
                "This classifier cannot tell unknown images. Make it again with `reap adapt`, "
                "from two images or more of a class."
            )
        for source in images:
            try:
                image = read_image(source, self._described.pixels)
            except InputError as error:
                yield source, error
                continue
            shares, *is_unknown = (each[0] for each in self.outputs(np.asarray(image)[None]))
            best = self._described.classes[shares.argmax()]
            label = self._described.unknown if unknown and is_unknown[0] else best
            by_class = dict(zip(self._described.classes, shares.tolist(), strict=True))
            yield source, Answer(label, float(shares.max()), by_class)
