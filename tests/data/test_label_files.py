import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reap_ray import InputError, open_images
from tests.support import encoded, picture, write

NAMES = ["ant", "ant", "ant", "bee", "bee", "bee"]


def place(root, pattern="pics/{n}.png", shade=0):
    for n, name in enumerate(NAMES):
        write(root / pattern.format(n=n, name=name), picture(shade, n, size=8))
    return root


def sheet(header, row, names=NAMES):
    facts = (
        {"n": n, "row": n + 1, "name": name, "ant": int(n < 3), "bee": int(n > 2), "odd": n % 2}
        for n, name in enumerate(names)
    )
    lines = [row.format(**each) for each in facts]
    return "\n".join([header, *lines] if header else lines) + "\n"


def labels_of(images):
    """In the order of the files' names."""
    rows = sorted(images.table.to_pylist(), key=lambda row: row["file"].rsplit("/", 1)[-1])
    return [row["class_name"] for row in rows]


@pytest.mark.parametrize(
    ("file", "text", "options"),
    [
        ("l.csv", sheet("scan,finding", "{n},{name}"), ""),
        ("l.csv", sheet("Bild;Art;Gewicht", "{n}.png;{name};0,{row}5"), ""),
        ("l.csv", sheet("id,where,label", "{row},pics/{n}.png,{name}"), ""),
        ("l.csv", sheet(",photo,kind", "{odd}{n},{n},{name}"), ""),
        ("l.csv", sheet("photo,kind_id,kind,width", "00{n},{bee},{name},3{odd}"), ""),
        ("l.csv", sheet("photo,mask,kind", "{n}.png,{row}.png,{name}"), ""),
        ("l.csv", sheet("photo,kind", "C:\\old\\pics\\{n}.PNG,{name}"), ""),
        ("l.csv", "Survey, 2026\n\n" + sheet("photo,kind", "{n}.png,{name},,"), ""),
        ("l.csv", sheet("", "{name},{n}.png"), ""),
        ("l.csv", sheet("", "{n},{name}"), ""),
        ("l.csv", sheet("photo, ant, bee, cow", "{n}.png, {ant}.0, {bee}, 0"), ""),
        ("l.csv", sheet("photo,ant,bee,blurred", "{n}.png,{ant},{bee},{odd}"), "::label=ant,bee"),
        ("l.csv", sheet("photo,kind,site", "{n}.png,{name},s{odd}"), "::label=Kind"),
        ("l.csv", sheet("a,b,kind", "{row},{n},{name}"), "::path=b"),
        ("l.csv", sheet("photo,kind,set", "{n}.png,{name},train") + "9.png,x,val", "::split=train"),
        ("l.csv", sheet("photo,kind,is_valid", "{n}.png,{name},{odd}"), "::split=all"),
        ("l.txt", sheet("", "pics/{n}.png {name}"), ""),
        ("l.txt", sheet("", "{name} pics/{n}.png"), ""),
        ("l.txt", sheet("photo kind", "{n} {name}"), ""),
        ("l.txt", sheet("", "{n}.png\t{name}\t{odd}\t0\t{ant}\t9"), ""),
        ("m.jsonl", sheet("", '{{"file_name": "pics/{n}.png", "tags": ["{name}"]}}'), ""),
        ("l.json", json.dumps({f"{n}.png": name for n, name in enumerate(NAMES)}), ""),
        ("l.json", json.dumps([{"im": f"{n}.png", "y": name} for n, name in enumerate(NAMES)]), ""),
        ("l.json", json.dumps({"ant": ["0", "1", "2"], "bee": ["3", "4", "5"]}), ""),
    ],
    ids=range(24),
)
def test_columns_are_found_by_their_values(tmp_path, file, text, options):
    write(place(tmp_path / "d") / file, text)
    for path in (tmp_path / "d", tmp_path / "d" / file):
        images = open_images(f"{path}{options}")
        assert (labels_of(images), images.warnings) == (NAMES, ())
        assert images.label_source.startswith(file)


def test_spaces_in_a_lists_paths_and_labels(tmp_path):
    write(place(tmp_path, "my pics/a {n}.png") / "l.txt", sheet("", "my pics/a {n}.png red {name}"))
    assert open_images(tmp_path).counts == {"red ant": 3, "red bee": 3}


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [("photo", "kind"), *enumerate(NAMES)]:
        book.active.append(row)
    book.save(place(tmp_path) / "labels.xlsx")
    assert labels_of(open_images(tmp_path)) == NAMES


