"""A saved classifier as an MLflow model. Logged models name this module, so it must not move."""

import base64
import binascii
from pathlib import Path
from typing import Any

import pandas as pd

from reap_ray import __version__
from reap_ray.classifier.classifier import Classifier
from reap_ray.tracking.store import Store

_SHORTEST_ENCODED_IMAGE = 64


class _Model:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """A list, or a table's first column, of paths, encoded files or base64 text."""
        is_table = isinstance(model_input, pd.DataFrame | dict)
        images = pd.DataFrame(model_input).iloc[:, 0] if is_table else model_input
        images = [images] if isinstance(images, str | bytes) else images
        predictions = self._classifier.predict([_decoded(image) for image in images])
        return pd.DataFrame(predictions, columns=["label", "confidence"])


def _decoded(image: Any) -> Any:
    """Model servers send files as base64, which unlike an image's path never holds a dot."""
    if isinstance(image, str) and len(image) >= _SHORTEST_ENCODED_IMAGE and "." not in image:
        try:
            return base64.b64decode("".join(image.split()), validate=True)
        except binascii.Error:
            return image
    return image


def _load_pyfunc(folder: str) -> _Model:
    return _Model(Classifier.load(folder))


def log_classifier(folder: Path, store: Store) -> str:
    """Log it in a run of its own, with no pickle, and return the model's URI."""
    details = Classifier.load(folder).details
    _, experiment = store.open()
    import mlflow  # only now: importing it sets variables, unless the store has set them

    mlflow.set_tracking_uri(store.uri)
    with mlflow.start_run(experiment_id=experiment, run_name=folder.name):
        names = ("weights", "setting", "head", "readout", "views")
        mlflow.log_params({name: value for name, value in details.items() if name in names})
        if details["held_out"]:
            mlflow.log_metric("held_out_accuracy", details["held_out"]["accuracy"])
        logged = mlflow.pyfunc.log_model(
            name="classifier",
            loader_module=__name__,
            data_path=str(folder),
            pip_requirements=[f"reap-ray>={__version__}"],
        )
    return str(logged.model_uri)
