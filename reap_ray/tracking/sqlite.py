"""The tracker that is a file: its URI, and keeping it right when its folder moves."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from reap_ray.common.location import Location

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
