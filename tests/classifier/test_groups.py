"""Images that show the same thing are held out together."""

import io
import itertools
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from reap_ray import Classifier, InputError, adapt, open_images
from reap_ray.classifier.building.recipe import adaptation_job
from reap_ray.classifier.judging.folds import Folds
from reap_ray.classifier.support import Support
from tests.cli.test_commands import invoke
from tests.support import encoded, picture, write, write_classes

CLASSES = "abcde"


@pytest.fixture
def weights(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return world / "tiny.safetensors"


def thing(number):
    """It says nothing of its class, so that the true accuracy is chance."""
    rng = np.random.default_rng(number)
    coarse = rng.integers(0, 120, 3) + rng.integers(0, 135, (12, 12, 3))
    return Image.fromarray(coarse.astype(np.uint8)).resize((96, 96), Image.Resampling.BICUBIC)


def near_copy(image, number):
    left, top, right, bottom = np.random.default_rng(number).integers(0, 7, 4)
    image = image.rotate(number - 2).crop((left + 2, top + 2, 94 - right, 94 - bottom))
    image = ImageEnhance.Brightness(image).enhance(0.96 + 0.03 * number)
    image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if number == 3 else image
    return Image.open(io.BytesIO(encoded(image, "JPEG", quality=80)))


def write_copies(folder, things, copies=range(4)):
    for label, name in enumerate(CLASSES):
        for number in range(things):
            for copy in copies:
                image = near_copy(thing(10 * label + number), copy)
                write(Path(folder, name, f"{number}-{copy}.png"), image)
    return folder


@pytest.mark.parametrize("options", [{}, {"finetune": True, "settings": {"finetune.steps": 1}}])
def test_near_copies_flatter_neither_the_estimate_nor_the_confidence(weights, options):
    classifier = adapt(write_copies("support", 2), weights, **options)
    held = classifier.details["held_out"]
    assert held["interval"][0] < 100 / len(CLASSES) < held["interval"][1] and held["accuracy"] < 50
    assert (held["images"], held["groups"]) == (40, 10)
    assert (
        np.mean([each.confidence for each in classifier.predict(map(thing, range(90, 110)))]) < 0.6
    )


def test_one_thing_a_class_gives_no_estimate(weights):
    printed = invoke("adapt", write_copies("support", 1), "--weights", weights, "--out", "c")
    assert "No accuracy estimate" in printed and "a (1), b (1)" in printed
    assert not Classifier.load("c").details["calibrated"]


def test_near_copies_of_images_that_are_gone_are_known(weights):
    adapt(write_copies("first", 2, [0, 1]), weights).save("c")
    shutil.rmtree("first")
    grown = adapt(write_copies("more", 2, [2, 3]), add_to="c")
    assert grown.details["groups"] == dict.fromkeys(CLASSES, 2)


def patients():
    """Each one's pictures share a colour, but no detail."""
    for label, name in enumerate(CLASSES):
        for patient in (2 * label, 2 * label + 1):
            for n in range(3):
                yield name, f"p{patient}", f"{patient}-{n}.png", picture(3 * patient, n)


def in_subfolders():
    for name, patient, file, image in patients():
        write(Path("set", name, "images", patient, file), image)
    return "set::level=1"


def in_a_table():
    rows = [f"{file},{name},{patient}" for name, patient, file, _ in patients()]
    for _, _, file, image in patients():
        write(Path("set", file), image)
    write(Path("set/labels.csv"), "\n".join(["file,finding,Patient ID", *rows]))
    return "set::group=Patient ID"


def beside_class_folders():
    for name, _, file, image in patients():
        write(Path("set", name, file), image)
    rows = [f"{file},{patient}" for _, patient, file, _ in patients()]
    write(Path("set/who.csv"), "\n".join(["file,patient", *rows]))
    return "set::group=patient"


def in_parquet():
    rows = [{"image": encoded(i), "label": name, "who": who} for name, who, _, i in patients()]
    pq.write_table(pa.Table.from_pylist(rows), write(Path("set/train.parquet"), b""))
    return "set::group=who"


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("layout", [in_subfolders, in_a_table, beside_class_folders, in_parquet])
def test_stated_groups_are_held_out_whole(weights, layout, packed):
    path = layout()
    if packed:
        invoke("data", "pack", path, path := "pack")
    details = adapt(path, weights).details
    assert details["held_out"]["accuracy"] < 50
    assert details["groups"] == dict.fromkeys(CLASSES, 2)


def test_a_folder_that_only_wraps_a_class_is_no_group(weights):
    for label in (1, 3):
        write_classes(Path("all"), [label], 3)
        shutil.copytree(f"all/class0{label}", f"set/c{label}/cropped")
    assert adapt("set::level=1", weights).details["groups"] == {"c1": 3, "c3": 3}


def test_added_images_of_one_patient_join_that_patient(weights):
    def write_patients(folder, patients, numbers):
        for label, patient, n in itertools.product((0, 3), patients, numbers):
            write(
                Path(folder, f"c{label}", patient, f"{n}.png"), picture(label, 9 * ord(patient) + n)
            )
        return f"{folder}::level=1"

    first = adapt(write_patients("first", "ab", [0, 1]), weights)
    for patient, groups in (("a", 2), ("c", 3)):
        grown = adapt(write_patients(patient, patient, [2, 3, 4]), add_to=first)
        assert grown.details["groups"] == {"c0": groups, "c3": groups}


def test_a_pack_never_loses_its_groups(weights):
    invoke("data", "pack", beside_class_folders(), "pack")
    write(Path("pack/reap-shard-00000.parquet"), "damaged")
    with pytest.raises(InputError, match="with other groups"):
        invoke("data", "pack", "set::layout=folders", "pack")


def test_plain_shapes_of_other_colours_are_no_copies(weights):
    shapes = open_images("demo:shapes")
    for n, image in enumerate(shapes.images(range(0, len(shapes), 8))):
        write(Path("set", str(n // 5), f"{n}.png"), image)
    assert adapt("set", weights).details["held_out"]["groups"] >= 38


def test_a_column_that_is_not_there_is_refused(weights):
    with pytest.raises(InputError, match=r"'patent' for ::group=. Did you mean 'patient'"):
        adapt(beside_class_folders().replace("patient", "patent"), weights)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 7)), min_size=4, max_size=30),
    st.booleans(),
)
def test_no_fold_splits_a_group_or_empties_a_class(images, tunes):
    keys = [(str(label), f"{n:02}") for n, (label, _) in enumerate(sorted(images))]
    ties = {f"{n:02}": [f"group {group}"] for n, (_, group) in enumerate(sorted(images))}
    support = Support(keys, ties=ties)
    job = adaptation_job([], "any", finetune=tunes)
    if folds := Folds.plan(support, job, 2):
        for kept, held in folds.splits():
            assert not torch.isin(support.groups[held], support.groups[kept]).any()
            assert len(support.labels[kept].unique()) == len(support.counts)
        scored = torch.cat([held for _, held in folds.splits()]).sort().values
        assert scored.equal(folds.held.repeat_interleave(folds.rounds))
