"""The `analyze` kind: one task per model, on the same images."""

from typing import Any

import ray
import torch

from reap_ray.analysis.comparison import Measurements, figures, measure_model, sample_domains
from reap_ray.backbones.backbone import Backbone
from reap_ray.common.figures import png_bytes
from reap_ray.common.progress import Progress
from reap_ray.config.schema import Job
from reap_ray.report.writing import write_report
from reap_ray.runs.folder import RunFolder
from reap_ray.runtime.inputs import Inputs
from reap_ray.runtime.resources import Plan


@ray.remote
def _measure(backbone: Backbone, domains: Any, job: Job, device: str) -> Measurements:
    torch.set_num_threads(1)
    return measure_model(backbone, domains, job, torch.device(device))


def run_analysis(job: Job, inputs: Inputs, run: RunFolder, plan: Plan) -> None:
    domains = sample_domains(inputs.sets, job)
    task = _measure.options(num_cpus=plan.actor["CPU"], num_gpus=plan.actor.get("GPU", 0))
    pending = {
        name: task.remote(backbone, domains, job, plan.device)
        for name, backbone in inputs.backbones.items()
    }
    progress, measured = Progress("Analysing models", len(pending), every_seconds=0), {}
    for name, reference in pending.items():
        try:
            measured[name] = ray.get(reference)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        progress.advance()
    for name, figure in figures(measured, domains, inputs.backbone, job).items():
        (run / "figures" / f"{name}.png").write_bytes(png_bytes(figure))
    run.write("analysis", {"models": {name: each.numbers for name, each in measured.items()}})
    run.write("results", {"results": []})
    write_report([run], run / "report")
