"""`reap adapt` and `reap predict`."""

import csv
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from reap_ray.cli.arguments import WEIGHTS_HELP, Overrides, default_job, read_backbone
from reap_ray.common.errors import InputError
from reap_ray.common.progress import log
from reap_ray.common.text import spreadsheet_text

if TYPE_CHECKING:
    from reap_ray.data.image_set import Skipped

_PARTS_SHOWN = 5


def adapt(
    support: Annotated[str, typer.Argument(help="A few labelled images per class.")],
    weights: Annotated[str, typer.Option(help=WEIGHTS_HELP)],
    out: Annotated[str, typer.Option(help="A new folder for the classifier.")],
    overrides: Overrides = None,
    finetune: Annotated[bool, typer.Option("--finetune", help="Fine-tune on the images.")] = False,
    folds: Annotated[int, typer.Option(min=0, help="Cross-validation folds; 0 skips it.")] = 3,
) -> None:
    """Build a classifier from a few labelled images."""
    default_job(overrides)  # a mistyped key need not wait for torch
    from reap_ray.classifier.adaptation import adaptation_job, build_classifier, open_support
    from reap_ray.common.location import Location, require_unused
    from reap_ray.config.loading import parse_overrides
    from reap_ray.data.overview import what_was_read

    job = adaptation_job(parse_overrides(overrides or []), weights, finetune)
    require_unused(Location.of(out))
    images = open_support(support, job)
    print("\n".join(what_was_read(images)), flush=True)
    classifier = build_classifier(images, read_backbone(job), job, folds)
    classifier.save(out)
    print(f"{len(images.counts)} classes from {len(images)} images, {job.eval.settings[0]}")
    print(f"Readout {job.eval.readout}, views {job.eval.views}, head {job.eval.head}")
    if shares := classifier.details["part_weights"]:
        heaviest = sorted(shares, key=lambda name: -shares[name])[:_PARTS_SHOWN]
        print("Heaviest parts:", ", ".join(f"{name} {shares[name]:.0%}" for name in heaviest))
    if held_out := classifier.details["held_out"]:
        print("{method} accuracy: {accuracy:.1f}% on {images} images".format(**held_out))
    else:
        print("No accuracy estimate: it needs a class with two images, and two folds or more.")
    log.info(f"Saved the classifier in {out}")


def predict(
    classifier: Annotated[str, typer.Argument(metavar="DIR", help="What `reap adapt` made.")],
    images: Annotated[list[str], typer.Argument(help="Image files, or folders of them.")],
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Label images, as CSV on standard output."""
    choice = default_job([f"scaling.device={device}"]).scaling.device
    from reap_ray.classifier.classifier import Classifier
    from reap_ray.common.devices import local_device
    from reap_ray.data.overview import what_was_left_out
    from reap_ray.data.unlabelled import find_images

    skipped: list[Skipped] = []
    paths = _set_aside(find_images(images), skipped)
    loaded = Classifier.load(classifier, device=local_device(choice).type)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["path", "label", "confidence"])
    labelled = unreadable = 0
    for path, outcome in loaded.stream(paths):
        if isinstance(outcome, InputError):
            log.warning(f"{path!s}: {outcome}")
            unreadable += 1
        else:
            texts = map(spreadsheet_text, (str(path), outcome.label))
            writer.writerow([*texts, f"{outcome.confidence:.4f}"])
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


def _set_aside(found: "Iterator[str | Skipped]", skipped: "list[Skipped]") -> Iterator[str]:
    for entry in found:
        if isinstance(entry, str):
            yield entry
        else:
            skipped.append(entry)
