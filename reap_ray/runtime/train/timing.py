"""`reap check --steps`: a few training steps on one worker, timed."""

import statistics
import time
from itertools import pairwise

import ray
import torch

from reap_ray.common.devices import peak_memory_bytes
from reap_ray.common.errors import explained
from reap_ray.common.text import duration
from reap_ray.config.schema import Job
from reap_ray.jobs.inputs import Inputs
from reap_ray.runtime import cluster
from reap_ray.runtime.resources import Plan
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches
from reap_ray.training.state import TrainState
from reap_ray.training.step import Stepper


def time_steps(job: Job, inputs: Inputs, plan: Plan, steps: int) -> str:
    cluster.wait_for([plan.worker], job.scaling.wait_minutes)
    task = _time_remotely.options(num_cpus=plan.worker["CPU"], num_gpus=plan.worker.get("GPU", 0))
    try:
        step_seconds, peak_bytes = ray.get(task.remote(job, inputs, plan, steps))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    total = job.train.epochs * inputs.steps_per_epoch(job)
    seconds = total * step_seconds
    return (
        f"{step_seconds:.2f} s per step and {peak_bytes / 1e9:.1f} GB at the peak on "
        f"one worker; training ETA {duration(seconds)} ({seconds * plan.workers / 3600:.2f} "
        "worker hours), without gradient exchange, validation and evaluation"
    )


@ray.remote(max_calls=1)
def _time_remotely(job: Job, inputs: Inputs, plan: Plan, steps: int) -> tuple[float, int]:
    with explained():
        cluster.prepare_worker(plan.device, plan.worker_threads)
        device = torch.device(plan.device)
        return _step_seconds(job, inputs, plan, steps, device), peak_memory_bytes(device)


def _step_seconds(job: Job, inputs: Inputs, plan: Plan, steps: int, device: torch.device) -> float:
    """Of one worker's share of each batch, after a step to warm up."""
    source = inputs.sets[job.training_set]
    state = TrainState.fresh(inputs.backbone, job, source.ways, device)
    take_step = Stepper(state, job, Group(device))
    size = inputs.backbone.architecture.image_size
    batches = SourceBatches(source, job, size, Group(device, 0, plan.workers))
    times = []
    for batch in batches.stream(range(steps + 1), plan.decode_processes):
        take_step(batch, 1.0)
        state.window.tolist()  # waits for the device
        times.append(time.monotonic())
    return statistics.median(later - earlier for earlier, later in pairwise(times))
