"""The tables of jobs that score no episodes: analyses, predictions and students."""

from collections.abc import Iterator
from typing import Any

from reap_ray.common.text import slug
from reap_ray.report.table import Table, Value
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.results import Distillation, Share
from reap_ray.runs.statistics import Estimate


def student_tables(runs: list[RunFolder]) -> Iterator[Table]:
    for run in runs:
        if run.read_job().distils and run.has_results and (made := run.results.distillation):
            name, speeds = run.location.name, made.images_per_second
            held_out = made.agreement[made.kept].images
            classifier = next(iter(run.winning_trials()), run).classifier
            accuracies = [f"Accuracy on {at}" for at in made.accuracy]
            yield Table(
                f"student-{slug(name)}",
                f"Student of {name}",
                ["Model", "Agreement", "Divergence", *accuracies, "Images/s"],
                [_model_row(made, model) for model in ("teacher", *made.agreement)],
                f"Percent ± 95% interval. The students learned from {made.lessons} images. On "
                f"{held_out} others, their labels' agreement with the teacher and their "
                "probabilities' divergence from it were measured, and the lower divergence was "
                "kept. The student is "
                f"{speeds.student / speeds.teacher:.1f} times as fast on {speeds.measured_on}, and "
                f"is saved in {classifier}.",
                ".1f",
            )


def _model_row(made: Distillation, model: str) -> list[Value]:
    accuracies = [_estimate(by_model[model]) for by_model in made.accuracy.values()]
    if model == "teacher":
        return ["Teacher", None, None, *accuracies, made.images_per_second.teacher]
    title = f"{model.capitalize()} student" + " (kept)" * (model == made.kept)
    closeness: list[Value] = [_estimate(made.agreement[model]), f"{made.divergence[model]:.3f}"]
    return [title, *closeness, *accuracies, made.images_per_second.student]


def _estimate(share: Share) -> Estimate:
    return Estimate(share.percent, max(abs(end - share.percent) for end in share.interval))


def prediction_tables(runs: list[RunFolder]) -> Iterator[Table]:
    for run in runs:
        if run.read_job().kind == "predict" and (counts := run.results.predictions):
            name, total = run.location.name, counts.labelled
            yield Table(
                f"labels-{slug(name)}",
                f"Labels of {name}",
                ["Label", "Images", "Share (%)"],
                [[label, count, 100 * count / total] for label, count in counts.labels.items()],
                f"{counts}. Each image's row is in {run / 'predictions'}.",
                ".1f",
            )


def analysis_tables(runs: list[RunFolder]) -> list[Table]:
    models = {
        f"{run.location.name}: {name}" if len(runs) > 1 else name: numbers
        for run in runs
        for name, numbers in run.read("analysis").get("models", {}).items()
    }

    def table(name: str, title: str, by_model: dict[str, dict[str, Any]], note: str) -> Table:
        columns = list(dict.fromkeys(key for values in by_model.values() for key in values))
        rows = [[model, *map(values.get, columns)] for model, values in by_model.items() if values]
        return Table(name, title, ["Model", *columns], rows, note, ".3f")

    def each(key: str) -> dict[str, Any]:
        return {name: numbers[key] for name, numbers in models.items()}

    cka = {m: {t: Estimate(*v.values()) for t, v in by.items()} for m, by in each("cka").items()}
    rises = {m: {f"{p['level']:g}": p["rise"] for p in by} for m, by in each("sharpness").items()}
    shares = {m: by for m, by in each("register_share").items() if any(by.values())}
    return [
        table("cka", "CKA with the source", cka, "± 95% bootstrap interval."),
        table("sharpness", "Sharpness", rises, "Rise in source loss at each noise level."),
        table("registers", "Attention to registers", shares, "As evaluated."),
        table(
            "random-registers",
            "Attention to random registers",
            each("random_register_share"),
            "With the random registers of training appended again.",
        ),
    ]
