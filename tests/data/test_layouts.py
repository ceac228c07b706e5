import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reap_ray import InputError, open_images
from reap_ray.common.location import Location
from reap_ray.data.mini_imagenet import CLASS_LISTS
from reap_ray.data.opening import Opener
from reap_ray.data.preparation import prepare
from tests.data.asking import choices
from tests.support import SHARED, encoded, needs_samples, picture, reap, write

ITEMS = [
    (name, f"{name}{n}", picture(k, n)) for k, name in enumerate(["ant", "bee"]) for n in (0, 1)
]
COUNTS = {"ant": 2, "bee": 2}


def place(folder, pattern):
    for name, stem, image in ITEMS:
        write(folder / pattern.format(name=name, stem=stem, n=stem[-1]), image)
    return folder


@pytest.fixture
def clean(tmp_path):
    return open_images(place(tmp_path / "clean", "{name}/{stem}.png")).fingerprint


def assert_same(path, clean, layout):
    images = open_images(path)
    assert (images.counts, images.fingerprint, images.layout) == (COUNTS, clean, layout)


@pytest.mark.parametrize(
    "pattern", ["a/b/c/{name}/{stem}.png", "{name}/images/{stem}.png", "train/{name}/x/y/{n}.PNG"]
)
def test_class_folders_at_any_depth(tmp_path, clean, pattern):
    assert_same(place(tmp_path / "d", pattern), clean, "folders")


@pytest.mark.parametrize(
    ("chosen", "other"),
    [
        ("x/train/{name}/{stem}.png", "x/test/{name}/o{stem}.png"),
        ("train/{name}/{stem}.png", "test/{stem}.png"),
        ("{name}/train/{stem}.png", "{name}/val/o{stem}.png"),
    ],
)
def test_splits_are_never_classes(tmp_path, clean, chosen, other):
    folder = place(place(tmp_path / "d", chosen), other)
    assert "::split=train" in choices(folder)
    with pytest.raises(InputError, match="no split 'dev'"):
        open_images(f"{folder}::split=dev")
    assert_same(f"{folder}::split=train", clean, "folders")


def test_versions_of_one_set_are_not_classes(tmp_path):
    folder = place(place(tmp_path, "color/{name}/{stem}.png"), "grayscale/{name}/{stem}.png")
    assert {"::split=color", "::split=grayscale"} <= set(choices(folder))


def test_crop_diseases_takes_its_train_split(tmp_path):
    place(tmp_path, "dataset/train/Apple___{name}/{stem}.JPG")
    write(tmp_path / "dataset/test/Apple___ant/1.JPG", picture(5, 0))
    (pack,) = prepare("CropDiseases", f"{tmp_path}/dataset", Location.of(tmp_path), "stop", True)
    assert open_images(pack.path).counts == {"Apple___ant": 2, "Apple___bee": 2}


@pytest.mark.parametrize(
    "sheet", ["Data_Entry_2017.csv", "Data_Entry_2017_v2020.csv", "sample_labels.csv"]
)
@pytest.mark.parametrize("folder", ["images_{:03d}/images", "images"])
def test_chestx(tmp_path, sheet, folder):
    findings = ["Mass", "Nodule", "Mass|Nodule", "No Finding", "Pneumonia", "Mass"] * 2
    for n in range(12):
        write(tmp_path / folder.format(n + 1) / f"{n}.png", picture(0, n))
    rows = [f"{n}.png,{finding},1" for n, finding in enumerate(findings)]
    write(tmp_path / sheet, "\n".join(["Image Index,Finding Labels,Follow-up #,", *rows]))
    write(tmp_path / "BBox_List_2017.csv", "Image Index,Finding Label,Bbox [x\n0.png,Mass,1")
    images = open_images(tmp_path)
    assert (images.counts, len(images.skipped)) == ({"Mass": 4, "Nodule": 2}, 6)


ONE_HOT = "image,MEL,NV,BCC,AKIEC,BKL,DF,VASC\nI_0,1.0,0,0,0,0,0,0\nI_1,0.0,1.0,0,0,0,0,0\n"


