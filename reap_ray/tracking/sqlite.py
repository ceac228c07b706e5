"""The tracker that is a file: its URI, and keeping it right when its folder moves."""

import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote

from reap_ray.common.location import Location
from reap_ray.common.scratch import scratch_folder

PREFIX = "sqlite:///"
ARTIFACTS = "mlflow-artifacts"
# MLflow stores these as absolute paths, and has no call that changes them.
_PLACES = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}


def uri_of(file: Location) -> str:
    return PREFIX + file.path.replace("%", "%25").replace("?", "%3F")


def file_of(uri: str) -> Location:
    return Location.of(unquote(uri.removeprefix(PREFIX).partition("?")[0]))


def artifacts_uri(home: Location) -> str:
    return Path(home.path, ARTIFACTS).as_uri() if home.is_local else str(home / ARTIFACTS)


def can_take(file: Location, experiment: str) -> bool:
    """Whether the file can be made, or else is a tracker in which the experiment is active."""
    if not file.exists():
        return os.access(file.parent.path, os.W_OK)
    query = "SELECT lifecycle_stage FROM experiments WHERE name = ?"
    with suppress(sqlite3.Error), closing(sqlite3.connect(file.path, timeout=60)) as database:
        return database.execute(query, [experiment]).fetchall() == [("active",)]
    return False


def create(file: Location) -> None:
    """Whole or not at all: MLflow cannot open a file whose making was cut short."""
    from mlflow import MlflowClient

    final = Path(file.path).resolve()
    with scratch_folder(Path(tempfile.mkdtemp(prefix=".tracker-", dir=final.parent))) as scratch:
        draft = scratch / final.name
        MlflowClient(uri_of(Location.of(draft))).search_experiments(max_results=1)
        draft.replace(final)


def follow_move(file: Location) -> None:
    """Point the tracker at the artifacts beside it, unless it was moved without them."""
    here = artifacts_uri(file.parent)
    with closing(sqlite3.connect(file.path, timeout=60)) as database, database:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for (earlier,) in database.execute(query, [f"%/{ARTIFACTS}"]).fetchall():
            folder = Path(unquote(earlier.removeprefix("file://")))
            is_left_behind = folder.exists() and not (file.parent / ARTIFACTS).exists()
            if earlier == here or not folder.is_absolute() or is_left_behind:
                continue
            for table, column in _PLACES.items():
                database.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"here": here, "old": earlier},
                )
