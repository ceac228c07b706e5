"""The `sweep` kind: score the starting weights, run the trials, and name the winner."""

from reap_ray.common.errors import ReapError, explained
from reap_ray.common.keys import content_key
from reap_ray.common.progress import log
from reap_ray.config.identity import scoring_recipe, training_recipe
from reap_ray.config.schema import Job
from reap_ray.episodes.scoring import score
from reap_ray.jobs.sweep.trial import Round, Sweep, TrialGroup, TrialRunner
from reap_ray.jobs.sweep.winner import conclude


def run_sweep(sweep: Sweep, runner: TrialRunner) -> None:
    job, searches = sweep.job, sweep.job.sweep.search == "optuna"
    points = sweep.fixed_groups()
    for name in ("trials/.locks", "trained"):
        (sweep.run / name).make_folder()
    for trial in sweep.run.trials():
        if trial.state == "running":  # left by a driver that was killed
            trial.set_state("stopped")

    known = points[:1] if searches else points
    if teacher := sweep.teacher(points[0].jobs[0]):
        teacher.label(runner.executor(job))
    else:
        _score_starting_weights(sweep, [trial for group in known for trial in group.jobs], runner)
    if searches:
        points = _search(sweep, points, runner)
    else:
        # ASHA judges a point by the mean of its seeds; otherwise seeds run side by side.
        for wave in _trainers_then_followers(points if job.sweep.asha else _singly(points)):
            _run(sweep, wave, runner)
    pruned = [each for each in _singly(points) if sweep.folder(each.jobs[0]).status.pruned]
    _run(sweep, pruned, runner, only_score=True)
    conclude(sweep, points)


def _score_starting_weights(sweep: Sweep, trials: list[Job], runner: TrialRunner) -> None:
    """Into the cache, so that trials running side by side do not each compute them."""
    pending = [trial for trial in trials if trial.trains and not sweep.is_complete(trial)]
    distinct = {content_key(t.backbone, t.val_sets, scoring_recipe(t)): t for t in pending}
    for trial in distinct.values():
        inputs = sweep.inputs(trial)
        wanted = [
            inputs.on_set(inputs.backbone, path) for path in (*trial.val_sets, *trial.eval.targets)
        ]
        named = sweep.run.settled(trial).model_copy(update={"name": "starting weights"})
        try:
            with explained():
                score(named, wanted, runner.executor(named))
        except ReapError:  # the trial will meet the same error, and fail alone
            log.info(f"Cannot score the starting weights as {trial.name} does.")


def _singly(groups: list[TrialGroup]) -> list[TrialGroup]:
    return [TrialGroup(point, [trial]) for point, trials in groups for trial in trials]


def _trainers_then_followers(groups: list[TrialGroup]) -> list[list[TrialGroup]]:
    """A follower takes the weights of a trial that trains just as it would."""
    seen = set()
    trainers: list[TrialGroup] = []
    followers: list[TrialGroup] = []
    for group in groups:
        trial = group.jobs[0]
        key = content_key(training_recipe(trial))
        (followers if trial.trains and key in seen else trainers).append(group)
        seen.add(key)
    return [trainers, followers]


def _run(
    sweep: Sweep, groups: list[TrialGroup], runner: TrialRunner, only_score: bool = False
) -> None:
    if only_score or not sweep.job.sweep.asha:  # ASHA needs the finished ones to compare with
        groups = [group for group in groups if not all(map(sweep.is_complete, group.jobs))]
    if groups:
        runner.run_trials(Round(sweep, groups, only_score))


def _search(sweep: Sweep, examples: list[TrialGroup], runner: TrialRunner) -> list[TrialGroup]:
    samples = sweep.job.sweep.samples
    # If every trial shares one training, the first must finish it before the others start.
    recipes = {content_key(training_recipe(group.jobs[0])) for group in examples}
    if len(recipes) == 1 and examples[0].jobs[0].trains and samples > 1 and not sweep.proposals:
        runner.run_trials(Round(sweep, examples, proposals=1))
    runner.run_trials(Round(sweep, examples, proposals=samples))
    return sweep.groups()
