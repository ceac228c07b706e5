"""The `source` and `evaluate` kinds, and each trial of a sweep."""

import math
from dataclasses import dataclass, replace

from reap_ray.analysis.preview import Preview, preview_perturbation
from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.figures import png_bytes
from reap_ray.common.progress import log
from reap_ray.config.schema import Job
from reap_ray.episodes.files import class_summary, episode_table
from reap_ray.episodes.scoring import Outcome, WeightsOnSet, missing_shards, score
from reap_ray.episodes.shards import passes_of
from reap_ray.features.views import VIEWS
from reap_ray.jobs.assignment import Assignment, StageExecutor
from reap_ray.jobs.inputs import Inputs
from reap_ray.report.plots import confusion_figure
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.results import ResultRow, Results, ScoredModel
from reap_ray.runs.statistics import episode_accuracies, paired_difference

_PASSES_TO_TRAIN = 3  # one forward, and the cost of two backward


def describe_perturbation(preview: Preview, job: Job, inputs: Inputs) -> str:
    """Warns if it erases the backbone's features for longer than the job trains."""
    effect = preview.effect()
    if warning := effect.warning_for(job, inputs.steps_per_epoch(job)):
        log.warning(warning)
    return str(effect)


@dataclass(frozen=True)
class SourceRun:
    job: Job
    inputs: Inputs
    run: RunFolder
    executor: StageExecutor

    def train(self, until_epoch: int) -> None:
        if not self.job.trains:
            return
        if (assignment := Assignment(self.job, self.inputs, self.run, until_epoch)).is_done:
            self._show_perturbation()
            return
        self.run.averaged_weights.delete()
        for name in ("checkpoints", "curves"):
            (self.run / name).make_folder()
        self.executor.train(assignment, while_starting=self._show_perturbation)

    def score(self, scores_val: bool = False) -> Results:
        """The final weights, and after training the starting ones too, on the same episodes."""
        job, final = self.job, self._final_weights()
        wanted = self._wanted(final, scores_val)
        scored = score(job, [each for _, each in wanted], self.executor)
        rows: dict[str, list[ResultRow]] = {"results": []}
        for (section, _), outcomes in zip(wanted, scored, strict=True):
            rows.setdefault(section, []).extend(self._write(section, each) for each in outcomes)

        for section, earlier in (("results", "initial"), ("validation", "initial_validation")):
            if earlier in rows:
                rows[section] = list(map(self._with_gain, rows[section], rows[earlier]))
        if marked := job.selected_on_target or final.origin.selected_on_target:
            rows["results"] = [row.updated(selected_on_target=marked) for row in rows["results"]]
        model = ScoredModel(**final.origin.stored(), image_size=final.architecture.image_size)
        return Results.model_validate(rows | {"model": model, "selected_on_target": marked})

    def passes_left(self, epochs_left: int) -> float:
        """About how many images must still go through the backbone. See `passes_of`."""
        job, sets = self.job, self.inputs.sets
        if not epochs_left:
            wanted = [each for _, each in self._wanted(self._final_weights(), scores_val=False)]
            return passes_of(missing_shards(job, wanted, self.executor.device))
        if job.tunes or job.chooses_average:
            return math.inf
        views = len(VIEWS[job.eval.views])
        trained = self.inputs.steps_per_epoch(job) * job.train.batch_size
        an_epoch = _PASSES_TO_TRAIN * trained + views * sum(len(sets[p]) for p in job.val_sets)
        before_and_after = 2 * views * sum(len(sets[path]) for path in job.eval.targets)
        return epochs_left * an_epoch + before_and_after

    def _show_perturbation(self) -> None:
        job, inputs, sheet = self.job, self.inputs, self.run / "figures" / "selection.png"
        source = inputs.sets[job.training_set]
        if not sheet.exists() and (preview := preview_perturbation(job, inputs.backbone, source)):
            log.info(f"Perturbation of {job.name}: {describe_perturbation(preview, job, inputs)}")
            sheet.write_bytes(png_bytes(preview.sheet()))

    def _wanted(self, final: Backbone, scores_val: bool) -> list[tuple[str, WeightsOnSet]]:
        """Each with its section of the results."""
        job, start = self.job, self.inputs.backbone
        val_paths = job.val_sets if scores_val else []
        sections = {"results": (final, job.eval.targets), "validation": (final, val_paths)}
        if job.trains:
            sections["initial"] = start, job.eval.targets
            sections["initial_validation"] = start, val_paths
        return [
            (section, self.inputs.on_set(backbone, path))
            for section, (backbone, paths) in sections.items()
            for path in paths
        ]

    def _final_weights(self) -> Backbone:
        job, inputs, run = self.job, self.inputs, self.run
        weights = read_backbone(run.weights) if job.trains else inputs.backbone
        if inputs.start:
            weights = inputs.averaged(weights, job, self.executor)
            run.averaged_weights.write_bytes(weights.to_bytes())
        named = weights.origin.updated(weights=str(run))
        return replace(weights, origin=named) if job.trains else weights

    def _write(self, section: str, outcome: Outcome) -> ResultRow:
        """The outcome's episodes, and for the main results also its classes."""
        row, prefix = outcome.row, "" if section == "results" else f"{section}-"
        stem = f"episodes/{prefix}{row.label}-{row.shots}shot-{row.setting}"
        row = row.updated(episodes_file=f"{stem}.parquet")
        parts = outcome.images, outcome.episodes, outcome.predictions
        (self.run / row.episodes_file).write_table(episode_table(*parts))
        if section == "results":
            summary = class_summary(*parts)
            (self.run / row.classes_file).write_json(summary, indent=None)
            figure = confusion_figure(summary, f"{row.label}, {row.shots}-shot, {row.setting}")
            (self.run / f"{stem}-confusion.png").write_bytes(png_bytes(figure))
        return row

    def _with_gain(self, row: ResultRow, before: ResultRow) -> ResultRow:
        gain = paired_difference(*(episode_accuracies(self.run, each) for each in (row, before)))
        return row.updated(gain=gain.mean, gain_ci95=gain.ci95)
