"""The `predict` kind: a saved classifier labels a large set, part by part, into Parquet."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Protocol

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import Progress, log
from reap_ray.common.text import redact, spreadsheet_text
from reap_ray.config.identity import recipe_of
from reap_ray.config.schema import Job
from reap_ray.data.image_set import Skipped
from reap_ray.kinds.labelling import Labelling, Part
from reap_ray.kinds.predict_inputs import PredictInputs
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.prediction_counts import PredictionCounts
from reap_ray.runs.results import Results

_ACTIVITY = "Labelling images"
_BATCH = 32
_MOST_BATCHES_IN_A_PART = 32
_PARTS_WANTED = 64


class PartExecutor(Protocol):
    def label(self, work: Labelling, parts: Sequence[Part]) -> Iterator[Part]:
        """Yields each part once it is stored, in any order."""


def run_prediction(job: Job, inputs: PredictInputs, run: RunFolder, executor: PartExecutor) -> None:
    fingerprints = [each.fingerprint for each in inputs.collections.values()]
    work = Labelling(
        job=job,
        run=run,
        classifier=inputs.classifier,
        classifier_fingerprint=inputs.classifier_fingerprint,
        collections=list(inputs.collections.values()),
        key=content_key(_deciding_keys(job), inputs.classifier_fingerprint, fingerprints),
    )
    total = sum(each.count for each in work.collections)
    count, missing = _list_missing_parts(work, part_size(total))
    done = total - sum(part.images for part in missing)
    if done:
        log.info(f"{done} of {total} images are labelled already.")
    progress = Progress(_ACTIVITY, total, done=done)
    for count_before, part in enumerate(executor.label(work, missing) if missing else ()):
        if count_before:
            progress.advance(part.images)
        else:  # the clock starts again, since starting workers would distort the ETA
            progress = Progress(_ACTIVITY, total, done=done + part.images)
            log.info(f"{_ACTIVITY} {done + part.images}/{total}")
    _conclude(work, count, inputs)
    work.listing(0).parent.delete()


def prediction_lines(inputs: PredictInputs) -> Iterator[tuple[str, str]]:
    """For `reap check`."""
    yield "Classifier", f"{inputs.classifier}: {name_some(inputs.classes)}"
    for path, collection in inputs.collections.items():
        yield "Images", f"{redact(path)}: {collection.count}"
    if inputs.unsupported:
        yield "", f"{len(inputs.unsupported)} more file(s) are of no supported image type"
    total = sum(each.count for each in inputs.collections.values())
    yield "Output", f"Parquet files of up to {part_size(total)} images"


def part_size(images: int) -> int:
    """From the count alone, so that a resume on other workers cuts the same parts."""
    return _BATCH * max(1, min(_MOST_BATCHES_IN_A_PART, images // (_BATCH * _PARTS_WANTED)))


def _deciding_keys(job: Job) -> dict[str, object]:
    """Keys that this kind ignores may gain other defaults in a later release."""
    recipe = recipe_of(job).items()
    return {key: value for key, value in recipe if key.startswith(("predict.", "eval.precision"))}


def _list_missing_parts(work: Labelling, size: int) -> tuple[int, list[Part]]:
    """Stores the listing of each part that is still to do. The count is of all parts."""
    work.output(0).parent.make_folder()
    present, missing = set(work.output(0).parent.children()), []
    outputs: set[Location] = set()
    for index, collection in enumerate(work.collections):
        for piece in collection.pieces(size):
            number = len(outputs)
            outputs.add(work.output(number))
            if work.output(number) not in present or not work.stored(number, whole=True):
                work.listing(number).write_table(piece)
                missing.append(Part(number, index, piece.num_rows))
    for file in present - outputs:
        if file.name.startswith("part-"):  # of other inputs, before run.json was lost
            file.delete()
    return len(outputs), missing


def _conclude(work: Labelling, parts: int, inputs: PredictInputs) -> None:
    labels, unreadable = Counter(dict.fromkeys(inputs.classes, 0)), []
    for number in range(parts):
        if (stored := work.stored(number)) is None:
            raise InputError(f"{work.output(number)} is missing or damaged. Run the job again.")
        labels.update(stored.labels.to_pylist())
        unreadable += stored.unreadable
    unreadable += inputs.unsupported
    listed = work.run / "unreadable.csv"
    listed.write_bytes(_as_csv(unreadable))
    named = name_some((f"{each.path}: {each.reason}" for each in unreadable), 5, "\n  ")
    if not labels.total():
        raise InputError(f"No file could be read:\n  {named}\nRepair them, and pass --fresh.")
    if unreadable:
        log.warning(f"{len(unreadable)} file(s) could not be read. {listed} lists them.\n  {named}")
    counts = PredictionCounts(labels=labels, unreadable=len(unreadable))
    work.run.write_results(Results(results=(), predictions=counts))


def _as_csv(files: list[Skipped]) -> bytes:
    text = io.StringIO()
    rows = ([spreadsheet_text(each.path), spreadsheet_text(each.reason)] for each in files)
    csv.writer(text, lineterminator="\n").writerows([["path", "reason"], *rows])
    return text.getvalue().encode()
