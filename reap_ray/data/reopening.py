"""Opening a data set as the run that is resumed read it."""

from contextlib import suppress

from reap_ray.common.errors import InputError
from reap_ray.common.progress import log
from reap_ray.common.text import redact
from reap_ray.data.image_set import ImageSet
from reap_ray.data.layouts.questions import Question
from reap_ray.data.opening import Opener

_MOST_TRIES = 24


def open_as_recorded(opener: Opener, path: str) -> ImageSet:
    """A run's path cannot change, so its fingerprint answers any question that has come up."""
    try:
        return opener.open(path)
    except Question as question:
        options = list(question.choices) if opener.recorded else []
        for number, option in enumerate(options):
            if number == _MOST_TRIES:
                break
            with suppress(InputError):
                try:
                    images = opener.open(path + option)
                except Question as further:
                    options += [option + each for each in further.choices]
                    continue
                if opener.recorded and images.fingerprint == opener.recorded.fingerprint:
                    log.info(f"Reading {redact(path)} with {option}, as this run did before")
                    return images
        raise
