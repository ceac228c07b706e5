"""Every job key, with its default and one line of documentation."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from reap_ray.config.fields import Auto, Distinct, FolderName, Section, Text

Setting = Literal["frozen", "frozen-transductive", "finetune", "finetune-transductive"]
Precision = Literal["auto", "float32", "bfloat16"]


class BackboneConfig(Section):
    weights: Text = "vit_small_patch16_224.dino"
    """A timm name, a Hugging Face id, a file, a finished run's folder or its `runs:/ID` URI."""
    image_size: PositiveInt | None = None
    """Side in pixels, a multiple of the patch size. Null: that of a run or export, else 224."""
    architecture: str | None = None
    """A timm name that gives a bare file its heads, activation, mean and std."""
    heads: PositiveInt | None = None
    """Attention heads, where the width does not settle them."""


class MethodConfig(Section):
    registers: NonNegativeInt = 16
    """Tokens appended to each image in source training."""
    register_kind: Literal["random", "learnable"] = "random"
    """Random registers are dropped after training; learnable ones stay in the model."""
    register_depth: Literal["shallow", "deep"] = "shallow"
    """Deep registers are replaced before every block."""
    noise_std: NonNegativeFloat = 0.1
    """The starting value of τ."""
    learn_noise_std: bool = True
    """Whether τ trains, at the backbone's rate."""
    replace_ratio: float = Field(0.7, ge=0, le=1)
    """Share of the patches that is replaced."""
    anchor_ratio: float = Field(0.7, gt=0, le=1)
    """Share of the patches that is drawn as anchors."""
    descriptor: Literal["pixels", "mean"] = "pixels"
    """What patches are compared by: all their pixels less their mean, or their average pixel."""
    selection: Text = "cluster"
    """`cluster`, `threshold`, `random` or `package.module:name`."""
    selection_args: dict[str, Any] = {}
    """Arguments of your own selection rule."""
    threshold: float = Field(0.3, ge=-1, le=1)
    """The cosine above which the `threshold` rule clusters a patch."""
    fill: Text = "noise"
    """`noise`, `drop` or `package.module:name`."""
    fill_args: dict[str, Any] = {}
    """Arguments of your own fill."""
    block: NonNegativeInt = 0
    """The block before which patches are replaced and random registers appended."""
    noise_tokens: PositiveInt | None = None
    """Compact noise: this many tokens stand for all noise tokens. Null: the exact method."""

    @property
    def random_registers(self) -> int:
        return self.registers if self.register_kind == "random" else 0

    @model_validator(mode="after")
    def _noise_is_interchangeable(self) -> Self:
        deep_noise = self.register_depth == "deep" and self.random_registers
        if self.noise_tokens and (self.fill not in ("noise", "drop") or deep_noise):
            raise ValueError(
                "noise_tokens needs a built-in fill and shallow random registers; "
                "set method.noise_tokens=null"
            )
        return self


class DataConfig(Section):
    root: Text = "~/reap-data"
    """The folder or URI that relative data paths start from."""
    source: Text = "miniImageNet/base"
    """The training images."""
    val: Text | None = "miniImageNet/val"
    """Classes held out for choosing epochs and settings. Never a target."""
    bad_images: Literal["stop", "skip"] = "stop"
    """What to do about empty, truncated, oversized or missing images."""


class TrainConfig(Section):
    epochs: NonNegativeInt = 50
    """Passes over the source. 0 keeps the starting weights."""
    batch_size: PositiveInt = 128
    """Images per update, over all workers."""
    micro_batch_size: PositiveInt | Auto = "auto"
    """Images per forward pass on one worker. Auto: 128 on a GPU, 32 on a CPU."""
    optimizer: Literal["adam", "adamw"] = "adam"
    """Both run at constant rates."""
    backbone_lr: NonNegativeFloat = 1e-5
    """Rate of the backbone and τ."""
    head_lr: NonNegativeFloat = 1e-3
    """Rate of the source classifier and of learnable registers."""
    weight_decay: NonNegativeFloat = 0.0
    """Applies to every parameter."""
    augment: bool = True
    """Random resized crop, colour jitter and flip. False: the evaluation crop."""
    select: Literal["last", "best"] = "last"
    """Keep the last epoch, or the best on `data.val`."""
    val_episodes: PositiveInt = 600
    """Frozen episodes on `data.val` after each epoch."""
    precision: Precision = "auto"
    """Auto: bfloat16 on a GPU that has it, else float32."""
    compile: bool = False
    """Run the transformer blocks through `torch.compile`."""
    checkpoint_steps: PositiveInt = 1000
    """Most steps between checkpoints."""
    checkpoint_minutes: PositiveFloat = 5.0
    """Most minutes between checkpoints."""
    log_steps: PositiveInt = 10
    """Steps per point of the training curves."""


