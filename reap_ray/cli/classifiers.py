"""`reap predict` and `reap score`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from reap_ray.cli.arguments import Overrides, default_job
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.errors import InputError
from reap_ray.common.progress import log
from reap_ray.common.text import csv_line, redact

if TYPE_CHECKING:
    from reap_ray.classifier.classifier import Classifier
    from reap_ray.classifier.judging.scorecard import Scorecard
    from reap_ray.data.image_set import Skipped
    from reap_ray.data.unlabelled import FoundImage

Folder = Annotated[str, typer.Argument(metavar="DIR", help="What `reap adapt` made.")]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
Precision = Annotated[
    str | None, typer.Option(help="auto, float32 or bfloat16. By default, the classifier's own.")
]


def predict(
    classifier: Folder,
    images: Annotated[list[str], typer.Argument(help="Image files, or folders of them.")],
    top: Annotated[int, typer.Option(min=1, metavar="K", help="List the K likeliest classes.")] = 1,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for every class.")
    ] = False,
    unknown: Annotated[
        bool, typer.Option("--unknown", help="Label an image of no known class 'unknown'.")
    ] = False,
    device: Device = "auto",
    precision: Precision = None,
) -> None:
    """Label images, as CSV on standard output."""
    choice = default_job([f"scaling.device={device}"]).scaling.device
    from reap_ray.classifier.columns import Columns
    from reap_ray.data.overview import what_was_left_out
    from reap_ray.data.unlabelled import find_images

    skipped: list[Skipped] = []
    found = _set_aside(find_images(images), skipped)
    loaded = _load(classifier, choice, precision)
    columns = Columns(loaded, top, probabilities, unknown)
    columns.check()
    print(csv_line(["path", *columns.types()]), end="")
    labelled = unreadable = 0
    for image, outcome in loaded.readings(found, lambda image: image.file.location):
        path = image.path if image.file.location.is_local else str(image.file.location)
        if isinstance(outcome, InputError):
            log.warning(f"{path}: {outcome}")
            unreadable += 1
        else:
            cells = (v if isinstance(v, str) else f"{v:.4f}" for v in columns.values(outcome))
            print(csv_line([path, *cells]), end="")
            labelled += 1
    for file in skipped:
        if file.damaged:
            log.warning(f"{file.path}: {file.reason}")
            unreadable += 1
    for line in what_was_left_out(file for file in skipped if not file.damaged):
        log.info(line)
    if unreadable:
        raise InputError(f"{unreadable} file(s) could not be read; {labelled} were labelled.")
    if not labelled:
        raise InputError(f"Found no images in {', '.join(images)}.")


def _set_aside(
    found: "Iterator[FoundImage | Skipped]", skipped: "list[Skipped]"
) -> "Iterator[FoundImage]":
    from reap_ray.data.image_set import Skipped

    for entry in found:
        if isinstance(entry, Skipped):
            skipped.append(entry)
        else:
            yield entry


def score(
    classifier: Folder,
    labelled: Annotated[str, typer.Argument(help="Labelled images that it has not seen.")],
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    page: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The page. Without --json, DIR-score.html by default."),
    ] = None,
    device: Device = "auto",
    precision: Precision = None,
) -> None:
    """Measure a classifier, and draw its mistakes on a page."""
    job = default_job([f"scaling.device={device}", *(overrides or [])])
    for override in overrides or []:
        if (key := override.partition("=")[0]) not in ("data.bad_images", "scaling.device"):
            raise InputError(f"`reap score` measures a classifier as it is. Leave out {key}.")
    from reap_ray.classifier.judging.score_page import claim_page
    from reap_ray.common.location import Location

    name = Location.of(classifier).name
    if page is None and not as_json:
        page = f"{name}-score.html"
    if page is not None:
        if not Location.of(page).name.lower().endswith((".html", ".htm")):
            raise InputError(f"--page names the file to write, such as score.html, and not {page}.")
        claim_page(page)
    loaded = _load(classifier, job.scaling.device, precision)
    card = loaded.score(labelled, bad_images=job.data.bad_images)
    print(json.dumps(card.to_dict(), indent=1) if as_json else _in_words(card), flush=True)
    if page:
        card.write_page(page, f"{name} on {redact(labelled)}")
        log.info(f"See the confusion matrix and the worst mistakes in {redact(page)}")


def _in_words(card: "Scorecard") -> str:
    from reap_ray.classifier.judging.intervals import with_interval

    def percent(value: float | None) -> str:
        return "-" if value is None else f"{value:.1f}%"

    return "\n".join(
        [
            "Images  Precision  Recall  Class",
            *(
                f"{each.images:6}  {percent(each.precision):>9}  {percent(each.recall):>6}  {name}"
                for name, each in card.classes.items()
            ),
            f"Accuracy: {with_interval(card.accuracy, card.interval)} on {card.images} images",
            f"Balanced accuracy: {with_interval(card.balanced_accuracy, card.balanced_interval)}",
            f"Calibration error: {card.calibration_error:.1f} points",
        ]
    )


def _load(folder: str, device: str, precision: str | None) -> "Classifier":
    from reap_ray.classifier.classifier import Classifier
    from reap_ray.common.devices import local_device

    keep_freed_memory()
    return Classifier.load(folder, device=local_device(device).type, precision=precision)
