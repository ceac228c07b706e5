import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reap_ray import InputError, open_images
from reap_ray.data.opening import Opener
from tests.data.asking import choices, labels_of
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


@pytest.mark.parametrize(
    ("file", "text", "options"),
    [
        ("l.csv", sheet("scan,finding", "{n},{name}"), ""),
        ("l.csv", sheet("Bild;Art;Gewicht", "{n}.png;{name};0,{row}5"), "::label=Art"),
        ("l.csv", sheet("id,where,label", "{row},pics/{n}.png,{name}"), ""),
        ("l.csv", sheet(",photo,kind", "{odd}{n},{n},{name}"), ""),
        ("l.csv", sheet("photo,kind_id,kind,patient_id", "00{n},{bee},{name},3{odd}"), ""),
        ("l.csv", sheet("photo,mask,kind", "{n}.png,{row}.png,{name}"), ""),
        ("l.csv", sheet("photo,kind", "C:\\old\\pics\\{n}.PNG,{name}"), ""),
        ("l.csv", "Survey, 2026\n\n" + sheet("photo,kind", "{n}.png,{name},,"), ""),
        ("l.csv", sheet("", "{name},{n}.png"), ""),
        ("l.csv", sheet("", "{n},{name}"), ""),
        ("l.csv", sheet("photo, ant, bee, cow", "{n}.png, {ant}.0, {bee}, 0"), ""),
        ("l.csv", sheet("photo,ant,bee,blurred", "{n}.png,{ant},{bee},{odd}"), "::label=ant,bee"),
        ("l.csv", sheet("photo,kind,site", "{n}.png,{name},s{odd}"), "::label=Kind"),
        ("l.csv", sheet("a,b,kind", "{row},{n},{name}"), "::path=b::label=3"),
        ("l.csv", sheet("photo,kind,set", "{n}.png,{name},train") + "9.png,x,val", "::split=train"),
        ("l.csv", sheet("photo,kind,is_valid", "{n}.png,{name},{odd}"), "::split=all"),
        (
            "l.csv",
            sheet("photo,ant,bee", "{n}.png,{ant},{bee}").replace(",1", ",Y").replace(",0", ",N"),
            "",
        ),
        ("l.txt", sheet("", "pics/{n}.png {name}"), ""),
        ("l.txt", sheet("", "{name} pics/{n}.png"), ""),
        ("l.txt", sheet("photo kind", "{n} {name}"), ""),
        ("l.txt", sheet("", "{n}.png\t{name}\t{odd}\t0\t{ant}\t9"), ""),
        ("m.jsonl", sheet("", '{{"file_name": "pics/{n}.png", "tags": ["{name}"]}}'), ""),
        ("l.json", json.dumps({f"{n}.png": name for n, name in enumerate(NAMES)}), ""),
        ("l.json", json.dumps([{"im": f"{n}.png", "y": name} for n, name in enumerate(NAMES)]), ""),
        ("l.json", json.dumps({"ant": ["0", "1", "2"], "bee": ["3", "4", "5"]}), ""),
    ],
    ids=range(25),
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


GOOD = sheet("photo,kind", "{n}.png,{name}")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (sheet("photo,caption", "{n}.png,a view {n}"), "", "l.csv has no labels.*::label="),
        (sheet("image,target", "{n}.png,0.{row}7"), "", "l.csv has no labels.*::label="),
        (sheet("photo,kind", "x{n},{name}"), "", "No column of l.csv.*photo.*kind.*::path="),
        (sheet("image,label,label", "{n}.png,{name},{odd}"), "::label=label", "'label' twice"),
        (sheet("p,ant,bee", "{n}.png,{ant},{bee}") + "Total,3,3", "", "::label=ant,bee"),
        (sheet("p,ant,bee", "{n}.png,{ant},{bee}") + "Total,3,3", "::label=ant,bee", "has '3'"),
        (GOOD, "::label=knd", "Did you mean 'kind'"),
        (GOOD, "::split=train", "no split 'train'"),
        (GOOD, "::encoding=klingon", "Unknown ::encoding"),
        (GOOD.replace("0.png,ant", "0.png,ant,bee"), "", r"0.png: .*extra cells in l.csv \(bee\)"),
        (GOOD.replace("0.png,ant", "0.png,ant;cow"), "", "0.png: several labels"),
        (GOOD.replace("0.png,ant", '0.png,"ant, bee"'), "", "0.png: several labels"),
        (GOOD.replace("4.png,bee", '4.png,"bee'), "", "unclosed quote"),
        (GOOD.replace("0.png,ant", "lost.png,ant"), "", "lost.png: missing"),
        (sheet("p,ant,bee", "{n}.png,{ant},{bee}").replace("1,0", "1,1", 1), "", r"ant\|bee"),
    ],
    ids=range(15),
)
def test_doubtful_tables_are_refused(tmp_path, text, options, message):
    write(place(tmp_path) / "l.csv", text)
    with pytest.raises(InputError, match=message):
        Opener().open(f"{tmp_path}{options}")


