"""A whole classifier, from pixels of any size to probabilities, as one ONNX file."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from reap_ray import __version__
from reap_ray.classifier.exporting.onnx_classifier import INPUT, OUTPUTS, Metadata, OnnxClassifier
from reap_ray.classifier.model import Model
from reap_ray.common.errors import InputError, first_line
from reap_ray.common.guard import OutputFile
from reap_ray.common.progress import log
from reap_ray.config.benchmark import RESIZE_FACTOR
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.views import View, squares_of, stack_views

if TYPE_CHECKING:
    import onnx

_OPSET = 18  # the first whose Resize antialiases
_MOST_WEIGHT_BYTES = 2_000_000_000  # protobuf stops at 2 GiB
_TOLERANCE = 0.05  # of a probability; resized pixels may differ from Pillow's by one level
_TURNS = {
    None: lambda square: square,
    Image.Transpose.FLIP_LEFT_RIGHT: lambda square: square.flip(3),
    Image.Transpose.ROTATE_90: lambda square: square.mT.flip(2),
    Image.Transpose.ROTATE_180: lambda square: square.flip(2, 3),
    Image.Transpose.ROTATE_270: lambda square: square.mT.flip(3),
}


class NotExportableError(InputError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"This classifier cannot be written as ONNX: {reason}.")


def write_onnx(model: Model, described: Metadata, file: OutputFile) -> None:
    file.write(_checked_onnx(model, described))
    if options := described.pixels.as_options():
        log.info(
            f"This classifier reads files with {options}. Its ONNX model takes 8-bit RGB, so "
            "whoever calls that must do the same first. An MLflow model does it by itself."
        )


def _checked_onnx(model: Model, described: Metadata) -> bytes:
    """Only a file that has given the model's own answers in onnxruntime."""
    own = model.featurizer
    exact = own.config.model_copy(update={"precision": "float32"})
    model = replace(model, featurizer=Featurizer(own.encoder, exact, own.registers))
    size = sum(tensor.nbytes for tensor in own.state_dict().values())
    if size > _MOST_WEIGHT_BYTES:
        raise NotExportableError(f"its backbone takes {size / 1e9:.1f} GB, and a file holds 2 GB")
    log.info("Converting the classifier to ONNX, and checking it against torch")
    probes = _probes()
    # Before tracing, so that any constant that the readout caches is a real tensor.
    expected = _answers(model, probes)
    try:
        proto = _traced(model)
        for key, value in (described.stored() | {"reap_ray": __version__}).items():
            proto.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
        content: bytes = proto.SerializeToString()
        found = OnnxClassifier(content).outputs(probes)[0]
    except Exception as error:  # torch's, onnxscript's or onnxruntime's
        raise NotExportableError(first_line(error.__cause__ or error).rstrip(".")) from error
    if not np.allclose(found, expected, rtol=0, atol=_TOLERANCE):
        raise NotExportableError("onnxruntime gives other probabilities than torch")
    return content


def _probes() -> np.ndarray:
    """Blurs of colour, of another count and size than the images that are traced."""
    coarse = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), dtype=np.uint8)
    return np.stack([np.asarray(Image.fromarray(each).resize((61, 47))) for each in coarse])


def _answers(model: Model, images: np.ndarray) -> np.ndarray:
    views, size = model.featurizer.views, model.featurizer.encoder.image_size
    squares = [squares_of(Image.fromarray(each), views, size) for each in images]
    return model.probabilities(model.featurizer(stack_views(squares)).values).cpu().numpy()


def _traced(model: Model) -> "onnx.ModelProto":
    example = torch.zeros(2, 37, 41, 3, dtype=torch.uint8, device=model.featurizer.encoder.device)
    axes = {axis: torch.export.Dim(name) for axis, name in enumerate(["batch", "height", "width"])}
    with _quiet(), torch.no_grad():
        # Left to itself, the ONNX exporter would settle for a fixed batch size if it had to.
        graph = torch.export.export(_Graph(model).eval(), (example,), dynamic_shapes=[axes])
        program = torch.onnx.export(
            graph,
            input_names=[INPUT],
            output_names=OUTPUTS[: len(graph.graph_signature.user_outputs)],
            dynamic_shapes=[axes],
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for part in (proto.graph, *proto.graph.node):  # stack traces, with this machine's paths
        part.ClearField("metadata_props")
    return proto


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and of operators that the model does not use."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


class _Graph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.featurizer, self._model = model.featurizer, model

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """From uint8 [batch, height, width, 3]."""
        model, views, size = self._model, self.featurizer.views, self.featurizer.encoder.image_size
        # The views go through as one batch, so that the file holds the backbone once.
        squares = torch.cat([_square(image, view, size) for view in views])
        features = self.featurizer([squares]).values.unflatten(0, (len(views), -1)).mean(dim=0)
        unknown = [model.is_unknown(features)] if model.boundary else []
        return (model.probabilities(features), *unknown)


def _square(image: Tensor, view: View, size: int) -> Tensor:
    """`View.of` for a batch: uint8 [batch, 3, size, size]."""
    side = size if view.whole else int(RESIZE_FACTOR * size)
    margin = round((side - size) / 2)
    resized = torch.onnx.ops.symbolic(
        "Resize",
        [image, None, None, torch.tensor([side, side])],
        {"mode": "linear", "antialias": 1, "exclude_outside": 1, "axes": [1, 2]},  # as Pillow
        dtype=torch.uint8,
        shape=[image.shape[0], side, side, 3],
        version=_OPSET,
    )
    crop = resized[:, margin : margin + size, margin : margin + size]
    return _TURNS[view.transpose](crop.permute(0, 3, 1, 2))
