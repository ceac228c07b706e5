"""A job: every key has a default, a role and one line of documentation."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from reap_ray.config.fields import Auto, Distinct, FolderName, Needs, Section, Text, needs
from reap_ray.config.roles import Grows, Operates, Scores, Trains, Tunes, Validates
from reap_ray.config.settings import Setting
from reap_ray.config.source_stage import BackboneConfig, MethodConfig, TrainConfig
from reap_ray.config.target_stage import EvalConfig, FinetuneConfig

_TUNING = Needs(lambda job: job.tunes, "Add finetune to eval.settings.")
_DISTILLING = Needs(lambda job: job.distils, "Run the `distil` job.")
_VALIDATION = Needs(
    lambda job: (
        job.trains or job.kind in ("sweep", "distil") or not job.data.val or job.chooses_average
    ),
    "Only training and sweeps validate; to score a set, add it to eval.targets.",
)
_Paths = Annotated[list[Text], Distinct, Field(min_length=1)]


class DataConfig(Section):
    root: Operates[Text] = "~/reap-data"
    """The folder or URI that relative data paths start from."""
    source: Trains[Text] = "miniImageNet/base"
    """The training images."""
    val: Annotated[Trains[Text | _Paths | None], _VALIDATION] = "miniImageNet/val"
    """One set or a list that chooses epochs and settings, or scores a student. Never a target."""
    bad_images: Trains[Literal["stop", "skip"]] = "stop"
    """What to do about empty, truncated, oversized or missing images."""
    cache_gb: Operates[float] = Field(0.0, ge=0, le=1e6)
    """Disk space on each node for copies of the shards of remote packs. 0 makes no copies."""
    cache_dir: Annotated[Operates[Text | None], needs("data.cache_gb")] = None
    """The folder of those copies, on each node's own disk. Null: `~/.cache/reap/shard-copies`."""

    @field_validator("cache_dir")
    @classmethod
    def _is_on_a_disk(cls, folder: str | None) -> str | None:
        if folder and not folder.startswith(("/", "~")):
            raise ValueError("must be a folder on each node's disk; start it with / or ~")
        return folder

    @property
    def val_paths(self) -> list[str]:
        return [self.val] if isinstance(self.val, str) else self.val or []


class ScalingConfig(Section):
    workers: Operates[PositiveInt | Auto] = "auto"
    """Auto: every GPU that gets 32 images a step; on CPUs, one a node. Also caps a job's actors."""
    device: Operates[Literal["auto", "cuda", "cpu"]] = "auto"
    """Auto: GPUs if the cluster has any now. Say `cuda` on an autoscaling cluster."""
    gpus_per_worker: Operates[float] = Field(1.0, gt=0, le=1)
    """Below 1, episode actors share a GPU. A training worker always takes a whole one."""
    cpus_per_worker: Operates[PositiveInt | Auto] = "auto"
    """Cores per training worker: threads on a CPU, image decoders beside a GPU."""
    decode_workers: Operates[NonNegativeInt | Auto] = "auto"
    """Decoding processes per training worker; 0 decodes in a thread. Auto: spare cores on a GPU."""
    autoscaling: Operates[bool | Auto] = "auto"
    """Wait for missing nodes instead of refusing. Auto: under KubeRay or Ray's launcher."""
    max_gpus: Operates[PositiveInt] = 8
    """The most GPUs that `auto` asks for when an autoscaling cluster has none yet."""
    max_restarts: Operates[NonNegativeInt] = 3
    """How often lost workers are replaced before the job fails."""
    wait_minutes: Operates[NonNegativeFloat] = 20.0
    """How long to wait for an autoscaler's nodes, or for lost ones."""


class TrackingConfig(Section):
    uri: Operates[Text | None] = None
    """Null: `MLFLOW_TRACKING_URI`, else `<storage>/mlflow.db`."""
    experiment: Operates[Text] = "reap"
    """The MLflow experiment."""