@pytest.mark.parametrize(
    ("text", "offered"),
    [
        (sheet("photo,kind,site", "{n}.png,{name},s{odd}"), "::label=kind ::label=site"),
        (sheet("photo,class,kind", "{n}.png,c{odd},{name}"), "::label=class ::label=kind"),
        (sheet("photo,kind,site", "{n}.png,k{n},s{odd}"), "::label=kind ::label=site"),
        (sheet("photo,kind_id,site", "{n}.png,{row},s{odd}"), "::label=kind_id ::label=site"),
        (sheet("photo,kind,site", "{n}.png,ant,s{odd}"), "::label=kind ::label=site"),
        (
            sheet("p,kind,site", "{n}.png,{name},s{odd}", ["a", *[""] * 5]),
            "::label=kind ::label=site",
        ),
        (sheet("p,label,new label", "{n}.png,{name},ant"), "::label=label|::label=new label"),
        (
            sheet("p,sick,blurred", "{n}.png,{ant},{odd}"),
            "::label=sick,blurred ::label=sick ::label=blurred",
        ),
        (sheet("a,b,kind", "{row},{n},{name}"), "::path=a ::path=b"),
        (sheet("p,label,train", "{n}.png,{name},{odd}"), "::split=test ::split=train ::split=all"),
        (sheet("p,kind,label", "{n}.png,{name},"), "::label=kind ::label=label"),
        (sheet("", "{n}.png,{row},7,8,9,{bee}"), " ".join(f"::label={n}" for n in range(2, 7))),
        (
            sheet("p,kind,part", "{n}.png,{name},{name}_set")
            .replace("ant_", "train_")
            .replace("bee_", "test_"),
            "::split=test ::split=train ::split=all",
        ),
        (sheet("p,kind,split", "{n}.png,{name},{odd}"), "::split=0 ::split=1 ::split=all"),
        (GOOD.replace("ant", "-1", 1), "::unlabelled=-1 ::keep=-1"),
        (GOOD.replace("ant", "#N/A", 1), "::unlabelled=#N/A ::keep=#N/A"),
        (GOOD.replace("ant", "ant+bee", 1), "::unlabelled=ant+bee ::keep=ant+bee"),
        (GOOD.replace("ant", "<b>ant</b>", 1), "::keep=<b>ant</b>"),
        (sheet("p,kind", "{n}.png,{name}", ["1.0", *"11222"]), "::keep=1.0"),
    ],
    ids=range(19),
)
def test_tables_with_several_readings_ask(tmp_path, text, offered):
    write(place(tmp_path) / "l.csv", text)
    assert choices(tmp_path) == offered.split("|" if "|" in offered else " ")


