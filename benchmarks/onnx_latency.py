"""The default classifier on a ViT-S/16, in torch and exported, from decoded photos to answers."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.fixtures import vit_small, write_photos
from benchmarks.timing import Options, Result, compare
from reap_ray import adapt
from reap_ray.classifier.exporting.onnx_classifier import OnnxClassifier

_IMAGES = 16


def run(options: Options) -> list[Result]:
    """On the CPU, whatever the device."""
    with tempfile.TemporaryDirectory() as scratch:
        weights, file = Path(scratch, "vit.safetensors"), Path(scratch, "model.onnx")
        weights.write_bytes(vit_small().to_bytes())
        photos = write_photos(Path(scratch, "photos"), 4, _IMAGES // 4)
        classifier = adapt(photos, weights, settings={"scaling.device": "cpu"})
        classifier.export_onnx(file)
        exported = OnnxClassifier(str(file), torch.get_num_threads())
        images = [Image.open(path).convert("RGB") for path in sorted(photos.glob("*/*"))]
    results = []
    for size in (1, _IMAGES):
        batches = [images[start : start + size] for start in range(0, _IMAGES, size)]
        cases = {
            "torch": lambda batches=batches: [classifier.predict(each) for each in batches],
            "onnx": lambda batches=batches: [exported.outputs(np.stack(each)) for each in batches],
        }
        results += [
            {"batch": size, "ms_per_image": 1000 * row["seconds"] / _IMAGES, **row}
            for row in compare(cases, Options("cpu", options.rounds))
        ]
    return results
