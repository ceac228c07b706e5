"""run.json: the code, weights and data that a run was made from."""

from typing import Any

from reap_ray.common.record import Record
from reap_ray.runs.auto_precision import AutoPrecision, Unsettled
from reap_ray.runs.data_summary import DataSummary


class Code(Record):
    commit: str | None
    hash: str


class InputIdentity(Record):
    weights: dict[str, str]
    """Fingerprints, by name."""
    data: dict[str, DataSummary]
    names: dict[str, str] = {}  # noqa: RUF012
    """For each data set, a key of the names that the run's episodes are written with."""


class Description(InputIdentity):
    id: str
    code: Code
    versions: dict[str, str]
    recipe: dict[str, Any] = {}  # noqa: RUF012
    """The keys that decide its results, in case job.yaml is lost."""
    auto_precision: AutoPrecision | Unsettled
    """A rule until the run's first workers are there."""
    code_changed: str | None = None
    """The hash of other code that has resumed the run."""
    selected_on_target: str | None = None
    point: str | None = None
    """Of a trial: the label of its point, with that point's arm and swept values."""
    arm: str | None = None
    values: dict[str, Any] = {}  # noqa: RUF012