GOOD = sheet("photo,kind", "{n}.png,{name}")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (sheet("photo,kind,site", "{n}.png,{name},s{odd}"), "", "kind, site could each.*::label="),
        (sheet("photo,caption", "{n}.png,a view {n}"), "", "no column looks like the label"),
        (sheet("image,target", "{n}.png,0.{row}7"), "", "no column looks like the label"),
        (sheet("a,b,kind", "{row},{n},{name}"), "", "a or b could name.*::path=a"),
        (sheet("photo,kind", "x{n},{name}"), "", "No column of l.csv.*photo.*kind.*::path="),
        (sheet("photo,kind,split", "{n}.png,{name},{odd}"), "", "several splits: found 0, 1"),
        (sheet("image,label,label", "{n}.png,{name},{odd}"), "", "'label' twice"),
        (GOOD, "::label=knd", "Did you mean 'kind'"),
        (GOOD, "::split=train", "no splits"),
        (GOOD, "::encoding=klingon", "Unknown ::encoding"),
        (GOOD.replace("0.png,ant", "0.png,ant,bee"), "", r"0.png: .*extra cells \(bee\)"),
        (GOOD.replace("0.png,ant", "0.png,ant;cow"), "", "0.png: several labels"),
        (GOOD.replace("0.png,ant", '0.png,"ant, bee"'), "", "0.png: several labels"),
        (GOOD.replace("4.png,bee", '4.png,"bee'), "", "unclosed quote"),
        (GOOD.replace("0.png,ant", "lost.png,ant"), "", "lost.png: missing"),
        (sheet("p,ant,bee", "{n}.png,{ant},{bee}").replace("1,0", "1,1", 1), "", r"ant\|bee"),
    ],
    ids=range(16),
)
def test_doubtful_tables_are_refused(tmp_path, text, options, message):
    write(place(tmp_path) / "l.csv", text)
    with pytest.raises(InputError, match=message):
        open_images(f"{tmp_path}{options}")


@pytest.mark.parametrize(
    ("odd_one", "warning"),
    [
        ("Ant", "'Ant' (1) and 'ant' (2)"),
        ("a\N{NO-BREAK SPACE}nt", "differ only in case, spaces"),
        ("<b>ant</b>", "differ only"),
        ("ant\0", "differ only"),
        ("ant bee", "several labels"),
        ("#N/A", "no label"),
    ],
)
def test_odd_labels_get_a_warning(tmp_path, caplog, odd_one, warning):
    write(place(tmp_path) / "l.csv", GOOD.replace("ant", odd_one, 1))
    assert open_images(tmp_path).counts[odd_one] == 1 and warning in caplog.text


@pytest.mark.parametrize(("encoding", "names"), [("gbk", "蚂蚁 蜜蜂"), ("cp1251", "муравей пчела")])
def test_other_encodings_are_named_and_never_guessed(tmp_path, encoding, names):
    ant, bee = names.split()
    text = GOOD.replace("ant", ant).replace("bee", bee)
    write(place(tmp_path, "{name}/{n}.png") / "labels.csv", text.encode(encoding))
    with pytest.raises(InputError, match=r"UTF-8.*::encoding="):
        open_images(tmp_path)
    assert open_images(f"{tmp_path}/labels.csv::encoding={encoding}").counts == {ant: 3, bee: 3}


def test_western_text_is_read_and_logged(tmp_path, caplog):
    write(place(tmp_path) / "l.csv", GOOD.replace("bee", "Käfer").encode("cp1252"))
    assert open_images(tmp_path).classes == ["Käfer", "ant"] and "cp1252" in caplog.text


def test_a_kaggle_download_whose_splits_number_their_files_alike(tmp_path):
    place(place(tmp_path, "train_images/{n}.png"), "test_images/{n}.png", shade=1)
    write(tmp_path / "train.csv", sheet("id_code,diagnosis", "{n},{bee}"))
    write(tmp_path / "test.csv", sheet("id_code", "{n}"))
    write(tmp_path / "sample_submission.csv", sheet("id_code,target", "{n},0"))
    images = open_images(tmp_path)
    assert (labels_of(images), images.warnings) == (list("000111"), ())
    assert all(name.startswith("train_images") for name in images.table["name"].to_pylist())


