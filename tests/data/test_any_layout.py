"""A random set in a random layout reads back exactly, at once or after the options offered."""

import csv
import io
import json
import random
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reap_ray import InputError, open_images
from reap_ray.data.layouts.questions import Question
from tests.support import picture, write

CLASSES = [
    *("cat", "dog", "Käfer", "猫", "red fox", "stage 1", "stage 2", "0", "1", "007", "2.5", "-1"),
    *("train", "test", "background", "masks", "shipping_label", "no_label", "images", "_other"),
    *("+ve", "=SUM(1)", "tench, Tinca tinca", "it's", "NA", "unknown", "label", "part_1", "yes"),
]
EXTRA_COLUMNS = {
    "site": lambda rng, n: rng.choice(["north", "south"]),
    "id": lambda rng, n: n + 1,
    "patient_id": lambda rng, n: f"p{n // 2}",
    "notes": lambda rng, n: rng.choice(["", "", "blurred; retake"]),
    "score": lambda rng, n: round(rng.random(), 3),
    "checked": lambda rng, n: rng.choice([0, 1]),
    "class": lambda rng, n: rng.choice(["Aves", "Mammalia"]),
    "project": lambda rng, n: 1,
}


@dataclass
class Draft:
    rng: random.Random
    root: Path
    labels: list[str]
    truth: dict[Path, str] = field(default_factory=dict)

    def place(self, folder_of, stem_of=None):
        """Returns each image's path from the root."""
        stem = self.rng.choice(["{}", "img_{:03}", "my pic {}"])
        stem_of = stem_of or stem.format
        paths = [Path(folder_of(n, c), f"{stem_of(n)}.png") for n, c in enumerate(self.labels)]
        for n, (path, label) in enumerate(zip(paths, self.labels, strict=True)):
            self.truth[write(self.root / path, picture(n, n, size=8))] = label
        return paths

    def stray(self, path):
        write(self.root / path, picture(99, self.rng.randrange(10**6), size=8))

    def loose(self):
        """For a label file: how it names each image, and the image's label."""
        folder = self.rng.choice([".", "images", "data/raw", "site{}", "images_00{}"])
        paths = self.place(lambda n, _: folder.format(self.rng.randrange(2)))
        spell = self.rng.choice([str, lambda p: p.name, lambda p: p.stem, "/old/home/{}".format])
        return list(zip(map(spell, paths), self.labels, strict=True))

    def records(self):
        path, label = self.rng.choice(["file", "image_id"]), self.rng.choice(["label", "species"])
        extra = self.rng.sample(sorted(EXTRA_COLUMNS), self.rng.randrange(4))
        titles = self.rng.sample([path, label, *extra], len(extra) + 2)
        rows = (
            {path: file, label: name} | {key: EXTRA_COLUMNS[key](self.rng, n) for key in extra}
            for n, (file, name) in enumerate(self.loose())
        )
        return [{title: row[title] for title in titles} for row in rows]

    def save(self, name, content):
        write(
            self.root / name, content if isinstance(content, str | bytes) else json.dumps(content)
        )


def class_folders(draft):
    form = draft.rng.choice(
        ["{c}", "set/{c}", "{c}/images", "{c}/p{p}", "p{p}/{c}", "train/{c}", "{c}/train"]
    )
    numbered_alike = draft.rng.choice([None, lambda n: draft.labels[:n].count(draft.labels[n])])
    paths = draft.place(lambda n, c: form.format(c=c, p=n % 3), numbered_alike)
    for path in paths if "train" in form else []:
        draft.stray(
            Path(form.replace("train", "val").format(c=draft.truth[draft.root / path]), path.name)
        )
    litter = draft.rng.randrange(6)
    if litter == 0:
        draft.stray("runs/classify/train/results.png")
    elif litter == 1 and "images" not in draft.labels:  # that is where a table's images lie
        draft.save("guesses.csv", "file,label\n" + "".join(f'"{path}",cow\n' for path in paths[1:]))
    elif litter == 2:
        for path in paths:
            draft.stray(path.with_stem(path.stem + draft.rng.choice(["_mask", "_label"])))
    elif litter == 3 and form == "{c}":
        draft.stray(f"{draft.rng.choice(['_new', 'unlabeled', 'test_images'])}/new.png")


