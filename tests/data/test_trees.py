import shutil

import pytest

from reap_ray import InputError, open_images
from reap_ray.data.opening import Opener
from reap_ray.data.overview import what_was_read
from reap_ray.data.unlabelled import find_images
from tests.data.asking import choices
from tests.support import picture, write

TWO = {"ant": 2, "bee": 2}


def grow(root, folders):
    """Two images in each folder, all different."""
    for k, folder in enumerate(folders.split()):
        for n in (0, 1):
            write(root / folder / f"{n}.png", picture(k, n, size=8))
    return root


@pytest.mark.parametrize(
    ("folders", "options", "counts", "warning"),
    [
        ("CUB/images/ant CUB/images/bee", "", TWO, None),
        ("images/ant images/bee segmentations/ant segmentations/bee", "", TWO, "masks"),
        ("ant/images ant/masks bee/images bee/masks", "", TWO, "masks"),
        ("ant ant/masks bee bee/masks", "", TWO, "masks"),
        ("ant bee masks/ant masks/bee", "", TWO, "masks"),
        ("ant bee test", "::ignore=test", TWO, None),
        ("with_mask without_mask", "", {"with_mask": 2, "without_mask": 2}, None),
        ("mask no_mask", "", {"mask": 2, "no_mask": 2}, None),
        ("gloves gowns masks", "", {"gloves": 2, "gowns": 2, "masks": 2}, None),
        ("face_mask face_shield", "", {"face_mask": 2, "face_shield": 2}, None),
        ("freight_train steam_train", "", {"freight_train": 2, "steam_train": 2}, None),
        (
            "photos shipping_label test_tube",
            "::keep=photos",
            {"photos": 2, "shipping_label": 2, "test_tube": 2},
            None,
        ),
        ("+ve -ve", "", {"+ve": 2, "-ve": 2}, None),
        ("ant bee Bee", "", {"ant": 2, "Bee": 4}, None),
        ("ant bee Bee", "::keep=Bee", TWO | {"Bee": 2}, None),
        ("p1/ant p1/bee p2/ant", "::level=last", {"ant": 4, "bee": 2}, None),
        ("train/ant train/bee val/ant test/cow", "::split=train,val", {"ant": 4, "bee": 2}, None),
        ("A/x A/y B/x B/z", "::level=1", {"A": 4, "B": 4}, None),
        ("w/A/x w/A/y w/B/x", "::level=2", {"A/x": 2, "A/y": 2, "B/x": 2}, None),
        ("A/ant A/bee B/ant B/cow", "::split=A", TWO, None),
        (
            "seg_train/seg_train/ant seg_train/seg_train/bee seg_test/ant",
            "::split=train",
            TWO,
            None,
        ),
        ("Training/cow Training/elk Validation/ant Validation/bee", "::split=val", TWO, None),
        ("train/ant train/bee test/ant", "::split=train::level=1", TWO, None),
        ("ant/train ant/test bee/train cow/test", "::split=train", TWO, "made of cow"),
        ("train/ant train/bee", "::split=train", TWO, None),
        ("ant bee .", "", TWO, "outside any class folder"),
    ],
)
def test_trees(tmp_path, folders, options, counts, warning):
    images = open_images(f"{grow(tmp_path, folders)}{options}")
    assert images.counts == counts
    assert warning in images.warnings[0] if warning else images.warnings == ()


@pytest.mark.parametrize(
    ("folders", "option", "classes"),
    [
        ("Greek/c1 Greek/c2 Latin/c1", "::level=2", "Greek/c1 Greek/c2 Latin/c1"),
        ("ant/p1 ant/p2 bee/p3", "::level=1", "ant bee"),
        ("p1/ant p2/bee p3/ant", "::level=last", "ant bee"),
        ("ant/first", "::level=1", "ant"),
        ("images/ant images/bee docs figures", "::split=images", "ant bee"),
        ("ant bee more/ant more/bee", "::ignore=more", "ant bee"),
        ("ant bee runs/classify/train", "::ignore=runs", "ant bee"),
        ("ant bee docs/images", "::ignore=docs", "ant bee"),
        ("ant bee train/day train/night", "::level=1", "ant bee train"),
        ("ant bee test", "::level=1", "ant bee test"),
        ("ant bee Test_Images", "::ignore=Test_Images", "ant bee"),
        ("ant bee to_sort", "::unlabelled=to_sort", "ant bee"),
        ("ant bee #old", "::ignore=#old", "ant bee"),
        ("train_images test_images", "::split=train_images", ""),
        ("batch_1 batch_2", "::layout=unlabelled", ""),
        ("im_background/x im_background/y im_evaluation/z", "::split=im_background", "x y"),
    ],
)
def test_trees_with_several_readings_ask(tmp_path, folders, option, classes):
    assert option in choices(grow(tmp_path, folders))
    assert open_images(f"{tmp_path}{option}").classes == classes.split()


