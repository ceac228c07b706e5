"""Which of a backbone's weights fine-tuning changes."""

import copy

from torch import nn

from reap_ray.backbones.architecture import Architecture, VitArchitecture
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.lora import add_lora
from reap_ray.backbones.token_encoder import as_vit
from reap_ray.common.errors import InputError
from reap_ray.config.schema import Job
from reap_ray.config.target_stage import FinetuneConfig


def check_tunable(job: Job, architecture: Architecture) -> None:
    config = job.finetune
    needs = {
        "finetune.registers=0": config.registers,
        "finetune.trains=all": config.trains == "lora",
        "finetune.blocks=null": config.blocks,
    }
    if not architecture.has_tokens and (fixes := [fix for fix, need in needs.items() if need]):
        raise InputError(
            f"{job.backbone.weights} is not a ViT that takes extra tokens, so fine-tuning cannot "
            f"give it registers or LoRA, or choose among its blocks. Set {' '.join(fixes)}."
        )


def trunk_blocks(config: FinetuneConfig, architecture: Architecture) -> int:
    """How many first blocks give the same tokens at every step. Registers reach them all."""
    if config.registers or not config.blocks or not isinstance(architecture, VitArchitecture):
        return 0
    return max(0, architecture.depth - config.blocks)


def trainable_copy(encoder: Encoder, config: FinetuneConfig, seed: int) -> Encoder:
    """What trains in it requires a gradient. It shares its other weights with `encoder`."""
    if not config.weights_lr:
        return encoder
    scope = _scope(encoder, config)
    norms = (each for each in scope.modules() if "Norm" in type(each).__name__)
    chosen = {
        "all": set(scope.parameters()),
        "norms": {parameter for norm in norms for parameter in norm.parameters(recurse=False)},
        "lora": set(),
    }[config.trains]
    parameters = {
        id(each): nn.Parameter(each.detach().clone()) if each in chosen else each
        for each in encoder.parameters()
    }
    twin = copy.deepcopy(encoder, parameters)
    if config.trains == "lora":
        add_lora(_last_blocks(twin, config), config.lora_rank, seed=seed)
    return twin


def _scope(encoder: Encoder, config: FinetuneConfig) -> nn.Module:
    return _last_blocks(encoder, config) if config.blocks else encoder


def _last_blocks(encoder: Encoder, config: FinetuneConfig) -> nn.ModuleList:
    blocks = list(as_vit(encoder, "Tuning by block needs").vit.blocks)
    return nn.ModuleList(blocks[-(config.blocks or len(blocks)) :])
