"""The end of a sweep: its winner, how far that can be believed, and its report."""

from reap_ray.common.errors import ReapError, name_some
from reap_ray.common.progress import log
from reap_ray.config.identity import training_recipe
from reap_ray.config.loading import with_values
from reap_ray.config.recipe import job_text
from reap_ray.config.schema import Job
from reap_ray.kinds.trial import Sweep, TrialGroup
from reap_ray.report.writing import write_report
from reap_ray.runs.objective import Objective, pooled
from reap_ray.runs.results import Results, TrialSummary
from reap_ray.training.checkpoints import drop_checkpoints


def conclude(sweep: Sweep, points: list[TrialGroup]) -> None:
    summaries = [_summary(sweep, group, trial) for group in points for trial in group.jobs]
    if failed := [each.name for each in summaries if each.state not in ("finished", "pruned")]:
        log.warning(f"{len(failed)} trial(s) failed: {', '.join(failed)}. Run again to retry them.")
    finished = {
        point.label: done
        for point, trials in points
        if (done := [trial for trial in trials if sweep.folder(trial).state == "finished"])
    }
    if not finished:
        raise ReapError(f"No trial finished. Each status.json in {sweep.run}/trials says why.")

    objectives = {label: _objectives(sweep, trials) for label, trials in finished.items()}
    label = max(finished, key=lambda each: objectives[each][0].merit)
    best, start = objectives.pop(label)
    ties = tuple(other for other, (its, _) in objectives.items() if best.ties_with(its))

    winner = finished[label][0]
    results = best.recorded_in(_seen_from_sweep(sweep, winner), start)
    results = results.updated(best=label, ties=ties, trials=tuple(summaries))
    best_job = with_values(winner, {"name": f"{sweep.job.name}-best"})
    (sweep.run / "best.yaml").write_bytes(job_text(best_job).encode(), executable=True)
    sweep.run.write_results(results)
    write_report([sweep.run], sweep.run / "report")
    if sweep.job.sweep.keep_checkpoints == "winner":
        _drop_checkpoints_of_losers(sweep, finished, label)

    log.info(f"The winner is {label}, at {best.estimate:.2f}. Its job is {sweep.run / 'best.yaml'}")
    if ties:
        log.info(f"It ties with {name_some(ties, separator='; ')}: each is within the interval.")
    if start:
        _say_what_training_gained(best, start)


def _summary(sweep: Sweep, group: TrialGroup, trial: Job) -> TrialSummary:
    run = sweep.folder(trial)
    objective = run.results.objective if run.has_results else None
    return TrialSummary(
        name=trial.name, point=group.point.label, state=run.state, objective=objective
    )


def _objectives(sweep: Sweep, trials: list[Job]) -> tuple[Objective, Objective | None]:
    return pooled([sweep.folder(trial) for trial in trials], sweep.job.sweep.select_on_target)


def _seen_from_sweep(sweep: Sweep, trial: Job) -> Results:
    results, folder = sweep.folder(trial).results, f"trials/{trial.name}"
    moved = {
        name: tuple(row.updated(episodes_file=f"{folder}/{row.episodes_file}") for row in rows)
        for name, rows in results.sections().items()
    }
    return results.updated(**moved)


def _drop_checkpoints_of_losers(sweep: Sweep, finished: dict[str, list[Job]], best: str) -> None:
    """A winner that took its weights from another trial needs that one's checkpoint."""
    wanted = [training_recipe(trial) for trial in finished[best]]
    for trial in (trial for trials in finished.values() for trial in trials):
        if training_recipe(trial) not in wanted:
            drop_checkpoints(sweep.folder(trial), keep_last=False)


def _say_what_training_gained(best: Objective, start: Objective) -> None:
    gain = best.minus(start)
    if gain.mean > gain.ci95:
        log.info(f"It gains {gain:+.2f} over the starting weights.")
    else:
        verdict = "worse than" if gain.mean < -gain.ci95 else "no better than"
        log.warning(f"The winner is {verdict} no training: {gain:+.2f} on the starting weights.")