def test_an_unknown_split_asks(tmp_path):
    splits = ["train", "Training", "trian", "train", "", "test"]
    rows = (
        f"{n}.png,{name},{split}" for n, (name, split) in enumerate(zip(NAMES, splits, strict=True))
    )
    write(place(tmp_path) / "l.csv", "\n".join(["photo,kind,set", *rows]))
    path = f"{tmp_path}::split=train"
    assert choices(path) == ["::split=train,trian", "::split=train,blank", "::ignore=trian,blank"]
    assert len(open_images(f"{path}::ignore=trian,blank")) == 3
    assert len(open_images(f"{path},trian::ignore=blank")) == 4


def test_a_table_that_lists_the_folders_of_two_splits_asks(tmp_path):
    for n in range(6):
        write(tmp_path / ("train", "test")[n % 2] / f"{n}.png", picture(0, n, size=8))
    write(tmp_path / "l.csv", GOOD)
    assert choices(tmp_path) == ["::split=test", "::split=train", "::split=all"]
    assert labels_of(open_images(f"{tmp_path}::split=test")) == NAMES[1::2]


@pytest.mark.parametrize("odd_one", ["Ant", "a\N{NO-BREAK SPACE}nt", "ant\0"])
def test_a_label_in_another_case_or_spacing_joins_its_class(tmp_path, caplog, odd_one):
    write(place(tmp_path) / "l.csv", GOOD.replace("ant", odd_one, 1))
    assert labels_of(open_images(tmp_path)) == NAMES and repr(odd_one) in caplog.text


@pytest.mark.parametrize(("encoding", "names"), [("gbk", "蚂蚁 蜜蜂"), ("cp1251", "муравей пчела")])
def test_other_encodings_are_named_and_never_guessed(tmp_path, encoding, names):
    ant, bee = names.split()
    text = GOOD.replace("ant", ant).replace("bee", bee)
    write(place(tmp_path, "{name}/{n}.png") / "labels.csv", text.encode(encoding))
    with pytest.raises(InputError, match=r"UTF-8.*::encoding="):
        open_images(tmp_path)
    assert open_images(f"{tmp_path}/labels.csv::encoding={encoding}").counts == {ant: 3, bee: 3}


def test_valid_utf_8_is_never_read_as_western(tmp_path):
    rows = [
        f"/old/home/data/raw/{n}.png,0.{n}88,{'background' if n % 5 == 0 else '猫'},1,"
        for n in range(6)
    ]
    write(place(tmp_path) / "l.csv", "\r\n".join(["image_id,score,label,project,notes", *rows]))
    assert open_images(tmp_path).classes == ["background", "猫"]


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
    assert choices(tmp_path) == ["::split=train", "::split=val", "::split=all"]
    assert open_images(f"{tmp_path}::split=valid").label_source.startswith("valid/")
    (tmp_path / "valid/0.png").unlink()
    with pytest.raises(InputError, match=r"0\.png: missing"):
        open_images(f"{tmp_path}::split=valid")


