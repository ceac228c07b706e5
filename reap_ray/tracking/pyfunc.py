"""What MLflow loads. Logged models name this module, so it must not move.

A model carries this code and runs it where torch may be absent, so torch is imported last.
"""

import base64
import csv
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import IO, Any, Protocol

import pandas as pd

from reap_ray.classifier.exporting.onnx_classifier import Answer, OnnxClassifier
from reap_ray.common.errors import InputError
from reap_ray.data.memory.sources import ImageSource

ONNX_FILE = "classifier.onnx"
# MLflow's server sets the first two, Databricks the third, and a user's own server the last.
_SET_BY_SERVERS = (
    "__pyfunc_model_path__",
    "_MLFLOW_IS_IN_SERVING_ENVIRONMENT",
    "IS_IN_DB_MODEL_SERVING_ENV",
    "REAP_SERVING",
)
_SHORTEST_ENCODED_IMAGE = 64
_NOT_A_FILE = "not base64 text; send the bytes of an image file, and not its path or address"


class _Labeller(Protocol):
    def stream(
        self, images: Iterable[ImageSource], *, unknown: bool = False
    ) -> Iterator[tuple[ImageSource, Answer | InputError]]: ...


class _Model:
    def __init__(self, labeller: _Labeller) -> None:
        self._labeller = labeller

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """A list, or a table's first column, of encoded files or base64 text.

        A caller in this process may also give paths.
        """
        answer = self._answer_client if _is_served() else self._answer_caller
        asked = params or {}
        table = answer(_listed(model_input), bool(asked.get("unknown")))
        return table if asked.get("probabilities") else table.drop(columns="probabilities")

    def _answer_client(self, images: list[Any], unknown: bool) -> pd.DataFrame:
        """Only bytes reach the classifier, and a bad image spoils only its own row."""
        files = [_encoded_file(image) for image in images]
        outcomes = self._labeller.stream((f for f in files if f is not None), unknown=unknown)
        rows: list[tuple[object, ...]] = []
        for file in files:
            outcome = InputError(_NOT_A_FILE) if file is None else next(outcomes)[1]
            if isinstance(outcome, InputError):
                rows.append((None, None, None, str(outcome)))
            else:
                rows.append((*outcome, None))
        # As objects, since JSON has a null but no NaN.
        return pd.DataFrame(rows, columns=[*Answer._fields, "error"], dtype=object)

    def _answer_caller(self, images: list[Any], unknown: bool) -> pd.DataFrame:
        rows = []
        for source, outcome in self._labeller.stream(map(_file_or_path, images), unknown=unknown):
            if isinstance(outcome, InputError):
                name = source if isinstance(source, str | os.PathLike) else "an image"
                raise InputError(f"Cannot read {name}: {outcome}.")
            rows.append(outcome)
        return pd.DataFrame(rows, columns=Answer._fields)


def _is_served() -> bool:
    return any(os.environ.get(name) for name in _SET_BY_SERVERS)


def _listed(model_input: Any) -> list[Any]:
    if isinstance(model_input, pd.DataFrame | dict):
        # MLflow puts all the texts of {"image": [...]} into one cell.
        return list(pd.DataFrame(model_input).iloc[:, 0].explode())
    return [model_input] if isinstance(model_input, str | bytes) else list(model_input)


def _encoded_file(image: Any) -> bytes | None:
    if not isinstance(image, str):
        return image if isinstance(image, bytes) else None
    try:
        return base64.b64decode("".join(image.split()), validate=True)
    except ValueError:
        return None


def _file_or_path(image: Any) -> Any:
    """Unlike an image's path, base64 never holds a dot."""
    is_long_text = isinstance(image, str) and len(image) >= _SHORTEST_ENCODED_IMAGE
    return (_encoded_file(image) or image) if is_long_text else image


def _read_csv(csv_input: IO[str], schema: object = None) -> pd.DataFrame:
    """A row for each line. The first is a header only if it is too short to be an image."""
    rows = list(csv.reader(csv_input))
    has_header = rows and rows[0] and len(rows[0][0]) < _SHORTEST_ENCODED_IMAGE
    cells = ["".join(row[:1]).removeprefix("\N{BYTE ORDER MARK}") for row in rows]
    return pd.DataFrame({"image": cells[1:] if has_header else cells}, dtype=object)


def _take_over_csv() -> None:
    """MLflow's server drops blank rows and the first one, before a model can see them."""
    if server := sys.modules.get("mlflow.pyfunc.scoring_server"):
        csv.field_size_limit(sys.maxsize)
        server.parse_csv_input = _read_csv  # type: ignore[attr-defined]


def _load_pyfunc(folder: str) -> _Model:
    """A program that has reap_ray gets exactly the answers of `Classifier`."""
    if _is_served():
        _take_over_csv()
    onnx_file = Path(folder, ONNX_FILE)
    if onnx_file.exists() and (_is_served() or not any(distributions(name="reap-ray"))):
        return _Model(OnnxClassifier(str(onnx_file)))
    from reap_ray.classifier.classifier import Classifier

    return _Model(Classifier.load(folder))
