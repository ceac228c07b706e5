import json

import pytest

from reap_ray import InputError, adapt, open_images
from reap_ray.data.opening import Opener
from tests.cli.test_commands import invoke
from tests.support import picture, write, write_classes


def flat(folder, count=6):
    for n in range(count):
        write(folder / f"{n}.png", picture(n % 2, n + 40))
    return folder


@pytest.mark.parametrize("inner", [".", "images", "test"])
def test_a_flat_folder(tmp_path, world, inner):
    folder = tmp_path / "pool"
    flat(folder / inner)
    images = open_images(folder)
    assert (len(images), images.classes, images.labels.tolist()) == (6, [], [-1] * 6)
    printed = invoke("data", "inspect", folder, "--sheet", tmp_path / "sheet.png")
    assert "6  (no label)" in printed and (tmp_path / "sheet.png").exists()
    described = json.loads(invoke("data", "inspect", folder, "--json"))
    assert (described["classes"], described["unlabelled"]) == ({}, 6)
    with pytest.raises(InputError, match="no class folders or labels"):
        adapt(folder, world / "tiny.safetensors")


def test_a_table_that_gives_no_labels_is_named(tmp_path):
    write(flat(tmp_path) / "labels.csv", "photo,kind\nx0,ant\nx1,bee")
    assert "No column of labels.csv" in open_images(tmp_path).warnings[0]
    with pytest.raises(InputError, match=r"(?s)no class folders.*No column of labels.csv.*::path="):
        Opener().open(tmp_path)


def test_a_half_filled_table_and_its_pack(tmp_path, caplog):
    folder = flat(tmp_path / "d")
    write(folder / "l.csv", "path,label\n0.png,a\n1.png,b\n2.png,a\n3.png,\n4.png,\n5.png,b")
    invoke("data", "pack", folder, tmp_path / "pack")
    labelled = {Opener().open(path).fingerprint for path in (folder, tmp_path / "pack")}
    assert len(labelled) == 1 and "Left out 2 image(s) without a label: 3.png, 4.png" in caplog.text
    for path in (folder, tmp_path / "pack"):
        assert open_images(path).labels.tolist() == [-1, -1, 0, 0, 1, 1]
        assert Opener().open(path).labels.tolist() == [0, 0, 1, 1]


def test_a_job_leaves_an_unlabelled_folder_out(tmp_path, make_job, run_here, target):
    flat(write_classes(tmp_path / "d", range(20, 25), 10) / "_new")
    path = f"{tmp_path / 'd'}::unlabelled=_new"
    assert open_images(path).unlabelled == 6
    run = run_here(make_job({"kind": "evaluate", "eval.targets": [path]}))
    assert run.description.data[path].fingerprint == target.fingerprint
