"""What labelling tools write, as they write it."""

import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reap_ray import InputError, open_images
from tests.data.asking import choices, labels_of
from tests.support import picture, write

NAMES = ["ant", "ant", "ant", "bee", "bee", "bee"]
ROWS = list(enumerate(NAMES))


@pytest.fixture
def folder(tmp_path):
    for n, _ in ROWS:
        write(tmp_path / f"pics/my pic ({n}).png", picture(0, n, size=8))
    return tmp_path


def file(n):
    return f"my pic ({n}).png"


def uploaded(n):
    return f"/data/upload/3/0a1b2c3{n}-my_pic_{n}.png"


def answer(*labels, question="kind", **facts):
    result = {"from_name": question, "type": "choices", "value": {"choices": list(labels)}}
    return {"completed_by": 7, "result": [result], **facts}


def tasks(url=uploaded, annotations=lambda n, name: [answer(name)]):
    return [
        {"id": n, "data": {"site": "x", "image": url(n)}, "annotations": annotations(n, name)}
        for n, name in ROWS
    ]


def coco(extra=()):
    boxes = [(n, 5 + (name == "bee")) for n, name in ROWS for _ in range(2)]
    return {
        "images": [{"id": 10 - n, "file_name": file(n), "license": n % 2} for n, _ in ROWS],
        "categories": [{"id": 6, "name": "bee"}, {"id": 5, "name": "ant"}, {"id": 0, "name": "x"}],
        "annotations": [{"image_id": 10 - n, "category_id": c} for n, c in [*boxes, *extra]],
    }


def fiftyone(classes, label):
    return {"classes": classes, "labels": {file(n)[:-4]: label(name) for n, name in ROWS}}


MINIMAL = {"annotator": 1, "created_at": "today", "updated_at": "today"}


@pytest.mark.parametrize(
    "content",
    [
        tasks(),
        tasks(lambda n: f"/data/local-files/?d=pics/my%20pic%20%28{n}%29.png"),
        tasks(lambda n: f"https://example.org/b/my%20pic%20({n}).png?X-Amz-Date=1/2"),
        tasks(annotations=lambda n, c: [answer("x", was_cancelled=True), answer(c), answer(c)]),
        [
            {
                "image": uploaded(n),
                "id": n,
                "kind": c,
                "annotation_id": n,
                "lead_time": n / 7,
                **MINIMAL,
            }
            for n, c in ROWS
        ],
        fiftyone(["bee", "ant"], ["bee", "ant"].index),
        fiftyone(None, str),
        fiftyone(["bee", "ant"], {"bee": "0", "ant": 1.0}.get),
        fiftyone(["bee", "ant"], lambda c: {"label": ["bee", "ant"].index(c), "confidence": 0.5}),
        coco(),
        {"train": [[f"pics/{file(n)}", int(c == "bee"), c] for n, c in ROWS]},
        [{"image": file(n), "answer": {"name": c}} for n, c in ROWS],
        {"file": [file(n) for n, _ in ROWS], "kind": NAMES},
        {"file": {n: file(n) for n, _ in ROWS}, "kind": dict(ROWS)},
    ],
    ids=range(14),
)
def test_exports_need_no_option(folder, content):
    written = write(folder / "export/labels.json", json.dumps(content))
    for path in (folder, written):
        images = open_images(path)
        assert (labels_of(images), images.warnings, images.skipped) == (NAMES, (), ())


@pytest.mark.parametrize(
    "content",
    [
        coco([(0, 6)]),
        tasks(annotations=lambda n, name: [answer(name), answer(name if n else "bee")]),
        tasks(annotations=lambda n, name: [answer(name, name if n else "bee")]),
    ],
)
def test_an_image_of_two_classes_gets_neither(folder, content):
    write(folder / "labels.json", json.dumps(content))
    with pytest.raises(InputError, match=r"\(0\).png: listed as ant and bee"):
        open_images(folder)
    assert open_images(folder, bad_images="skip").counts == {"ant": 2, "bee": 3}


