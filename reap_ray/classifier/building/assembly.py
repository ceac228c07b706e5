"""From support images or their features to a calibrated Classifier."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from reap_ray.backbones.encoder import Encoder
from reap_ray.classifier.building.fitting import Fitter, FrozenFitter, TuningFitter
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.details import Details
from reap_ray.classifier.judging.folds import Folds, groups_per_class
from reap_ray.classifier.judging.held_out import Trial
from reap_ray.classifier.support import Support
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.heads.prototypes import NearestMean
from reap_ray.heads.registry import load_head
from reap_ray.runs.data_summary import PixelMapping


class Built(NamedTuple):
    classifier: Classifier
    trial: Trial | None


def plan_folds(support: Support, job: Job, asked: int) -> Folds | None:
    is_cheap = job.eval.readout == "cls" and isinstance(load_head(job.eval), NearestMean)
    return Folds.plan(support, asked, tunes=job.eval.settings[0].tunes, is_cheap=is_cheap)


@dataclass(frozen=True, kw_only=True)
class Assembly:
    encoder: Encoder
    weights: str
    fingerprint: str
    job: Job
    pixels: PixelMapping
    folds: int

    def frozen(self, support: Support) -> Built:
        fitter = FrozenFitter(self.encoder, support, self.job)
        return self._built(fitter, support, plan_folds(support, self.job, self.folds))

    def tuned(self, images: ImageSet, support: Support) -> Built:
        folds = plan_folds(support, self.job, self.folds)
        fitter = TuningFitter(self.encoder, images, self.job, 1 + (folds.count if folds else 0))
        return self._built(fitter, support, folds)

    def _built(self, fitter: Fitter, support: Support, folds: Folds | None) -> Built:
        config, setting = self.job.eval, self.job.eval.settings[0]
        model = fitter.fit(torch.arange(len(support.keys)))
        trial = Trial.run(fitter, folds) if folds else None
        model = trial.calibrated(model) if trial else replace(model, boundary=None)
        names = [part.name for part in fitter.parts]
        shares = model.blend.weights[0].tolist() if model.blend else None
        groups = groups_per_class(support.labels, support.groups).tolist()
        details = Details(
            weights=self.weights,
            weights_fingerprint=self.fingerprint,
            setting=setting.value,
            head=config.head,
            head_args=load_head(config).model_dump(),
            readout=config.readout,
            views=config.views,
            precision=config.precision,
            part_weights=dict(zip(names, shares, strict=True)) if shares else None,
            finetune=self.job.finetune.model_dump() if setting.tunes else None,
            images=support.counts,
            groups=dict(zip(support.counts, groups, strict=True)),
            unlabelled=len(support.pool.digests) if support.pool else 0,
            held_out=trial.estimate() if trial else None,
            calibrated=trial is not None,
        )
        return Built(Classifier(list(support.counts), details, model, self.pixels, support), trial)
