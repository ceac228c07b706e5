"""From `scaling` and a cluster's nodes to workers and actors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from reap_ray.common.errors import InputError
from reap_ray.config.schema import Job
from reap_ray.methods import method_class

Bundle = dict[str, float]
_MOST_CPUS_PER_GPU = 16
# With fewer, a GPU spends a step launching kernels and exchanging gradients.
_LEAST_IMAGES_PER_GPU = 32


class Node(NamedTuple):
    cpus: int
    gpus: int

    @classmethod
    def of(cls, resources: Mapping[str, float]) -> "Node":
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def slots(nodes: list[Node], bundle: Bundle) -> int:
    """How many such bundles the nodes hold. A fraction of a GPU cannot span two."""

    def on(node: Node) -> int:
        by_cpu = int(node.cpus // bundle["CPU"])
        return min(by_cpu, node.gpus * int(1 / bundle["GPU"] + 1e-9)) if "GPU" in bundle else by_cpu

    return sum(map(on, nodes))


@dataclass(frozen=True)
class Capacity:
    nodes: list[Node]
    is_managed: bool = False
    """By KubeRay or Ray's cluster launcher, which may add nodes."""

    def holds(self, bundles: list[Bundle]) -> bool:
        return slots(self.nodes, bundles[0]) >= len(bundles)


@dataclass(frozen=True, kw_only=True)
class Plan:
    device: str
    workers: int
    worker: Bundle
    """What each training worker holds."""
    actors: int
    actor: Bundle
    """What each feature or episode actor holds."""
    decode_processes: int
    reason: str = ""
    """Why training leaves some GPUs unused, if it does."""

    @property
    def worker_bundles(self) -> list[Bundle]:
        return [self.worker] * self.workers

    @property
    def worker_threads(self) -> int:
        """Beside a GPU, a worker's other cores decode."""
        return int(self.worker["CPU"]) if self.device == "cpu" else 1

    def filling(self, capacity: Capacity) -> "Plan":
        """With as many actors as the nodes hold. Each starts only when its place is free."""
        return replace(self, actors=max(1, slots(capacity.nodes, self.actor)))

    def describe(self, trains: bool) -> str:
        def of(bundle: Bundle) -> str:
            return " + ".join(f"{amount:g} {name}" for name, amount in bundle.items())

        actors = f"up to {self.actors} actor(s) of {of(self.actor)}"
        if not trains:
            return f"{self.device}: {actors}"
        workers = f"{self.workers} training worker(s) of {of(self.worker)}"
        return f"{self.device}: {workers}, {actors}. {self.reason}".rstrip()


def plan_resources(job: Job, capacity: Capacity, trials: int = 1) -> Plan:
    """`trials` jobs want to run side by side, and share out the cores that `auto` would take."""
    scaling = job.scaling
    has_gpus = any(node.gpus for node in capacity.nodes)
    on_gpu = scaling.device == "cuda" or (scaling.device == "auto" and has_gpus)
    plan = _plan_gpus(job, capacity) if on_gpu else _plan_cpus(job, capacity, trials)
    asked = [plan.actor] * (1 if scaling.workers == "auto" else plan.workers)
    needed = plan.worker_bundles if job.trains else asked
    grows = capacity.is_managed if scaling.autoscaling == "auto" else scaling.autoscaling
    if not grows and not capacity.holds(needed):
        have = Node(*map(sum, zip(*capacity.nodes, strict=True)))
        cpus, gpus = (len(needed) * needed[0].get(name, 0) for name in ("CPU", "GPU"))
        fix = ", set scaling.device=cpu" if on_gpu else " or scaling.cpus_per_worker"
        raise InputError(
            f"The job needs {gpus:g} GPU(s) and {cpus:g} CPU(s) for {len(needed)} worker(s), but "
            f"the cluster has {have.gpus} GPU(s) and {have.cpus} CPU(s). "
            f"Lower scaling.workers{fix}, or, if nodes will come, set scaling.autoscaling=true."
        )
    if job.trains and plan.workers > _parts(job):
        raise InputError(
            f"{plan.workers} workers cannot share train.batch_size={job.train.batch_size}, of "
            f"which {job.method.name} makes {_parts(job)} part(s). Raise it, or lower "
            "scaling.workers."
        )
    return plan


def gpus_wanted(job: Job, trials: int = 1) -> int:
    """How many to ask of an autoscaler that has none yet."""
    scaling = job.scaling
    each = scaling.workers if scaling.workers != "auto" else _useful_gpus(job) if job.trains else 1
    fills_any_number = trials > 1 or scaling.workers == "auto"
    is_long = job.kind in ("predict", "distil") or job.tunes
    if fills_any_number and is_long:
        return scaling.max_gpus
    return min(scaling.max_gpus, each * trials)


def _parts(job: Job) -> int:
    return method_class(job).parts_of_a_step(job)


def _useful_gpus(job: Job) -> int:
    return max(1, min(job.train.batch_size // _LEAST_IMAGES_PER_GPU, _parts(job)))


def _plan_cpus(job: Job, capacity: Capacity, trials: int) -> Plan:
    scaling = job.scaling
    nodes = [node for node in capacity.nodes if node.cpus]
    workers = scaling.workers
    if workers == "auto":
        workers = max(1, min(len(nodes) // trials, _parts(job)))
    cpus = scaling.cpus_per_worker
    if cpus == "auto":
        sizes = range(1, 1 + max((node.cpus for node in nodes), default=1))
        cpus = max((n for n in sizes if slots(nodes, {"CPU": n}) >= workers * trials), default=1)
    if scaling.workers == "auto" and trials == 1:
        actors = max(1, slots(nodes, {"CPU": 1}))
    else:
        actors = workers * cpus if job.trains or trials > 1 else workers
    return Plan(
        device="cpu",
        workers=workers,
        worker={"CPU": cpus},
        actors=actors,
        actor={"CPU": 1},
        decode_processes=0 if scaling.decode_workers == "auto" else scaling.decode_workers,
    )


def _plan_gpus(job: Job, capacity: Capacity) -> Plan:
    scaling, share = job.scaling, job.scaling.gpus_per_worker
    nodes = [node for node in capacity.nodes if node.gpus]
    gpus = max(1, sum(node.gpus for node in capacity.nodes))
    workers = min(gpus, _useful_gpus(job)) if scaling.workers == "auto" else scaling.workers
    reason = ""
    if scaling.workers == "auto" and workers < gpus:
        reason = f"Training takes {workers} of {gpus} GPUs, since " + (
            f"a step has only {workers} episode(s). Raise train.batch_size."
            if workers == _parts(job) < job.train.batch_size
            else f"one with under {_LEAST_IMAGES_PER_GPU} images a step mostly waits. Raise "
            "train.batch_size, or set scaling.workers."
        )
    per_gpu = min([_MOST_CPUS_PER_GPU, *(node.cpus // node.gpus for node in nodes)]) if nodes else 1
    cpus = max(1, per_gpu) if scaling.cpus_per_worker == "auto" else scaling.cpus_per_worker
    actors_per_gpu = int(1 / share + 1e-9)
    if scaling.workers == "auto":
        actors = gpus * actors_per_gpu
    else:
        actors = workers * actors_per_gpu if job.trains else workers
    return Plan(
        device="cuda",
        workers=workers,
        worker={"CPU": cpus, "GPU": 1},
        actors=actors,
        actor={"CPU": max(1, int(per_gpu * share)), "GPU": share},
        decode_processes=cpus - 1 if scaling.decode_workers == "auto" else scaling.decode_workers,
        reason=reason,
    )
