"""Keys that a user set, but that have no effect on the command or the kind of job.

A key that depends on another says so itself, with `Needs` in its type.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from reap_ray.common.progress import log
from reap_ray.config.fields import Needs
from reap_ray.config.loading import FIELDS
from reap_ray.config.recipe import is_among
from reap_ray.config.schema import Job
from reap_ray.config.trials import representative_trials

Command = Literal["run", "adapt", "export", "export a classifier"]


class _Unread(NamedTuple):
    keys: str
    """Keys and whole sections, with spaces between them."""
    remedy: str
    but_not: str = ""


def _unread_by_job(job: Job) -> Iterator[_Unread]:
    """The first that holds a key gives its remedy, so the widest come first."""
    if job.kind == "predict":
        yield _Unread(
            "seed episode_seed backbone method data train eval finetune",
            "A predict job runs its classifier as it was saved; change that with `reap adapt`.",
            but_not="data.root eval.precision",
        )
    if job.distils:
        yield _Unread(
            "episode_seed eval finetune data.source train.val_episodes train.label_smoothing",
            "Distilling scores no episodes, and fits ridge regression to the teacher's answers.",
            but_not="eval.readout eval.views eval.precision eval.batch_size eval.cache_gb",
        )
    if job.kind == "analyze":
        yield _Unread(
            "eval finetune backbone.average",
            "An analysis scores no episodes; set kind=evaluate.",
            but_not="eval.targets eval.batch_size",
        )
    if job.kind in ("evaluate", "analyze"):
        yield _Unread("train", "Nothing is trained; set kind=source.")
    if not job.trains and job.kind != "analyze":
        tunes_with_noise = job.tunes and job.finetune.register_kind == "random"
        yield _Unread(
            "train method data.source",
            "Nothing is trained; set kind=source, with train.epochs above 0.",
            but_not="train.epochs method.noise_std" if tunes_with_noise else "train.epochs",
        )
    if not any(setting.transductive for setting in job.eval.settings):
        remedy = "Add frozen-transductive or finetune-transductive to eval.settings."
        yield _Unread("eval.refine_rounds", remedy)


def _unread_by_command(job: Job, command: Command) -> Iterator[_Unread]:
    if command != "export a classifier":
        remedy = "Run the `evaluate` job with it, and use that run's weights."
        yield _Unread("backbone.average", remedy)
    if command == "adapt":
        yield _Unread(
            "kind name episode_seed data method train scaling sweep analyze eval.targets eval.ways "
            "eval.shots eval.queries eval.episodes eval.imbalance finetune.episodes "
            "predict distil finetune.episodes_per_batch finetune.shard_size",
            "`reap adapt` fits one classifier to the images that it is given; use `reap run`.",
            but_not="data.bad_images scaling.device method.noise_std",
        )
        if not job.tunes:
            yield _Unread("finetune method.noise_std", "Pass --finetune.")
    else:
        yield _Unread(
            " ".join(Job.model_fields),
            "`reap export` writes the model as it is; use `reap run` or `adapt`.",
            but_not="storage tracking backbone" if command == "export" else "storage tracking",
        )


def warn_of_unused_keys(own_keys: Iterable[str], job: Job, command: Command = "run") -> None:
    for warning in unused_key_warnings(own_keys, job, command):
        log.warning(warning)


def unused_key_warnings(own_keys: Iterable[str], job: Job, command: Command = "run") -> list[str]:
    """`own_keys` are those of the job file itself and of the command line, not inherited ones.

    A key at its default is passed over, since a stored job.yaml spells out every key.
    """
    keys = [key for key in dict.fromkeys(own_keys) if _value(job, key) != _value(Job(), key)]
    jobs, swept = [job], []
    if command == "run" and job.kind == "sweep":
        of_the_sweep = {"kind": job.kind, "sweep": job.sweep}
        jobs = [trial.model_copy(update=of_the_sweep) for trial in representative_trials(job)]
        swept = [*job.sweep.grid, *job.sweep.space]
    unused = defaultdict(list)
    for key in keys:
        if key in swept:
            unused["The sweep sets it in every trial; take it out of the sweep."].append(key)
        elif remedy := _remedy(key, jobs, command):
            unused[remedy].append(key)
    if any(is_among(key, ["sweep.grid", "sweep.space"]) for key in keys):
        for key in swept:
            if remedy := _remedy(key, jobs, command):
                unused[remedy].append(f"sweeping {key}")
    return [
        f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} no effect here. {remedy}"
        for remedy, names in unused.items()
    ]


def _remedy(key: str, jobs: list[Job], command: Command) -> str | None:
    """None if the key counts in any of the jobs."""
    firsts = [next(_remedies(key, job, command), None) for job in jobs]
    return firsts[0] if all(firsts) else None


def _remedies(key: str, job: Job, command: Command) -> Iterator[str]:
    for unread in _unread_by_job(job) if command == "run" else _unread_by_command(job, command):
        if is_among(key, unread.keys.split()) and not is_among(key, unread.but_not.split()):
            yield unread.remedy
    names = key.split(".")[:2]
    for field in (Job.model_fields.get(names[0]), FIELDS.get(".".join(names))):
        for mark in field.metadata if field else ():
            if isinstance(mark, Needs) and not mark.holds(job):
                yield mark.remedy


def _value(job: Job, key: str) -> object:
    """Of the whole field, where `key` names an entry in it."""
    value: object = job
    for name in key.split(".")[:2]:
        value = getattr(value, name, None)
    return value
