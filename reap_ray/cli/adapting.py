"""`reap adapt`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reap_ray.cli.arguments import WEIGHTS_HELP, Overrides, default_job, read_backbone
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log

if TYPE_CHECKING:
    from reap_ray.classifier.details import Candidate, Details

_PARTS_SHOWN = 5


def adapt(
    out: Annotated[str, typer.Option(help="A new folder for the classifier.")],
    support: Annotated[str | None, typer.Argument(help="A few labelled images per class.")] = None,
    overrides: Overrides = None,
    weights: Annotated[
        list[str] | None,
        typer.Option(
            help=f"{WEIGHTS_HELP} Repeat it to keep the best. Without it: SigLIP 2, 1.5 GB."
        ),
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option(metavar="A,B,C", help="Classes that have no images yet.")
    ] = None,
    about: Annotated[
        str | None,
        typer.Option(metavar="PHRASE", help="With {} for a name, as in 'a satellite image of {}'."),
    ] = None,
    describe: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="A table of class and description, for classes with codes."
        ),
    ] = None,
    add_to: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="A classifier to add the images to, in place of weights."),
    ] = None,
    unlabelled: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Also learn from these images.")
    ] = None,
    finetune: Annotated[bool, typer.Option("--finetune", help="Fine-tune, if that helps.")] = False,
    folds: Annotated[
        int, typer.Option(min=0, help="Folds for a fine-tuned or large classifier; 0 skips them.")
    ] = 3,
) -> None:
    """Build a classifier from a few labelled images, or from the names of classes alone."""
    if support and not _may_hold_images(support) and re.match(r"[\w.]+=", support):
        overrides, support = [support, *(overrides or [])], None
    if support and classes and not _may_hold_images(support):
        raise InputError(
            f"There are no images at {support}. If it is a class, join the names with commas and "
            "no spaces, as in --classes cat,dog."
        )
    default_job(overrides)  # a mistyped key need not wait for torch
    from reap_ray.classifier.building.adaptation import Adaptation
    from reap_ray.classifier.building.doubts import most_doubtful
    from reap_ray.classifier.building.wording import split_classes
    from reap_ray.config.loading import parse_overrides
    from reap_ray.data.overview import what_was_read

    keep_freed_memory()
    built = Adaptation(
        support=support,
        weights=weights or [],
        finetune=finetune,
        folds=folds,
        settings=parse_overrides(overrides or []),
        unlabelled=unlabelled or [],
        add_to=add_to,
        classes=[name for listed in classes or [] for name in split_classes(listed)],
        about=about,
        describe=describe,
        read_backbone=read_backbone,
        announce=lambda images: print("\n".join(what_was_read(images)), flush=True),
    ).run(out)
    details = built.classifier.details
    print(*_comparison(details.get("compared", [])), *_making(details), sep="\n")
    print(*_estimate(details), *filter(None, [most_doubtful(built)]), sep="\n")
    log.info(f"Saved the classifier in {out}")


def _may_hold_images(argument: str) -> bool:
    where = argument.split("::")[0]
    return bool(re.match(r"\w+:", where)) or Path(where).expanduser().exists()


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
    if tried := details.get("tried"):
        figures = "Held out, fine-tuned: {finetune:.1f}%, frozen: {frozen:.1f}%.".format(**tried)
        yield figures + " To fine-tune regardless, pass --folds 0." * (not details["finetune"])
    if names := details["names"]:
        trust = "" if names["trust"] is None else f", with a trust of {names['trust']:.2f} out of 1"
        phrase = f" as '{names['about']}'" if names["about"] else ""
        yield f"Class names read by {names['text_tower']}{phrase}{trust}"
    if imageless := [name for name, count in counts.items() if not count]:
        yield f"Known by name alone: {name_some(imageless)}. Give their images later with --add-to."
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
            f"Groups: {name_some(f'{name} ({count})' for name, count in groups.items() if count)}"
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
    if not all(counts.values()):
        yield "It also omits the classes without images, which often do far worse."