@pytest.mark.parametrize("labels", ["Training_GroundTruth/Training_GroundTruth.csv", "truth.csv"])
def test_isic_one_hot(tmp_path, labels):
    for n in range(3):
        write(tmp_path / "Input" / f"I_{n}.jpg", picture(0, n))
    write(tmp_path / "LesionGroupings.csv", "image,lesion_id,diagnosis_confirm_type\nI_0,H,x")
    write(tmp_path / labels, ONE_HOT)
    assert (
        open_images(tmp_path).counts == open_images(tmp_path / labels).counts == {"MEL": 1, "NV": 1}
    )
    write(tmp_path / labels, ONE_HOT + "I_2,0,0,0,0,0,0,0")
    assert open_images(tmp_path).labels.tolist() == [-1, 0, 1]
    write(tmp_path / labels, ONE_HOT + "I_2,1,1,0,0,0,0,0")
    with pytest.raises(InputError, match=r"I_2.jpg: several labels"):
        open_images(tmp_path)


def test_a_long_label_file_of_a_partial_download(tmp_path):
    rows = [f"H,ISIC_{n:07},{'nv' if n % 2 else 'mel'}" for n in range(5000)]
    write(tmp_path / "metadata.csv", "\n".join(["lesion_id,image_id,dx", *rows]))
    for n in (4998, 4999):
        write(tmp_path / f"ISIC_{n:07}.jpg", picture(0, n))
    assert open_images(tmp_path, bad_images="skip").counts == {"MEL": 1, "NV": 1}


def test_ham10000(tmp_path):
    for n in (1, 2):
        write(tmp_path / f"HAM10000_images_part_{n}" / f"I_{n}.jpg", picture(0, n))
    write(tmp_path / "HAM10000_metadata.csv", "lesion_id,image_id,dx\nH,I_1,bkl\nH,I_2,nv")
    assert open_images(tmp_path).counts == {"BKL": 1, "NV": 1}


ROWS = "".join(f"{stem}.png,{name}\n" for name, stem, _ in ITEMS)
SHEET = "filename,label\n" + ROWS


@pytest.mark.parametrize(
    "text",
    [
        SHEET,
        ROWS,
        "\ufeff" + SHEET.replace("\n", "\r\n"),
        SHEET.replace("\n", "\r"),
        "sep=;\n" + SHEET.replace(",", ";"),
        SHEET.replace(",", "\t").encode("utf-16"),
        "Exported labels, 2026\n\n File Name , LABEL \n" + ROWS.replace("\n", "\n,\n\n"),
        SHEET.replace(",", ", ").replace(".png", ".PNG"),
        SHEET + SHEET,
    ],
    ids=range(9),
)
def test_csv_as_spreadsheets_save_it(tmp_path, clean, text):
    write(place(tmp_path / "d", "images/{stem}.png") / "labels.csv", text)
    assert_same(tmp_path / "d", clean, "csv")


def test_mini_imagenet_csvs_are_splits(tmp_path, clean):
    folder = place(tmp_path / "d", "images/{stem}.png")
    write(folder / "train.csv", SHEET)
    write(folder / "val.csv", "filename,label\nnew.png,x")
    write(folder / "images/new.png", picture(9, 9))
    assert open_images(f"{folder}::split=all").counts == COUNTS | {"x": 1}
    assert choices(folder) == ["::split=train", "::split=val", "::split=all"]
    assert_same(f"{folder}::split=train", clean, "csv")
    assert_same(folder / "train.csv", clean, "csv")


def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path):
    place(tmp_path, "{name}/{n}.png")
    (tmp_path / "ant" / "1.png").unlink()
    write(tmp_path / "l.csv", "path,label\n/old/ant/0.png,a\n/old/ant/1.png,a\n/old/bee/0.png,b")
    with pytest.raises(InputError, match=r"/old/ant/1\.png: missing"):
        open_images(tmp_path / "l.csv")


def test_conflicting_labels_are_reported(tmp_path):
    write(place(tmp_path, "{stem}.png") / "l.csv", SHEET + "ant0.png,bee")
    with pytest.raises(InputError, match="listed as ant and bee"):
        open_images(tmp_path)


