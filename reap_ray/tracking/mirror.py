"""Copies run folders into MLflow from a background thread.

The folder is the record. So training never waits for the tracker, whatever an outage held back
is delivered later, and a restart finds its run again.
"""

from __future__ import annotations

import math
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from reap_ray.common.errors import DamagedFileError, first_line
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.common.scratch import scratch_folder
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.history import read_history
from reap_ray.runs.status import WITH_RESULTS, Status
from reap_ray.tracking import entries, links
from reap_ray.tracking.pairing import find_or_create
from reap_ray.tracking.store import BACKBONE_ARTIFACT, PARENT_TAG, Store

if TYPE_CHECKING:  # MLflow reads its settings on import, and `Store.open` makes them
    from mlflow import MlflowClient
    from mlflow.entities import Run

_POLL_SECONDS = 8  # not 5, when MLflow's server closes an idle connection just as we reuse it
_METRICS_PER_CALL = 500
_STATUS = {"finished": "FINISHED", "pruned": "KILLED", "stopped": "KILLED", "failed": "FAILED"}
_DELIVERED = "reap.delivered"


class Mirror:
    """Of one job's folder, and of its trials' if it is a sweep."""

    def __init__(self, store: Store, run: RunFolder) -> None:
        self._store, self._run = store, run
        self._opened: tuple[MlflowClient, str] | None = None
        self._ids: dict[RunFolder, str] = {}
        self._complete: dict[RunFolder, float] = {}
        self._described: set[RunFolder] = set()
        self._weights_wanted: Location | None = None
        self._backbone: Path | None = None
        self._is_down = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self, backbone: Path | None = None) -> Location | None:
        """Deliver what is left, or return the weights that must first be exported as `backbone`."""
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
        self._weights_wanted, self._backbone = None, backbone
        if not self._deliver():
            log.warning(
                f"The tracker lacks part of {self._run}. Nothing is lost: run the same command "
                "when it is back, and the rest is delivered."
            )
        return self._weights_wanted

    def print_links(self) -> None:
        links.print_links(self._store, self._ids.get(self._run))

    def mark_stopped(self) -> None:
        """The least that gives a true status, for the seconds between SIGTERM and SIGKILL."""
        self._closing.set()
        for folder, run_id in list(self._ids.items()):
            if self._opened and folder not in self._complete:
                with suppress(Exception):
                    self._opened[0].set_terminated(run_id, "KILLED")

    def _poll(self) -> None:
        while not self._closing.is_set():
            self._deliver()
            self._closing.wait(_POLL_SECONDS)

    def _deliver(self) -> bool:
        try:
            self._opened = self._opened or self._store.open()
            parent = self._sync(self._run, None, *self._opened)
            self._sync_trials(parent, *self._opened)
        except Exception as error:  # no failure of the tracker may reach the job
            if not self._is_down:
                log.warning(
                    f"Cannot log to {self._store} ({first_line(error)}). The job goes on. Start or "
                    "mend the tracker, and it catches up."
                )
            self._is_down = True
        else:
            if self._is_down:
                log.info("The tracker is back, and has caught up.")
            self._is_down = False
        return not self._is_down

    def _sync_trials(self, parent: str, client: MlflowClient, experiment: str) -> None:
        """Every one that can be, before the first failure is raised."""
        failures = []
        for trial in self._run.trials():
            try:
                self._sync(trial, parent, client, experiment)
            except DamagedFileError:  # it is mended when its turn comes
                continue
            except Exception as error:
                client.get_run(parent)  # if this fails too, the tracker is down
                failures.append(error)
        if failures:
            raise failures[0]

    def _sync(
        self, run: RunFolder, parent: str | None, client: MlflowClient, experiment: str
    ) -> str:
        """Returns the id of its run in the tracker."""
        status = run.status
        if self._complete.get(run) == status.updated:
            return self._ids[run]
        self._complete.pop(run, None)
        if run not in self._ids:
            self._ids[run] = find_or_create(client, experiment, run, parent)
        run_id = self._ids[run]
        tracked = client.get_run(run_id)
        is_behind = tracked.data.tags.get(_DELIVERED) != repr(status.updated)
        if is_behind and tracked.info.lifecycle_stage == "active":
            if run not in self._described:
                _describe(client, tracked, run)
                self._described.add(run)
            _log_curves(client, tracked, run)
            if status.state == "running":
                if tracked.info.status != "RUNNING" and not self._closing.is_set():
                    client.update_run(run_id, status="RUNNING")
                    client.set_tag(run_id, "reap.state", "running")
                return run_id
            # A trial's weights stay in its folder. The sweep's own run gets those of its winner.
            weights = _weights_of(run) if parent is None and status.state in WITH_RESULTS else None
            if weights and self._backbone is None:
                self._weights_wanted = weights
                return run_id
            _conclude(client, tracked, run, status, self._backbone if weights else None)
        self._complete[run] = status.updated
        return run_id


