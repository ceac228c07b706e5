"""What a job's perturbation does to a few source images, shown before training."""

from dataclasses import dataclass

from matplotlib.figure import Figure
from torch import Tensor

from reap_ray.analysis.noise_effect import Effect, measure_perturbation
from reap_ray.analysis.selection_sheet import selection_sheet
from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.config.schema import Job
from reap_ray.config.source_stage import MethodConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.data.loading.batches import spread_crops
from reap_ray.methods import method_class

_IMAGES = 8


@dataclass(frozen=True)
class Preview:
    encoder: Encoder
    images: Tensor
    method: MethodConfig

    def effect(self) -> Effect:
        return measure_perturbation(self.encoder, self.images, **self.method.model_dump())

    def sheet(self) -> Figure:
        return selection_sheet(self.encoder, self.images, **self.method.model_dump())


def preview_perturbation(job: Job, backbone: Backbone, source: ImageSet) -> Preview | None:
    """None for a method that replaces no patches."""
    if not method_class(job).reads_reap_keys:
        return None
    images = spread_crops(source, _IMAGES, backbone.architecture.image_size)
    return Preview(Encoder(backbone), images, job.method)
