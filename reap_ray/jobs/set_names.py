"""`eval.names` and `eval.about`: the class names of a job's sets, embedded on the driver."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.text import redact
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.prompts import prompts_of
from reap_ray.episodes.cache_entries import cache_of
from reap_ray.episodes.scoring import WeightsOnSet
from reap_ray.features.names import embed_names, matches_text_tower
from reap_ray.heads.registry import load_head


@dataclass(frozen=True)
class SetNames:
    published: Backbone
    names: dict[str, Tensor]
    about: dict[str, str | None]
    """Both by the path as the job gives it."""
    _matches: dict[tuple[str, str], bool] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job, published: Backbone, sets: Mapping[str, ImageSet]) -> "SetNames":
        tower, phrases = str(published.origin.text_tower), _phrases(job)
        prompts = {
            path: prompts_of(sets[path].classes, phrases.get(path))
            for path in (*job.val_sets, *job.eval.targets)
            if path in sets
        }
        # All at once, since loading the tower takes longer than running it.
        texts = [each for of_set in prompts.values() for each in of_set.by_class]
        names = embed_names(tower, texts, cache_of(job))
        by_set = names.split([len(each.by_class) for each in prompts.values()])
        about = {path: each.about for path, each in prompts.items()}
        return cls(published, dict(zip(prompts, by_set, strict=True)), about)

    def added_to(self, wanted: WeightsOnSet) -> WeightsOnSet:
        backbone, path = wanted.backbone, wanted.path
        if (key := (backbone.fingerprint, path)) not in self._matches:
            self._matches[key] = matches_text_tower(backbone, self.published, wanted.images)
        if not self._matches[key]:
            return wanted
        return replace(wanted, names=self.names[path], about=self.about[path])


def wants_names(job: Job, backbone: Backbone, warn: Callable[[str], None]) -> bool:
    if job.eval.names == "off" or not job.scores_episodes or not (job.eval.targets or job.val_sets):
        return False
    if backbone.origin.text_tower and load_head(job.eval).name_scale:
        return True
    if job.eval.about:
        warn(
            f"eval.about has no effect on {backbone.origin.weights}. It needs weights with a text "
            "tower, such as the `accurate` job's, and a built-in eval.head. Or leave it out."
        )
    return False


def _phrases(job: Job) -> dict[str, str | None]:
    """By path. A mapping's key is a set's path, or the last part of that."""
    about, paths = job.eval.about, [*job.val_sets, *job.eval.targets]
    if not isinstance(about, dict):
        return dict.fromkeys(paths, about)
    short = {path: path.split("::")[0].rstrip("/").rpartition("/")[2] for path in paths}
    if unknown := [redact(key) for key in about if key not in (*short, *short.values())]:
        raise InputError(
            f"eval.about has a phrase for {name_some(unknown)}, which the job does not score. Use "
            f"any of {name_some(map(redact, short.values()))}."
        )
    return {path: about.get(path, about.get(short[path])) for path in paths}