def test_label_studio_with_two_questions_and_an_open_task(folder):
    def annotations(n, name):
        return [answer(name), answer(f"q{n % 2}", question="quality")] * (n < 5)

    write(folder / "labels.json", json.dumps(tasks(annotations=annotations)))
    assert choices(folder) == ["::label=kind", "::label=quality"]
    assert labels_of(open_images(f"{folder}::label=kind")) == [*NAMES[:5], ""]


def test_a_broken_export_is_named(folder):
    write(folder / "labels.json", json.dumps(coco([(0, 99)])))
    with pytest.raises(InputError, match=r"Cannot read labels.json as COCO JSON.*99"):
        open_images(folder)


def test_two_categories_of_one_name_stay_apart(folder):
    write(folder / "labels.json", json.dumps(coco()).replace("bee", "ant"))
    assert open_images(folder).counts == {"ant (5)": 3, "ant (6)": 3}


def test_coop_splits(folder):
    rows = [[file(n), int(name == "bee"), name] for n, name in ROWS]
    write(folder / "split.json", json.dumps({"train": rows[::2], "test": rows[1::2]}))
    assert choices(folder) == ["::split=test", "::split=train", "::split=all"]
    assert labels_of(open_images(f"{folder}::split=test")) == NAMES[1::2]


def test_metadata_parquet(folder):
    table = pa.table({"file_name": [f"pics/{file(n)}" for n, _ in ROWS], "kind": NAMES})
    pq.write_table(table, folder / "metadata.parquet")
    assert labels_of(open_images(folder)) == NAMES


def workbook(folder, sheets):
    book = openpyxl.Workbook()
    book.active.append(["Ask Kim about", "these"])
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(folder / "labels.xlsx")
    return folder


PAIRS, TITLES = [(file(n), name) for n, name in ROWS], ("photo", "label")


@pytest.mark.parametrize(
    "sheets",
    [
        {"week 1": [TITLES, *PAIRS[:2]], "week 2": [TITLES, *PAIRS[2:]]},
        {"week 1": [TITLES, *PAIRS[:2]], "week 2": PAIRS[2:]},
        {
            "1": [TITLES, *PAIRS[:2]],
            "2": [("Label", "Photo", "note"), *(p[::-1] for p in PAIRS[2:])],
        },
        {name: [["photo"], *(p[:1] for p in PAIRS if p[1] == name)] for name in ("ant", "bee")},
    ],
    ids=range(4),
)
def test_every_sheet_of_a_workbook_is_read(folder, sheets):
    for path in (workbook(folder, sheets), folder / "labels.xlsx"):
        assert labels_of(open_images(path)) == NAMES


def test_a_merged_cell_labels_each_of_its_rows(folder):
    book = openpyxl.load_workbook(workbook(folder, {"all": [TITLES, *PAIRS]}) / "labels.xlsx")
    for span in ("B2:B4", "B5:B7"):
        book["all"].merge_cells(span)
    book.save(folder / "labels.xlsx")
    assert labels_of(open_images(folder)) == NAMES


def test_the_sheets_may_be_the_classes(folder):
    rows = {c: [(f, "AB"[n % 2]) for n, (f, name) in enumerate(PAIRS) if name == c] for c in NAMES}
    workbook(folder, {name: [("photo", "by"), *each] for name, each in rows.items()})
    assert choices(folder) == ["::label=sheet", "::label=by"]


def test_sheets_that_are_splits_or_say_other_things(folder):
    workbook(folder, {"Train": [TITLES, *PAIRS[:4]], "Test": [TITLES, *PAIRS[4:]]})
    assert choices(folder) == ["::split=test", "::split=train", "::split=all"]
    cameras = [("photo", "camera"), *((file(n), f"c{n % 2}") for n, _ in ROWS)]
    workbook(folder, {"kinds": [TITLES, *PAIRS], "gear": cameras})
    assert choices(folder) == [
        "::table=labels.xlsx/kinds",
        "::table=labels.xlsx/gear",
        "::table=all",
    ]
    assert labels_of(open_images(f"{folder}::table=labels.xlsx/kinds")) == NAMES
