"""The job keys of the source stage: the backbone, the method and its training."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from reap_ray.config.fields import Auto, Distinct, Needs, Precision, Section, Text, needs
from reap_ray.config.roles import Grows, Operates, Scores, Trains, Tunes

_Share = Annotated[float, Field(ge=0, le=1)]
_AUTO_SHARES = [1.0, 0.75, 0.5, 0.25, 0.0]
_COSINE = needs("train.schedule", "cosine")
_AUGMENTS = needs("train.augment", True)
_VAL_SETS = Needs(lambda job: job.val_sets, "Set data.val.")
_NOISE = Needs(
    lambda job: job.method.random_registers or job.method.fill == "noise",
    "There is no noise to fade in.",
)
_THRESHOLD_RULE = Needs(
    lambda job: job.method.selection not in ("cluster", "random"), "Set method.selection=threshold."
)


class BackboneConfig(Section):
    weights: Trains[Text] = "vit_small_patch16_224.dino"
    """A timm name, a Hugging Face id, a file, a finished run's folder or its `runs:/ID` URI."""
    image_size: Trains[PositiveInt | None] = None
    """Side in pixels. Null: that of a run or export, else 224 if the model allows it."""
    architecture: Trains[str | None] = None
    """A timm name that says what model a bare file holds, and gives its mean and std."""
    heads: Trains[PositiveInt | None] = None
    """Attention heads, where the width does not settle them."""
    average: Scores[
        Auto | _Share | Annotated[list[_Share], Distinct, Field(min_length=1)] | None
    ] = None
    """The starting weights' share in trained ones. `auto`, or a list: the best on `data.val`."""

    @property
    def shares(self) -> list[float]:
        if self.average == "auto":
            return _AUTO_SHARES
        return [self.average] if isinstance(self.average, float) else self.average or []


class MethodConfig(Section):
    name: Trains[Text] = "reap"
    """`reap`, `supervised`, `attn-temp`, `cd-cls`, `pmf`, `style-adv`, `distil` or your own."""
    args: Trains[dict[str, Any]] = {}
    """The method's own settings. The keys that follow are REAP's."""
    registers: Trains[NonNegativeInt] = 16
    """Tokens appended to each image in source training."""
    register_kind: Trains[Literal["random", "learnable"]] = "random"
    """Random registers are dropped after training; learnable ones stay in the model."""
    register_depth: Trains[Literal["shallow", "deep"]] = "shallow"
    """Deep registers are replaced before every block."""
    noise_std: Trains[Tunes[NonNegativeFloat]] = 0.1
    """The starting value of τ."""
    learn_noise_std: Trains[bool] = True
    """Whether τ trains, at the backbone's rate."""
    replace_ratio: Trains[float] = Field(0.7, ge=0, le=1)
    """Share of the patches that is replaced."""
    anchor_ratio: Trains[float] = Field(0.7, gt=0, le=1)
    """Share of the patches that is drawn as anchors."""
    descriptor: Trains[Literal["pixels", "mean"]] = "pixels"
    """What patches are compared by: all their pixels less their mean, or their average pixel."""
    selection: Trains[Text] = "cluster"
    """`cluster`, `threshold`, `random` or `package.module:name`."""
    selection_args: Trains[dict[str, Any]] = {}
    """Arguments of your own selection rule."""
    threshold: Annotated[Trains[float], _THRESHOLD_RULE] = Field(0.3, ge=-1, le=1)
    """The cosine above which the `threshold` rule clusters a patch."""
    fill: Trains[Text] = "noise"
    """`noise`, `drop` or `package.module:name`."""
    fill_args: Trains[dict[str, Any]] = {}
    """Arguments of your own fill."""
    block: Trains[NonNegativeInt] = 0
    """The block before which patches are replaced and random registers appended."""
    noise_tokens: Trains[PositiveInt | None] = None
    """Compact noise: this many tokens stand for all noise tokens. Null: the exact method."""
    fade_in_steps: Annotated[Trains[NonNegativeInt], _NOISE] = 0
    """Steps over which attention to the noise tokens grows from almost none to its full share."""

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


