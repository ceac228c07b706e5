"""Which MLflow store a job uses, and opening it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from reap_ray.common.errors import InputError, first_line
from reap_ray.common.location import Location, is_uri
from reap_ray.common.scratch import scratch_folder
from reap_ray.common.text import redact
from reap_ray.config.schema import Job
from reap_ray.config.source_stage import BackboneConfig
from reap_ray.runs.folder import RunFolder
from reap_ray.tracking import sqlite
from reap_ray.tracking.environment import configure_mlflow

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from reap_ray.backbones.backbone import Backbone

BACKBONE_ARTIFACT = "backbone"
FOLDER_TAG = "reap.folder"
ID_TAG = "reap.id"
PARENT_TAG = "mlflow.parentRunId"


class TrackerDownError(InputError):
    pass


@dataclass(frozen=True)
class Store:
    uri: str
    experiment: str
    storage: Location

    @classmethod
    def of(cls, job: Job) -> "Store":
        storage = Location.of(job.storage)
        uri = job.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")
        if not uri and not storage.is_local:
            raise InputError(
                f"The storage {storage} is a URI, so it needs a tracking server. "
                "Set tracking.uri or MLFLOW_TRACKING_URI."
            )
        uri = uri or sqlite.uri_of(storage / "mlflow.db")
        if uri.startswith("file:") or not (is_uri(uri) or uri == "databricks"):
            raise InputError(
                f"tracking.uri={uri} is not a tracker. Use http://HOST:PORT or sqlite:///FILE."
            )
        if uri.startswith(sqlite.PREFIX):
            uri = sqlite.uri_of(sqlite.file_of(uri)) + "".join(uri.partition("?")[1:])
        return cls(uri, job.tracking.experiment, storage)

    def __str__(self) -> str:
        return redact(self.uri)

    @property
    def sqlite_file(self) -> Location | None:
        return sqlite.file_of(self.uri) if self.uri.startswith(sqlite.PREFIX) else None

    @property
    def is_databricks(self) -> bool:
        return self.uri.startswith("databricks")

    @property
    def is_server(self) -> bool:
        return self.uri.startswith("http") or self.is_databricks

    def check(self) -> None:
        """Raise what `open` would. A sound file needs no MLflow, which takes seconds to start."""
        file = self.sqlite_file
        if file is None or not sqlite.can_take(file, self.experiment):
            self.open()

    def open(self) -> tuple["MlflowClient", str]:
        """A client and the experiment's id; both are created if need be."""
        with self.connected() as client:
            return client, self._experiment_id(client)

    @contextmanager
    def connected(self) -> Iterator["MlflowClient"]:
        """Whatever the tracker raises inside the block becomes a TrackerDownError."""
        configure_mlflow()
        from mlflow import MlflowClient

        try:
            with self._first_open_lock():
                if self.sqlite_file and not self.sqlite_file.exists():
                    sqlite.create(self.sqlite_file)
                client = MlflowClient(self.uri)
                if self.sqlite_file and self.sqlite_file.exists():
                    sqlite.follow_move(self.sqlite_file)
                yield client
        except InputError:
            raise
        except Exception as error:  # MLflow's, SQLAlchemy's or a database driver's
            raise TrackerDownError(
                f"Cannot reach the tracker {self}: {redact(first_line(error))}\n" + self._remedy
            ) from None

    @property
    def _remedy(self) -> str:
        if self.sqlite_file and self.sqlite_file.exists():
            return f"If {self.sqlite_file} is damaged, move it away: each job that runs refills it."
        return "Start it, or correct tracking.uri or MLFLOW_TRACKING_URI."

    def _first_open_lock(self) -> AbstractContextManager:
        """Processes that open a new SQLite file together race on its migration."""
        if self.sqlite_file is None:
            return nullcontext()
        Path(self.sqlite_file.parent.path).mkdir(parents=True, exist_ok=True)
        return FileLock((self.sqlite_file.parent / f".{self.sqlite_file.name}.lock").path)

    def _experiment_id(self, client: "MlflowClient") -> str:
        from mlflow.exceptions import MlflowException

        found = client.get_experiment_by_name(self.experiment)
        if found is None:
            # Without a server, artifacts would land under the working directory.
            home = self.sqlite_file.parent if self.sqlite_file else self.storage
            artifacts = None if self.is_server else sqlite.artifacts_uri(home)
            kind = {"mlflow.experimentKind": "custom_model_development"}
            try:
                return str(client.create_experiment(self.experiment, artifacts, tags=kind))
            except MlflowException:  # another job may just have created it
                if (found := client.get_experiment_by_name(self.experiment)) is None:
                    raise
        if found.lifecycle_stage != "active":
            raise InputError(
                f"The MLflow experiment '{self.experiment}' is deleted. Restore it, or set "
                "another tracking.experiment."
            )
        return str(found.experiment_id)


def load_any_backbone(config: BackboneConfig, job: Job) -> "Backbone":
    """`load_backbone`, which here also takes `runs:/ID` from the job's tracker."""
    from reap_ray.backbones.weights.sources import load_backbone  # `reap ui` needs no torch

    if not config.weights.startswith("runs:/"):
        return load_backbone(config)
    store = Store.of(job)
    run_id = config.weights.removeprefix("runs:/").strip("/").split("/")[0]
    client, _ = store.open()
    from mlflow.exceptions import MlflowException

    with scratch_folder() as scratch:
        try:
            tags = client.get_run(run_id).data.tags
            if PARENT_TAG in tags and not client.list_artifacts(run_id, BACKBONE_ARTIFACT):
                folder = _folder_of_trial(tags, store.storage)
            else:
                folder = client.download_artifacts(run_id, BACKBONE_ARTIFACT, str(scratch))
        except (MlflowException, OSError) as error:
            raise InputError(
                f"{store} has no weights for {config.weights}: {first_line(error)}\n"
                "Give the id of a finished source run, and the tracker that holds it."
            ) from None
        backbone = load_backbone(config.model_copy(update={"weights": folder}))
    return replace(backbone, origin=backbone.origin.updated(weights=config.weights))


def _folder_of_trial(tags: dict[str, str], storage: Location) -> str:
    """The tracker has no copy of a trial's weights, and its sweep may have been moved since."""
    name = tags[FOLDER_TAG].rpartition("/")[2]
    in_storage = {str(t): t.uri for t in (each / "trials" / name for each in storage.subfolders())}
    # The recorded folder comes first, since a copy of the sweep has the same ids.
    for folder in (in_storage.pop(tags[FOLDER_TAG], tags[FOLDER_TAG]), *in_storage.values()):
        with suppress(InputError):
            if RunFolder(Location.of(folder)).description.id == tags[ID_TAG]:
                return folder
    raise FileNotFoundError(
        f"they lay in {tags[FOLDER_TAG]}. Set storage to where that sweep is now."
    )
