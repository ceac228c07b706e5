"""The ChestX and ISIC downloads, with the benchmark's filters."""

from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.label_column import is_marked
from reap_ray.data.layouts.listing import FilesAtPath, Listing
from reap_ray.data.layouts.matching import ImageFinder
from reap_ray.data.layouts.sheets import rows_under
from reap_ray.data.tree import File

_FINDINGS = {
    name.lower(): name
    for name in "Atelectasis Cardiomegaly Effusion Infiltration Mass Nodule Pneumothorax".split()  # noqa: SIM905
}
_CHESTX_FILES = ("data_entry_2017.csv", "data_entry_2017_v2020.csv", "sample_labels.csv")
_DIAGNOSES = ("mel", "nv", "bcc", "akiec", "bkl", "df", "vasc")


def _sheets_with(given: FilesAtPath, *keys: str) -> dict[File, list[dict[str, str]]]:
    if given.address.path or given.address.label:
        return {}
    found = {file: rows_under(given, file, *keys) for file in given.ending_in(".csv", ".tsv")}
    return {file: rows for file, rows in found.items() if rows is not None}


def list_chestx(given: FilesAtPath) -> Listing | None:
    sheets = _sheets_with(given, "imageindex", "findinglabels")
    if not sheets:
        return None
    known = [file for name in _CHESTX_FILES for file in sheets if file.parts[-1].lower() == name]
    sheet = known[0] if known and not given.address.split else given.choose_file(list(sheets))
    listing, entries = given.listing_from(sheet), []
    for row in sheets[sheet]:
        image, findings = row["imageindex"], row["findinglabels"]
        if findings.lower() in _FINDINGS:
            entries.append((image, _FINDINGS[findings.lower()]))
        elif not findings:
            listing.skipped.append(Skipped(image, f"no label in {sheet.name}", True))
        else:
            kind = "several findings" if "|" in findings else "not one of the benchmark's findings"
            listing.skipped.append(Skipped(image, kind))
    return ImageFinder(given).match(sheet, entries, listing)


def list_isic(given: FilesAtPath) -> Listing | None:
    if sheets := _sheets_with(given, "image", *_DIAGNOSES):
        training = [file for file in sheets if "training" in file.parts[-1].lower()]
        is_default = len(training) == 1 and not given.address.split
        sheet = training[0] if is_default else given.choose_file(list(sheets))
        marked = [(row["image"], _marked(row)) for row in sheets[sheet]]
    elif sheets := _sheets_with(given, "imageid", "dx"):
        sheet = given.choose_file(list(sheets))
        marked = [(row["imageid"], row["dx"].split()) for row in sheets[sheet]]
    else:
        return None
    listing, entries = given.listing_from(sheet), []
    for image, diagnoses in marked:
        if len(diagnoses) == 1:
            entries.append((image, diagnoses[0].upper()))
        else:
            reason = f"{len(diagnoses) or 'no'} classes are marked in {sheet.name}"
            listing.skipped.append(Skipped(image, reason, True))
    return ImageFinder(given).match(sheet, entries, listing)


def _marked(row: dict[str, str]) -> list[str]:
    return [key for key, cell in row.items() if key not in ("image", "") and is_marked(cell)]