def test_a_label_file_in_each_split(tmp_path):
    for shade, split in enumerate(["train", "valid"]):
        write(place(tmp_path / split, "{n}.png", shade) / "_classes.csv", GOOD)
    with pytest.raises(InputError, match="found train, val"):
        open_images(tmp_path)
    assert open_images(f"{tmp_path}::split=valid").label_source.startswith("valid/")
    (tmp_path / "valid/0.png").unlink()
    with pytest.raises(InputError, match=r"0\.png: missing"):
        open_images(f"{tmp_path}::split=valid")


def test_class_folders_in_one_split_and_a_label_file_in_the_other(tmp_path):
    place(place(tmp_path, "train/{name}/images/t{n}.png", 1), "val/images/{n}.png")
    write(tmp_path / "train/ant/ant_boxes.txt", "t0.png\t0\t1\t2\t3\nt1.png\t0\t2\t2\t3")
    write(tmp_path / "val/val_annotations.txt", sheet("", "{n}.png\t{name}\t0\t0\t9\t{odd}"))
    with pytest.raises(InputError, match="several splits: found train, val"):
        open_images(tmp_path)
    for split, layout in (("train", "folders"), ("val", "csv")):
        images = open_images(f"{tmp_path}::split={split}")
        assert (labels_of(images), images.layout, images.warnings) == (NAMES, layout, ())


@pytest.mark.parametrize(
    ("file", "text", "labels", "warning"),
    [
        ("train.txt", sheet("", "{name}/{n}.png {bee}"), NAMES, None),
        ("images.txt", sheet("", "{row} {name}/{n}.png"), NAMES, None),
        ("notes.csv", sheet("photo,camera", "{n}.png,c{odd}"), NAMES, "folders were used"),
        ("l.csv", sheet("image,label", "{n}.png,{name}", NAMES[::-1]), NAMES[::-1], "disagree"),
        ("labels.csv", sheet("photo,kind", "{n}.png,{odd}"), list("010101"), "disagree"),
        ("l.csv", sheet("path,label,confidence", "{n}.png,ant,0.9"), NAMES, "reap predict"),
        ("l.csv", sheet("photo,kind", "x{n},{name}"), NAMES, "No column of l.csv"),
        ("classes.csv", "id,label\n0,ant\n3,bee", NAMES, None),
        ("labels.txt", "Ant\nBee", NAMES, None),
    ],
    ids=range(9),
)
def test_a_table_beside_class_folders(tmp_path, file, text, labels, warning):
    write(place(tmp_path, "{name}/{n}.png") / file, text)
    images = open_images(tmp_path)
    assert labels_of(images) == labels
    assert warning in images.warnings[0] if warning else images.warnings == ()


def test_competing_label_files_and_unlisted_images_are_named(tmp_path):
    write(place(tmp_path) / "first.csv", GOOD.replace("5.png,bee", ""))
    assert "not listed in first.csv: pics/5.png" in open_images(tmp_path).warnings[0]
    write(tmp_path / "second.csv", GOOD)
    with pytest.raises(InputError, match=r"first\.csv, second\.csv"):
        open_images(tmp_path)


def test_easyset_lists_start_from_the_projects_folder(tmp_path):
    folder = place(tmp_path / "data" / "insects", "images/{name}/{n}.png")
    roots = [f"./data/insects/images/{name}" for name in ("bee", "ant")]
    write(folder / "val.json", json.dumps({"class_names": ["B", "A"], "class_roots": roots}))
    assert labels_of(open_images(folder / "val.json")) == list("AAABBB")
    write(folder / "val.json", json.dumps({"class_names": ["C"], "class_roots": ["images/cow"]}))
    with pytest.raises(InputError, match="images/cow: no images there"):
        open_images(folder / "val.json")


def test_parquet_columns(tmp_path):
    columns = {"jpg": [encoded(picture(0, n)) for n in range(6)], "kind": NAMES, "n": range(6)}
    pq.write_table(pa.table(columns), tmp_path / "train.parquet")
    assert open_images(tmp_path).counts == {"ant": 3, "bee": 3}
    pq.write_table(pa.table(columns | {"site": list("xyxyxy")}), tmp_path / "train.parquet")
    with pytest.raises(InputError, match=r"jpg, kind, n, site.*::label="):
        open_images(tmp_path)
    assert open_images(f"{tmp_path}::label=site").counts == {"x": 3, "y": 3}