class TrainConfig(Section):
    epochs: Trains[Grows[NonNegativeInt]] = 50
    """Passes over the source. 0 keeps the starting weights."""
    batch_size: Trains[PositiveInt] = 128
    """Images per update, over all workers."""
    micro_batch_size: Operates[PositiveInt | Auto] = "auto"
    """Images per forward pass on one worker. Auto: 128 on a GPU, 32 on a CPU."""
    optimizer: Trains[Literal["adam", "adamw", "sgd"]] = "adam"
    """Only `adamw` decouples the weight decay from the gradient."""
    momentum: Annotated[Trains[float], needs("train.optimizer", "sgd")] = Field(0.9, ge=0, lt=1)
    """Of `sgd`."""
    backbone_lr: Trains[NonNegativeFloat] = 1e-5
    """Rate of the backbone and τ."""
    head_lr: Trains[NonNegativeFloat] = 1e-3
    """Rate of the source classifier, learnable registers and a method's own parameters."""
    weight_decay: Trains[NonNegativeFloat] = 0.0
    """Applies to every parameter."""
    warmup_epochs: Trains[NonNegativeFloat] = 0.0
    """Epochs over which the rates rise from zero."""
    schedule: Trains[Literal["constant", "cosine"]] = "constant"
    """What the rates do after the warm-up."""
    schedule_epochs: Annotated[Trains[PositiveInt | None], _COSINE] = None
    """The epoch at which the cosine ends; later ones keep its last rates. Null: `epochs`."""
    final_lr_share: Annotated[Trains[float], _COSINE] = Field(0.01, ge=0, le=1)
    """Share of each rate that is left when the cosine ends."""
    layer_decay: Trains[float] = Field(1.0, gt=0, le=1)
    """Each layer of the backbone takes this share of the next one's rate."""
    label_smoothing: Trains[float] = Field(0.0, ge=0, lt=1)
    """Share of each label that is spread over all classes."""
    clip_norm: Trains[PositiveFloat | None] = None
    """A longer gradient is scaled down to this length."""
    lora_rank: Trains[Annotated[int, Field(ge=1, le=1024)] | None] = None
    """Freeze the backbone, and train adapters of this rank on its attention instead."""
    lora_lr: Annotated[Trains[NonNegativeFloat], needs("train.lora_rank")] = 3e-4
    """Rate of those adapters."""
    augment: Trains[bool] = True
    """Random resized crop, colour jitter and flip. False: the evaluation crop."""
    least_crop: Annotated[Trains[float], _AUGMENTS] = Field(0.08, gt=0, le=1)
    """The smallest share of an image that a random crop keeps."""
    jitter: Annotated[Trains[float], _AUGMENTS] = Field(0.4, ge=0, le=1)
    """The most by which brightness, contrast and colour change."""
    mirror: Annotated[Trains[bool], _AUGMENTS] = True
    """Mirror half of the images."""
    augment_on_device: Annotated[Trains[bool], _AUGMENTS] = False
    """Resize, jitter and flip in torch on the worker's device. It rounds a few pixels otherwise."""
    reduced_decoding: Trains[bool] = False
    """Decode a large JPEG at a half, a quarter or an eighth of its size, where the crop allows."""
    select: Trains[Literal["last", "best"]] = "last"
    """Keep the last epoch, or the best on `data.val`."""
    keep_epochs: Operates[list[PositiveInt]] = []
    """Epochs after which the weights are also kept, as `epochs/N.safetensors` in the run."""
    val_episodes: Annotated[Trains[PositiveInt], _VAL_SETS] = 600
    """Frozen episodes on `data.val` after each epoch."""
    precision: Trains[Precision] = "auto"
    """Auto: bfloat16 where the hardware makes it faster, else float32."""
    compile: Operates[bool] = False
    """Run the transformer blocks through `torch.compile`."""
    checkpoint_steps: Operates[PositiveInt] = 1000
    """Most steps between checkpoints."""
    checkpoint_minutes: Operates[PositiveFloat] = 5.0
    """Most minutes between checkpoints."""
    log_steps: Operates[PositiveInt] = 10
    """Steps per point of the training curves."""

    @property
    def horizon(self) -> int:
        return self.schedule_epochs or self.epochs

    @model_validator(mode="after")
    def _warms_up_before_it_falls(self) -> Self:
        if self.schedule == "cosine" and self.warmup_epochs >= self.horizon > 0:
            raise ValueError(
                f"the cosine ends after {self.horizon} epoch(s), before the warm-up does; lower "
                "train.warmup_epochs, or raise train.schedule_epochs"
            )
        return self
