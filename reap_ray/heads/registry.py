"""The head that `eval.head` names."""

import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from reap_ray.common.errors import InputError
from reap_ray.config.loading import describe_invalid
from reap_ray.config.plugins import load_plugin
from reap_ray.config.target_stage import EvalConfig
from reap_ray.heads.alpha_tim import AlphaTim
from reap_ray.heads.function import FunctionHead
from reap_ray.heads.interface import Head
from reap_ray.heads.laplacian_shot import LaplacianShot
from reap_ray.heads.logistic import Logistic
from reap_ray.heads.prototypes import Centred, Euclidean, NearestMean
from reap_ray.heads.ridge import Ridge

HEADS: dict[str, type[Head]] = {
    "centred": Centred,
    "euclidean": Euclidean,
    "ridge": Ridge,
    "logistic": Logistic,
    "alpha-tim": AlphaTim,
    "laplacian-shot": LaplacianShot,
}


def load_head(config: EvalConfig) -> Head:
    head = named_head(config.head, config.head_args)
    return head.refining(config.refine_rounds) if isinstance(head, NearestMean) else head


def named_head(name: str, arguments: Mapping[str, Any]) -> Head:
    kind = HEADS.get(name) or _own_class(name)
    if kind is None:
        return FunctionHead.model_validate(
            {"function": load_plugin("eval.head", name, arguments, HEADS)}
        )
    if not issubclass(kind, Head) or kind.__abstractmethods__:
        raise InputError(f"eval.head={name} must subclass reap_ray.Head and define fit.")
    if arguments and not kind.model_fields:
        raise InputError(f"eval.head={name} takes no arguments. Set eval.head_args={{}}.")
    try:
        return kind.model_validate(arguments)
    except ValidationError as error:
        takes = f" {name} takes: {', '.join(kind.model_fields)}."
        raise InputError(describe_invalid(error, "eval.head_args.") + takes) from None


def _own_class(name: str) -> type[Any] | None:
    with suppress(Exception):  # load_plugin tries again, and explains
        if ":" in name and isinstance(found := pkgutil.resolve_name(name), type):
            return found
    return None
