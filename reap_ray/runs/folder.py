"""`<storage>/<name>/`: everything that a job has done. The tracker only mirrors it."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from reap_ray.common.errors import DamagedFileError, InputError, check_format
from reap_ray.common.guard import OwnFiles, is_free
from reap_ray.common.location import Location, is_uri
from reap_ray.common.progress import Activity
from reap_ray.common.seal import SEAL, has_changed, write_seal
from reap_ray.common.text import redact
from reap_ray.config.loading import describe_invalid, validate_job
from reap_ray.config.recipe import job_text
from reap_ray.config.schema import Job
from reap_ray.config.yaml_text import parse_yaml
from reap_ray.migrations.runs import upgraded_description, upgraded_job
from reap_ray.runs.auto_precision import AutoPrecision
from reap_ray.runs.description import Description
from reap_ray.runs.results import Results
from reap_ray.runs.status import State, Status

FORMAT = 1
_REBUILD = "Run its job again, which rebuilds what it can."
# Not checkpoints or trials, which have checksums of their own, nor files that the user adds.
_SEALED = re.compile(
    r"(job|best)\.yaml|(run|status|results|metrics|analysis|proposals)\.json|unreadable\.csv|"
    r"(weights|averaged)\.safetensors|(curves|episodes|figures|predictions|report)/.*|"
    r"marks\.parquet|classifier/(classifier\.json|(weights|head|support)\.safetensors)"
)
Stored = TypeVar("Stored", bound=BaseModel)


@dataclass(frozen=True)
class RunFolder:
    location: Location

    @classmethod
    def of(cls, job: Job) -> "RunFolder":
        return cls(Location.of(job.storage) / job.name)

    @classmethod
    def named(cls, name: str, storage: Location) -> "RunFolder":
        """By its folder, or by its name in `storage`."""
        is_path = is_uri(name) or "/" in name or cls(Location.of(name)).was_begun
        return cls(Location.of(name) if is_path else storage / name)

    def __str__(self) -> str:
        return str(self.location)

    def __truediv__(self, name: str) -> Location:
        return self.location / name

    @property
    def weights(self) -> Location:
        return self / "weights.safetensors"

    @property
    def averaged_weights(self) -> Location:
        return self / "averaged.safetensors"

    @property
    def final_weights(self) -> Location:
        return self.averaged_weights if self.averaged_weights.exists() else self.weights

    @property
    def classifier(self) -> Location:
        return self / "classifier"

    @property
    def marks(self) -> Location:
        """Of a `distil` job: which model was right on which image."""
        return self / "marks.parquet"

    def weights_of_epoch(self, epoch: int) -> Location:
        return self / "epochs" / f"{epoch}.safetensors"

    @property
    def checkpoint_files(self) -> OwnFiles:
        return OwnFiles(self / "checkpoints", r"index\.json|step-\d+\.safetensors")

    @property
    def exists(self) -> bool:
        return (self / "job.yaml").exists()

    @property
    def was_begun(self) -> bool:
        """Even if it has lost its job.yaml."""
        return self.exists or (self / "run.json").exists()

    def require_own_or_free(self) -> None:
        """Other programs write a job.yaml or a run.json too, so the content must show it."""
        if not (is_free(self.location) or (self.was_begun and self._bears_our_mark())):
            raise InputError(f"{self} exists, and is not a run. Set another name.")

    def _bears_our_mark(self) -> bool:
        for name in ("run", "status"):
            with suppress(DamagedFileError):
                if (self / f"{name}.json").exists() and self.read(name) is not None:
                    return True
        with suppress(InputError):
            return (self / SEAL).exists() or bool(self.read_job())
        return False

    def read(self, name: str) -> dict[str, Any]:
        """The versioned file `name`.json; empty if it has not been written."""
        file = self / f"{name}.json"
        if not file.exists():
            return {}
        try:
            content: dict[str, Any] = file.read_json()
            stored_format = content.pop("format")
        except (DamagedFileError, AttributeError, KeyError, TypeError):
            raise DamagedFileError(file, "it is not the JSON that a run writes", _REBUILD) from None
        check_format(stored_format, FORMAT, file)
        return content

    def write(self, name: str, content: dict[str, Any]) -> None:
        (self / f"{name}.json").write_json({"format": FORMAT, **content})

    def read_job(self) -> Job:
        file = self / "job.yaml"
        if not file.exists():
            raise InputError(f"{self} is not a run: it has no job.yaml. Give <storage>/<name>.")
        with suppress(DamagedFileError):
            self.read("status")  # a newer format is a better message than an unknown key
        try:
            values = parse_yaml(file.read_bytes().decode(), str(file))
            job = validate_job(upgraded_job(values))
        except (InputError, UnicodeDecodeError) as error:
            raise DamagedFileError(file, str(error).rstrip("."), _REBUILD) from None
        if "analyze" not in values:  # the last section that `write_job` writes
            raise DamagedFileError(file, "it is cut short", _REBUILD)
        return job

    def write_job(self, job: Job) -> None:
        (self / "job.yaml").write_bytes(job_text(job).encode())

    @property
    def status(self) -> Status:
        return self._record(Status, "status", self.read("status"))

    @property
    def state(self) -> State | None:
        return self.status.state

    def set_state(self, state: State, error: str | None = None) -> None:
        self.update_status(state=state, error=error and redact(error))

    def finish(self, state: State = "finished") -> None:
        """With checksums, so that later damage cannot pass for content."""
        self.set_state(state)
        write_seal(self.location, filter(_SEALED.fullmatch, self.location.file_sizes()))

    def update_status(self, **changes: Any) -> None:
        status = self.status
        changes = {"state": status.state or "running", "updated": time.time()} | changes
        self.write("status", status.model_copy(update=changes).model_dump())

    @property
    def activity(self) -> Activity | None:
        """What it last said that it was doing."""
        with suppress(DamagedFileError, TypeError):
            return Activity(**self.read("progress"))
        return None

    def note_activity(self, activity: Activity) -> None:
        with suppress(OSError):  # only `reap status` would miss it
            self.write("progress", activity._asdict())

    @property
    def description(self) -> Description:
        return self._record(Description, "run", upgraded_description(self.read("run")))

    def settled(self, job: Job) -> Job:
        """`job` with the precisions that `auto` stands for in this run."""
        recorded = self.description.auto_precision
        return recorded.settle(job) if isinstance(recorded, AutoPrecision) else job

    @property
    def has_results(self) -> bool:
        return (self / "results.json").exists()

    @property
    def results(self) -> Results:
        results = self._record(Results, "results", self.read("results"))
        if has_changed(self.location, "results.json"):
            raise DamagedFileError(self / "results.json", "its checksum differs", _REBUILD)
        return results

    def write_results(self, results: Results) -> None:
        self.write("results", results.stored())

    def scored_classes(self) -> Iterator[tuple[str, list[str]]]:
        """Each result's target, and the class names that it was written with."""
        for row in self.results.results:
            if (file := self / row.classes_file).exists():
                yield row.target, file.read_json()["classes"]

    def _record(self, kind: type[Stored], name: str, content: dict[str, Any]) -> Stored:
        try:
            return kind.model_validate(content)
        except ValidationError as error:
            file = self / f"{name}.json"
            reason = describe_invalid(error)[:200].rstrip(".") if file.exists() else "it is missing"
            raise DamagedFileError(file, reason, _REBUILD) from None

    def winning_trials(self) -> list["RunFolder"]:
        """One for each seed. The first is the one whose results the sweep shows."""
        results = self.results
        won = (t for t in results.trials if t.point == results.best and t.state == "finished")
        return [RunFolder(self / "trials" / trial.name) for trial in won]

    def trials(self) -> list["RunFolder"]:
        folders = map(RunFolder, (self / "trials").children())
        return [folder for folder in folders if folder.exists]
