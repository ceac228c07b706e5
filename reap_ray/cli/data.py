"""`reap data`."""

import json
from typing import Annotated

import typer

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log

app = typer.Typer(
    help="Inspect, pack, verify and prepare data.", no_args_is_help=True, rich_markup_mode=None
)

_SHEET_MARK = "reap_ray contact sheet"
DataPath = Annotated[str, typer.Argument(help="A folder, label file or URI; may end in ::split=…")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Leave out damaged or missing images.")]


@app.command()
def inspect(
    path: DataPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    sheet: Annotated[str | None, typer.Option(help="Write a contact sheet to this PNG.")] = None,
) -> None:
    """Say what is at PATH: classes, skipped files, duplicates and episode sizes."""
    from reap_ray.common.guard import OutputFile
    from reap_ray.data.inspection import contact_sheet, describe
    from reap_ray.data.opening import open_images
    from reap_ray.data.overview import how_it_was_read, what_was_left_out

    output = None if sheet is None else OutputFile.claim(sheet, _SHEET_MARK)
    if output and not output.location.name.lower().endswith(".png"):
        raise InputError(f"--sheet names the PNG to write, such as sheet.png, and not {sheet}.")
    images = open_images(path, bad_images="skip")
    found = describe(images)
    if output:
        from reap_ray.common.figures import png_bytes

        output.write(png_bytes(contact_sheet(images), _SHEET_MARK))
    if as_json:
        print(json.dumps(found, indent=1))
        return
    print(f"{len(images)} images in {len(images.counts)} classes ({images.layout})")
    print(f"Median size: {found['resolution']} px")
    for line in how_it_was_read(images):
        print(line)
    for name, count in images.counts.items():
        print(f"  {count:>7}  {name}")
    if images.unlabelled:
        print(f"  {images.unlabelled:>7}  (no label)")
    for line in what_was_left_out(images.skipped):
        print(line)
    if groups := found["duplicates"]:
        print(f"{len(groups)} duplicate(s): {name_some((' = '.join(g) for g in groups), 3, '; ')}")
    if images.counts:
        fits = "Episodes: {max_ways} ways, {max_shots_plus_queries} shots + queries at most"
        print(fits.format(**found["episodes"]))


@app.command()
def pack(
    path: DataPath,
    out: str,
    skip_bad: SkipBad = False,
    short_side: Annotated[
        int | None,
        typer.Option(
            min=8, help="Store larger images as JPEGs of this shorter side: 256 for 224 px."
        ),
    ] = None,
    quality: Annotated[
        int | None, typer.Option(min=1, max=100, help="Of those JPEGs. By default 90.")
    ] = None,
) -> None:
    """Write Parquet shards for fast shared reading."""
    from reap_ray.common.location import Location
    from reap_ray.data.opening import open_images
    from reap_ray.data.packs.shrinking import DEFAULT_QUALITY, Shrinking
    from reap_ray.data.packs.writing import claim_pack, write_pack

    if quality and not short_side:
        raise InputError(
            "--quality needs --short-side. Without it, a pack holds the files as they are."
        )
    shrinking = Shrinking(short_side, quality or DEFAULT_QUALITY) if short_side else None
    claim_pack(Location.of(out))
    images = open_images(path, bad_images="skip" if skip_bad else "stop")
    write_pack(images, Location.of(out), shrinking)
    log.info(f"Packed {len(images)} images in {len(images.counts)} classes into {out}")


@app.command()
def verify(pack: str) -> None:
    """Check every image of a pack against its checksum."""
    from reap_ray.common.location import Location
    from reap_ray.data.packs.reading import verify_pack

    print(f"All {len(verify_pack(Location.of(pack)))} images are as they were packed.")


@app.command()
def prepare(
    name: Annotated[
        str, typer.Argument(help="miniImageNet, ChestX, ISIC, EuroSAT or CropDiseases.")
    ],
    path: DataPath,
    root: Annotated[str, typer.Option(help="The jobs' data.root.")] = "~/reap-data",
    skip_bad: SkipBad = False,
    any_count: Annotated[bool, typer.Option("--any-count", help="Accept a subset.")] = False,
) -> None:
    """Turn a benchmark download into what the default jobs expect."""
    from reap_ray.common.location import Location
    from reap_ray.data import preparation

    for folder in preparation.prepare(
        name, path, Location.of(root), "skip" if skip_bad else "stop", any_count
    ):
        log.info(f"Prepared {folder}")
