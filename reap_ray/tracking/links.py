"""Addresses in MLflow's UI that open on a table of runs, with their accuracy and swept keys.

MLflow shows neither by default. The columns come from a saved view, which is a tag on the
experiment, so an address holds only ids and no text of the user's.
"""

import json
import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from reap_ray.common.errors import first_line
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.config.schema import Job
from reap_ray.tracking.store import PARENT_TAG, Store, TrackerDownError

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

UI_PORT = 5000
_RUNS_ON_A_PAGE = 100
_MOST_COLUMNS = 32  # a tag holds 20,000 characters
_PIXELS_PER_LETTER = 6
# A new browser starts in MLflow's mode for language models, which shows traces and no runs.
_TRAINING_MODE = "workflowType=machine_learning"


def print_links(store: Store, run_id: str | None) -> None:
    """Where to see a job that has ended. No failure of the tracker may reach the job."""
    if run_id is None:
        return
    log.info(f"MLflow run {run_id} is in {store}")
    if store.is_databricks:
        return
    start = "" if store.is_server else f"start `{_ui_command(store)}` and "
    address = ui_address(store) + runs_page(store, run_id)
    print_address(f"To see it, {start}open", address)


def print_address(introduction: str, address: str) -> None:
    """Not through the log, which would take the view's key for a secret and hide it."""
    print(f"{introduction}\n  {address}", file=sys.stderr, flush=True)


def ui_address(store: Store, port: int = UI_PORT) -> str:
    """The server's own, without credentials, or else the one that `reap ui` serves."""
    if not store.is_server:
        return f"http://127.0.0.1:{port}/"
    parts = urlsplit(store.uri)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/"


def runs_page(store: Store, run_id: str | None = None) -> str:
    """What follows `ui_address`: the trials if the run is a sweep, or else every run."""
    try:
        with store.connected() as client:
            # With no job to say so, the experiment that was made last is the likeliest.
            named = client.get_experiment_by_name(store.experiment)
            experiment = (named or client.search_experiments(max_results=1)[0]).experiment_id
            key = _save_view(client, experiment, run_id)
    except TrackerDownError as error:
        log.info(f"The address will open on MLflow's front page. {first_line(error)}")
        return ""
    return f"#/experiments/{experiment}/runs?{_TRAINING_MODE}&viewStateShareKey={key}"


def _save_view(client: "MlflowClient", experiment: str, run_id: str | None) -> str:
    """Of a sweep's trials, best first, or else of every run, newest first. Returns its key."""
    search = partial(client.search_runs, [experiment], max_results=_RUNS_ON_A_PAGE)
    of_sweep, objective = f"tags.`{PARENT_TAG}` = '{run_id}'", "metrics.`objective`"
    if run_id and (trials := search(of_sweep, order_by=[f"{objective} DESC"])):
        key, title = run_id, f"Trials of {client.get_run(run_id).info.run_name}"
        view = {"searchFilter": of_sweep, "orderByKey": objective, **_columns(trials, "objective")}
    else:
        key, title = "reap", "Accuracy of all runs"
        # Under its default order, `start_time`, the table folds trials away inside their sweep.
        view = {"orderByKey": "attributes.`created`", **_columns(search(), "mean_accuracy/")}
    saved = {"name": title, "createdAt": int(1000 * time.time()), "state": json.dumps(view)}
    client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{key}", json.dumps(saved))
    return key


def _columns(runs: Sequence["Run"], headline: str) -> dict[str, object]:
    """The metrics that start with `headline`, the keys that vary, and the other accuracies."""
    logged = dict.fromkeys(key for run in runs for key in sorted(run.data.metrics))

    def metrics(*prefixes: str) -> list[str]:
        return [f"metrics.`{key}`" for each in prefixes for key in logged if key.startswith(each)]

    varied = [f"params.`{key}`" for key in _varied_keys(runs)]
    others = metrics("mean_accuracy/", "objective", "accuracy/")
    chosen = [*metrics(headline), *varied[: _MOST_COLUMNS // 2], *others]
    columns = list(dict.fromkeys(chosen))[:_MOST_COLUMNS]
    widths = {column: _PIXELS_PER_LETTER * len(column) for column in columns}
    return {"selectedColumns": columns, "columnOrder": columns, "columnWidths": widths}


def _varied_keys(runs: Sequence["Run"]) -> list[str]:
    """The job keys that differ among a sweep's trials, and then those that differ among jobs."""
    values = defaultdict(set)
    for run in sorted(runs, key=lambda run: PARENT_TAG not in run.data.tags):
        for key, value in sorted(run.data.params.items()):
            values[run.data.tags.get(PARENT_TAG), key].add(value)
    varied = (key for (_, key), seen in values.items() if len(seen) > 1)
    return [key for key in dict.fromkeys(varied) if not key.startswith("sweep.")]


def _ui_command(store: Store) -> str:
    default, settings = Job(), {}
    if store.sqlite_file != store.storage / "mlflow.db":
        settings["tracking.uri"] = str(store)
    elif store.storage != Location.of(default.storage):
        settings["storage"] = str(store.storage)
    if store.experiment != default.tracking.experiment:
        settings["tracking.experiment"] = store.experiment
    return shlex.join(["reap", "ui", *(f"{key}={value}" for key, value in settings.items())])
