"""The end of a sweep: its winner, how far that can be believed, and its report."""

from reap_ray.common.errors import ReapError, name_some
from reap_ray.common.progress import log
from reap_ray.config.identity import training_recipe
from reap_ray.config.loading import with_values
from reap_ray.config.recipe import job_text
from reap_ray.config.schema import Job
from reap_ray.jobs.sweep.trial import Sweep, TrialGroup
from reap_ray.report.writing import write_run_report
from reap_ray.runs.objective import Objective, pooled, winner_among
from reap_ray.runs.results import Results, TrialSummary
from reap_ray.runs.status import WITH_RESULTS
from reap_ray.training.checkpoints import drop_checkpoints


def conclude(sweep: Sweep, points: list[TrialGroup]) -> None:
    summaries = [_summary(sweep, group, trial) for group in points for trial in group.jobs]
    if failed := [each.name for each in summaries if each.state not in WITH_RESULTS]:
        log.warning(f"{len(failed)} trial(s) failed: {', '.join(failed)}. Run again to retry them.")
    finished = {
        point.label: done
        for point, trials in points
        if (done := [trial for trial in trials if sweep.folder(trial).state == "finished"])
    }
    if not finished:
        raise ReapError(f"No trial finished. Each status.json in {sweep.run}/trials says why.")

    objectives = {
        label: pooled([sweep.folder(trial) for trial in trials], sweep.job.sweep.select_on_target)
        for label, trials in finished.items()
    }
    winner = winner_among(objectives)
    leader = winner or max(finished, key=lambda each: objectives[each][0].merit)
    best, start = objectives.pop(leader)
    results = Results(results=(), trials=tuple(summaries))
    if winner:
        ties = tuple(other for other, (its, _) in objectives.items() if best.ties_with(its))
        results = _seen_from_sweep(sweep, finished[winner][0])
        results = best.recorded_in(results, start).updated(
            best=winner, ties=ties, trials=tuple(summaries)
        )
        best_job = with_values(finished[winner][0], {"name": f"{sweep.job.name}-best"})
        (sweep.run / "best.yaml").write_bytes(job_text(best_job).encode(), executable=True)
    else:
        (sweep.run / "best.yaml").delete()
        if gain := start and best.minus(start):
            results = results.updated(objective_gain=gain.mean, objective_gain_ci95=gain.ci95)
    sweep.run.write_results(results)
    write_run_report(sweep.run)
    if sweep.job.sweep.keep_checkpoints == "winner":
        _drop_checkpoints_of_losers(sweep, finished, leader)
    _announce(sweep, results, leader, best, start)


def _announce(
    sweep: Sweep, results: Results, leader: str, best: Objective, start: Objective | None
) -> None:
    gain = f", {best.minus(start):+.2f} over its starting weights" if start else ""
    figures = f"{leader}, at {best.estimate:.2f}{gain}"
    if not results.best:
        log.info(
            f"No trial beats the starting weights, so there is no winner. The best is {figures}. "
            "Use the starting weights, or try more epochs, more seeds or other settings."
        )
        return
    log.info(f"The winner is {figures}. Its job is {sweep.run / 'best.yaml'}")
    if ties := name_some(results.ties, separator="; "):
        log.info(f"It ties with {ties}: each is within the interval.")


def _summary(sweep: Sweep, group: TrialGroup, trial: Job) -> TrialSummary:
    run = sweep.folder(trial)
    objective = run.results.objective if run.has_results else None
    return TrialSummary(
        name=trial.name, point=group.point.label, state=run.state, objective=objective
    )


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
