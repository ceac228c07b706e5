"""A method's optimizer, its rates at each step, and its state under the parameters' names."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from reap_ray.common.errors import InputError, name_some
from reap_ray.config.source_stage import TrainConfig
from reap_ray.methods.base import Method

_ADAMS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


def build_optimizer(method: Method) -> torch.optim.Optimizer:
    job, groups, rates = method.job, method.parameter_groups(), method.learning_rates()
    if unrated := [name for name in groups if name not in rates]:
        raise InputError(
            f"{job.method.name} has no rate for its parameter group(s) {name_some(unrated)}. "
            "Add them to its learning_rates()."
        )
    names = {parameter: name for name, parameter in method.named_parameters()}
    grouped = {parameter for group in groups.values() for parameter in group}
    if left := [name for each, name in names.items() if each.requires_grad and each not in grouped]:
        raise InputError(
            f"{name_some(left)} of {job.method.name} would never train. Add them to its "
            "parameter_groups(), or call requires_grad_(False) on them."
        )
    if not grouped <= names.keys():
        raise InputError(
            f"parameter_groups() of {job.method.name} holds tensors that no checkpoint would "
            "keep. Make each an nn.Parameter of the method, or of one of its modules."
        )
    config, scales = job.train, _layer_scales(method)
    by_rate = defaultdict(list)
    for name, group in groups.items():
        for each in group:
            by_rate[name, rates[name] * scales.get(each, 1.0)].append((names[each], each))
    rated = [{"params": named, "lr": lr, "full_lr": lr} for (_, lr), named in by_rate.items()]
    if config.optimizer == "sgd":
        return torch.optim.SGD(rated, momentum=config.momentum, weight_decay=config.weight_decay)
    return _ADAMS[config.optimizer](rated, weight_decay=config.weight_decay, fused=True)


def _layer_scales(method: Method) -> dict[nn.Parameter, float]:
    if (decay := method.job.train.layer_decay) == 1:
        return {}
    from timm.optim import param_groups_layer_decay

    layers = param_groups_layer_decay(next(method.encoder.children()), layer_decay=decay)
    return {parameter: layer["lr_scale"] for layer in layers for parameter in layer["params"]}


def rate_share(config: TrainConfig, step: int, steps_per_epoch: int) -> float:
    """The share of each full rate that this step takes."""
    warmup = round(config.warmup_epochs * steps_per_epoch)
    if step < warmup:
        return (step + 1) / warmup
    if config.schedule == "constant":
        return 1.0
    fallen = min(1.0, (step - warmup) / max(1, config.horizon * steps_per_epoch - warmup))
    return (
        config.final_lr_share + (1 - config.final_lr_share) * (1 + math.cos(math.pi * fallen)) / 2
    )


def set_rates(optimizer: torch.optim.Optimizer, share: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = share * group["full_lr"]


def _parameter_names(optimizer: torch.optim.Optimizer) -> list[str]:
    return [name for group in optimizer.param_groups for name in group["param_names"]]


def named_moments(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Keyed as `encoder.vit.cls_token/exp_avg`."""
    names = _parameter_names(optimizer)
    return {
        f"{names[index]}/{kind}": value
        for index, moments in optimizer.state_dict()["state"].items()
        for kind, value in moments.items()
    }


def load_moments(optimizer: torch.optim.Optimizer, named: dict[str, Tensor]) -> None:
    indices = {name: index for index, name in enumerate(_parameter_names(optimizer))}
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in named.items():
        name, _, kind = key.rpartition("/")
        if name in indices:  # else the method has frozen it since
            # Fused Adam pairs a moment with its weight by their places in memory.
            parameter = parameters[indices[name]]
            like = parameter if value.shape == parameter.shape else value
            state.setdefault(indices[name], {})[kind] = torch.empty_like(like).copy_(value)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
