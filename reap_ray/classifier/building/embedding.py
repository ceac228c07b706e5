"""The features of the labelled and the unlabelled images that a frozen classifier is made from."""

import random
from collections.abc import Sequence

import torch
from PIL import Image

from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.rounding import at_precision
from reap_ray.classifier.support import Pool, Support
from reap_ray.common.devices import explain_out_of_memory
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.location import Location
from reap_ray.common.progress import Progress, log
from reap_ray.config.schema import Job
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.image_set import ImageSet, pixel_digest
from reap_ray.data.loading.batches import prefetched
from reap_ray.data.overview import what_was_left_out
from reap_ray.data.pixels.decoding import decode_visible
from reap_ray.data.pixels.raster import BadImageError
from reap_ray.data.unlabelled import FoundImage, find_images
from reap_ray.features.featurizer import extract_features, read_views
from reap_ray.features.readouts import Features
from reap_ray.features.views import VIEWS, squares_of, stack_views
from reap_ray.runs.data_summary import PixelMapping

LARGEST_POOL = 2000


def support_features(encoder: Encoder, images: ImageSet, config: EvalConfig) -> Features:
    encoder = at_precision(encoder, config.precision)
    progress, chunks = Progress("Extracting features", len(images)), []
    for chunk in torch.arange(len(images)).split(config.batch_size):
        chunks.append(extract_features(encoder, images, chunk.tolist(), config))
        progress.advance(len(chunk))
    return Features(torch.cat([chunk.values for chunk in chunks]), chunks[0].parts)


def find_pool(places: Sequence[str], job: Job) -> list[Location]:
    """The files to learn from, or a fixed sample of them."""
    if not places:
        return []
    if job.eval.settings[0].tunes or job.eval.head != "ridge":
        raise InputError(
            "Only a frozen classifier with eval.head=ridge learns from unlabelled images. "
            "Leave out --unlabelled, or else --finetune and eval.head."
        )
    found = list(find_images(places))
    for line in what_was_left_out(each for each in found if not isinstance(each, FoundImage)):
        log.info(line)
    paths = sorted({each.file.location for each in found if isinstance(each, FoundImage)}, key=str)
    if not paths:
        raise InputError(f"Found no images in {', '.join(places)}. Give image files or folders.")
    if len(paths) > LARGEST_POOL:
        log.info(f"Learning from a sample of {LARGEST_POOL} of the {len(paths)} unlabelled images")
        return random.Random(0).sample(paths, LARGEST_POOL)
    return paths


def with_unlabelled(
    support: Support,
    paths: list[Location],
    encoder: Encoder,
    pixels: PixelMapping,
    config: EvalConfig,
) -> Support:
    support = support.with_pool(_read_pool(encoder, paths, pixels, config))
    if not support.pool:
        log.info("Every unlabelled image is also a labelled one, so they add nothing.")
    return support


@torch.no_grad()
def _read_pool(
    encoder: Encoder, paths: Sequence[Location], pixels: PixelMapping, config: EvalConfig
) -> Pool:
    """An unreadable file costs a pool little, so it is only named."""
    encoder, size, faults = at_precision(encoder, config.precision), config.batch_size, []

    def load(batch: Sequence[Location]) -> dict[str, list[Image.Image]]:
        squares = {}
        for path in batch:
            try:
                image = decode_visible(path.read_bytes(), pixels)
            except (BadImageError, OSError) as error:
                faults.append(f"{path}: {getattr(error, 'strerror', None) or error}")
                continue
            views = squares_of(image, VIEWS[config.views], encoder.image_size)
            squares[pixel_digest(image).hex()] = views
        return squares

    progress = Progress("Reading unlabelled images", len(paths))
    batches = [paths[start : start + size] for start in range(0, len(paths), size)]
    rows: dict[str, torch.Tensor] = {}
    with explain_out_of_memory(f"eval.batch_size (now {size})"):
        for batch, squares in zip(batches, prefetched(load, batches), strict=True):
            if squares:
                features = read_views(encoder, stack_views(list(squares.values())), config.readout)
                rows.update(zip(squares, features.values.cpu(), strict=True))
            progress.advance(len(batch))
    if not rows:
        raise InputError(f"No unlabelled image could be read. {name_some(faults, 3, '; ')}.")
    if faults:
        named = name_some(faults, 5, "; ")
        log.warning(f"Skipping {len(faults)} unlabelled file(s). Repair or remove them: {named}")
    return Pool(sorted(rows), torch.stack([rows[digest] for digest in sorted(rows)]))
