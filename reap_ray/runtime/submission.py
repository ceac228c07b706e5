"""`reap submit`: ship this code and a job to a cluster's job server, and follow the log."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

from ray.job_submission import JobStatus, JobSubmissionClient

from reap_ray.common.errors import InputError, first_line
from reap_ray.common.location import is_uri
from reap_ray.common.progress import log
from reap_ray.common.text import redact
from reap_ray.config.recipe import job_text, redacted
from reap_ray.config.schema import Job
from reap_ray.config.trials import representative_trials
from reap_ray.jobs.plugins import check_plugins
from reap_ray.runs.provenance import COMMIT_VARIABLE, PACKAGE, code_commit


def submit(job: Job, address: str, *, fresh: bool, follow: bool) -> int:
    """Returns the job's exit code, or 0 at once if it is not followed."""
    values = job.model_dump(mode="json")
    if redacted(values) != values:
        raise InputError(
            "The job holds credentials in a URI, and Ray would keep them in its job package. Put "
            "them in the cluster's environment, such as AWS_SECRET_ACCESS_KEY."
        )
    jobs = representative_trials(job) if job.kind == "sweep" else [job]
    plugins = {path for each in jobs for path in check_plugins(each)}
    for warning in dict.fromkeys(text for each in jobs for text in path_warnings(each)):
        log.warning(warning)
    os.environ.pop("RAY_ADDRESS", None)  # Ray lets both override an explicit address
    os.environ.pop("RAY_API_SERVER_ADDRESS", None)
    with tempfile.TemporaryDirectory() as scratch:
        for source in (PACKAGE, *plugins):
            if source.is_dir():
                ignored = shutil.ignore_patterns("__pycache__")
                shutil.copytree(source, Path(scratch, source.name), ignore=ignored)
            else:
                shutil.copy(source, scratch)
        Path(scratch, "job.yaml").write_text(job_text(job), encoding="utf-8")
        try:
            client = JobSubmissionClient(address)
            job_id = client.submit_job(
                entrypoint="python -m reap_ray run job.yaml" + (" --fresh" if fresh else ""),
                runtime_env={
                    "working_dir": scratch,
                    "env_vars": {COMMIT_VARIABLE: code_commit() or ""},
                },
                metadata={"reap_name": job.name},
            )
        except Exception as error:  # Ray's client raises half a dozen unrelated kinds
            raise InputError(
                f"Cannot submit to {redact(address)}: {first_line(error)}\nGive the dashboard's "
                "address with --address, and the cluster's token in RAY_AUTH_TOKEN."
            ) from None
    log.info(f"Submitted {job_id}. It outlives this command; `ray job stop {job_id}` ends it.")
    return _follow(client, job_id) if follow else 0


def path_warnings(job: Job) -> list[str]:
    """Of paths that mean something here and may mean nothing on the cluster."""
    paths = {"storage": job.storage, "data.root": job.data.root}
    sets = (job.data.source, *job.data.val_paths, *job.eval.targets, *job.predict.images)
    paths |= {path: path for path in sets if path[0] in "/~"}
    if job.distils:
        paths |= {"distil.teacher": job.distil.teacher, "distil.images": job.distil.images}
        if all(
            path[:1] in "/~" or is_uri(path) for path in (job.distil.images, *job.data.val_paths)
        ):
            del paths["data.root"]
        else:
            del paths["distil.images"]
    if job.kind == "predict":
        paths["predict.classifier"] = job.predict.classifier
        if all(path[0] in "/~" or is_uri(path) for path in job.predict.images):
            del paths["data.root"]
    for weights in (job.backbone.weights, *job.analyze.models.values()):
        if Path(weights).expanduser().exists():
            paths[f"the weights {weights}"] = weights
    warnings = []
    for what, path in paths.items():
        if is_uri(path):
            continue
        if not path.startswith(("/", "~")):
            if what == "storage":
                raise InputError(
                    f"storage={path} is relative, so results would go to a temporary folder on "
                    "the cluster. Give an absolute path or a URI."
                )
            warnings.append(
                f"{what} is relative ({path}); the cluster cannot see it. Give a shared path."
            )
        elif path.startswith("~") or Path(path).exists():
            warnings.append(f"{what} is a local path ({path}); every node must have it mounted.")
    return warnings


def _follow(client: JobSubmissionClient, job_id: str) -> int:
    async def show_log() -> None:
        async for text in client.tail_job_logs(job_id):
            sys.stderr.write(text)

    try:
        asyncio.run(show_log())
        info = client.get_job_info(job_id)
    except Exception as error:  # as on submitting, and those of its websocket
        log.warning(f"Lost the cluster ({first_line(error)}). Try `ray job logs -f {job_id}`.")
        return 1
    if info.status == JobStatus.SUCCEEDED:
        return 0
    log.info(f"The job ended as {info.status}. {(info.message or '').partition(',')[0]}")
    return 2 if info.driver_exit_code == 2 else 1