def test_class_folders_in_one_split_and_a_label_file_in_the_other(tmp_path):
    place(place(tmp_path, "train/{name}/images/t{n}.png", 1), "val/images/{n}.png")
    write(tmp_path / "train/ant/ant_boxes.txt", "t0.png\t0\t1\t2\t3\nt1.png\t0\t2\t2\t3")
    write(tmp_path / "val/val_annotations.txt", sheet("", "{n}.png\t{name}\t0\t0\t9\t{odd}"))
    assert {"::split=train", "::split=val"} <= set(choices(tmp_path))
    for split, layout in (("train", "folders"), ("val", "csv")):
        images = open_images(f"{tmp_path}::split={split}")
        assert (labels_of(images), images.layout, images.warnings) == (NAMES, layout, ())


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("l.csv", GOOD),
        ("train.txt", sheet("", "{name}/{n}.png {bee}")),
        ("images.txt", sheet("", "{row} {name}/{n}.png")),
        ("metadata.csv", sheet("file_name,text", "{name}/{n}.png,view {n}")),
        ("classes.csv", "id,label\n0,ant\n3,bee"),
        ("labels.txt", "Ant\nBee"),
        ("results.csv", "epoch,loss\n70,0.5\n71,0.4"),
        ("settings.json", "{broken"),
    ],
    ids=range(8),
)
def test_a_table_that_agrees_with_the_class_folders_or_has_no_classes(tmp_path, file, text):
    write(place(tmp_path, "{name}/{n}.png") / file, text)
    images = open_images(tmp_path)
    assert (labels_of(images), images.warnings) == (NAMES, ())


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("notes.csv", sheet("photo,camera", "{n}.png,c{odd}")),
        ("l.csv", sheet("photo,folder,kind", "{n}.png,{name},k{odd}")),
        ("l.csv", sheet("image,label", "{n}.png,{name}", NAMES[::-1])),
        ("l.csv", sheet("path,label,confidence", "{n}.png,ant,0.9")),
        ("review.csv", sheet("path,label", "{n}.png,{name}", NAMES[:4])),
        ("l.csv", sheet("photo,kind", "x{n},{name}")),
        ("l.xls", "binary"),
        ("l.json", '{"0.png": "ant", "1.png": '),
        ("via.json", json.dumps({"files": {"of": {"a": "0.png", "b": "1.png"}}, "version": 2})),
        ("cvat.xml", '<image name="ant/0.png"/><image name="ant/1.png"/>'),
    ],
    ids=range(10),
)
def test_a_table_that_differs_from_the_class_folders_asks(tmp_path, file, text):
    write(place(tmp_path, "{name}/{n}.png") / file, text)
    assert choices(tmp_path) == ["::layout=folders", f"::table={file}"]
    assert labels_of(open_images(f"{tmp_path}::layout=folders")) == NAMES


def test_competing_label_files_and_unlisted_images_are_named(tmp_path):
    write(place(tmp_path) / "first.csv", GOOD.replace("5.png,bee", ""))
    assert re.search("not in first.csv.*pics/5.png", open_images(tmp_path).warnings[0])
    write(tmp_path / "second.csv", GOOD)
    assert choices(tmp_path) == ["::table=first.csv", "::table=second.csv", "::table=all"]
    write(tmp_path / "first.csv", GOOD)
    assert labels_of(open_images(tmp_path)) == NAMES


def test_label_files_are_joined_only_if_they_fit_together(tmp_path):
    header, *rows = GOOD.splitlines()
    write(place(tmp_path) / "train.csv", "\n".join([header, *rows[:4]]))
    write(tmp_path / "val.csv", "\n".join([header, *rows[4:]]))
    for option in ("::table=all", "::split=all", "::split=train,val"):
        assert labels_of(open_images(f"{tmp_path}{option}")) == NAMES
    for text in ("photo,sex\n4.png,m\n5.png,f", "photo,kind\n0.png,bee\n5.png,bee"):
        write(tmp_path / "val.csv", text)
        with pytest.raises(InputError, match="cannot be joined"):
            open_images(f"{tmp_path}::split=all")


@pytest.mark.parametrize(
    ("files", "table", "rows"),
    [
        ("train/0 train/1", "test.csv", "test/0.png,a test/1.png,b"),
        ("train/0 train/1 test/0", "test.csv", "0,a 1.png,b"),
        ("cam1/0 cam1/1", "l.csv", "cam1/0.png,a cam1/1.png, cam2/1.png,b"),
    ],
)
def test_no_image_stands_in_for_a_missing_one(tmp_path, files, table, rows):
    for n, name in enumerate(files.split()):
        write(tmp_path / f"{name}.png", picture(n, n, size=8))
    write(tmp_path / table, "\n".join(["file,label", *rows.split()]))
    with pytest.raises(InputError, match=r"1\.png: missing"):
        open_images(tmp_path / table)