def _describe(client: MlflowClient, tracked: Run, run: RunFolder) -> None:
    from mlflow.entities import Param

    run_id, job, logged = tracked.info.run_id, run.read_job(), tracked.data.params
    params = entries.params(job)
    tags = entries.tags(job, run.description) | {"reap.state": "running"}
    # Params cannot change, so a value that changed on a resume becomes a tag.
    tags |= {f"resumed.{key}": now for key, now in params.items() if logged.get(key, now) != now}
    fresh = [Param(key, value) for key, value in params.items() if key not in logged]
    client.log_batch(run_id, params=fresh)
    _set_tags(client, run_id, tags)
    _upload(client, run_id, run / "job.yaml")
    if PARENT_TAG in tracked.data.tags and not tracked.data.metrics:
        # The comparison plots open on whichever metric was logged first.
        client.log_metric(run_id, "objective", math.nan)
        tracked.data.metrics["objective"] = math.nan


def _log_curves(client: MlflowClient, tracked: Run, run: RunFolder) -> None:
    """Each step once: those that a restart repeats are already there."""
    from mlflow.entities import Metric

    last = tracked.data.metrics.get("step", 0)
    points = read_history(run, after_step=last)
    per_call = _METRICS_PER_CALL // max(map(len, points), default=1)
    for start in range(0, len(points), per_call):
        metrics = [
            Metric(key, value, int(1000 * point["time"]), int(point["step"]))
            for point in points[start : start + per_call]
            for key, value in point.items()
            if key != "time"
        ]
        client.log_batch(tracked.info.run_id, metrics)


def _conclude(
    client: MlflowClient, tracked: Run, run: RunFolder, status: Status, backbone: Path | None
) -> None:
    run_id, state = tracked.info.run_id, str(status.state)
    if state in WITH_RESULTS:
        _log_results(client, tracked, run)
    if backbone:
        client.log_artifacts(run_id, str(backbone), BACKBONE_ARTIFACT)
    client.set_terminated(run_id, _STATUS[state])
    for file, folder in entries.artifacts(run):
        _upload(client, run_id, file, folder)
    tags = {"reap.state": state, _DELIVERED: repr(status.updated)}
    tags |= entries.precision_tags(run.description)
    if status.error or "reap.error" in tracked.data.tags:
        tags["reap.error"] = entries.as_text(status.error or "")
    _set_tags(client, run_id, tags)


def _log_results(client: MlflowClient, tracked: Run, run: RunFolder) -> None:
    from mlflow.entities import Metric

    run_id, logged = tracked.info.run_id, tracked.data.metrics
    final, winner = entries.final_metrics(run), entries.winner_tags(run)
    if winner:  # more trials may have brought another winner, or left none
        final = dict.fromkeys(logged, math.nan) | final
        for key in tracked.data.tags.keys() - winner.keys():
            if key.startswith("winner."):
                client.delete_tag(run_id, key)
        _set_tags(client, run_id, winner)
    _set_tags(client, run_id, entries.result_tags(run))
    metrics = []
    for key, value in final.items():
        if logged.get(key) != value:  # it is new, was a placeholder, or the run has grown since
            step = len(client.get_metric_history(run_id, key)) if key in logged else 0
            metrics.append(Metric(key, value, int(1000 * time.time()), step))
    client.log_batch(run_id, metrics)


def _set_tags(client: MlflowClient, run_id: str, tags: dict[str, str]) -> None:
    from mlflow.entities import RunTag

    client.log_batch(run_id, tags=[RunTag(*pair) for pair in tags.items()])


def _upload(client: MlflowClient, run_id: str, file: Location, folder: str | None = None) -> None:
    with scratch_folder() as scratch:
        copy = scratch / file.name
        copy.write_bytes(file.read_bytes())
        client.log_artifact(run_id, str(copy), folder)


def _weights_of(run: RunFolder) -> Location | None:
    candidates = (each.final_weights for each in (run, *run.winning_trials()))
    return next((each for each in candidates if each.exists()), None)
