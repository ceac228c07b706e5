"""The label files of ChestX, ISIC 2018 and HAM10000, with the benchmark's filters."""

from reap_ray.data.layouts.tables.label_column import labels_in
from reap_ray.data.layouts.tables.table import LABEL_TITLES, Table

_FINDINGS = "Atelectasis Cardiomegaly Effusion Infiltration Mass Nodule Pneumothorax"
_ISIC = {"image", "mel", "nv", "bcc", "akiec", "bkl", "df", "vasc"}
USUAL_FILES = ("data_entry_2017.csv", "data_entry_2017_v2020.csv", "sample_labels.csv", "training")
"""Of a download's label files, the benchmark uses the first that has one of these in its name."""
EXTRA_FILES = ("bbox_list", "lesiongroupings", "hmnist")


def as_benchmark(table: Table) -> Table | None:
    """As a plain table of image and label. ChestX keeps the rows with one finding of seven."""
    keys, layout = table.keys, "isic"
    if not set(keys).isdisjoint(LABEL_TITLES):
        return None
    if {"imageindex", "findinglabels"} <= set(keys):
        layout, image, marks = "chestx", "imageindex", [table.named("Finding Labels", "label")]
    elif {"lesionid", "imageid", "dx"} <= set(keys):
        image, marks = "imageid", [table.named("dx", "label")]
    elif set(keys) >= _ISIC:
        image, marks = "image", [c for c in table.columns if keys[c] not in ("image", "")]
    else:
        return None
    spelt = str.capitalize if layout == "chestx" else str.upper
    pairs = zip(table.values(keys.index(image)), labels_in(table, marks).values, strict=True)
    classes = _FINDINGS.split() if layout == "chestx" else None
    return Table(table.name, None, [[path, spelt(label)] for path, label in pairs], layout, classes)
