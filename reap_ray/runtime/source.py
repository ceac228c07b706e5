"""The `source` and `evaluate` kinds, and each trial of a sweep."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from reap_ray.analysis.noise_effect import measure_perturbation
from reap_ray.analysis.selection_sheet import selection_sheet
from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.figures import png_bytes
from reap_ray.common.progress import log
from reap_ray.config.schema import Job
from reap_ray.data.batches import spread_crops
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.statistics import Row
from reap_ray.runtime.evaluation import Subject, evaluate
from reap_ray.runtime.inputs import Inputs
from reap_ray.runtime.resources import Plan
from reap_ray.runtime.trainer import train_on_cluster

_PROBE_IMAGES = 8


def check_perturbation(job: Job, inputs: Inputs) -> str:
    """Warns if the job's perturbation erases the backbone's features."""
    size = inputs.backbone.architecture.image_size
    images = spread_crops(inputs.sets[job.data.source], _PROBE_IMAGES, size)
    effect = measure_perturbation(Encoder(inputs.backbone), images, **job.method.model_dump())
    if effect.warning:
        log.warning(effect.warning)
    return str(effect)


@dataclass(frozen=True)
class SourceRun:
    job: Job
    inputs: Inputs
    run: RunFolder
    replan: Callable[[], Plan]
    """Asked before each stage, since nodes come and go."""

    def train(self, until_epoch: int) -> None:
        job, inputs, sheet = self.job, self.inputs, self.run / "figures" / "selection.png"
        if not job.trains or self.run.epochs_trained >= until_epoch:
            return
        if not sheet.exists():
            log.info(f"Perturbation of {job.name}: {check_perturbation(job, inputs)}")
            size = inputs.backbone.architecture.image_size
            images = spread_crops(inputs.sets[job.data.source], _PROBE_IMAGES, size)
            figure = selection_sheet(Encoder(inputs.backbone), images, **job.method.model_dump())
            sheet.write_bytes(png_bytes(figure))
        train_on_cluster(job, inputs, self.run, self.replan, until_epoch)

    def score(self, *, is_trial: bool = False) -> dict:
        """For results.json. A trial scores `data.val` in place of the starting weights."""
        job, start, sets = self.job, self.inputs.backbone, self.inputs.sets
        final = start
        if job.trains:
            final = Backbone.read(self.run.weights)
            final = replace(final, origin=final.origin.updated(weights=str(self.run)))
        scored = [("results", final, target) for target in job.eval.targets]
        if is_trial and job.data.val:
            scored.append(("validation", final, job.data.val))
        if job.trains and not is_trial:
            scored += [("initial", start, target) for target in job.eval.targets]
        subjects = [
            Subject(section=section, backbone=backbone, target=target, images=sets[target])
            for section, backbone, target in scored
        ]
        sections: dict[str, list[Row]] = evaluate(job, subjects, self.run, self.replan())
        marked = job.selected_on_target or final.origin.selected_on_target
        for row in sections["results"] if marked else []:
            row["selected_on_target"] = marked
        model = final.origin.stored() | {"image_size": final.architecture.image_size}
        return sections | {"model": model, "selected_on_target": marked}