class Distribution(Section):
    uniform: tuple[float, float] | None = None
    loguniform: tuple[PositiveFloat, PositiveFloat] | None = None
    integers: tuple[int, int] | None = None
    choice: Annotated[list[Any], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _is_one_distribution(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give exactly one of uniform, loguniform, integers and choice")
        bounds = self.uniform or self.loguniform or self.integers
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError("write the bounds as [low, high]")
        return self


class SweepConfig(Section):
    grid: Scores[dict[str, Annotated[list[Any], Distinct, Field(min_length=1)]]] = {}
    """Job keys and their values; every combination runs."""
    arms: Scores[dict[Text, dict[str, Any]]] = {}
    """Named sets of overrides, crossed with the grid."""
    space: Scores[dict[str, Distribution]] = {}
    """Job keys and a `uniform`, `loguniform`, `integers` (both ends included) or `choice` each."""
    search: Annotated[Scores[Literal["random", "optuna"]], needs("sweep.space")] = "random"
    """How `space` is sampled."""
    samples: Annotated[Scores[Grows[PositiveInt]], needs("sweep.space")] = 20
    """Points drawn from `space`."""
    seeds: Scores[Annotated[list[NonNegativeInt], Distinct]] = []
    """Each point runs once per seed, on the same episodes. Empty: the job's seed."""
    asha: Scores[bool] = False
    """Stop trials whose validation accuracy lags."""
    grace_epochs: Annotated[Scores[PositiveInt], needs("sweep.asha", True)] = 1
    """Epochs before ASHA first compares trials."""
    reduction_factor: Annotated[Scores[int], needs("sweep.asha", True)] = Field(3, ge=2)
    """ASHA keeps one trial in this many at each rung."""
    select_on_target: Scores[Text | None] = None
    """Choose the winner on this target instead of `data.val`. Marks every result."""
    keep_checkpoints: Operates[Literal["winner", "all"]] = "winner"
    """Whose last checkpoint outlasts the sweep. More epochs retrain the others from the start."""
    max_concurrent: Operates[PositiveInt | Auto] = "auto"
    """Trials at a time. Auto: as many as the cluster holds now."""


class AnalyzeConfig(Section):
    models: Scores[dict[Text, Text]] = {}
    """Names and weights to compare. Empty: `backbone.weights`."""
    images: Scores[int] = Field(256, ge=4)
    """Images per domain for CKA and sharpness."""
    attention_images: Scores[PositiveInt] = 2
    """Images per domain in the attention figure."""
    bootstrap: Scores[PositiveInt] = 200
    """Resamples behind each CKA interval."""
    noise_levels: Scores[Annotated[list[NonNegativeFloat], Field(min_length=1)]] = [
        0,
        0.005,
        0.01,
        0.02,
    ]
    """Standard deviations of the noise on the attention maps."""
    draws: Scores[PositiveInt] = 3
    """Noise draws per level; sharpness is the worst."""


class PredictConfig(Section):
    classifier: Scores[str] = ""
    """A folder that `reap adapt` made."""
    images: Scores[Annotated[list[Text], Distinct]] = []
    """The folders, packs, buckets or files to label."""
    top: Scores[PositiveInt] = 1
    """How many of the likeliest classes to give for each image."""
    probabilities: Scores[bool] = False
    """Add a column for each class."""
    unknown: Scores[bool] = False
    """Label an image `unknown` if it is like none of the classes."""
    min_confidence: Scores[Annotated[float, Field(ge=0, le=1)]] = 0.0
    """Leave the label empty below this confidence."""
    embeddings: Scores[bool] = False
    """Add each image's feature, as the head sees it."""


class DistilConfig(Section):
    teacher: Trains[str] = ""
    """A folder that `reap adapt` made. With it, a sweep's trials distil too."""
    images: Trains[str] = ""
    """The unlabelled images to learn from: a folder, pack or bucket."""


class Job(Section):
    kind: Scores[Literal["source", "evaluate", "sweep", "analyze", "predict", "distil"]] = "source"
    """What the job does."""
    name: Operates[FolderName] = "reap"
    """Results go to `<storage>/<name>/`. Defaults to the job file's name."""
    seed: Trains[Tunes[NonNegativeInt]] = 0
    """Keys training, and the episodes unless `episode_seed` is set."""
    episode_seed: Validates[NonNegativeInt | None] = None
    """Keys the episodes alone, so that runs with different seeds stay paired."""
    storage: Operates[Text] = "~/reap-runs"
    """A path, or a URI that pyarrow opens."""
    selected_on_target: Scores[Text | None] = None
    """Set by a sweep that chose these settings on a target; marks the results."""
    backbone: BackboneConfig = BackboneConfig()
    method: MethodConfig = MethodConfig()
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()
    finetune: Annotated[FinetuneConfig, _TUNING] = FinetuneConfig()
    scaling: ScalingConfig = ScalingConfig()
    tracking: TrackingConfig = TrackingConfig()
    sweep: Annotated[SweepConfig, needs("kind", "sweep")] = SweepConfig()
    predict: Annotated[PredictConfig, needs("kind", "predict")] = PredictConfig()
    distil: Annotated[DistilConfig, _DISTILLING] = DistilConfig()
    analyze: Annotated[AnalyzeConfig, needs("kind", "analyze")] = AnalyzeConfig()

    @property
    def trains(self) -> bool:
        return self.kind in ("source", "sweep", "distil") and self.train.epochs > 0

    @property
    def distils(self) -> bool:
        return self.kind == "distil" or (self.kind == "sweep" and bool(self.distil.teacher))

    @property
    def extracts_features(self) -> bool:
        """Into the cache, and at the precision that its run settles."""
        return self.kind not in ("analyze", "predict")

    @property
    def scores_episodes(self) -> bool:
        return self.extracts_features and not self.distils

    @property
    def tunes(self) -> bool:
        return any(setting.tunes for setting in self.eval.settings)

    @property
    def chooses_average(self) -> bool:
        return len(self.backbone.shares) > 1

    @property
    def holds_out_classes(self) -> bool:
        """Of the source, in place of `data.val`."""
        return self.trains and self.chooses_average and self.data.val is None

    @property
    def training_set(self) -> str:
        if self.distils:
            return f"{self.distil.images} (images trained on)"
        return self.data.source + " (classes trained on)" * self.holds_out_classes

    @property
    def val_sets(self) -> list[str]:
        """Those whose episodes validate."""
        if self.distils:
            return []
        held_out = f"{self.data.source} (classes held out)"
        return [held_out] if self.holds_out_classes else self.data.val_paths

    @property
    def seed_of_episodes(self) -> int:
        return self.seed if self.episode_seed is None else self.episode_seed

    @property
    def val_shots(self) -> int:
        """Shots of the validation after each epoch."""
        return min(5, max(self.eval.shots))

    def episode_count(self, setting: Setting) -> int:
        return self.finetune.episodes if setting.tunes else self.eval.episodes

    @model_validator(mode="after")
    def _distilling_scores_no_episodes(self) -> Self:
        needs_episodes = {
            "train.select=last": self.train.select == "best",
            "backbone.average=null": self.backbone.shares,
            "sweep.asha=false": self.sweep.asha,
            "sweep.select_on_target=null": self.sweep.select_on_target,
        }
        if self.distils and (fixes := [fix for fix, needs in needs_episodes.items() if needs]):
            raise ValueError(f"distilling scores no episodes to choose by; set {' '.join(fixes)}")
        return self

    @model_validator(mode="after")
    def _best_needs_validation(self) -> Self:
        if self.trains and self.train.select == "best" and not self.val_sets:
            raise ValueError("train.select=best needs data.val; set it, or use train.select=last")
        if self.chooses_average and not self.val_sets and self.kind in ("source", "evaluate"):
            raise ValueError("choosing backbone.average needs data.val; set it, or give one share")
        return self
