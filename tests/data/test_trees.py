import shutil

import pytest

from reap_ray import InputError, open_images
from reap_ray.data.overview import what_was_read
from reap_ray.data.unlabelled import find_images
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
        ("ant bee unlabeled", "", TWO, "unlabelled"),
        ("ant bee test", "", TWO | {"test": 2}, "::ignore=test"),
        ("ant bee test", "::ignore=test", TWO, None),
        ("with_mask without_mask", "", {"with_mask": 2, "without_mask": 2}, None),
        ("mask no_mask", "", {"mask": 2, "no_mask": 2}, None),
        ("gloves gowns masks", "::level=1", {"gloves": 2, "gowns": 2, "masks": 2}, None),
        ("face_mask face_shield", "::level=1", {"face_mask": 2, "face_shield": 2}, None),
        ("freight_train steam_train", "", {"freight_train": 2, "steam_train": 2}, None),
        ("ant bee train/day train/night", "", TWO | {"train": 4}, "merged"),
        ("ant/patient1 ant/patient2 bee/patient3 bee/patient4", "", {"ant": 4, "bee": 4}, "level"),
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
    ("folders", "message"),
    [
        ("Greek/c1 Greek/c2 Latin/c1 Latin/c2 Latin/c3", "level=1 takes Greek.*level=2.*Greek/c1"),
        ("images/ant images/bee docs figures", "::split=images"),
        ("ant bee more/ant more/bee", "::ignore=more"),
        ("train_images test_images", "several splits"),
        ("images_background/A/x images_background/A/y images_evaluation/B/x", "several splits"),
        ("sorted/ant sorted/bee sorted/cow new", "::split=sorted"),
        ("images masks", "no class folders"),
        ("train_images", "no class folders"),
    ],
)
def test_trees_with_no_sure_reading(tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        open_images(grow(tmp_path, folders))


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
    assert lines[:4] == [
        "4 images in 2 classes, about 8x8 px (folders)",
        "Labels: class folders in set",
        "Classes: ant (2), bee (2)",
        "Skipped 1, not an image: set/bee/0.txt",
    ]


def test_images_to_label_come_with_the_files_that_are_none(tmp_path):
    for name in ("a.HEIC", "b.svg", "c.txt", ".DS_Store"):
        write(tmp_path / name, "x")
    image, drawing, note = find_images([str(tmp_path)])
    assert image.path == str(tmp_path / "a.HEIC")
    assert (drawing.damaged, note.damaged) == (True, False) and ".svg" in drawing.reason
    with pytest.raises(InputError, match="does not exist"):
        find_images([str(tmp_path / "nothing")])