@pytest.mark.parametrize(
    ("names", "labels"),
    [(["ant", "bee"], [64, 64, 70, 70]), (["x", "ant", "y", "bee"], [1, 1, 3, 3])],
)
def test_json_lists_are_re_rooted(tmp_path, clean, names, labels):
    folder = place(tmp_path / "d", "source/{name}/{n}.png")
    paths = [f"/home/someone/data/{name}/{stem[-1]}.png" for name, stem, _ in ITEMS]
    content = json.dumps({"label_names": names, "image_names": paths, "image_labels": labels})
    assert_same(write(folder / "base.json", content), clean, "json")
    apart = write(tmp_path / "lists" / "deep" / "base.json", content)
    assert_same(f"{apart}::images={folder}", clean, "json")


def write_hub_set(folder):
    features = {"info": {"features": {"label": {"names": ["bee", "ant"], "_type": "ClassLabel"}}}}
    table = pa.table(
        {
            "image": [{"bytes": encoded(image), "path": None} for *_, image in ITEMS],
            "label": [1, 1, 0, 0],
        },
        metadata={"huggingface": json.dumps(features)},
    )
    (folder / "data").mkdir(parents=True)
    pq.write_table(table[:3], folder / "data" / "train-00000-of-00002.parquet")
    pq.write_table(table[3:], folder / "data" / "train-00001-of-00002.parquet")
    pq.write_table(table[:1], folder / "data" / "test-00000-of-00001.parquet")
    return folder


def test_hugging_face_parquet(tmp_path, clean):
    assert choices(write_hub_set(tmp_path / "d"))[:2] == ["::split=test", "::split=train"]
    assert_same(f"{tmp_path / 'd'}::split=train", clean, "parquet")


def test_hf_uri_through_the_hubs_own_cache(tmp_path, clean):
    repository = tmp_path / "hub" / "datasets--me--insects"
    write(repository / "refs" / "main", "0" * 40)
    write_hub_set(repository / "snapshots" / ("0" * 40))
    offline = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    done = reap("data", "inspect", "hf://datasets/me/insects::split=train", "--json", **offline)
    assert json.loads(done.stdout)["fingerprint"] == clean, done.stderr


def test_the_layout_can_be_forced(tmp_path, clean):
    folder = place(tmp_path / "d", "{name}/{stem}.png")
    write(folder / "l.csv", "path,label\nant/ant0.png,other")
    assert open_images(f"{folder}::layout=csv").counts == {"other": 1}
    assert_same(f"{folder}::layout=folders", clean, "folders")


def test_class_filters(tmp_path):
    for n, name in enumerate(name for names in CLASS_LISTS.values() for name in names):
        write(tmp_path / "d" / name / "0.png", picture(n, 0, size=8))
    sizes = [len(open_images(f"{tmp_path}/d::classes={name}")) for name in CLASS_LISTS]
    assert sizes == [64, 16, 20]
    listed = write(tmp_path / "list.txt", "n01532829\n")
    assert open_images(f"{tmp_path}/d::classes=@{listed}").classes == ["n01532829"]
    with pytest.raises(InputError, match="names nope"):
        open_images(f"{tmp_path}/d::classes=n01532829,nope")


@pytest.mark.parametrize(
    ("file", "message"),
    [("a.zip", "Unpack a.zip"), ("a.png", "no class folders"), ("a.txt", "needs class")],
)
def test_folders_without_labelled_images(tmp_path, file, message):
    write(tmp_path / file, picture(0, 0))
    with pytest.raises(InputError, match=message):
        Opener().open(tmp_path)


@needs_samples
@pytest.mark.parametrize(
    ("path", "images", "classes"),
    [
        ("tiny-imagenet/base", 3840, 64),
        ("tiny-imagenet/val", 480, 16),
        ("EuroSAT", 1000, 10),
        ("CropDiseases", 665, 19),
        ("ISIC", 560, 7),
        ("ChestX", 280, 7),
    ],
)
def test_sample_sets(path, images, classes):
    opened = open_images(SHARED / "data" / path)
    assert (len(opened), len(opened.counts)) == (images, classes)


def test_a_hub_failure_names_its_cause(tmp_path):
    offline = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = reap("data", "inspect", "hf://datasets/me/insects", **offline)
    assert done.returncode == 2 and "HF_HUB_OFFLINE is set" in done.stderr
