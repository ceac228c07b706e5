"""The Hugging Face hub's failures, by their causes."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import errors, is_offline_mode

from reap_ray.common.errors import InputError, ReapError, first_line
from reap_ray.common.text import redact

_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


@contextmanager
def explain_hub_errors(what: str, otherwise: str) -> Iterator[None]:
    """`what` is as in "the weights 'x'"; `otherwise` is a sentence on doing without the hub."""
    try:
        yield
    except ReapError:
        raise
    except Exception as error:  # the hub client's errors share no base class
        raise InputError(redact(f"Cannot get {what}: {_cause(error)} {otherwise}")) from error


def http_status(error: BaseException) -> int | None:
    failure = _failure(error)
    return failure.response.status_code if isinstance(failure, errors.HfHubHTTPError) else None


def _failure(error: BaseException) -> BaseException:
    """The client reports most failed requests as a miss in its cache, caused by the real one."""
    missed = isinstance(error, errors.LocalEntryNotFoundError)
    return error.__cause__ if missed and error.__cause__ else error


def _cause(error: Exception) -> str:
    cause, status = _failure(error), http_status(error)
    missed = isinstance(error, errors.LocalEntryNotFoundError)
    if isinstance(cause, errors.GatedRepoError):
        return f"the repository is gated. Ask for access on its page on the hub, then {_LOG_IN}."
    if isinstance(cause, errors.RevisionNotFoundError):
        return "that revision was not found. Check what follows the @."
    if isinstance(cause, errors.RepositoryNotFoundError) or status == 404:
        return f"not found on the hub. Check the name; for a private repository, {_LOG_IN}."
    if status in (401, 403):
        return f"the hub refused access (HTTP {status}). To use another token, {_LOG_IN}."
    if status:
        return f"the hub answered HTTP {status}. Try again later."
    if is_offline_mode() and (missed or isinstance(cause, errors.OfflineModeIsEnabled)):
        return "HF_HUB_OFFLINE is set, and the cache has no copy. Unset it."
    if missed or type(cause).__module__.startswith("httpx"):
        return (
            f"the hub cannot be reached ({first_line(cause)}), and the cache has no copy. "
            "If this machine is not offline, check its proxy and HF_ENDPOINT."
        )
    return f"{first_line(error).rstrip('.')}."
