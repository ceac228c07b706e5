"""A report on some runs: one HTML page, and its tables in three more formats."""

import base64
from collections.abc import Iterator
from importlib.resources import files

from jinja2 import Template

from reap_ray.common.errors import InputError
from reap_ray.common.figures import png_bytes
from reap_ray.common.guard import OutputFolder
from reap_ray.common.location import Location
from reap_ray.common.seal import unchanged_files, write_seal
from reap_ray.report import formats, tables
from reap_ray.report.arms import Arm, collect_arms
from reap_ray.report.plots import curves_figure, sweep_figure
from reap_ray.report.table import Table
from reap_ray.runs.folder import RunFolder

_LISTING = ".reap-report.json"


def print_summary(runs: list[RunFolder], baseline: str | None = None) -> None:
    for table in tables.summary_tables(runs, collect_arms(runs), baseline):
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
    made = tables.summary_tables(runs, arms, baseline)
    if not made:
        raise InputError("None of these runs has results yet. Run their jobs to the end.")
    made += tables.detail_tables(arms)
    return {f"{table.name}.csv": formats.csv_text(table) for table in made} | {
        "tables.md": "\n".join(map(formats.markdown, made)),
        "tables.tex": "\n".join(["% Needs \\usepackage{booktabs}.", *map(formats.latex, made)]),
        "report.html": _page(runs, arms, made),
    }


def _page(runs: list[RunFolder], arms: list[Arm], made: list[Table]) -> str:
    template = files("reap_ray.report").joinpath("page.html").read_text(encoding="utf-8")
    return Template(template, autoescape=True, trim_blocks=True).render(
        title=", ".join(run.location.name for run in runs),
        selected_on=dict.fromkeys(arm.selected_on_target for arm in arms if arm.selected_on_target),
        figures=[(title, base64.b64encode(png).decode()) for title, png in _figures(runs, arms)],
        tables=made,
    )


def _figures(runs: list[RunFolder], arms: list[Arm]) -> Iterator[tuple[str, bytes]]:
    """Titles, each with its PNG."""
    if curves := curves_figure(arms):
        yield "Training curves", png_bytes(curves)
    for run in runs:
        kind, name = run.read_job().kind, run.location.name
        if kind == "sweep" and (figure := sweep_figure(collect_arms([run]))):
            yield f"Trials of {name}", png_bytes(figure)
        elif kind == "analyze":
            for file in (run / "figures").children():
                yield f"{name}: {file.name.removesuffix('.png')}", file.read_bytes()