@pytest.mark.parametrize("option", ["::ignore=cow,elc", "::unlabelled=elc"])
def test_a_mistyped_folder_is_refused(tmp_path, option):
    with pytest.raises(InputError, match="elc"):
        open_images(f"{grow(tmp_path, 'ant bee cow elk')}{option}")


def test_folders_above_the_classes_are_groups(tmp_path):
    images = open_images(f"{grow(tmp_path, 'p1/ant p1/bee p2/ant')}::level=last")
    assert images.groups == [name[:2] for name in images.table["name"].to_pylist()]


def test_masks_are_known_by_their_pairing(tmp_path):
    for n, name in enumerate(["ant/a", "ant/b", "bee/c", "bee/d", *(f"masks/{c}" for c in "abcd")]):
        write(tmp_path / f"{name}.png", picture(n, n, size=8))
    assert open_images(tmp_path).counts == TWO
    assert open_images(f"{tmp_path}::keep=masks").counts == TWO | {"masks": 4}
    (tmp_path / "masks/a.png").unlink()
    assert choices(tmp_path) == ["::ignore=masks", "::keep=masks"]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("{}_depth.png", "*_depth*"), ("aug_{}.png", "aug_*"), ("{}.tif", "*.tif")],
)
def test_namesakes_of_most_images_ask(tmp_path, name, pattern):
    for k, image in enumerate(list(grow(tmp_path, "ant bee").glob("*/*"))):
        write(image.with_name(name.format(image.stem)), picture(9, k, size=8))
    assert open_images(f"{tmp_path}::ignore={pattern}").counts == TWO
    offered = choices(tmp_path)
    assert f"::ignore={pattern}" in offered and len(open_images(f"{tmp_path}{offered[-1]}")) == 8


def test_a_classifiers_own_classes_are_in_no_doubt(tmp_path):
    opener = Opener(known_classes=["ant", "_other"])
    assert opener.open(grow(tmp_path / "one", "new/ant/x new/ant/y")).classes == ["ant"]
    assert opener.open(grow(tmp_path / "two", "ant _other")).classes == ["_other", "ant"]


@pytest.mark.parametrize(("source", "copy"), [(".", "insects"), ("ant", "ant/ant")])
def test_a_nested_copy_is_left_out(tmp_path, source, copy):
    folder = grow(tmp_path / "d", "ant bee")
    shutil.move(shutil.copytree(folder / source, tmp_path / "copy"), folder / copy)
    images = open_images(folder)
    assert images.counts == TWO and "a copy" in images.warnings[0]


def test_a_copied_class_and_masks_beside_their_images(tmp_path):
    shutil.copytree(grow(tmp_path, "ant bee") / "ant", tmp_path / "ant - Copy")
    write(tmp_path / "bee/0_mask.png", picture(9, 9))
    images = open_images(tmp_path)
    assert images.counts["bee"] == 2 and "bee/0_mask.png" in images.warnings[0]
    assert "same images: ant and ant - Copy" in images.warnings[1]


def test_what_is_left_out_is_named(tmp_path, caplog):
    (grow(tmp_path, "set/ant set/bee") / "set/cow").mkdir()
    for name in ("elk/1.cr2", "ant/2.svg", "ant/IM0001", "bee/0.txt"):
        write(tmp_path / "set" / name, "x")
    lines = what_was_read(open_images(tmp_path))
    for part in ("No class was made of cow, elk", "elk/1.cr2", "ant/2.svg", "no extension"):
        assert part in caplog.text
    assert "0.txt" not in caplog.text
    assert "Skipped 1, not an image: set/bee/0.txt" in lines
    assert lines[:3] == [
        "4 images in 2 classes, about 8x8 px (folders)",
        "Labels: class folders in set",
        "Classes: ant (2), bee (2)",
    ]


def test_images_to_label_come_with_the_files_that_are_none(tmp_path):
    for name in ("a.HEIC", "b.svg", "c.txt", ".DS_Store"):
        write(tmp_path / name, "x")
    image, drawing, note = find_images([str(tmp_path)])
    assert image.path == str(tmp_path / "a.HEIC")
    assert (drawing.damaged, note.damaged) == (True, False) and ".svg" in drawing.reason
    with pytest.raises(InputError, match="does not exist"):
        find_images([str(tmp_path / "nothing")])
