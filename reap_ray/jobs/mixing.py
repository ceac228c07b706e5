"""`backbone.average`: finding the weights that a training started from, and their best share."""

from collections.abc import Callable

import numpy as np

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.weights.averaging import averaged
from reap_ray.common.errors import InputError
from reap_ray.common.keys import derive_seed
from reap_ray.common.progress import log
from reap_ray.common.text import redact
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.config.source_stage import BackboneConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.scoring import WeightsOnSet, score
from reap_ray.episodes.shards import Executor
from reap_ray.runs.objective import Objective
from reap_ray.runs.statistics import Term

_SHARE_HELD_OUT, _MOST_HELD_OUT = 0.2, 20


def divided_by_class(source: ImageSet, job: Job) -> dict[str, ImageSet]:
    """The job's training and validation sets. Every seed holds out the same classes."""
    ways, needed = job.eval.ways, max(job.eval.shots) + job.eval.queries
    large = [number for number, count in enumerate(source.counts.values()) if count >= needed]
    if len(large) < ways or len(source.counts) < ways + 2:
        raise InputError(
            f"With no data.val, backbone.average is chosen on {ways} classes of the source, each "
            f"of {needed} images or more, and two others must be left to train on. "
            f"{redact(job.data.source)} has {len(source.counts)} classes, {len(large)} of them so "
            "large. Set data.val, or lower eval.ways or eval.queries."
        )
    count = max(ways, min(_MOST_HELD_OUT, int(_SHARE_HELD_OUT * len(source.counts))))
    drawn = sorted(large, key=lambda number: derive_seed(source.fingerprint, number))[:count]
    is_held = np.isin(source.labels, drawn)
    return {
        job.training_set: source.only_rows(~is_held),
        job.val_sets[0]: source.only_rows(is_held),
    }


def find_start(trained: Backbone, load: Callable[[BackboneConfig], Backbone]) -> Backbone | None:
    """Loaded just as that training loaded them. None if reap did not train these weights."""
    origin = trained.origin
    if origin.started_from is None:
        return None
    keys = ("image_size", "architecture", "heads")
    details = {key: origin.recipe.get(f"backbone.{key}") for key in keys}
    needs = f"backbone.average needs {origin.started_from}, which {origin.weights} started from"
    try:
        start = load(BackboneConfig(weights=origin.started_from, **details))
    except InputError as error:
        raise InputError(f"{needs}. {error}") from None
    if origin.start_fingerprint not in (None, start.fingerprint):
        raise InputError(
            f"{needs}, but they have changed since. Restore them, or set backbone.average=null."
        )
    return start.resized(trained.architecture.image_size)


def mixed(
    job: Job,
    trained: Backbone,
    start: Backbone,
    on_set: Callable[[Backbone, str], WeightsOnSet],
    executor: Executor,
) -> Backbone:
    """At the job's share, or at whichever of its shares is best on `data.val`."""
    shares = job.backbone.shares
    if len(shares) == 1:
        return averaged(trained, start, shares[0])
    frozen = {"settings": ["frozen"], "shots": [job.val_shots], "episodes": job.train.val_episodes}
    validation = with_values(job, {"eval": frozen})

    def episodes_of(share: float) -> list[Term]:
        backbone, paths = averaged(trained, start, share), job.val_sets
        outcomes = score(validation, [on_set(backbone, path) for path in paths], executor)
        return [Term(1 / len(paths), each.row.target, each.accuracies) for (each,) in outcomes]

    objectives = {share: Objective((tuple(episodes_of(share)),)) for share in shares}
    best = max(shares, key=lambda share: objectives[share].merit)
    # A lead within the interval is luck, and such weights can be far worse on other domains.
    if 1 in shares and not objectives[best].beats(objectives[1]):
        best = 1
    listed = ", ".join(f"{s:g} scores {each.estimate.mean:.2f}" for s, each in objectives.items())
    meaning = ", which keeps the starting weights, since no mix clearly beats them" * (best == 1)
    where = "held-out source classes" if job.holds_out_classes else "data.val"
    log.info(f"{job.name} takes backbone.average={best:g}{meaning}. On {where}, {listed}.")
    return averaged(trained, start, best)
