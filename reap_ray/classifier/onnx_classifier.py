"""An exported classifier, run by onnxruntime. A served model imports this, and has no torch."""

import json
import os
from collections.abc import Iterable, Iterator

import numpy as np

from reap_ray.classifier.image_sources import ImageSource, read_image
from reap_ray.common.errors import InputError
from reap_ray.runs.data_summary import PixelMapping

INPUT = "image"
OUTPUTS = ["probabilities", "unknown"]


class OnnxClassifier:
    def __init__(self, file: str | bytes) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import
        import onnxruntime

        self._session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.classes: list[str] = json.loads(metadata["classes"])
        self._pixels = PixelMapping.from_stored(json.loads(metadata["pixels"]))

    def outputs(self, images: np.ndarray) -> list[np.ndarray]:
        """Of uint8 [batch, height, width, 3]."""
        return list(self._session.run(None, {INPUT: images}))

    def stream(
        self, images: Iterable[ImageSource]
    ) -> Iterator[tuple[ImageSource, tuple[str, float] | InputError]]:
        """As `Classifier.stream`. Images go one by one, since a batch has one size."""
        for source in images:
            try:
                image = read_image(source, self._pixels)
            except InputError as error:
                yield source, error
                continue
            probabilities = self.outputs(np.asarray(image)[None])[0][0]
            yield source, (self.classes[probabilities.argmax()], float(probabilities.max()))
