"""`reap suggest` and `reap audit`."""

from typing import TYPE_CHECKING, Annotated

import typer

from reap_ray.cli.arguments import (
    WEIGHTS_HELP,
    Overrides,
    default_job,
    load_classifier,
    read_backbone,
    refuse_other_keys,
)
from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log
from reap_ray.common.text import csv_line, redact

if TYPE_CHECKING:
    from reap_ray.classifier.labelling.auditing import Audit
    from reap_ray.data.image_set import ImageSet

_MOST_SUGGESTED = 2000
_MOST_CORRECTED = 500
Weights = Annotated[str | None, typer.Option(help=f"{WEIGHTS_HELP} Without it: SigLIP 2, 1.5 GB.")]


def suggest(
    pool: Annotated[str, typer.Argument(help="A folder of unlabelled images.")],
    count: Annotated[
        int, typer.Option(min=1, max=_MOST_SUGGESTED, metavar="N", help="How many you will label.")
    ],
    overrides: Overrides = None,
    weights: Weights = None,
    classifier: Annotated[
        str | None, typer.Option(metavar="DIR", help="Go on from the images that it has.")
    ] = None,
    page: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a page to label them on.")
    ] = None,
    at_random: Annotated[
        bool, typer.Option("--random", help="Draw a fair sample instead, to score on.")
    ] = False,
) -> None:
    """Choose the images that are most worth labelling, as CSV on standard output."""
    # An unreadable file costs a pool little.
    job = default_job(["data.bad_images=skip", *(overrides or [])])
    if classifier is not None:
        if weights is not None:
            raise InputError("--classifier brings its own weights. Leave out --weights.")
        refuse_other_keys(overrides, "`reap suggest` uses", "eval.cache_gb", "data.bad_images")
    from reap_ray.classifier.building.recipe import adaptation_job, featurizer_of
    from reap_ray.classifier.labelling import suggesting
    from reap_ray.classifier.labelling.page import PAGE, table_path, write_labeller
    from reap_ray.config.loading import parse_overrides

    if page is not None:
        PAGE.check(page)
    keep_freed_memory()
    earlier = None if classifier is None else load_classifier(classifier, job.scaling.device)
    images = suggesting.distinct_images(pool, earlier, job.data.bad_images)
    log.info(f"Choosing among {len(images)} different images")
    if at_random:  # from the end, since suggestions come from the start of a large pool
        rows = suggesting.unlabelled_rows(images, count, earlier)[-count:]
    elif earlier:
        featurizer = earlier._model.featurizer
        rows = suggesting.suggest(images, count, featurizer, job.eval.cache_gb, earlier)
    else:
        job = adaptation_job(parse_overrides(overrides or []), weights, finetune=False)
        featurizer = featurizer_of(read_backbone(job), job)
        rows = suggesting.suggest(images, count, featurizer, job.eval.cache_gb, None)
    if page is not None:
        table = table_path(page, pool, images)
        start = ["--add-to", classifier] if classifier else _as_given(weights, overrides)
        command = ["score", classifier or "DIR", table] if at_random else _adapting(table, start)
        write_labeller(
            page,
            f"Label {len(rows)} images of {redact(pool)}",
            images,
            # A guess would sway the labels by which it is then scored.
            suggesting.cards_of(images, rows, None if at_random else earlier),
            classes=earlier.classes if earlier else [],
            command=command,
        )
        log.info(f"Open {redact(page)} in a browser to label them")
    for cells in [("path", "label"), *((images.path(row), "") for row in rows)]:
        print(csv_line(cells), end="")


def audit(
    labelled: Annotated[str, typer.Argument(help="Labelled images, in any layout.")],
    overrides: Overrides = None,
    weights: Weights = None,
    page: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a page to correct them on.")
    ] = None,
) -> None:
    """Rank labels from the most doubtful, and name near copies, as CSV on standard output."""
    if default_job(overrides).tunes:
        raise InputError("`reap audit` judges labels by frozen features. Leave out eval.settings.")
    from reap_ray.classifier.building.adaptation import Adaptation
    from reap_ray.classifier.labelling import auditing
    from reap_ray.classifier.labelling.page import PAGE, table_path, write_labeller
    from reap_ray.config.loading import parse_overrides
    from reap_ray.data.overview import what_was_read

    if page is not None:
        PAGE.check(page)
    keep_freed_memory()

    def announce(images: "ImageSet") -> None:
        log.info("\n".join(what_was_read(images)))
        if page is not None and images.layout in ("pack", "parquet"):
            raise InputError(
                "These images have no files of their own that a corrected table could name. Audit "
                "the original files, or leave out --page."
            )

    found = auditing.audit(
        Adaptation(
            support=labelled,
            weights=[] if weights is None else [weights],
            settings=parse_overrides(overrides or []),
            read_backbone=read_backbone,
            announce=announce,
        )
    )
    if page is not None:
        cards = found.cards()
        write_labeller(
            page,
            f"Check the labels of {redact(labelled)}",
            found.images,
            cards[:_MOST_CORRECTED],
            others=cards[_MOST_CORRECTED:],
            classes=found.images.classes,
            command=_adapting(
                table_path(page, labelled, found.images), _as_given(weights, overrides)
            ),
        )
        log.info(f"Open {redact(page)} in a browser to correct them")
    _print_findings(found)


def _print_findings(found: "Audit") -> None:
    images, groups = found.images, found.images.groups
    width = 5 + any(groups)
    print(csv_line(["path", "label", "suggested", "margin", "note", "group"][:width]), end="")
    for each in found.findings:
        margin = "" if each.margin is None else round(each.margin, 3)
        cells = [images.path(each.row), each.label, each.suggested, margin, found.note(each)]
        print(csv_line([*cells, groups[each.row]][:width]), end="")
    doubted = sum(each.suggested not in ("", each.label) for each in found.findings)
    copies = sum(each.copy is not None for each in found.findings)
    log.info(
        f"{doubted} of {len(images)} images look like another class; {copies} have a near copy"
    )
    names = images.short_names
    if split := [f"{names[f.row]} ({f.label})" for f in found.findings if f.is_in_two_classes]:
        log.warning(f"These have a near copy in another class. Correct them: {name_some(split)}")


def _as_given(weights: str | None, overrides: list[str] | None) -> list[str]:
    return [*(["--weights", weights] if weights else []), *(overrides or [])]


def _adapting(table: str, others: list[str]) -> list[str]:
    return ["adapt", table, *others, "--out", "NEW_FOLDER"]
