"""A report on some runs: one HTML page, and its tables in three more formats."""

import base64
from collections.abc import Iterator
from importlib.resources import files

from jinja2 import Environment

from reap_ray.common.errors import InputError
from reap_ray.common.figures import png_bytes
from reap_ray.common.guard import OutputFolder
from reap_ray.common.location import Location
from reap_ray.common.seal import unchanged_files, write_seal
from reap_ray.common.text import slug
from reap_ray.report import formats, tables
from reap_ray.report.arms import Arm, collect_arms
from reap_ray.report.plots import curves_figure, sweep_figure
from reap_ray.report.tables import Table
from reap_ray.runs.folder import RunFolder

_LISTING = ".reap-report.json"


def _analysis_tables(runs: list[RunFolder]) -> list[Table]:
    models = {
        f"{run.location.name}: {name}" if len(runs) > 1 else name: numbers
        for run in runs
        for name, numbers in run.read("analysis").get("models", {}).items()
    }
    return tables.analysis_tables(models)


def _prediction_tables(runs: list[RunFolder]) -> Iterator[Table]:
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


def summary_tables(runs: list[RunFolder], arms: list[Arm], baseline: str | None) -> list[Table]:
    """Those that a terminal shows."""
    made = [*_analysis_tables(runs), *_prediction_tables(runs)]
    if arms:
        made += [tables.objective_table(arms), tables.overview_table(arms)]
        made += [tables.difference_table(arms, baseline), tables.seed_table(arms)]
        made.append(tables.part_table(arms))
    return [table for table in made if table.rows]


def print_summary(runs: list[RunFolder], baseline: str | None = None) -> None:
    for table in summary_tables(runs, collect_arms(runs), baseline):
        formats.print_table(table)


def claim_report(out: Location) -> OutputFolder:
    """An earlier report's files give way, but for those that the user has changed."""
    earlier = [_LISTING, *unchanged_files(out, _LISTING)] if out.is_folder() else []
    return OutputFolder.claim(out, last=_LISTING, earlier=earlier, shared=True)


def write_report(runs: list[RunFolder], out: Location, baseline: str | None = None) -> Location:
    output, contents = claim_report(out), _report_files(runs, baseline)
    with output.filling() as staged:
        _write(contents, staged)
    return out / "report.html"


def write_run_report(run: RunFolder) -> None:
    _write(_report_files([run], None), run / "report")


def _write(contents: dict[str, str], folder: Location) -> None:
    for name, text in contents.items():
        (folder / name).write_bytes(text.encode())
    write_seal(folder, contents, _LISTING)


def _report_files(runs: list[RunFolder], baseline: str | None) -> dict[str, str]:
    arms = collect_arms(runs)
    made = summary_tables(runs, arms, baseline)
    if not made:
        raise InputError("None of these runs has results yet. Run their jobs to the end.")
    made += [table for table in (tables.model_table(arms), tables.data_table(arms)) if table.rows]
    made += tables.accuracy_tables(arms)
    curves = curves_figure(arms)
    figures = [("Training curves", png_bytes(curves))] if curves else []
    for run in runs:
        kind, name = run.read_job().kind, run.location.name
        if kind == "sweep" and (figure := sweep_figure(collect_arms([run]))):
            figures.append((f"Trials of {name}", png_bytes(figure)))
        elif kind == "analyze":
            stored = (run / "figures").children()
            figures += [(f"{name}: {f.name.removesuffix('.png')}", f.read_bytes()) for f in stored]
    marked = dict.fromkeys(arm.selected_on_target for arm in arms if arm.selected_on_target)
    template = files("reap_ray.report").joinpath("page.html").read_text(encoding="utf-8")
    page = (
        Environment(autoescape=True, trim_blocks=True)
        .from_string(template)
        .render(
            title=", ".join(run.location.name for run in runs),
            warnings=[
                f"Settings were selected on the target {t}. Its scores are optimistic."
                for t in marked
            ],
            figures=[(caption, base64.b64encode(png).decode()) for caption, png in figures],
            tables=made,
            is_text_column=formats.is_text_column,
        )
    )
    return {f"{table.name}.csv": formats.csv_text(table) for table in made} | {
        "tables.md": "\n".join(map(formats.markdown, made)),
        "tables.tex": "\n".join(["% Needs \\usepackage{booktabs}.", *map(formats.latex, made)]),
        "report.html": page,
    }
