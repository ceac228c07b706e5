"""Which MLflow run mirrors a folder, even after the folder was moved or copied."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.runs.folder import RunFolder
from reap_ray.tracking.store import FOLDER_TAG, ID_TAG, PARENT_TAG

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


def find_or_create(
    client: MlflowClient, experiment: str, run: RunFolder, parent: str | None
) -> str:
    """By the folder's own id, so that a create whose answer was lost makes no second run."""
    tags = {ID_TAG: run.description.id, FOLDER_TAG: str(run)}
    tags |= {PARENT_TAG: parent} if parent else {}
    tracked = _earlier_run(client, experiment, run) or client.create_run(
        experiment, tags=tags, run_name=run.location.name
    )
    run_id = str(tracked.info.run_id)
    for key, value in tags.items():
        if tracked.data.tags.get(key) != value:
            client.set_tag(run_id, key, value)
    if _recorded_id(run) != run_id:
        with suppress(OSError):
            run.write("tracking", {"experiment_id": experiment, "run_id": run_id})
    return run_id


def _recorded_id(run: RunFolder) -> str:
    with suppress(InputError):
        return str(run.read("tracking").get("run_id", ""))
    return ""


def _earlier_run(client: MlflowClient, experiment: str, run: RunFolder) -> Run | None:
    found = client.search_runs([experiment], f"tags.`{ID_TAG}` = '{run.description.id}'")
    if not found and _recorded_id(run).isalnum():  # a rebuilt run.json has a new id
        found = client.search_runs([experiment], f"attributes.run_id = '{_recorded_id(run)}'")
    here = [each for each in found if each.data.tags.get(FOLDER_TAG, str(run)) == str(run)]
    moved = (each for each in found if not _is_original_of(run, each.data.tags[FOLDER_TAG]))
    return here[0] if here else next(moved, None)


def _is_original_of(run: RunFolder, folder: str) -> bool:
    """Whether `folder` still holds the same run, which makes this one a copy."""
    scheme, _, path = folder.rpartition("://")
    if scheme and scheme != run.location.scheme:  # no credentials are at hand for it
        return False
    with suppress(InputError, OSError):
        location = replace(run.location, path=path) if scheme else Location.of(path)
        return RunFolder(location).description.id == run.description.id
    return False