class EvalConfig(Section):
    targets: Annotated[list[Text], Distinct] = ["ChestX", "ISIC", "EuroSAT", "CropDiseases"]
    """Data sets to score on."""
    ways: int = Field(5, ge=2, le=30_000)
    """Classes per episode."""
    shots: Annotated[list[PositiveInt], Distinct, Field(min_length=1)] = [1, 5]
    """Support images per class; each count is scored."""
    queries: PositiveInt = 15
    """Query images per class."""
    episodes: PositiveInt = 4000
    """Episodes of the frozen settings."""
    settings: Annotated[list[Setting], Distinct, Field(min_length=1)] = ["frozen"]
    """Any of `frozen`, `frozen-transductive`, `finetune`, `finetune-transductive`."""
    head: Text = "centred"
    """`centred`, `euclidean` or `package.module:name`."""
    head_args: dict[str, Any] = {}
    """Arguments of your own head."""
    refine_rounds: NonNegativeInt | Auto = 0
    """Transductive rounds of pseudo-label refinement. Auto: 6 at one shot, else 1."""
    batch_size: PositiveInt = 64
    """Images per forward pass when extracting features."""


class FinetuneConfig(Section):
    episodes: PositiveInt = 600
    """Episodes of the fine-tuned settings."""
    steps: NonNegativeInt = 10
    """Full-batch Adam steps on the support set."""
    registers: NonNegativeInt = 16
    """Tokens added for the episode."""
    register_kind: Literal["learnable", "random"] = "learnable"
    """Random registers are drawn at `method.noise_std` in each step and dropped for the queries."""
    register_init: Literal["corner", "mean", "noise"] = "corner"
    """Start as the support's mean patch at the corner, or at the mean position, or as noise."""
    register_lr: NonNegativeFloat = 1e-3
    """Rate of the learnable registers."""
    head_lr: NonNegativeFloat = 3e-4
    """Rate of the episode's classifier."""
    backbone_lr: NonNegativeFloat = 1e-6
    """Rate of the backbone; 0 freezes it."""
    views: PositiveInt | None = None
    """Augmented views per support image, used in turn. Null: new in each step."""
    episodes_per_batch: PositiveInt = 1
    """Episodes tuned together. Needs a frozen backbone."""
    micro_batch_size: PositiveInt = 32
    """Images per forward pass."""
    precision: Precision = "auto"
    """Auto: bfloat16 on a GPU that has it, else float32."""
    shard_size: PositiveInt = 10
    """Episodes per stored unit of work."""

    @model_validator(mode="after")
    def _sharing_needs_a_frozen_backbone(self) -> Self:
        if self.backbone_lr and self.episodes_per_batch > 1:
            raise ValueError(
                "episodes_per_batch needs a frozen backbone; set finetune.backbone_lr=0"
            )
        return self


class ScalingConfig(Section):
    workers: PositiveInt | Auto = "auto"
    """Auto: every GPU; on CPUs, one training worker and an episode actor per core."""
    device: Literal["auto", "cuda", "cpu"] = "auto"
    """Auto: GPUs if the cluster has any now. Say `cuda` on an autoscaling cluster."""
    gpus_per_worker: float = Field(1.0, gt=0, le=1)
    """Below 1, episode actors share a GPU. A training worker always takes a whole one."""
    cpus_per_worker: PositiveInt | Auto = "auto"
    """Cores per training worker: threads on a CPU, image decoders beside a GPU."""
    decode_workers: NonNegativeInt | Auto = "auto"
    """Decoding processes per training worker; 0 decodes in a thread. Auto: spare cores on a GPU."""
    autoscaling: bool | Auto = "auto"
    """Wait for missing nodes instead of refusing. Auto: under KubeRay or Ray's launcher."""
    max_restarts: NonNegativeInt = 3
    """How often lost workers are replaced before the job fails."""
    wait_minutes: NonNegativeFloat = 20.0
    """How long to wait for an autoscaler's nodes, or for lost ones."""


