"""`reap run`, `reap check` and `reap submit`."""

from typing import TYPE_CHECKING, Annotated

import typer

from reap_ray.cli.arguments import Fresh, JobName, Overrides, read_job

if TYPE_CHECKING:
    from reap_ray.config.schema import Job


def _job_for_ray(name: str, overrides: list[str] | None) -> "Job":
    from reap_ray.config.loading import own_keys
    from reap_ray.config.unused_keys import warn_of_unused_keys
    from reap_ray.runtime.variables import configure_process

    job = read_job(name, overrides)
    warn_of_unused_keys(own_keys(name, overrides or []), job)
    configure_process()  # before Ray is imported
    return job


def run(job: JobName, overrides: Overrides = None, fresh: Fresh = False) -> None:
    """Run or resume a job, on RAY_ADDRESS or else on this machine."""
    loaded = _job_for_ray(job, overrides)
    from reap_ray.tracking.courier import Courier

    with Courier() as courier:
        from reap_ray.report.writing import print_summary
        from reap_ray.runtime.runner import run_job

        finished = run_job(loaded, fresh=fresh, courier=courier)
    print_summary([finished])


def check(
    job: JobName,
    overrides: Overrides = None,
    steps: Annotated[int, typer.Option(min=0, help="Time this many training steps.")] = 0,
) -> None:
    """Check a job's data, weights, storage, tracker and resources."""
    loaded = _job_for_ray(job, overrides)
    from reap_ray.runtime.runner import check_job

    for heading, text in check_job(loaded, steps):
        print(f"{heading:<13} {text}", flush=True)


def submit(
    job: JobName,
    overrides: Overrides = None,
    address: Annotated[
        str, typer.Option(envvar=["RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"], help="Ray's dashboard.")
    ] = "http://127.0.0.1:8265",
    fresh: Fresh = False,
    follow: Annotated[bool, typer.Option(help="Show the log until the job ends.")] = True,
) -> None:
    """Send a job and this code to a remote cluster."""
    loaded = _job_for_ray(job, overrides)
    from reap_ray.runtime import submission

    raise typer.Exit(submission.submit(loaded, address, fresh=fresh, follow=follow))
