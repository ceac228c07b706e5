"""How often an exported classifier agrees with `predict`, on images outside its support.

python -m benchmarks.study.onnx_agreement SET... [--precision bfloat16]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from reap_ray import adapt, open_images
from reap_ray.classifier.exporting.onnx_classifier import OnnxClassifier

SHOTS, QUERIES = 5, 200


def measure(path: str, precision: str, scratch: Path) -> str:
    images, rng = open_images(path), np.random.default_rng(0)
    by_class = (np.flatnonzero(images.labels == way) for way in range(len(images.classes)))
    support = np.concatenate([rng.choice(members, SHOTS, replace=False) for members in by_class])
    for index, image in zip(support, images.images(support.tolist()), strict=True):
        (folder := scratch / "support" / str(images.labels[index])).mkdir(
            parents=True, exist_ok=True
        )
        image.save(folder / f"{index}.png")
    settings = {"backbone.image_size": 112, "eval.precision": precision}
    classifier = adapt(scratch / "support", "facebook/dinov2-small", settings=settings)
    classifier.export_onnx(scratch / "model.onnx")
    exported = OnnxClassifier(str(scratch / "model.onnx"))

    rest = rng.permutation(np.setdiff1d(np.arange(len(images)), support))[:QUERIES]
    queries = list(images.images(rest.tolist()))
    ours = classifier.probabilities(queries)
    theirs = np.concatenate([exported.outputs(np.asarray(each)[None])[0] for each in queries])
    same = (ours.argmax(axis=1) == theirs.argmax(axis=1)).sum()
    return f"{same} of {len(queries)} labels; probabilities within {abs(ours - theirs).max():.4f}"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--precision", default="float32")
    arguments = parser.parse_args()
    for path in arguments.sets:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{path}: {measure(path, arguments.precision, Path(scratch))}", flush=True)


if __name__ == "__main__":
    main()
