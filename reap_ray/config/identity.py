"""Which keys make two jobs the same.

Stored work is named by hashes of these keys. So a new key counts only when it is not at its
default, and adding one changes no stored name.
"""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic.fields import FieldInfo

from reap_ray.config.loading import FIELDS
from reap_ray.config.recipe import flatten, redacted
from reap_ray.config.roles import GROWS, Role
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.migrations.runs import ALWAYS_IN_A_RECIPE

NAME_KEYS = ("eval.names", "eval.about")


def _field(key: str) -> FieldInfo:
    """An argument of a plugin, such as `method.fill_args.std`, has the role of its holder."""
    return FIELDS[".".join(key.split(".")[:2])]


def role_of(key: str) -> Role:
    (role,) = (mark for mark in _field(key).metadata if isinstance(mark, Role))
    return role


def grows(key: str) -> bool:
    return GROWS in _field(key).metadata


def _counted(job: Job, wanted: Callable[[str], bool]) -> dict[str, Any]:
    values = flatten(job)
    if job.train.schedule == "cosine":  # so that more epochs cannot bend the rates already taken
        values["train.schedule_epochs"] = job.train.horizon
    return {
        key: value
        for key, value in values.items()
        if wanted(key)
        and (key in ALWAYS_IN_A_RECIPE or key not in FIELDS or value != FIELDS[key].default)
    }


def recipe_of(job: Job) -> dict[str, Any]:
    """The keys that decide a job's results."""
    return _counted(job, lambda key: role_of(key) is not Role.OPERATES)


def training_recipe(job: Job) -> dict[str, Any]:
    """The keys that decide a job's trained weights."""
    roles = {Role.TRAINS, Role.VALIDATES} if job.train.select == "best" else {Role.TRAINS}
    held_out = {"data.val": job.val_sets} if job.holds_out_classes else {}
    return _counted(job, lambda key: role_of(key) in roles) | redacted(held_out)


def scoring_recipe(job: Job) -> dict[str, Any]:
    """The keys that decide the results of given weights."""
    return _counted(job, lambda key: role_of(key) in (Role.VALIDATES, Role.SCORES))


def recipe_differences(
    before: Mapping[str, Any], after: Mapping[str, Any], has_text_tower: bool = False
) -> list[str]:
    """The changes between two recipes that forbid a resume, whatever work has been done."""

    def value(recipe: Mapping[str, Any], key: str) -> Any:
        return recipe.get(key, FIELDS[key].default if key in FIELDS else None)

    settings = [*value(before, "eval.settings"), *value(after, "eval.settings")]
    tunes = any(Setting(each).tunes for each in settings)
    return [
        f"{key}: {value(before, key)} -> {value(after, key)}"
        for key in dict.fromkeys([*before, *after])
        if value(before, key) != value(after, key) and not (key in FIELDS and grows(key))
        if tunes or not key.startswith("finetune.")
        if has_text_tower or key not in NAME_KEYS
    ]


def has_grown(stored: Job, wanted: Job) -> bool:
    before, after = flatten(stored), flatten(wanted)
    return any(grows(key) and value > before[key] for key, value in after.items())