def as_csv(rows, rng):
    text = io.StringIO()
    csv.writer(text, delimiter=rng.choice(",;\t")).writerows(rows)
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


def csv_file(draft):
    records = draft.records()
    draft.save("labels.csv", as_csv([records[0], *map(dict.values, records)], draft.rng))


def one_hot(draft):
    classes = sorted(set(draft.labels))
    rows = ([file, *(int(c == label) for c in classes)] for file, label in draft.loose())
    draft.save("truth.csv", as_csv([["image", *classes], *rows], draft.rng))


def text_list(draft):
    paths = draft.place(lambda n, c: "images")
    draft.save("list.txt", "".join(f"{p} {c}\n" for p, c in zip(paths, draft.labels, strict=True)))


def json_lines(draft):
    draft.save("metadata.jsonl", "\n".join(map(json.dumps, draft.records())))


def parquet(draft):
    pq.write_table(pa.Table.from_pylist(draft.records()), draft.root / "metadata.parquet")


def workbook(draft):
    book, records = openpyxl.Workbook(), draft.records()
    for week in range(2):
        sheet = book.create_sheet(f"week {week}")
        for row in [records[0], *map(dict.values, records[week::2])]:
            sheet.append([f"'{cell}" if str(cell).startswith("=") else cell for cell in row])
    book.save(draft.root / "labels.xlsx")


def coco(draft):
    rows, classes = draft.loose(), sorted(set(draft.labels))
    content = {
        "images": [{"id": n, "file_name": file} for n, (file, _) in enumerate(rows)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(classes)],
        "annotations": [
            {"image_id": n, "category_id": classes.index(c)} for n, (_, c) in enumerate(rows)
        ],
    }
    draft.save("instances.json", content)


def label_studio(draft):
    def task(file, label):
        result = [{"from_name": "kind", "type": "choices", "value": {"choices": [label]}}]
        return {"data": {"image": file}, "annotations": [{"result": result}]}

    draft.save("project-1.json", [task(*row) for row in draft.loose()])


def fiftyone(draft):
    paths, classes = draft.place(lambda n, c: "data"), sorted(set(draft.labels))
    labels = {path.stem: classes.index(c) for path, c in zip(paths, draft.labels, strict=True)}
    draft.save("labels.json", {"classes": classes, "labels": labels})


def coop(draft):
    draft.stray("held/back.png")
    train = [[file, draft.labels.index(label), label] for file, label in draft.loose()]
    draft.save("split.json", {"train": train, "test": [["held/back.png", 99, "cow"]]})


TABLES = [csv_file, one_hot, text_list, json_lines, parquet, workbook, coco, label_studio]
LAYOUTS = [*[class_folders] * 5, *TABLES, csv_file, fiftyone, coop]


def read(path):
    rows = open_images(path).table.to_pylist()
    return {Path(row["file"]): row["class_name"] for row in rows}


def check(root, seed):
    rng = random.Random(seed)
    classes = rng.sample(CLASSES, rng.randrange(2, 5))
    classes += ["cat"] * (set(classes) == {"train", "test"})  # alone, they are splits
    if "images" in classes:  # beside it, these are masks by every sign
        classes = [name.replace("label", "tag").replace("masks", "veils") for name in classes]
    labels = [name for name in classes for _ in range(rng.randrange(1, 5))]
    draft = Draft(rng, root, rng.sample(labels, len(labels)))
    LAYOUTS[seed % len(LAYOUTS)](draft)
    for name in rng.sample([".DS_Store", "__MACOSX/x.png", "README.txt", "Thumbs.db"], 2):
        draft.save(name, "litter")
    if rng.random() < 0.3:
        draft.save("results.csv", "epoch,loss\n91,0.53\n92,0.41\n")
    try:
        assert read(root) == draft.truth
        return
    except Question as question:
        options = deque(question.choices)
    for _ in range(300):
        assert options, "no option reads it"
        with suppress(InputError):
            try:
                if read(f"{root}{(option := options.popleft())}") == draft.truth:
                    return
            except Question as further:
                options += [option + each for each in further.choices]
    pytest.fail("it asks without end")


@pytest.mark.parametrize("seed", range(320))
def test_it_reads_back_exactly_or_offers_an_option_that_does(tmp_path, seed):
    check(tmp_path, seed)
