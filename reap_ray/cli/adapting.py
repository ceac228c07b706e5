"""`reap adapt`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from reap_ray.cli.arguments import WEIGHTS_HELP, Overrides, default_job, read_backbone
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.errors import name_some
from reap_ray.common.progress import log

if TYPE_CHECKING:
    from reap_ray.classifier.details import Candidate, Details

_PARTS_SHOWN = 5


def adapt(
    support: Annotated[str, typer.Argument(help="A few labelled images per class.")],
    out: Annotated[str, typer.Option(help="A new folder for the classifier.")],
    overrides: Overrides = None,
    weights: Annotated[
        list[str] | None, typer.Option(help=f"{WEIGHTS_HELP} Repeat it to keep the best.")
    ] = None,
    add_to: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="A classifier to add the images to, in place of weights."),
    ] = None,
    unlabelled: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Also learn from these images.")
    ] = None,
    finetune: Annotated[bool, typer.Option("--finetune", help="Fine-tune on the images.")] = False,
    folds: Annotated[
        int, typer.Option(min=0, help="Folds for a fine-tuned or large classifier; 0 skips them.")
    ] = 3,
) -> None:
    """Build a classifier from a few labelled images."""
    default_job(overrides)  # a mistyped key need not wait for torch
    from reap_ray.classifier.building.adaptation import Adaptation
    from reap_ray.config.loading import parse_overrides
    from reap_ray.data.overview import what_was_read

    keep_freed_memory()
    classifier = Adaptation(
        support=support,
        weights=weights or [],
        finetune=finetune,
        folds=folds,
        settings=parse_overrides(overrides or []),
        unlabelled=unlabelled or [],
        add_to=add_to,
        read_backbone=read_backbone,
        announce=lambda images: print("\n".join(what_was_read(images)), flush=True),
    ).run(out)
    details = classifier.details
    print(*_comparison(details.get("compared", [])), *_making(details), sep="\n")
    print(*_estimate(details), sep="\n")
    log.info(f"Saved the classifier in {out}")


def _comparison(ranked: "list[Candidate]") -> Iterator[str]:
    if not ranked:
        return
    best, *others = ranked
    yield f"{best['accuracy']:5.1f}%  {best['weights']}"
    for each in others:
        gap = "{behind:.1f} ± {margin:.1f} points behind".format(**each)
        yield f"{each['accuracy']:5.1f}%  {each['weights']}, {gap}"
    kept = f"Kept {best['weights']}"
    if close := [each["weights"] for each in others if each["behind"] <= each["margin"]]:
        yield f"{kept}, but these images cannot tell it from {name_some(close)}."
    else:
        yield f"{kept}, which is clearly the best on these images."


def _making(details: "Details") -> Iterator[str]:
    counts = details["images"]
    pool = f" and {details['unlabelled']} unlabelled ones" if details["unlabelled"] else ""
    yield f"{len(counts)} classes from {sum(counts.values())} images{pool}, {details['setting']}"
    yield "Readout {readout}, views {views}, head {head}".format(**details)
    if shares := details["part_weights"]:
        heaviest = sorted(shares, key=lambda name: -shares[name])[:_PARTS_SHOWN]
        yield "Heaviest parts: " + ", ".join(f"{name} {shares[name]:.0%}" for name in heaviest)


def _estimate(details: "Details") -> Iterator[str]:
    from reap_ray.classifier.judging.intervals import with_interval

    counts, groups = details["images"], details["groups"]
    if groups != counts:
        yield (
            "Near copies, and images of one subfolder or ::group=, are held out together. "
            f"Groups: {name_some(f'{name} ({count})' for name, count in groups.items())}"
        )
    if not (held := details["held_out"]):
        yield (
            "No accuracy estimate: it needs classes with two images of different things, and two "
            "folds or more."
        )
        return
    accuracy = with_interval(held["accuracy"], held["interval"])
    grouped = f" in {held['groups']} groups" if held["groups"] < held["images"] else ""
    yield f"{held['method']} accuracy: {accuracy} on {held['images']} images{grouped}"
    if len({counts[name] for name in counts if groups[name] > 1}) > 1:
        even = with_interval(held["balanced_accuracy"], held["balanced_interval"])
        yield f"If the classes are equally common: {even}"
    if single := [name for name, count in groups.items() if count == 1]:
        named = name_some(single)
        yield f"That omits the classes of one image or group, which tend to do worse: {named}"
