"""The `predict` kind: a saved classifier labels a large set, portion by portion, into Parquet."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import pyarrow as pa

from reap_ray.classifier.model import BATCH_SIZE
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.guard import OwnFiles, delete_tree
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import Progress, log
from reap_ray.common.text import csv_line, redact
from reap_ray.config.identity import recipe_of
from reap_ray.config.schema import Job
from reap_ray.data.collection import PASSING_FAULTS
from reap_ray.data.image_set import Skipped
from reap_ray.jobs.predict.inputs import PredictInputs
from reap_ray.jobs.predict.labelling import Labelling, Portion
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.results import PredictionCounts, Results

_ACTIVITY = "Labelling images"
_UNREADABLE = "unreadable.csv"
_MOST_BATCHES_IN_A_PORTION = 32
_PORTIONS_WANTED = 64
_Pieces = Sequence[Iterable[pa.Table]]
"""For each collection, the listing of each portion."""


class PortionExecutor(Protocol):
    def label(self, work: Labelling, portions: Sequence[Portion]) -> Iterator[Portion]:
        """Yields each portion once it is stored, in any order."""


def run_prediction(
    job: Job, inputs: PredictInputs, run: RunFolder, executor: PortionExecutor
) -> None:
    fingerprints = [each.fingerprint for each in inputs.collections.values()]
    work = Labelling(
        job=job,
        run=run,
        classifier=inputs.classifier,
        classifier_fingerprint=inputs.classifier_fingerprint,
        collections=list(inputs.collections.values()),
        key=content_key(_deciding_keys(job), inputs.classifier_fingerprint, fingerprints),
    )
    size = portion_size(sum(each.count for each in work.collections))
    count = label_what_is_missing(work, [each.pieces(size) for each in work.collections], executor)
    _conclude(work, count, inputs)


def label_what_is_missing(work: Labelling, pieces: _Pieces, executor: PortionExecutor) -> int:
    """Returns how many portions there are."""
    total = sum(each.count for each in work.collections)
    count, missing = _list_missing_portions(work, pieces)
    done = total - sum(portion.images for portion in missing)
    if done:
        log.info(f"{done} of {total} images are labelled already.")
    progress = Progress(_ACTIVITY, total, done=done)
    for count_before, portion in enumerate(executor.label(work, missing) if missing else ()):
        if count_before:
            progress.advance(portion.images)
        else:  # the clock starts again, since starting workers would distort the ETA
            progress = Progress(_ACTIVITY, total, done=done + portion.images)
            log.info(f"{_ACTIVITY} {done + portion.images}/{total}")
    if again := [portion for portion in missing if _is_worth_a_retry(work, portion)]:
        log.info("Trying again the files that could not be opened")
        list(executor.label(work, again))
    delete_tree(work.listing(0).parent)
    return count


def _is_worth_a_retry(work: Labelling, portion: Portion) -> bool:
    """A file that it could not open is there now."""
    stored = work.stored(portion.number)
    if not stored or stored.is_final:
        return False
    unopened = {file.path for file in stored.unreadable if file.reason.endswith(PASSING_FAULTS)}
    listed = work.listing(portion.number).read_table()
    rows = listed.filter([path in unopened for path in listed["path"].to_pylist()])
    return any(isinstance(file, bytes) for file in work.collections[portion.collection].read(rows))


def has_unopened_files(run: RunFolder) -> bool:
    """Of a job that has ended. They may have been away only for a while."""
    listed = run / _UNREADABLE
    lines = listed.read_bytes().decode().splitlines() if listed.exists() else []
    return any(line.endswith(PASSING_FAULTS) for line in lines)


def prediction_lines(inputs: PredictInputs) -> Iterator[tuple[str, str]]:
    """For `reap check`."""
    yield "Classifier", f"{inputs.classifier}: {name_some(inputs.classes)}"
    for path, collection in inputs.collections.items():
        yield "Images", f"{redact(path)}: {collection.count}"
    if inputs.unsupported:
        yield "", f"{len(inputs.unsupported)} more file(s) are of no supported image type"
    total = sum(each.count for each in inputs.collections.values())
    yield "Output", f"Parquet files of up to {portion_size(total)} images"


def portion_size(images: int) -> int:
    """From the count alone, so that a resume on other workers cuts the same portions."""
    return BATCH_SIZE * max(
        1, min(_MOST_BATCHES_IN_A_PORTION, images // (BATCH_SIZE * _PORTIONS_WANTED))
    )


def _deciding_keys(job: Job) -> dict[str, object]:
    """Keys that this kind ignores may gain other defaults in a later release."""
    recipe = recipe_of(job).items()
    return {key: value for key, value in recipe if key.startswith(("predict.", "eval.precision"))}


def _list_missing_portions(work: Labelling, pieces: _Pieces) -> tuple[int, list[Portion]]:
    """Stores the listing of each portion that is still to do. The count is of all portions."""
    present, missing = set(work.output(0).parent.children()), []
    outputs: set[Location] = set()
    for index, of_collection in enumerate(pieces):
        for piece in of_collection:
            number = len(outputs)
            outputs.add(work.output(number))
            stored = work.output(number) in present and work.stored(number, whole=True)
            if not (stored and stored.is_final):
                work.listing(number).write_table(piece)
                missing.append(Portion(number, index, piece.num_rows))
    # Any others are of other inputs, from before run.json was lost.
    OwnFiles(work.output(0).parent, r"part-\d+\.parquet").delete(keep={f.name for f in outputs})
    work.output(0).parent.make_folder()
    return len(outputs), missing


def _conclude(work: Labelling, portions: int, inputs: PredictInputs) -> None:
    labels, unreadable = Counter(dict.fromkeys(inputs.classes, 0)), []
    for number in range(portions):
        if (stored := work.stored(number)) is None:
            raise InputError(f"{work.output(number)} is missing or damaged. Run the job again.")
        labels.update(stored.labels.to_pylist())
        unreadable += stored.unreadable
    unreadable += inputs.unsupported
    listed = work.run / _UNREADABLE
    listed.write_bytes(_as_csv(unreadable))
    named = name_some((f"{each.path}: {each.reason}" for each in unreadable), 5, "\n  ")
    if not labels.total():
        raise InputError(f"No file could be read:\n  {named}\nRepair them, and pass --fresh.")
    if unreadable:
        retry = " Run again to retry those that did not open." * has_unopened_files(work.run)
        log.warning(
            f"{len(unreadable)} file(s) could not be read. {listed} lists them.{retry}\n  {named}"
        )
    withheld = {"withheld": labels.pop("")} if "" in labels else {}
    counts = PredictionCounts(labels=labels, unreadable=len(unreadable), **withheld)
    work.run.write_results(Results(results=(), predictions=counts))


def _as_csv(files: list[Skipped]) -> bytes:
    return "".join(map(csv_line, [("path", "reason"), *(each[:2] for each in files)])).encode()
