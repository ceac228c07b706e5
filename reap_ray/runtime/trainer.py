"""The source loop on Ray Train."""

import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ray.train
import torch
from ray.train.backend import BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from reap_ray.backbones.encoder import Encoder
from reap_ray.common.errors import ReapError, first_line
from reap_ray.common.progress import log, log_to_stderr
from reap_ray.config.schema import Job
from reap_ray.evaluation.episodes import sample_episodes
from reap_ray.evaluation.frozen import extract_features, predict_frozen
from reap_ray.heads.prototypes import Head
from reap_ray.runs.folder import RunFolder
from reap_ray.runtime import cluster
from reap_ray.runtime.inputs import Inputs, spec_of
from reap_ray.runtime.resources import Plan
from reap_ray.runtime.sharing import Shared, scratch_storage
from reap_ray.runtime.train_entry import OneMachineConfig, QuietController, enter
from reap_ray.training.group import Group
from reap_ray.training.loop import train

_UNWANTED_CALLBACKS = (
    "PlacementGroupCleanerCallback",  # needs a dashboard; `release_orphaned_resources` replaces it
    "DatasetsCallback",  # starts a process for Ray Data, which the loop does not use
)


def train_on_cluster(
    job: Job, inputs: Inputs, run: RunFolder, replan: Callable[[], Plan], until_epoch: int
) -> None:
    """Restarts lost workers here, not in Train, which would also retry errors that must repeat."""
    for restarts_left in range(job.scaling.max_restarts, -1, -1):
        if run.epochs_trained >= until_epoch:
            return
        plan = replan()
        cluster.wait_for(plan.worker_bundles, job.scaling.wait_minutes)
        log.info(f"Starting {plan.workers} training worker(s) for {job.name}")
        try:
            _fit(_Assignment(job, inputs, run, plan, until_epoch))
            return
        except (ray.train.TrainingFailedError, ray.exceptions.RayActorError) as error:
            failures = getattr(error, "worker_failures", {}).values()
            causes = [getattr(failure, "_base_exc", failure) for failure in failures]
            for cause in causes:
                if isinstance(cause, ReapError):
                    raise cause from None
            cluster.release_orphaned_resources()
            reason = first_line(causes[0] if causes else error)
            if not restarts_left:
                log.info(str(error))  # with the workers' tracebacks
                raise ReapError(
                    f"Training failed: {reason}\nIf memory ran out, lower "
                    "train.micro_batch_size. Run the job again to resume it."
                ) from None
            log.warning(f"Lost a training worker ({reason}). Restarting from the last checkpoint.")


@dataclass(frozen=True)
class _Assignment:
    job: Job
    inputs: Inputs
    run: RunFolder
    plan: Plan
    until_epoch: int

    def work(self, rendezvous: str | None) -> None:
        """On each worker."""
        job, plan, rank = self.job, self.plan, ray.train.get_context().get_world_rank()
        device = torch.device("cpu")
        if plan.device == "cuda":
            from ray.train.torch import get_device

            torch.cuda.set_device(device := get_device())
        if rendezvous and plan.workers > 1:
            backend = "nccl" if plan.device == "cuda" else "gloo"
            torch.distributed.init_process_group(
                backend, rendezvous, world_size=plan.workers, rank=rank
            )
        log_to_stderr(logging.INFO if rank == 0 else logging.ERROR)
        torch.set_num_threads(int(plan.worker["CPU"]) if plan.device == "cpu" else 1)
        train(
            job,
            self.inputs.backbone,
            self.inputs.sets[job.data.source],
            self.run,
            Group.current(device),
            until_epoch=self.until_epoch,
            validate=self._validation_accuracy if job.data.val else None,
            decode_processes=plan.decode_processes,
        )

    def _validation_accuracy(self, encoder: Encoder) -> float:
        job, group = self.job, Group.current(encoder.device)
        val = self.inputs.sets[str(job.data.val)]
        mine, threads = range(group.rank, len(val), group.size), max(1, self.plan.decode_processes)
        features = torch.zeros(len(val), encoder.architecture.width)
        features[group.rank :: group.size] = extract_features(
            encoder, val, mine, job.eval.batch_size, threads
        )
        features = group.sum_(features.to(group.device)).cpu()
        spec = spec_of(job, job.val_shots)
        episodes = sample_episodes(val, spec, range(job.train.val_episodes))
        predictions = predict_frozen(features, episodes, Head(job.eval), transductive=False)
        return float(episodes.accuracies(predictions).mean())


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list:
        callbacks = [QuietController(), *super()._create_default_callbacks()]
        return [each for each in callbacks if type(each).__name__ not in _UNWANTED_CALLBACKS]

    def _register_sigint_handler(self, controller: object) -> None:
        """The handler would keep each trial's controller process alive until the sweep ends."""


def _fit(assignment: _Assignment) -> None:
    plan, one_machine = assignment.plan, cluster.is_one_machine()
    backend: BackendConfig = OneMachineConfig()
    if not one_machine:
        from ray.train.torch import TorchConfig

        backend = TorchConfig()
    with scratch_storage() as scratch:
        _Trainer(
            enter,
            train_loop_config={
                "assignment": Shared(assignment),
                "rendezvous": Path(scratch, "rendezvous").as_uri() if one_machine else None,
            },
            backend_config=backend,
            scaling_config=ray.train.ScalingConfig(
                num_workers=plan.workers,
                use_gpu=plan.device == "cuda",
                resources_per_worker=plan.worker,
            ),
            run_config=ray.train.RunConfig(name=f"reap-{uuid.uuid4().hex}", storage_path=scratch),
        ).fit()
