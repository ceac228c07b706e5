"""Work that this process finishes before an embedded Ray and its actors would."""

import torch

from reap_ray.common.devices import torch_threads
from reap_ray.episodes.threaded import InThreads
from reap_ray.jobs.assignment import Assignment
from reap_ray.jobs.platform import WorkLeft
from reap_ray.runtime.resources import Plan
from reap_ray.training.group import Group

# Past these, starting Ray is a small share of the time, and its actors share no lock.
_MOST_PASSES_PER_CORE = 2000
_MOST_THREADS = 16


def own_threads(plan: Plan) -> InThreads:
    """The part of `plan` that one process can use."""
    if plan.device == "cuda":
        return InThreads("cuda", 1, decode_threads=int(plan.actor["CPU"]))
    return InThreads("cpu", min(plan.actors, _MOST_THREADS))


def is_small(passes: float, plan: Plan) -> bool:
    own = own_threads(plan)
    return passes <= _MOST_PASSES_PER_CORE * own.threads * own.decode_threads


def needs_no_ray(left: WorkLeft, plan: Plan) -> bool:
    return is_small(left.passes, plan) and (plan.workers == 1 or not left.trains)


def train_here(assignment: Assignment, plan: Plan) -> None:
    """With the threads of the plan's one worker, and so with its results."""
    with torch_threads(plan.worker_threads):
        assignment.work(Group(torch.device(plan.device)), plan.decode_processes)
