"""`backbone.average`: finding the weights that a training started from, and their best share."""

from collections.abc import Callable
from statistics import fmean

from reap_ray.backbones.averaging import averaged
from reap_ray.backbones.backbone import Backbone
from reap_ray.common.errors import InputError
from reap_ray.common.progress import log
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.config.source_stage import BackboneConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation.scoring import WeightsOnSet, score
from reap_ray.evaluation.shards import Executor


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
    job: Job, trained: Backbone, start: Backbone, sets: dict[str, ImageSet], executor: Executor
) -> Backbone:
    """At the job's share, or at whichever of its shares is best on `data.val`."""
    shares = job.backbone.shares
    if len(shares) == 1:
        return averaged(trained, start, shares[0])
    frozen = {"settings": ["frozen"], "shots": [job.val_shots], "episodes": job.train.val_episodes}
    validation = with_values(job, {"eval": frozen})

    def accuracy(share: float) -> float:
        backbone, paths = averaged(trained, start, share), job.data.val_sets
        wanted = [WeightsOnSet(backbone=backbone, path=path, images=sets[path]) for path in paths]
        return fmean(each.row.accuracy for (each,) in score(validation, wanted, executor))

    accuracies = {share: accuracy(share) for share in shares}
    best = max(shares, key=accuracies.__getitem__)
    listed = ", ".join(f"{share:g} scores {value:.2f}" for share, value in accuracies.items())
    log.info(f"{job.name} takes backbone.average={best:g}. On data.val, {listed}.")
    return averaged(trained, start, best)
