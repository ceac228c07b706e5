"""A frozen copy of an encoder, with its weights rounded once to a faster precision."""

import copy
from typing import Any, TypeVar

import torch
from torch import nn

from reap_ray.backbones.encoder import Encoder
from reap_ray.common.precision import resolve_precision

SomeEncoder = TypeVar("SomeEncoder", bound=Encoder)


def at_precision(encoder: SomeEncoder, precision: str) -> SomeEncoder:
    """`encoder` itself for float32. Call the result in its `arithmetic()`, as the readouts do.

    Only the weights of matrix products are rounded. The copy shares every other tensor with
    `encoder`, which stays as it is and is the one to save.
    """
    precision = resolve_precision(precision, encoder.device)
    if precision == encoder.precision:
        return encoder
    if encoder.precision != "float32":
        raise ValueError(f"This encoder is already rounded to {encoder.precision}.")
    rounded: SomeEncoder = _rounded(encoder)
    rounded.precision = precision
    return rounded


def _rounded(module: nn.Module) -> Any:
    """A deep copy would also copy whatever a method's hooks refer to."""
    twin = copy.copy(module)
    twin._modules = {
        name: None if child is None else _rounded(child) for name, child in module._modules.items()
    }
    twin._buffers, twin._parameters = dict(module._buffers), dict(module._parameters)
    if type(module) in (nn.Linear, nn.Conv2d):
        for name, parameter in module.named_parameters(recurse=False):
            cast = parameter.detach().to(torch.bfloat16)
            twin._parameters[name] = nn.Parameter(cast, requires_grad=False)
    return twin
