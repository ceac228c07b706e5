"""Large inputs for Train and Tune, which would otherwise copy them into their own files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import ray

Value = TypeVar("Value")


class Shared(Generic[Value]):
    """A value in Ray's object store. Credentials inside it never reach a disk or a log."""

    def __init__(self, value: Value) -> None:
        self._reference = ray.put(value)

    def get(self) -> Value:
        value: Value = ray.get(self._reference)
        return value


@contextmanager
def scratch_storage() -> Iterator[str]:
    """For Train's and Tune's own books, which nothing reads: a job resumes from its run folder."""
    with tempfile.TemporaryDirectory(prefix="reap-", ignore_cleanup_errors=True) as folder:
        yield folder
