"""A saved classifier as an MLflow model that needs no copy of reap_ray but its own."""

import os
import warnings
from collections.abc import Mapping
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from reap_ray.classifier.classifier import FILES, Classifier
from reap_ray.classifier.details import Details
from reap_ray.classifier.exporting.onnx_export import NotExportableError
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.common.scratch import scratch_folder
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.runs.provenance import PACKAGE
from reap_ray.tracking import pyfunc
from reap_ray.tracking.store import Store

_TO_DECODE = (
    "imagecodecs mlflow numpy pandas pillow pillow-heif pyarrow pydantic pydicom tenacity tifffile"
)
_TO_RUN_ONNX = "onnxruntime"
_TO_RUN_TORCH = "charset-normalizer ruamel.yaml safetensors timm torch torchvision"


def log_classifier(
    folder: str | os.PathLike[str], *, settings: Mapping[str, Any] | None = None
) -> str:
    """Log a saved classifier in a run of its own, with no pickle, and return the model's URI.

    `settings` takes the job keys `storage`, `tracking.uri` and `tracking.experiment`.
    """
    location, store = Location.of(folder), Store.of(with_values(Job(), settings or {}))
    classifier = Classifier.load(location)
    _, experiment = store.open()
    with scratch_folder() as scratch:
        data = scratch / "classifier"
        for name in FILES:
            Location.of(data / name).write_bytes((location / name).read_bytes())
        try:
            classifier.export_onnx(data / pyfunc.ONNX_FILE)
        except NotExportableError as error:
            log.warning(f"{error} The logged model will run on torch, so install that to serve it.")
        return _log(data, classifier.details, store, experiment, location.name)


def _log(data: Path, details: Details, store: Store, experiment: str, name: str) -> str:
    import mlflow  # only now: importing it sets variables, unless the store has set them
    from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import Map

    # Text and not `binary`, for which one string that is no base64 would fail a whole request.
    # The column has no name, since MLflow would otherwise refuse a plain list.
    signature = mlflow.models.ModelSignature(
        Schema([ColSpec("string")]),
        Schema(
            [
                ColSpec("string", "label"),
                ColSpec("double", "confidence"),
                ColSpec(Map(DataType.double), "probabilities", required=False),
                ColSpec("string", "error", required=False),
            ]
        ),
        ParamSchema([ParamSpec(name, "boolean", False) for name in ("unknown", "probabilities")]),
    )
    engine = _TO_RUN_ONNX if (data / pyfunc.ONNX_FILE).exists() else _TO_RUN_TORCH
    mlflow.set_tracking_uri(store.uri)
    with mlflow.start_run(experiment_id=experiment, run_name=name), warnings.catch_warnings():
        # MLflow would try an example by putting the carried code first on this process's path.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        params = ("weights", "setting", "head", "readout", "views")
        mlflow.log_params({key: value for key, value in details.items() if key in params})
        mlflow.set_tag("reap.names_used", "true" if details["names"] else "false")
        if details["held_out"]:
            mlflow.log_metric("held_out_accuracy", details["held_out"]["accuracy"])
        logged = mlflow.pyfunc.log_model(
            name="classifier",
            loader_module=pyfunc.__name__,
            data_path=str(data),
            code_paths=[str(PACKAGE)],
            signature=signature,
            pip_requirements=_pinned(f"{_TO_DECODE} {engine}"),
        )
    return str(logged.model_uri)


def _pinned(names: str) -> list[str]:
    """Those that are installed, less any local part, such as `+cpu`, which no index has."""
    versions = {name: each.version for name in names.split() for each in distributions(name=name)}
    return [f"{name}=={version.partition('+')[0]}" for name, version in sorted(versions.items())]
