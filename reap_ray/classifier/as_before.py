"""More images for a classifier that exists, read as its first ones were."""

import os
from dataclasses import replace
from typing import Literal

from reap_ray.common.errors import InputError
from reap_ray.data.address import Address
from reap_ray.data.image_set import ImageSet
from reap_ray.data.memory.items import Images, Values, each_image
from reap_ray.data.opening import Opener, is_stored
from reap_ray.data.unlabelled import holds_loose_files
from reap_ray.runs.data_summary import PixelMapping


def open_as_before(
    given: Images,
    pixels: PixelMapping,
    classes: list[str],
    bad_images: Literal["stop", "skip"],
    labels: Values = None,
    groups: Values = None,
) -> ImageSet:
    opener = Opener(bad_images=bad_images, pixels=pixels, known_classes=classes)
    if isinstance(given, str | os.PathLike):
        given = address_as_before(os.fspath(given), pixels)
    return opener.open(given, labels, groups)


def open_for_pictures(given: Images, pixels: PixelMapping) -> ImageSet:
    """Whatever their labels, since support images are known by their pixels."""
    opener = Opener(bad_images="skip", pixels=pixels, needs_labels=False)
    if not isinstance(given, str | os.PathLike):
        return opener.open(given if isinstance(given, ImageSet) else list(each_image(given)))
    return open_unlabelled(address_as_before(os.fspath(given), pixels), opener)


def open_unlabelled(address: Address, opener: Opener) -> ImageSet:
    """Every file of a plain folder, whatever its layout, or else what the address holds."""
    is_plain = address == Address(address.where) and is_stored(address)
    is_loose = is_plain and holds_loose_files(address.locate(opener.root))
    opener = replace(opener, needs_labels=False)
    return opener.open_loose(address) if is_loose else opener.open(address)


def address_as_before(path: str, pixels: PixelMapping) -> Address:
    address = Address.parse(path)
    if address.pixels(pixels).as_options() != pixels.as_options():
        raise InputError(
            "A classifier reads every image as it read its first ones. "
            "Remove ::range= and ::bands= from the path."
        )
    # An option that only repeats the classifier's must not change how DICOM files are read.
    return address.without_pixel_options()
