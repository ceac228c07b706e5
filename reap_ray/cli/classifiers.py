"""`reap predict`, `reap score` and `reap explain`."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from reap_ray.cli.arguments import Overrides, default_job, load_classifier, refuse_other_keys
from reap_ray.common.errors import InputError
from reap_ray.common.progress import log
from reap_ray.common.text import csv_line, redact

if TYPE_CHECKING:
    from reap_ray.classifier.judging.scorecard import Scorecard
    from reap_ray.data.image_set import Skipped
    from reap_ray.data.unlabelled import FoundImage

Folder = Annotated[str, typer.Argument(metavar="DIR", help="What `reap adapt` made.")]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
Precision = Annotated[
    str | None, typer.Option(help="auto, float32 or bfloat16. By default, the classifier's own.")
]
SupportImages = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Where the classifier's own images are, if they have moved."),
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
    min_confidence: Annotated[
        float, typer.Option(metavar="P", help="Leave the label empty below this, from 0 to 1.")
    ] = 0,
    device: Device = "auto",
    precision: Precision = None,
) -> None:
    """Label images, as CSV on standard output."""
    choice = default_job([f"scaling.device={device}"]).scaling.device
    from reap_ray.classifier.columns import Columns
    from reap_ray.data.unlabelled import find_images

    skipped: list[Skipped] = []
    found = _set_aside(find_images(images), skipped)
    loaded = load_classifier(classifier, choice, precision)
    columns = Columns(loaded, top, probabilities, unknown, min_confidence)
    columns.check()
    print(csv_line(["path", *columns.types()]), end="")
    labelled = unreadable = 0
    for image, outcome in loaded.readings(found, lambda image: image.file.location):
        path = _shown_path(image)
        if isinstance(outcome, InputError):
            log.warning(f"{path}: {outcome}")
            unreadable += 1
        else:
            cells = (v if isinstance(v, str) else f"{v:.4f}" for v in columns.values(outcome))
            print(csv_line([path, *cells]), end="")
            labelled += 1
    _conclude(images, labelled, unreadable, skipped)


def _shown_path(image: "FoundImage") -> str:
    return image.path if image.file.location.is_local else str(image.file.location)


def _conclude(images: list[str], labelled: int, unreadable: int, skipped: "list[Skipped]") -> None:
    from reap_ray.data.overview import what_was_left_out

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
    support: SupportImages = None,
    device: Device = "auto",
    precision: Precision = None,
) -> None:
    """Measure a classifier, and draw its mistakes on a page."""
    job = default_job([f"scaling.device={device}", *(overrides or [])])
    refuse_other_keys(overrides, "`reap score` measures", "data.bad_images")
    from reap_ray.classifier.judging.scorecard import PAGE
    from reap_ray.common.location import Location

    name = Location.of(classifier).name
    if page is None and not as_json:
        page = f"{name}-score.html"
    if page is not None:
        PAGE.check(page)
    loaded = load_classifier(classifier, job.scaling.device, precision, support)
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
            "Confidence  Labelled  Accuracy",
            *(
                f"{cut.confidence:10.4f}  {percent(cut.coverage):>8}  {percent(cut.accuracy):>8}"
                for cut in card.coverage[::-2][::-1]
            ),
            *(
                f"For {goal}% right: --min-confidence {cut.confidence:.4f} labels "
                f"{percent(cut.coverage)} of the images"
                if cut
                else f"For {goal}% right: these images can show no threshold"
                for goal, cut in card.thresholds.items()
            ),
        ]
    )


def explain(
    classifier: Folder,
    images: Annotated[list[str], typer.Argument(help="Image files, or folders of them.")],
    page: Annotated[
        str | None, typer.Option(metavar="FILE", help="The page. By default, DIR-explain.html.")
    ] = None,
    support: SupportImages = None,
    device: Device = "auto",
    precision: Precision = None,
) -> None:
    """Show why images got their labels: where the evidence lies, and which examples weigh most."""
    choice = default_job([f"scaling.device={device}"]).scaling.device
    from reap_ray.classifier.explaining import explanation
    from reap_ray.common.location import Location
    from reap_ray.data.unlabelled import find_images

    name, skipped = Location.of(classifier).name, list["Skipped"]()
    explanation.PAGE.check(page := f"{name}-explain.html" if page is None else page)
    found = list(islice(_set_aside(find_images(images), skipped), explanation.MOST_IMAGES + 1))
    if len(found) > explanation.MOST_IMAGES:
        raise InputError(f"A page explains up to {explanation.MOST_IMAGES} images. Name fewer.")
    loaded = load_classifier(classifier, choice, precision, support)
    named = [(_shown_path(image), image.file.location) for image in found]
    explained, faults = explanation.explain(loaded, named)
    for each in explained:
        print(each.in_words())
    if explained:
        explanation.write_page(page, f"Why {name} gave these labels", loaded, explained)
        log.info(f"See the heat maps and the examples in {redact(page)}")
    for fault in faults:
        log.warning(fault)
    _conclude(images, len(explained), len(faults), skipped)
