"""The job keys that decide what is cached, found by their roles so that none is forgotten."""

from operator import attrgetter
from typing import Any

from reap_ray.config.loading import FIELDS
from reap_ray.config.roles import GROWS, LISTS, READS, TUNES, Role
from reap_ray.config.schema import Job
from reap_ray.config.target_stage import EvalConfig


def feature_keys(config: EvalConfig) -> dict[str, Any]:
    """With the weights, they decide an image's features."""
    return {name: value for name, value in config if READS in FIELDS[f"eval.{name}"].metadata}


def episode_keys(job: Job, tunes: bool) -> dict[str, Any]:
    """With the weights and an episode's images, they decide its answers."""
    sections = ("eval.", "finetune.") if tunes else ("eval.",)

    def decides(key: str, marks: list[Any]) -> bool:
        if key.startswith(sections):
            return not any(mark in marks for mark in (Role.OPERATES, GROWS, LISTS))
        return tunes and TUNES in marks

    return {
        key: attrgetter(key)(job) for key, field in FIELDS.items() if decides(key, field.metadata)
    }
