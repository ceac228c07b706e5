"""A data set's features in the cache, one store for each view."""

from contextlib import suppress
from dataclasses import asdict, dataclass

import torch
from torch.nn import functional as F

from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.config.cache_keys import feature_keys
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.features.parts import Features, Part
from reap_ray.features.row_store import (
    VERSION,
    RowStore,
    discarding_if_damaged,
    missing_by_rows,
    read_note,
    write_note,
)
from reap_ray.features.views import VIEWS, View

_IMAGES_PER_SHARD = 256
_ROWS_AT_ONCE = 1024
_PARTS = "parts.parquet"


@dataclass(frozen=True)
class FeatureStore(RowStore):
    compact: bool = False
    """A byte a channel, for a layered feature. Its parts have unit length, so need no scale."""

    def write_features(self, rows: range, features: Features) -> None:
        write_note(self.folder / _PARTS, [asdict(part) for part in features.parts])
        values = features.values
        if self.compact:
            scaled = [F.normalize(piece, p=torch.inf, dim=1) for piece in features.pieces()]
            values = (127 * torch.cat(scaled, dim=1)).round().to(torch.int8)
        self.write(rows, values)

    def as_stored(self, count: int) -> Features:
        with discarding_if_damaged(self.folder):
            parts = tuple(Part(**part) for part in read_note(self.folder / _PARTS))
        with suppress(OSError):  # its age tells `trim_features` when the store was last used
            write_note(self.folder / _PARTS, [asdict(part) for part in parts])
        return Features(self.read(count), parts)


Stores = dict[View, FeatureStore]


def stores_of(
    cache: Location, images: ImageSet, weights: str, config: EvalConfig, device: str, compact: bool
) -> Stores:
    """`weights` is a fingerprint, and `config` has no `auto` precision left."""
    compact = compact and config.readout != "cls"
    deciding = (VERSION, images.fingerprint, weights, device, compact)

    def store(view: View) -> FeatureStore:
        key = content_key(deciding, feature_keys(config) | {"views": view.name})
        return FeatureStore(cache / "features" / key, compact)

    return {view: store(view) for view in VIEWS[config.views]}


def missing_features(stores: Stores, count: int) -> dict[range, Stores]:
    return missing_by_rows(stores, count, _IMAGES_PER_SHARD)


def read_features(stores: Stores, count: int) -> Features:
    """The mean over the views. Compact ones are float16, which halves a large set's memory."""
    if not any(store.compact for store in stores.values()):
        return Features.mean([store.as_stored(count) for store in stores.values()])
    total = torch.empty(0)
    for store in stores.values():
        stored = store.as_stored(count)
        total = total if len(total) else torch.zeros_like(stored.values, dtype=torch.float16)
        chunks = stored.values.split(_ROWS_AT_ONCE)
        for chunk, summed in zip(chunks, total.split(_ROWS_AT_ONCE), strict=True):
            pieces = Features(chunk.float(), stored.parts).pieces()
            summed += torch.cat([F.normalize(piece, dim=1) for piece in pieces], 1) / len(stores)
    return Features(total, stored.parts)
