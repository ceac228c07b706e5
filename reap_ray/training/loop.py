"""The source loop: load, step, validate, save."""

import time
from collections.abc import Callable
from dataclasses import replace

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.errors import ReapError
from reap_ray.common.progress import Progress, log
from reap_ray.config.identity import training_recipe
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.history import rewrite_history
from reap_ray.runs.origin import Origin
from reap_ray.training.checkpoints import Checkpoints
from reap_ray.training.curves import Curves, describe, recent_loss
from reap_ray.training.group import Group
from reap_ray.training.optimizers import rate_share, set_rates
from reap_ray.training.sampling import SourceBatches
from reap_ray.training.state import TrainState
from reap_ray.training.step import Stepper


def train(
    job: Job,
    backbone: Backbone,
    source: ImageSet,
    run: RunFolder,
    group: Group,
    *,
    until_epoch: int,
    validate: Callable[[Encoder], float] | None = None,
    decode_processes: int = 0,
    report: Callable[[dict[str, float]], None] | None = None,
) -> None:
    """Go on from the run's last checkpoint, and write its weights. Every worker calls this.

    `report` is given each point of the curves, at the same steps on every worker.
    """
    config = job.train
    state = TrainState.fresh(backbone, job, source.ways, group.device)
    batches = SourceBatches(source, job, backbone.architecture.image_size, group)
    checkpoints, last_step = Checkpoints(run), until_epoch * batches.steps_per_epoch
    checkpoints.restore(state, last_step)
    steps = range(state.step, last_step)
    if state.step:
        log.info(f"Resuming {job.name} from step {state.step}")
    elif run.status.checkpoint_step:
        log.warning(
            f"{run} has no checkpoint left, so it trains from the start. If you have a copy of its "
            "checkpoints, stop the job and put them back."
        )
    if group.is_first:
        # The curves of the stored weights stay, even if training has to go over them again.
        kept = max(state.step, run.status.epochs_trained * batches.steps_per_epoch)
        rewrite_history(run, kept, state.history)

    take_step = Stepper(state, job, group)
    stream = batches.stream(steps, decode_processes)
    curves = Curves(state, run if group.is_first else None)
    progress = Progress(f"Training {job.name}: step", steps.stop, done=state.step)
    saved_at = time.monotonic()
    for step in steps:
        asked_at = time.monotonic()
        share = next(stream)
        curves.waited_seconds += time.monotonic() - asked_at
        curves.images += share.total
        set_rates(state.optimizer, rates := rate_share(config, step, batches.steps_per_epoch))
        take_step(share, step / (config.epochs * batches.steps_per_epoch))

        epoch = state.step / batches.steps_per_epoch
        logs = epoch.is_integer() or state.step % config.log_steps == 0
        saves = group.is_first and (
            state.step == steps.stop
            or state.step % config.checkpoint_steps == 0
            or time.monotonic() - saved_at > 60 * config.checkpoint_minutes
        )
        if (logs or saves) and not state.is_finite():
            raise ReapError(
                f"The loss or the weights are not finite at step {state.step}; "
                f"{checkpoints.resume_point()} Lower train.backbone_lr or train.head_lr, or set "
                "train.precision=float32."
            )
        if logs:
            point = curves.add_point(epoch)
            if config.warmup_epochs or config.schedule != "constant":
                point["train/lr_share"] = rates
        if epoch.is_integer() and validate:
            _validate(state, job, group, validate)
            curves.restart_clock()
        if epoch in config.keep_epochs and group.is_first:
            kept_weights = state.model.to_backbone(_origin(job, backbone, source, int(epoch)))
            run.weights_of_epoch(int(epoch)).write_bytes(kept_weights.to_bytes())
        reviews = epoch in (2, 10, config.epochs)
        if reviews and (warning := state.model.loss_warning(recent_loss(state.history))):
            log.warning(warning)
        if logs or saves:
            curves.publish(now=saves)
        if saves:
            checkpoints.save(state)
            saved_at = time.monotonic()
        if logs and report:
            report(dict(state.history[-1]))
        progress.advance(note=describe(state.history[-1]) if state.history else "")

    if group.is_first:
        rewrite_history(run)
        chosen = _chosen_weights(state, job, backbone, source, until_epoch)
        run.weights.write_bytes(chosen.to_bytes())
        run.update_status(epochs_trained=until_epoch, checkpoint_step=checkpoints.last_step)


def _validate(
    state: TrainState, job: Job, group: Group, validate: Callable[[Encoder], float]
) -> None:
    point = state.history[-1]
    if state.model.encoder_in_train_mode:  # each worker has tracked its own statistics
        group.copy_from_first(state.model.encoder.buffers())
    accuracy = point["val/accuracy"] = validate(state.model.eval().encoder)
    state.model.train()
    log.info(f"{job.name}: epoch {point['train/epoch']:.0f}, validation accuracy {accuracy:.2f}")
    if job.train.select == "best" and (state.best is None or accuracy > state.best["accuracy"]):
        state.best = {"epoch": point["train/epoch"], "accuracy": accuracy}
        state.best_weights = state.model.to_backbone(Origin(weights=job.name)).tensors


def _chosen_weights(
    state: TrainState, job: Job, start: Backbone, source: ImageSet, epoch: int
) -> Backbone:
    chosen_epoch = int(state.best["epoch"]) if state.best else epoch
    last = state.model.to_backbone(_origin(job, start, source, chosen_epoch))
    return replace(last, tensors=state.best_weights) if state.best else last


def _origin(job: Job, start: Backbone, source: ImageSet, epoch: int) -> Origin:
    return start.origin.updated(
        weights=job.name,
        started_from=start.origin.weights,
        start_fingerprint=start.fingerprint,
        start_share=None,
        epoch=epoch,
        recipe=training_recipe(job),
        noise_std=None,
        source=source.summary(),
        selected_on_target=job.selected_on_target or start.origin.selected_on_target,
    )