def test_a_row_means_the_image_and_not_its_mask(tmp_path):
    place(place(tmp_path, "images/p{n}.png"), "annotations/trimaps/p{n}.png", shade=1)
    write(tmp_path / "annotations/trainval.txt", sheet("", "p{n} {name}"))
    assert all(f.startswith("images") for f in open_images(tmp_path).table["name"].to_pylist())


def test_a_table_of_ones_own_is_no_benchmark(tmp_path):
    write(place(tmp_path) / "l.csv", sheet("lesion_id,image_id,dx,label", "x,{n},d{odd},{name}"))
    assert labels_of(open_images(tmp_path)) == NAMES
    write(tmp_path / "HAM10000_metadata.csv", sheet("lesion_id,image_id,dx", "x,{n},d{odd}"))
    assert choices(tmp_path)[:2] == ["::table=HAM10000_metadata.csv", "::table=l.csv"]


def test_easyset_lists_start_from_the_projects_folder(tmp_path):
    folder = place(tmp_path / "data" / "insects", "images/{name}/{n}.png")
    roots = [f"./data/insects/images/{name}" for name in ("bee", "ant")]
    write(folder / "val.json", json.dumps({"class_names": ["B", "A"], "class_roots": roots}))
    assert labels_of(open_images(folder / "val.json")) == list("AAABBB")
    write(folder / "val.json", json.dumps({"class_names": ["C"], "class_roots": ["images/cow"]}))
    with pytest.raises(InputError, match="images/cow: missing"):
        open_images(folder / "val.json")


def test_parquet_columns(tmp_path):
    columns = {"jpg": [encoded(picture(0, n)) for n in range(6)], "kind": NAMES, "id": range(6)}
    pq.write_table(pa.table(columns), tmp_path / "train.parquet")
    assert open_images(tmp_path).counts == {"ant": 3, "bee": 3}
    pq.write_table(pa.table(columns | {"site": list("xyxyxy")}), tmp_path / "train.parquet")
    assert choices(tmp_path) == ["::label=kind", "::label=site"]
    assert open_images(f"{tmp_path}::label=site").counts == {"x": 3, "y": 3}


def test_parquet_images_beside_a_label_file_can_be_chosen(tmp_path):
    table = pa.table({"jpg": [encoded(picture(1, n)) for n in range(6)], "label": list("xyxyxy")})
    pq.write_table(table, place(tmp_path) / "train.parquet")
    write(tmp_path / "l.csv", GOOD)
    assert choices(tmp_path) == ["::table=l.csv", "::layout=parquet"]
    with pytest.raises(InputError, match=r"several ways\. Add"):  # they share no image to differ on
        open_images(tmp_path)
    assert open_images(f"{tmp_path}::layout=parquet").classes == ["x", "y"]
    assert open_images(f"{tmp_path}::layout=csv").classes == ["ant", "bee"]


@pytest.mark.parametrize("option", ["::split=all", "::table=all"])
def test_joined_label_files_keep_their_warnings_and_count_what_neither_lists(tmp_path, option):
    header, *rows = GOOD.replace("bee", "Käfer").splitlines()
    write(place(tmp_path) / "train.csv", "\n".join([header, *rows[:4]]).encode("cp1252"))
    write(tmp_path / "val.csv", "\n".join([header, rows[4]]))
    images = open_images(f"{tmp_path}{option}")
    assert [entry.path for entry in images.skipped] == ["pics/5.png"]
    assert "cp1252" in images.warnings[0] and "pics/5.png" in images.warnings[1]
    assert len(images.warnings) == 2


def test_parquet_configurations_stay_apart(tmp_path):
    for shade, name in enumerate(["animals/train-0-of-2", "animals/train-1-of-2", "cars/train-0"]):
        table = pa.table({"jpg": [encoded(picture(shade, n)) for n in range(6)], "kind": NAMES})
        pq.write_table(table, write(tmp_path / f"{name}.parquet", b""))
    assert choices(tmp_path)[:2] == ["::split=animals/train", "::split=cars/train"]
    assert len(open_images(f"{tmp_path}::split=animals/train")) == 12
