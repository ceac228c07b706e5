"""The job keys of the target stage: episodes, heads and fine-tuning."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from reap_ray.config.fields import Auto, Distinct, Needs, Precision, Section, Text, needs
from reap_ray.config.roles import Grows, Lists, Operates, Reads, Scores, Validates
from reap_ray.config.settings import Setting

_FROZEN = Needs(
    lambda job: not all(setting.tunes for setting in job.eval.settings),
    "Add frozen to eval.settings, or set finetune.episodes.",
)
_REGISTERS = Needs(lambda job: job.finetune.registers, "Set finetune.registers above 0.")
_LEARNABLE = needs("finetune.register_kind", "learnable")
_ADAPTERS = Needs(lambda job: job.finetune.trains != "all", "Set finetune.trains to lora or norms.")
_EVERY_WEIGHT = Needs(
    lambda job: job.finetune.trains == "all",
    "Set finetune.adapter_lr instead, or finetune.trains=all.",
)
NAME = "{}"
"""Stands for a class's name in a phrase."""


def _has_a_place_for_the_name(phrase: str) -> str:
    if NAME not in phrase:
        raise ValueError("needs {} where the name of a class goes, as in 'a satellite image of {}'")
    return phrase


_Phrase = Annotated[str, AfterValidator(_has_a_place_for_the_name)]


class EvalConfig(Section):
    targets: Scores[Lists[Annotated[list[Text], Distinct]]] = [
        "ChestX",
        "ISIC",
        "EuroSAT",
        "CropDiseases",
    ]
    """Data sets to score on."""
    ways: Validates[int] = Field(5, ge=2, le=30_000)
    """Classes per episode."""
    shots: Validates[Lists[Annotated[list[PositiveInt], Distinct, Field(min_length=1)]]] = [1, 5]
    """Support images per class; each count is scored."""
    queries: Validates[PositiveInt] = 15
    """Query images per class."""
    imbalance: Validates[Annotated[float, Field(ge=0.01, le=1e6)] | None] = None
    """The Dirichlet parameter of the queries' class shares, commonly 2. Null: they are even."""
    episodes: Annotated[Scores[Grows[PositiveInt]], _FROZEN] = 4000
    """Episodes of the frozen settings."""
    settings: Scores[Lists[Annotated[list[Setting], Distinct, Field(min_length=1)]]] = [
        Setting.FROZEN
    ]
    """Any of `frozen`, `frozen-transductive`, `finetune`, `finetune-transductive`."""
    readout: Validates[Reads[Literal["cls", "layers"]]] = "cls"
    """The final feature, as in the paper, or statistics of four stages of the backbone."""
    views: Validates[Reads[Literal["centre", "whole", "flip", "wide", "turns"]]] = "centre"
    """Added to the centre crop: nothing, the whole image, the mirror of either, or three turns."""
    head: Validates[Text] = "centred"
    """`centred`, `euclidean`, `ridge`, `logistic`, `alpha-tim`, `laplacian-shot` or your own."""
    head_args: Validates[dict[str, Any]] = {}
    """The head's arguments."""
    names: Scores[Lists[Literal["auto", "off"]]] = "auto"
    """Auto: class names are evidence too, if the weights have a text tower, as SigLIP's do."""
    about: Annotated[
        Scores[Lists[_Phrase | dict[Text, _Phrase] | None]], needs("eval.names", "auto")
    ] = None
    """A phrase with `{}` for a class's name, such as `a sketch of {}`, or one for each target."""
    refine_rounds: Scores[NonNegativeInt | Auto] = 0
    """Transductive rounds of refining the class means. Auto: 6 at one shot, else 1."""
    precision: Validates[Reads[Precision]] = "auto"
    """Of the backbone as it extracts features. Auto: as for `train.precision`."""
    batch_size: Operates[PositiveInt] = 64
    """Images per forward pass when extracting features. A CPU takes at most 8 for each thread."""
    cache_gb: Operates[float] = Field(20.0, ge=0, le=1e6)
    """Of cached features, kept after a job or `adapt`. Those used longest ago are deleted."""


class FinetuneConfig(Section):
    episodes: Scores[Grows[PositiveInt]] = 600
    """Episodes of the fine-tuned settings."""
    steps: Scores[NonNegativeInt] = 10
    """Passes over the support set. Each is one Adam step, unless `batch_size` splits it."""
    batch_size: Scores[PositiveInt | None] = None
    """The most support images in one Adam step. Null: all."""
    loss: Scores[Literal["classifier", "prototypes", "leave-one-out"]] = "classifier"
    """Against a classifier that trains too, the support's class means, or ridge on the others."""
    trains: Scores[Literal["all", "norms", "lora"]] = "all"
    """In the backbone: every weight, the norms' scales and shifts, or adapters on attention."""
    blocks: Scores[PositiveInt | None] = None
    """Only this many last blocks of a ViT train. Null: the whole backbone."""
    lora_rank: Annotated[Scores[PositiveInt], needs("finetune.trains", "lora")] = 8
    """Rank of the adapters."""
    adapter_lr: Annotated[Scores[NonNegativeFloat], _ADAPTERS] = 7e-4
    """Rate of the backbone when it trains `lora` or `norms`."""
    registers: Scores[NonNegativeInt] = 16
    """Tokens added for the episode."""
    register_kind: Annotated[Scores[Literal["learnable", "random"]], _REGISTERS] = "learnable"
    """Random registers are drawn at `method.noise_std` in each step and dropped for the queries."""
    register_init: Annotated[Scores[Literal["corner", "mean", "noise"]], _REGISTERS, _LEARNABLE] = (
        "corner"
    )
    """Start as the support's mean patch at the corner, or at the mean position, or as noise."""
    register_lr: Annotated[Scores[NonNegativeFloat], _REGISTERS, _LEARNABLE] = 1e-3
    """Rate of the learnable registers."""
    head_lr: Annotated[Scores[NonNegativeFloat], needs("finetune.loss", "classifier")] = 3e-4
    """Rate of the episode's classifier."""
    backbone_lr: Annotated[Scores[NonNegativeFloat], _EVERY_WEIGHT] = 1e-6
    """Rate of the backbone when it trains `all`; 0 freezes it."""
    augment: Scores[bool] = True
    """Train on random crops and colours. False: on each of `eval.views` in turn."""
    mirror: Annotated[Scores[bool], needs("finetune.augment", True)] = True
    """Mirror half of the augmented views. `reap adapt` and the `accurate` job turn it off."""
    views: Annotated[Scores[PositiveInt | None], needs("finetune.augment", True)] = None
    """Augmented views per support image, used in turn. Null: new in each step."""
    episodes_per_batch: Scores[PositiveInt] = 1
    """Episodes tuned together. Needs a frozen backbone."""
    micro_batch_size: Operates[PositiveInt] = 32
    """Images per forward pass."""
    precision: Scores[Precision] = "auto"
    """Auto: bfloat16 where the hardware makes it faster, else float32."""
    shard_size: Operates[PositiveInt] = 10
    """Episodes per stored unit of work."""

    @property
    def weights_lr(self) -> float:
        return self.backbone_lr if self.trains == "all" else self.adapter_lr

    @model_validator(mode="after")
    def _sharing_needs_a_frozen_backbone(self) -> Self:
        if self.weights_lr and self.episodes_per_batch > 1:
            rate = "backbone_lr" if self.trains == "all" else "adapter_lr"
            raise ValueError(f"episodes_per_batch needs a frozen backbone; set finetune.{rate}=0")
        return self
