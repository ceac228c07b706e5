"""A data set's features in the cache, one store for each view."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import torch
from torch.nn import functional as F

from reap_ray.features.readouts import Features
from reap_ray.features.row_store import RowStore, discarding_if_damaged, read_note, write_note
from reap_ray.heads.blend import Part

_ROWS_AT_ONCE = 1024
_PARTS = "parts.parquet"


@dataclass(frozen=True)
class FeatureStore(RowStore):
    """A layered feature takes a byte a channel. Its parts have unit length, so need no scale."""

    def write_features(self, rows: range, features: Features) -> None:
        if not features.is_layered:
            self.write(rows, features.values)
            return
        write_note(self.folder / _PARTS, [asdict(part) for part in features.parts])
        scaled = [F.normalize(piece, p=torch.inf, dim=1) for piece in features.pieces()]
        self.write(rows, (127 * torch.cat(scaled, dim=1)).round().to(torch.int8))


def read_features(stores: Sequence[FeatureStore], count: int, layered: bool) -> Features:
    """The mean over the views. Layered ones are float16, which halves a large set's memory."""
    if not layered:
        return Features.whole(torch.stack([store.read(count) for store in stores]).mean(dim=0))
    with discarding_if_damaged(stores[0].folder):
        parts = tuple(Part(**part) for part in read_note(stores[0].folder / _PARTS))
    total = torch.zeros(count, sum(part.width for part in parts), dtype=torch.float16)
    for store in stores:
        chunks = store.read(count).split(_ROWS_AT_ONCE)
        for stored, summed in zip(chunks, total.split(_ROWS_AT_ONCE), strict=True):
            pieces = Features(stored.float(), parts).pieces()
            summed += torch.cat([F.normalize(piece, dim=1) for piece in pieces], 1) / len(stores)
    return Features(total, parts)
