"""`reap report` and `reap ui`."""

from typing import Annotated

import typer

from reap_ray.cli.arguments import default_job, read_job
from reap_ray.common.progress import log


def report(
    runs: Annotated[list[str], typer.Argument(help="Run folders, names, or a whole storage.")],
    out: Annotated[str, typer.Option(help="The folder to write into.")] = "report",
    baseline: Annotated[
        str | None, typer.Option(help="The arm that others are paired with.")
    ] = None,
    storage: Annotated[str, typer.Option(help="Where runs given by name lie.")] = "~/reap-runs",
) -> None:
    """Compare runs: an HTML page, and Markdown, CSV and LaTeX tables."""
    from reap_ray.common.location import Location
    from reap_ray.report.arms import finished_runs_in
    from reap_ray.report.writing import claim_report, print_summary, write_report
    from reap_ray.runs.folder import RunFolder

    def locate(name: str) -> list[RunFolder]:
        run = RunFolder.named(name, Location.of(storage))
        if run.was_begun or not Location.of(name).is_folder():
            return [run]
        return finished_runs_in(Location.of(name))

    claim_report(Location.of(out))
    folders = list(dict.fromkeys(run for name in runs for run in locate(name)))
    page = write_report(folders, Location.of(out), baseline)
    print_summary(folders, baseline)
    log.info(f"Wrote {page}")


def ui(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[JOB] [KEY=VALUE]...", help="Whose store, such as storage=DIR."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
) -> None:
    """Open the MLflow UI on a job's store."""
    words = words or []
    job = read_job(words[0], words[1:]) if words and "=" not in words[0] else default_job(words)
    from reap_ray.tracking.store import Store
    from reap_ray.tracking.ui import open_ui

    open_ui(Store.of(job), port)
