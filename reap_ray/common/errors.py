"""Failures that reach the user as one plain message."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class ReapError(Exception):
    """A failure whose message names the cause and the fix. Retrying unchanged will not help."""


class InputError(ReapError):
    """Bad input: a job file, a path, data or weights. The command exits with code 2."""


class DamagedFileError(InputError):
    """A file that reap_ray stored is no longer as it was written."""

    def __init__(self, file: object, reason: str, fix: str = "Restore it from a copy.") -> None:
        super().__init__(file, reason, fix)
        self.file = file

    def __str__(self) -> str:
        return "{} is damaged ({}). {}".format(*self.args)


@contextmanager
def explained(passing: type[Exception] = ReapError) -> Iterator[None]:
    """Turn any failure into a ReapError, which keeps its text from one process to the next."""
    try:
        yield
    except (ReapError, passing):
        raise
    except Exception as error:
        advice = "This is a fault in a plugin or in reap_ray, so it was not retried."
        if isinstance(error, OSError):
            advice = "Fix that, and run again to resume."
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise ReapError(f"{cause}\n{advice}\n{traceback.format_exc().rstrip()}") from None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def name_some(items: Iterable[object], limit: int = 8, separator: str = ", ") -> str:
    names = [str(item) for item in items]
    rest = f"{separator}and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + rest


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def check_format(stored: object, newest: int, what: object) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(stored, int) or not 1 <= stored <= newest:
        raise InputError(
            f"{what} has format {stored}, and this release reads formats up to {newest}. "
            "Upgrade reap_ray from your clone."
        )
