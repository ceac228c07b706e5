"""A method's optimizer, and its state under the parameters' names."""

import torch
from torch import Tensor

from reap_ray.common.errors import InputError, name_some
from reap_ray.methods.base import Method

_OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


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
    return _OPTIMIZERS[job.train.optimizer](
        [
            {"params": [(names[parameter], parameter) for parameter in group], "lr": rates[name]}
            for name, group in groups.items()
            if group
        ],
        weight_decay=job.train.weight_decay,
        fused=True,
    )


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
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in named.items():
        name, _, kind = key.rpartition("/")
        if name in indices:  # else the method has frozen it since
            state.setdefault(indices[name], {})[kind] = value.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
