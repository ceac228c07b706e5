"""Keys that a user set, but that have no effect on the command or the kind of job."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from reap_ray.common.progress import log
from reap_ray.config.recipe import is_among
from reap_ray.config.schema import Job
from reap_ray.config.trials import representative_trials

Command = Literal["run", "adapt", "export", "export a classifier"]


class _Condition(NamedTuple):
    keys: str
    """Keys and whole sections, with spaces between them."""
    holds: Callable[[Job], object]
    remedy: str
    but_not: str = ""

    def governs(self, key: str) -> bool:
        return is_among(key, self.keys.split()) and not is_among(key, self.but_not.split())


def _tunes(job: Job) -> bool:
    return any(setting.tunes for setting in job.eval.settings)


def _never(job: Job) -> bool:
    return False


_SECTIONS = (
    "kind name seed episode_seed data method train eval finetune scaling sweep analyze predict"
)
_EXPORTED_AS_IT_IS = "`reap export` writes the model as it is; use `reap run` or `adapt`."
_FINETUNE_DETAILS = [
    _Condition(
        "finetune.register_kind finetune.register_init finetune.register_lr",
        lambda job: job.finetune.registers,
        "Set finetune.registers above 0.",
    ),
    _Condition(
        "finetune.register_init finetune.register_lr",
        lambda job: job.finetune.register_kind == "learnable",
        "Set finetune.register_kind=learnable.",
    ),
    _Condition(
        "finetune.head_lr",
        lambda job: job.finetune.loss == "classifier",
        "Set finetune.loss=classifier.",
    ),
    _Condition(
        "finetune.backbone_lr",
        lambda job: job.finetune.trains == "all",
        "Set finetune.adapter_lr instead, or finetune.trains=all.",
    ),
    _Condition(
        "finetune.adapter_lr",
        lambda job: job.finetune.trains != "all",
        "Set finetune.trains to lora or norms.",
    ),
    _Condition(
        "finetune.lora_rank", lambda job: job.finetune.trains == "lora", "Set finetune.trains=lora."
    ),
    _Condition(
        "finetune.views finetune.mirror",
        lambda job: job.finetune.augment,
        "Set finetune.augment=true.",
    ),
]
# The first condition that fails gives the remedy, so the widest come first.
_OF_ONE_RUN = [
    _Condition("analyze", lambda job: job.kind == "analyze", "Set kind=analyze."),
    _Condition(
        "eval finetune backbone.average",
        lambda job: job.kind != "analyze",
        "An analysis scores no episodes; set kind=evaluate.",
        but_not="eval.targets eval.batch_size",
    ),
    _Condition(
        "train",
        lambda job: job.kind == "source",
        "Nothing is trained; set kind=source.",
    ),
    _Condition(
        "train method data.source",
        lambda job: job.trains or job.kind == "analyze",
        "Nothing is trained; set kind=source, with train.epochs above 0.",
        but_not="train.epochs method.noise_std",
    ),
    _Condition(
        "method.noise_std",
        lambda job: (
            job.trains
            or job.kind == "analyze"
            or (_tunes(job) and job.finetune.register_kind == "random")
        ),
        "Nothing is trained; set kind=source, with train.epochs above 0.",
    ),
    _Condition("train.augment_on_device", lambda job: job.train.augment, "Set train.augment=true."),
    _Condition(
        "train.momentum", lambda job: job.train.optimizer == "sgd", "Set train.optimizer=sgd."
    ),
    _Condition(
        "train.schedule_epochs train.final_lr_share",
        lambda job: job.train.schedule == "cosine",
        "Set train.schedule=cosine.",
    ),
    _Condition("train.lora_lr", lambda job: job.train.lora_rank, "Set train.lora_rank."),
    _Condition(
        "method.fade_in_steps",
        lambda job: job.method.random_registers or job.method.fill == "noise",
        "There is no noise to fade in.",
    ),
    _Condition("train.val_episodes", lambda job: job.val_sets, "Set data.val."),
    _Condition(
        "method.threshold",
        lambda job: job.method.selection not in ("cluster", "random"),
        "Set method.selection=threshold.",
    ),
    _Condition("finetune", _tunes, "Add finetune to eval.settings."),
    *_FINETUNE_DETAILS,
    _Condition(
        "eval.episodes",
        lambda job: not all(setting.tunes for setting in job.eval.settings),
        "Add frozen to eval.settings, or set finetune.episodes.",
    ),
    _Condition(
        "eval.refine_rounds",
        lambda job: any(setting.transductive for setting in job.eval.settings),
        "Add frozen-transductive or finetune-transductive to eval.settings.",
    ),
]
_OF_THE_WHOLE_JOB = [
    _Condition("predict", lambda job: job.kind == "predict", "Set kind=predict."),
    _Condition(
        "seed episode_seed backbone method data train eval finetune",
        lambda job: job.kind != "predict",
        "A predict job runs its classifier as it was saved; change that with `reap adapt`.",
        but_not="data.root eval.precision",
    ),
    _Condition("data.cache_dir", lambda job: job.data.cache_gb, "Set data.cache_gb."),
    _Condition("sweep", lambda job: job.kind == "sweep", "Set kind=sweep."),
    _Condition("sweep.samples sweep.search", lambda job: job.sweep.space, "Set sweep.space."),
    _Condition(
        "sweep.grace_epochs sweep.reduction_factor",
        lambda job: job.sweep.asha,
        "Set sweep.asha=true.",
    ),
    _Condition(
        "data.val",
        lambda job: job.trains or job.kind == "sweep" or not job.data.val or job.chooses_average,
        "Only training and sweeps validate; to score a set, add it to eval.targets.",
    ),
]
_AVERAGED_BY_JOBS = _Condition(
    "backbone.average", _never, "Run the `evaluate` job with it, and use that run's weights."
)
_OF_COMMANDS = {
    "run": _OF_THE_WHOLE_JOB,
    "adapt": [
        _AVERAGED_BY_JOBS,
        _Condition(
            "kind name episode_seed data method train scaling sweep analyze eval.targets eval.ways "
            "eval.shots eval.queries eval.episodes eval.imbalance finetune.episodes "
            "predict finetune.episodes_per_batch finetune.shard_size",
            _never,
            "`reap adapt` fits one classifier to the images that it is given; use `reap run`.",
            but_not="data.bad_images scaling.device method.noise_std",
        ),
        _Condition("finetune method.noise_std", _tunes, "Pass --finetune."),
        *_FINETUNE_DETAILS,
    ],
    "export": [_AVERAGED_BY_JOBS, _Condition(_SECTIONS, _never, _EXPORTED_AS_IT_IS)],
    "export a classifier": [_Condition(f"{_SECTIONS} backbone", _never, _EXPORTED_AS_IT_IS)],
}


def warn_of_unused_keys(own_keys: Iterable[str], job: Job, command: Command = "run") -> None:
    for warning in unused_key_warnings(own_keys, job, command):
        log.warning(warning)


def unused_key_warnings(own_keys: Iterable[str], job: Job, command: Command = "run") -> list[str]:
    """`own_keys` are those of the job file itself and of the command line, not inherited ones.

    A key at its default is passed over, since a stored job.yaml spells out every key.
    """
    keys = [key for key in dict.fromkeys(own_keys) if _value(job, key) != _value(Job(), key)]
    runs = [job] if command == "run" else []
    swept: list[str] = []
    if command == "run" and job.kind == "sweep":
        runs, swept = representative_trials(job), [*job.sweep.grid, *job.sweep.space]
    unused = defaultdict(list)
    for key in keys:
        if key in swept:
            unused["The sweep sets it in every trial; take it out of the sweep."].append(key)
        elif remedy := _remedy(key, _OF_COMMANDS[command], [job]) or _remedy(
            key, _OF_ONE_RUN, runs
        ):
            unused[remedy].append(key)
    if any(is_among(key, ["sweep.grid", "sweep.space"]) for key in keys):
        for key in swept:
            if remedy := _remedy(key, _OF_ONE_RUN, runs):
                unused[remedy].append(f"sweeping {key}")
    return [
        f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} no effect here. {remedy}"
        for remedy, names in unused.items()
    ]


def _remedy(key: str, conditions: list[_Condition], jobs: list[Job]) -> str | None:
    """None if the key counts in any of the jobs."""
    governing = [condition for condition in conditions if condition.governs(key)]
    remedies = [
        next((condition.remedy for condition in governing if not condition.holds(job)), None)
        for job in jobs
    ]
    return remedies[0] if remedies and all(remedies) else None


def _value(job: Job, key: str) -> object:
    """Of the whole field, where `key` names an entry in it."""
    value: object = job
    for name in key.split(".")[:2]:
        value = getattr(value, name, None)
    return value
