"""The unlabelled images that a classifier also learns from."""

import os
import random
from typing import Any

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.memory.items import Images, Item, each_image, items_of
from reap_ray.data.memory.sources import is_path
from reap_ray.data.opening import Opener
from reap_ray.data.overview import what_was_left_out
from reap_ray.data.unlabelled import FoundImage, find_images, open_found
from reap_ray.runs.data_summary import PixelMapping

LARGEST_POOL = 2000


def find_pool(given: Images, job: Job) -> list[FoundImage] | list[Item]:
    """The files or the images in memory to learn from, or a fixed sample of them."""
    places = [given] if is_path(given) else () if given is None else given
    are_places = isinstance(places, list | tuple) and all(map(is_path, places))
    if are_places and not places:
        return []
    if job.tunes or job.eval.head != "ridge":
        raise InputError(
            "Only a frozen classifier with eval.head=ridge learns from unlabelled images. "
            "Leave out --unlabelled, or else --finetune and eval.head."
        )
    if are_places:
        return _sampled(_files_at(list(map(os.fspath, places))))
    return _sampled(items_of(list(each_image(given))))


def _files_at(places: list[str]) -> list[FoundImage]:
    found = list(find_images(places))
    for line in what_was_left_out(each for each in found if not isinstance(each, FoundImage)):
        log.info(line)
    images = {str(each.file.location): each for each in found if isinstance(each, FoundImage)}
    if not images:
        raise InputError(f"Found no images in {', '.join(places)}. Give image files or folders.")
    return [images[path] for path in sorted(images)]


def _sampled(listed: list[Any]) -> list[Any]:
    if len(listed) <= LARGEST_POOL:
        return listed
    log.info(f"Learning from a sample of {LARGEST_POOL} of the {len(listed)} unlabelled images")
    return random.Random(0).sample(listed, LARGEST_POOL)


def open_pool(found: list[Any], pixels: PixelMapping) -> list[ImageSet]:
    """An unreadable file costs a pool little, so it is only named."""
    if found and isinstance(found[0], Item):
        return [Opener(bad_images="skip", pixels=pixels, needs_labels=False).open_items(found)[0]]
    sets = open_found(found, pixels)
    faults = [f"{each.path}: {each.reason}" for images in sets for each in images.skipped]
    if found and len(faults) == len(found):
        raise InputError(f"No unlabelled image could be read. {name_some(faults, 3, '; ')}.")
    if faults:
        named = name_some(faults, 5, "; ")
        log.warning(f"Skipping {len(faults)} unlabelled file(s). Repair or remove them: {named}")
    return [images for images in sets if len(images)]
