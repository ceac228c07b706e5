"""The unlabelled images that a classifier also learns from."""

import random
from collections.abc import Sequence

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.overview import what_was_left_out
from reap_ray.data.unlabelled import FoundImage, find_images, open_found
from reap_ray.runs.data_summary import PixelMapping

LARGEST_POOL = 2000


def find_pool(places: Sequence[str], job: Job) -> list[FoundImage]:
    """The files to learn from, or a fixed sample of them."""
    if not places:
        return []
    if job.tunes or job.eval.head != "ridge":
        raise InputError(
            "Only a frozen classifier with eval.head=ridge learns from unlabelled images. "
            "Leave out --unlabelled, or else --finetune and eval.head."
        )
    found = list(find_images(places))
    for line in what_was_left_out(each for each in found if not isinstance(each, FoundImage)):
        log.info(line)
    images = {str(each.file.location): each for each in found if isinstance(each, FoundImage)}
    listed = [images[path] for path in sorted(images)]
    if not listed:
        raise InputError(f"Found no images in {', '.join(places)}. Give image files or folders.")
    if len(listed) > LARGEST_POOL:
        log.info(f"Learning from a sample of {LARGEST_POOL} of the {len(listed)} unlabelled images")
        return random.Random(0).sample(listed, LARGEST_POOL)
    return listed


def open_pool(found: Sequence[FoundImage], pixels: PixelMapping) -> list[ImageSet]:
    """An unreadable file costs a pool little, so it is only named."""
    sets = open_found(found, pixels)
    faults = [f"{each.path}: {each.reason}" for images in sets for each in images.skipped]
    if found and len(faults) == len(found):
        raise InputError(f"No unlabelled image could be read. {name_some(faults, 3, '; ')}.")
    if faults:
        named = name_some(faults, 5, "; ")
        log.warning(f"Skipping {len(faults)} unlabelled file(s). Repair or remove them: {named}")
    return [images for images in sets if len(images)]
