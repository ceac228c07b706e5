"""One portion of a `predict` job: some hundreds of images, labelled into one Parquet file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa

from reap_ray.classifier.classifier import Reading
from reap_ray.classifier.columns import Columns
from reap_ray.common.devices import explain_out_of_memory
from reap_ray.common.errors import DamagedFileError, InputError
from reap_ray.common.location import Location
from reap_ray.config.schema import Job
from reap_ray.data.collection import PASSING_FAULTS, Collection
from reap_ray.data.image_set import Skipped
from reap_ray.jobs.predict.inputs import fingerprint_of, load_columns
from reap_ray.runs.folder import RunFolder

_TYPES = {str: pa.string(), float: pa.float32()}
_METADATA = b"reap"


class Portion(NamedTuple):
    number: int
    collection: int
    images: int


class Labelled(NamedTuple):
    labels: pa.ChunkedArray
    unreadable: list[Skipped]

    @property
    def is_final(self) -> bool:
        return not any(file.reason.endswith(PASSING_FAULTS) for file in self.unreadable)


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """What every worker is given. A portion that is done twice does no harm."""

    job: Job
    run: RunFolder
    classifier: Location
    classifier_fingerprint: str
    collections: Sequence[Collection]
    key: str
    """Stands for all that decides the portions' content."""

    def listing(self, number: int) -> Location:
        return self.run / ".listing" / f"{number}.parquet"

    def output(self, number: int) -> Location:
        return self.run / "predictions" / f"part-{number:06d}.parquet"

    def stored(self, number: int, whole: bool = False) -> Labelled | None:
        """None unless this very job wrote it. With `whole`, every column is checked."""
        try:
            table = self.output(number).read_table(None if whole else ["label"])
            described = json.loads(table.schema.metadata[_METADATA])
            unreadable = [Skipped(*each) for each in described["unreadable"]]
            return Labelled(table["label"], unreadable) if described["key"] == self.key else None
        except (FileNotFoundError, DamagedFileError, KeyError, TypeError, ValueError):
            return None


class Labeller:
    """A process's copy of the classifier."""

    def __init__(self, work: Labelling, device: str, decode_threads: int = 1) -> None:
        if fingerprint_of(work.classifier) != work.classifier_fingerprint:
            raise InputError(f"{work.classifier} changed while the job ran. Restore it.")
        self._work, self._threads = work, decode_threads
        self._columns = load_columns(work.job, work.classifier, device)

    def label(self, portion: Portion) -> None:
        work, listed = self._work, self._work.listing(portion.number).read_table()
        files = zip(
            listed["path"].to_pylist(),
            work.collections[portion.collection].read(listed),
            strict=True,
        )
        paths, readings, unreadable = [], [], []
        with explain_out_of_memory("scaling.workers, or raise scaling.gpus_per_worker,"):
            for (path, _), read in self._columns.classifier.readings(
                files, itemgetter(1), self._threads
            ):
                if isinstance(read, InputError):
                    unreadable.append(Skipped(path, str(read), damaged=True))
                else:
                    paths.append(path)
                    readings.append(read)
        table = _table(paths, readings, self._columns)
        if work.job.predict.embeddings:
            table = table.append_column("embedding", _embeddings(readings))
        described = {"key": work.key, "unreadable": unreadable}
        table = table.replace_schema_metadata({_METADATA: json.dumps(described)})
        work.output(portion.number).write_table(table)


def _table(paths: list[str], readings: list[Reading], columns: Columns) -> pa.Table:
    types = {"path": str, **columns.types()}
    rows = [
        dict(zip(types, [path, *columns.values(reading)], strict=True))
        for path, reading in zip(paths, readings, strict=True)
    ]
    return pa.Table.from_pylist(rows, pa.schema({name: _TYPES[t] for name, t in types.items()}))


def _embeddings(readings: list[Reading]) -> pa.Array:
    """Lists of no fixed size, since a portion with no readable image cannot tell the width."""
    return pa.array([each.embedding.numpy() for each in readings], pa.list_(pa.float32()))
