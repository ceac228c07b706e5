"""From a benchmark download to what the default jobs expect."""

from reap_ray.common.errors import InputError, did_you_mean
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.config.benchmark import PUBLISHED_COUNTS
from reap_ray.data.image_set import ImageSet
from reap_ray.data.layouts.questions import Question
from reap_ray.data.mini_imagenet import CLASS_LISTS
from reap_ray.data.opening import BadImages, Opener
from reap_ray.data.packs.writing import claim_pack, write_pack

NAMES = ("miniImageNet", "ChestX", "ISIC", "EuroSAT", "CropDiseases")


def prepare(
    name: str, path: str, root: Location, bad_images: BadImages, any_count: bool
) -> list[Location]:
    """Pack the download under `root`. Nothing is written unless every part passes."""
    known = {each.lower(): each for each in NAMES}
    if name.lower() not in known:
        raise InputError(
            f"Unknown data set '{name}'.{did_you_mean(name, NAMES)} Use {', '.join(NAMES)}."
        )
    name = known[name.lower()]
    for part in PUBLISHED_COUNTS:
        if part.partition("/")[0] == name:
            claim_pack(root / part)
    if name == "miniImageNet":
        parts = _mini_imagenet(path, bad_images)
    else:
        parts = {name: _open(path, bad_images, "::split=train" if name == "CropDiseases" else "")}
    for part, images in parts.items():
        classes, sizes = PUBLISHED_COUNTS[part]
        if len(images.counts) != classes or len(images) not in sizes:
            problem = (
                f"{part} has {len(images):,} images in {len(images.counts)} classes; the published "
                f"set has {' or '.join(f'{size:,}' for size in sizes)} in {classes}."
            )
            if not any_count:
                raise InputError(f"{problem} Complete the download, or pass --any-count.")
            log.warning(f"{problem} Only the whole set compares with published results.")
    for part, images in parts.items():
        write_pack(images, root / part)
    return [root / part for part in parts]


def _open(path: str, bad_images: BadImages, answer: str) -> ImageSet:
    """`answer` is the benchmark's, in case the download has splits."""
    opener = Opener(bad_images=bad_images)
    try:
        return opener.open(path)
    except Question as question:
        if answer not in map(str.lower, question.choices):
            raise
    return opener.open(path + answer)


def _mini_imagenet(path: str, bad_images: BadImages) -> dict[str, ImageSet]:
    """The class list decides the split, since some copies split all 100 classes by image."""
    whole = _open(path, bad_images, "::split=all")
    parts = {}
    for split in ("base", "val"):
        present = [name for name in CLASS_LISTS[f"mini-{split}"] if name in whole.counts]
        if not present:
            raise InputError(
                f"{path} has none of miniImageNet's {split} classes. They must be named by "
                f"WordNet id, such as {CLASS_LISTS[f'mini-{split}'][0]}."
            )
        parts[f"miniImageNet/{split}"] = whole.only_classes(present)
    return parts
