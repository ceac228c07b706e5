"""The ChestX and ISIC downloads, with the benchmark's filters."""

from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.listing import Download, Listing
from reap_ray.data.layouts.matching import match_images
from reap_ray.data.layouts.sheets import Row, find_header, read_rows
from reap_ray.data.tree import File

_FINDINGS = {
    name.lower(): name
    for name in "Atelectasis Cardiomegaly Effusion Infiltration Mass Nodule Pneumothorax".split()  # noqa: SIM905
}
_CHESTX_COLUMNS = (("imageindex",), ("findinglabels",))
_CHESTX_FILES = ("data_entry_2017.csv", "data_entry_2017_v2020.csv", "sample_labels.csv")
_DIAGNOSES = ("mel", "nv", "bcc", "akiec", "bkl", "df", "vasc")
_ONE_HOT_COLUMNS = (("image",), *((name,) for name in _DIAGNOSES))
_HAM_COLUMNS = (("imageid",), ("dx",))


def _sheets_with(download: Download, columns: tuple[tuple[str, ...], ...]) -> list[File]:
    return [file for file in download.ending_in(".csv", ".tsv") if find_header(file, *columns)]


def list_chestx(download: Download) -> Listing | None:
    sheets = _sheets_with(download, _CHESTX_COLUMNS)
    if not sheets:
        return None
    known = [file for name in _CHESTX_FILES for file in sheets if file.parts[-1].lower() == name]
    sheet = known[0] if known and not download.address.split else download.choose_file(sheets)
    listing, entries = Listing(), []
    for row in read_rows(sheet, *_CHESTX_COLUMNS):
        image, findings = row["imageindex"], row["findinglabels"]
        if findings.lower() in _FINDINGS:
            entries.append((image, _FINDINGS[findings.lower()]))
        elif not findings:
            listing.skipped.append(Skipped(image, f"no label in {sheet.name}", True))
        else:
            kind = "several findings" if "|" in findings else "not one of the benchmark's findings"
            listing.skipped.append(Skipped(image, kind))
    return match_images(download, sheet, entries, listing)


def list_isic(download: Download) -> Listing | None:
    if sheets := _sheets_with(download, _ONE_HOT_COLUMNS):
        training = [file for file in sheets if "training" in file.parts[-1].lower()]
        is_default = len(training) == 1 and not download.address.split
        sheet = training[0] if is_default else download.choose_file(sheets)
        marked = [(row["image"], _marked(row)) for row in read_rows(sheet, *_ONE_HOT_COLUMNS)]
    elif sheets := _sheets_with(download, _HAM_COLUMNS):
        sheet = download.choose_file(sheets)
        marked = [(row["imageid"], row["dx"].split()) for row in read_rows(sheet, *_HAM_COLUMNS)]
    else:
        return None
    listing, entries = Listing(), []
    for image, diagnoses in marked:
        if len(diagnoses) == 1:
            entries.append((image, diagnoses[0].upper()))
        else:
            reason = f"{len(diagnoses) or 'no'} classes are marked in {sheet.name}"
            listing.skipped.append(Skipped(image, reason, True))
    return match_images(download, sheet, entries, listing)


def _marked(row: Row) -> list[str]:
    def is_one(cell: str) -> bool:
        whole, _, fraction = cell.lower().replace(",", ".").partition(".")
        return whole in ("1", "true") and not fraction.strip("0")

    return [column for column, cell in row.items() if column != "image" and column and is_one(cell)]
