"""Temporary folders for Train and Tune, which end with the job."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray

from reap_ray.common.scratch import scratch_folder


def job_scratch() -> Path:
    """The same on the driver and in its actors, so that the driver can remove what they leave."""
    context = ray.get_runtime_context()
    return Path(tempfile.gettempdir(), f"reap-{context.get_session_name()}-{context.get_job_id()}")


@contextmanager
def scratch_storage() -> Iterator[str]:
    """For Train's and Tune's own books, which nothing reads: a job resumes from its run folder."""
    job_scratch().mkdir(mode=0o700, exist_ok=True)
    with scratch_folder(Path(tempfile.mkdtemp(dir=job_scratch()))) as folder:
        yield str(folder)
