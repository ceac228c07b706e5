"""Waiting out an object store that asks its clients to slow down."""

import re

import tenacity

from reap_ray.common.errors import first_line
from reap_ray.common.progress import log

_PATIENCE_SECONDS = 300
_TELL_AT_ATTEMPT = 6
# pyarrow raises a plain OSError, once its client's own few quick retries have failed.
_BUSY = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT)\b"
    r"|HTTP status (429|500|502|503|504)\b"
)


def _is_busy(error: BaseException) -> bool:
    return isinstance(error, OSError) and _BUSY.search(str(error)) is not None


def _tell(state: tenacity.RetryCallState) -> None:
    error = state.outcome and state.outcome.exception()
    if error and state.attempt_number == _TELL_AT_ATTEMPT:
        log.info(f"The object store is busy, so requests wait and repeat: {first_line(error)}")


with_back_off = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_busy),
    # Random, so that the workers that were refused together do not return together.
    wait=tenacity.wait_random_exponential(multiplier=0.25, max=20),
    stop=tenacity.stop_after_delay(_PATIENCE_SECONDS),
    before_sleep=_tell,
    reraise=True,
)
"""Decorates a request that is safe to repeat, and to make late."""
