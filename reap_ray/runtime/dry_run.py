"""`reap check`: the plan of a job, and optionally a few timed steps of it."""

import statistics
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import ray
import torch

from reap_ray.common.devices import peak_memory_bytes
from reap_ray.common.errors import InputError
from reap_ray.common.text import duration, redact
from reap_ray.config.schema import Job
from reap_ray.runtime import cluster
from reap_ray.runtime.inputs import Inputs
from reap_ray.runtime.preflight import Checked, preflight
from reap_ray.runtime.resources import Plan
from reap_ray.runtime.source import check_perturbation
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches
from reap_ray.training.state import TrainState
from reap_ray.training.step import Stepper


class _Timing(NamedTuple):
    step_seconds: float
    peak_bytes: int


def check_job(job: Job, trial_steps: int = 0) -> Iterator[tuple[str, str]]:
    """Headings and their text."""
    with cluster.disconnecting():
        checked = preflight(job)
        yield from _plan_lines(checked)
        first, inputs = checked.units[0]
        if trial_steps and not first.trains:
            raise InputError("--steps times source training, and this job has none.")
        if trial_steps and checked.plan:
            cluster.connect(checked.plugins)
            yield "Trial steps", _time_on_cluster(first, inputs, checked.plan, trial_steps)


def _plan_lines(checked: Checked) -> Iterator[tuple[str, str]]:
    job, run, (first, inputs) = checked.job, checked.run, checked.units[0]
    state = "new" if not run.exists else "resumes" if checked.plan else "already finished"
    yield "Job", f"{job.kind}, into {run} ({state})"
    if job.kind == "sweep":
        seeds = len(job.sweep.seeds) or 1
        count = job.sweep.samples * seeds if job.sweep.search == "optuna" else len(checked.units)
        yield "Sweep", f"{count} trials; what follows is the first, {first.name}"
    for backbone in inputs.backbones.values():
        shape = backbone.architecture
        size = f"{shape.depth} blocks of width {shape.width}, {shape.grid**2} patches"
        yield "Weights", f"{backbone.origin.weights}: {size} at {shape.image_size} px"
    for path, images in inputs.sets.items():
        facts = "{images} images in {classes} classes, about {resolution} px ({layout})"
        yield "Data", f"{redact(path)}: {facts.format(**images.summary().stored())}"
    if first.trains:
        steps = len(inputs.sets[first.data.source]) // first.train.batch_size
        yield (
            "Training",
            f"{first.train.epochs} epoch(s) of {steps} steps of {first.train.batch_size}",
        )
        yield "Perturbation", check_perturbation(first, inputs)
    if job.kind != "analyze":
        counts = ", ".join(f"{first.episode_count(name)} {name}" for name in first.eval.settings)
        yield "Episodes", f"{counts}; {first.eval.ways}-way, shots {first.eval.shots}"
    if checked.plan:
        yield "Resources", checked.plan.describe(first.trains)
    yield "Tracker", f"{checked.store}, experiment '{job.tracking.experiment}'"


def _time_on_cluster(job: Job, inputs: Inputs, plan: Plan, steps: int) -> str:
    cluster.wait_for([plan.worker], job.scaling.wait_minutes)
    task = _time_steps.options(num_cpus=plan.worker["CPU"], num_gpus=plan.worker.get("GPU", 0))
    try:
        timing: _Timing = ray.get(task.remote(job, inputs, plan, steps))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    total = job.train.epochs * (len(inputs.sets[job.data.source]) // job.train.batch_size)
    seconds = total * timing.step_seconds
    return (
        f"{timing.step_seconds:.2f} s per step and {timing.peak_bytes / 1e9:.1f} GB at the peak on "
        f"one worker; training ETA {duration(seconds)} ({seconds * plan.workers / 3600:.2f} "
        "worker hours), without gradient exchange, validation and evaluation"
    )


@ray.remote(max_calls=1)
def _time_steps(job: Job, inputs: Inputs, plan: Plan, steps: int) -> _Timing:
    """One worker's share of each batch, after a step to warm up."""
    device, source = torch.device(plan.device), inputs.sets[job.data.source]
    torch.set_num_threads(int(plan.worker["CPU"]))
    state = TrainState.fresh(inputs.backbone, job, len(source.counts), device)
    take_step = Stepper(state, job, Group(device))
    size = inputs.backbone.architecture.image_size
    batches = SourceBatches(source, job, size, Group(device, 0, plan.workers))
    times = []
    for batch in batches.stream(range(steps + 1), plan.decode_processes):
        take_step(batch, 1.0)
        state.window.tolist()  # waits for the device
        times.append(time.monotonic())
    gaps = [later - earlier for earlier, later in pairwise(times)]
    return _Timing(statistics.median(gaps), peak_memory_bytes(device))
