"""`reap check`: what a job would do, with each of its plugins tried on a small batch."""

from collections.abc import Iterator

from reap_ray.analysis.preview import preview_perturbation
from reap_ray.common.errors import explained, name_some
from reap_ray.common.text import redact
from reap_ray.data.overview import what_was_read
from reap_ray.jobs.checks.preflight import PreparedJob
from reap_ray.jobs.plugins import try_plugins
from reap_ray.jobs.predict.job import prediction_lines
from reap_ray.jobs.source import describe_perturbation
from reap_ray.jobs.sweep.trial import Sweep


def plan_lines(prepared: PreparedJob) -> Iterator[tuple[str, str]]:
    """Headings and their text."""
    job, run, (first, inputs) = prepared.job, prepared.run, prepared.trials[0]
    with explained():
        tried = try_plugins(prepared.trials)
    state = "new" if not run.exists else "resumes" if prepared.resources else "already finished"
    yield "Job", f"{job.kind}, into {run} ({state})"
    if job.kind == "sweep":
        count = Sweep(job, run, prepared.loader).trial_count
        yield "Sweep", f"{count} trials; what follows is the first, {first.name}"
    if inputs.teaching:
        yield "Teacher", f"{inputs.teaching.teacher}: {name_some(inputs.teaching.classes)}"
    for backbone in inputs.backbones.values():
        yield "Weights", f"{backbone.origin.weights}: {backbone.architecture.describe()}"
    for path, images in inputs.sets.items():
        counts, *details = what_was_read(images)
        yield "Data", f"{redact(path)}: {counts}"
        yield from (("", line) for line in details)
    if first.trains:
        steps, size = inputs.steps_per_epoch(first), first.train.batch_size
        yield "Training", f"{first.train.epochs} epoch(s) of {steps} steps of {size}"
        if preview := preview_perturbation(first, inputs.backbone, inputs.sets[first.training_set]):
            yield "Perturbation", describe_perturbation(preview, first, inputs)
    if inputs.prediction:
        yield from prediction_lines(inputs.prediction)
    elif job.scores_episodes:
        counts = ", ".join(f"{first.episode_count(name)} {name}" for name in first.eval.settings)
        yield "Episodes", f"{counts}; {first.eval.ways}-way, shots {first.eval.shots}"
        if inputs.naming:
            yield "Names", f"read by the text tower of {inputs.naming.published.origin.weights}"
    if tried:
        yield "Plugins", f"{', '.join(tried)} ran on a small batch"
    if prepared.resources:
        yield "Resources", prepared.resources
    yield "Tracker", f"{prepared.store}, experiment '{job.tracking.experiment}'"