class TrackingConfig(Section):
    uri: Text | None = None
    """Null: `MLFLOW_TRACKING_URI`, else `<storage>/mlflow.db`."""
    experiment: Text = "reap"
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
    grid: dict[str, Annotated[list[Any], Distinct, Field(min_length=1)]] = {}
    """Job keys and their values; every combination runs."""
    arms: dict[Text, dict[str, Any]] = {}
    """Named sets of overrides, crossed with the grid."""
    space: dict[str, Distribution] = {}
    """Job keys and a `uniform`, `loguniform`, `integers` (both ends included) or `choice` each."""
    search: Literal["random", "optuna"] = "random"
    """How `space` is sampled."""
    samples: PositiveInt = 20
    """Points drawn from `space`."""
    seeds: Annotated[list[NonNegativeInt], Distinct] = []
    """Each point runs once per seed, on the same episodes. Empty: the job's seed."""
    asha: bool = False
    """Stop trials whose validation accuracy lags."""
    grace_epochs: PositiveInt = 1
    """Epochs before ASHA first compares trials."""
    reduction_factor: int = Field(3, ge=2)
    """ASHA keeps one trial in this many at each rung."""
    select_on_target: Text | None = None
    """Choose the winner on this target instead of `data.val`. Marks every result."""
    max_concurrent: PositiveInt | Auto = "auto"
    """Trials at a time. Auto: as many as the cluster holds now."""


class AnalyzeConfig(Section):
    models: dict[Text, Text] = {}
    """Names and weights to compare. Empty: `backbone.weights`."""
    images: int = Field(256, ge=4)
    """Images per domain for CKA and sharpness."""
    attention_images: PositiveInt = 2
    """Images per domain in the attention figure."""
    bootstrap: PositiveInt = 200
    """Resamples behind each CKA interval."""
    noise_levels: Annotated[list[NonNegativeFloat], Field(min_length=1)] = [0, 0.005, 0.01, 0.02]
    """Standard deviations of the noise on the attention maps."""
    draws: PositiveInt = 3
    """Noise draws per level; sharpness is the worst."""


class Job(Section):
    kind: Literal["source", "evaluate", "sweep", "analyze"] = "source"
    """What the job does."""
    name: FolderName = "reap"
    """Results go to `<storage>/<name>/`. Defaults to the job file's name."""
    seed: NonNegativeInt = 0
    """Keys training, and the episodes unless `episode_seed` is set."""
    episode_seed: NonNegativeInt | None = None
    """Keys the episodes alone, so that runs with different seeds stay paired."""
    storage: Text = "~/reap-runs"
    """A path, or a URI that pyarrow opens."""
    selected_on_target: Text | None = None
    """Set by a sweep that chose these settings on a target; marks the results."""
    backbone: BackboneConfig = BackboneConfig()
    method: MethodConfig = MethodConfig()
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    scaling: ScalingConfig = ScalingConfig()
    tracking: TrackingConfig = TrackingConfig()
    sweep: SweepConfig = SweepConfig()
    analyze: AnalyzeConfig = AnalyzeConfig()

    @property
    def trains(self) -> bool:
        return self.kind in ("source", "sweep") and self.train.epochs > 0

    @property
    def seed_of_episodes(self) -> int:
        return self.seed if self.episode_seed is None else self.episode_seed

    @property
    def val_shots(self) -> int:
        """Shots of the validation after each epoch."""
        return min(5, max(self.eval.shots))

    def episode_count(self, setting: str) -> int:
        return self.finetune.episodes if setting.startswith("finetune") else self.eval.episodes

    @model_validator(mode="after")
    def _best_needs_validation(self) -> Self:
        if self.trains and self.train.select == "best" and self.data.val is None:
            raise ValueError("train.select=best needs data.val; set it, or use train.select=last")
        return self
