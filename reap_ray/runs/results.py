"""results.json."""

from statistics import fmean

from reap_ray.common.record import Record
from reap_ray.config.settings import Setting
from reap_ray.runs.origin import Origin
from reap_ray.runs.status import State


class ResultRow(Record):
    """Some weights on one data set, at one shot count and in one setting."""

    target: str
    label: str
    """A short name for the target, fit for files and metric keys."""
    shots: int
    setting: Setting
    ways: int
    queries: int
    head: str
    readout: str = "cls"
    views: str = "centre"
    precision: str = "float32"
    """Of the backbone as it extracted the features."""
    imbalance: float | None = None
    """The Dirichlet parameter of the queries' class shares. None: they are even."""
    names: bool = False
    """Whether the class names were evidence too."""
    about: str | None = None
    """The phrase that they were read in, unless it was a general one."""
    part_weights: dict[str, float] | None = None
    """Of a layered readout, frozen: what the first 50 episodes' supports chose, on average."""
    weights: str
    weights_fingerprint: str
    episodes: int
    accuracy: float
    ci95: float
    episodes_key: str
    """Rows with the same key share their episodes, and can be paired."""
    episodes_file: str = ""
    """Within the run's folder."""
    gain: float | None = None
    """Over the starting weights, on the same episodes."""
    gain_ci95: float | None = None
    selected_on_target: str | None = None

    @property
    def classes_file(self) -> str:
        return f"{self.episodes_file.removesuffix('.parquet')}-classes.json"


class ScoredModel(Origin):
    image_size: int


class TrialSummary(Record):
    name: str
    point: str
    state: State | None
    objective: float | None


class PredictionCounts(Record):
    """What a `predict` job found."""

    labels: dict[str, int]
    """Images, by the label that they got."""
    unreadable: int
    withheld: int = 0
    """Images below predict.min_confidence."""

    @property
    def labelled(self) -> int:
        return sum(self.labels.values())

    def __str__(self) -> str:
        withheld = f"{self.withheld} withheld, " if self.withheld else ""
        return f"{self.labelled} labelled, {withheld}{self.unreadable} unreadable"


class Share(Record):
    percent: float
    interval: list[float]
    """Wilson's, at 95%."""
    images: int


class Speeds(Record):
    teacher: float
    student: float
    measured_on: str


class Distillation(Record):
    """What a `distil` job made. Its models are `teacher`, `frozen` and any `trained`."""

    kept: str
    """The student that became the classifier."""
    lessons: int
    """The unlabelled images that it learned from."""
    divergence: dict[str, float]
    """Of each student's probabilities from the teacher's, on held-out images."""
    agreement: dict[str, Share]
    """With the teacher's labels, on those images."""
    accuracy: dict[str, dict[str, Share]]
    """By each set of `data.val`, and then by model."""
    images_per_second: Speeds

    def mean_accuracy(self, model: str) -> float | None:
        shares = [by_model[model].percent for by_model in self.accuracy.values()]
        return fmean(shares) if shares else None


class Results(Record):
    results: tuple[ResultRow, ...]
    initial: tuple[ResultRow, ...] = ()
    """The starting weights on the targets, if the job trained."""
    validation: tuple[ResultRow, ...] = ()
    """A trial's weights on `data.val`."""
    initial_validation: tuple[ResultRow, ...] = ()
    model: ScoredModel | None = None
    selected_on_target: str | None = None
    objective: float | None = None
    objective_ci95: float | None = None
    objective_gain: float | None = None
    """Over the objective of the starting weights."""
    objective_gain_ci95: float | None = None
    best: str | None = None
    """A sweep's winning point. None if no trial beats the starting weights."""
    ties: tuple[str, ...] = ()
    """The points that the episodes and seeds cannot tell from the winner."""
    trials: tuple[TrialSummary, ...] = ()
    predictions: PredictionCounts | None = None
    distillation: Distillation | None = None

    def sections(self) -> dict[str, tuple[ResultRow, ...]]:
        names = ("results", "initial", "validation", "initial_validation")
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    def all_rows(self) -> list[ResultRow]:
        return [row for rows in self.sections().values() for row in rows]
