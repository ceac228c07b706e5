"""Every command that writes or deletes, against what a user may have in that place."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from reap_ray import Classifier, InputError, adapt, open_images
from reap_ray.config.loading import with_values
from tests.cli.test_commands import invoke
from tests.support import tiny_job, write, write_classes


@pytest.fixture(scope="module")
def made(world, run_here, tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    adapt(write_classes(folder / "support", [1, 2], 2), world / "tiny.safetensors").save(
        folder / "c"
    )
    write_classes(folder / "test", [1, 2], 3)
    run_here(tiny_job(world, folder / "runs"))
    return folder


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["adapt", "export", "pack", "report"])
def fills(request, made, world):
    """A command that fills a folder, one file of its result, and its input."""
    weights = world / "tiny.safetensors"
    words, file = {
        "adapt": (["adapt", made / "support", "--weights", weights, "--out"], "classifier.json"),
        "export": (["export", made / "c", "--out"], "config.json"),
        "pack": (["data", "pack", made / "support"], "reap-pack.json"),
        "report": (["report", made / "runs/reap", "--out"], "data.csv"),
    }[request.param]
    given = next(word for word in words if isinstance(word, Path))
    return lambda out: invoke(*words, out), file, given


@pytest.fixture(params=["page.html", "why.html", "new.html", "fix.html", "sheet.png", "model.onnx"])
def writes(request, made, world):
    """A command that writes one file, and that file's name."""
    words = {
        "page.html": ["score", made / "c", made / "test", "--page"],
        "why.html": ["explain", made / "c", made / "test", "--page"],
        "new.html": ["suggest", made / "test", "--count", 1, "--classifier", made / "c", "--page"],
        "fix.html": ["audit", made / "test", "--weights", world / "tiny.safetensors", "--page"],
        "sheet.png": ["data", "inspect", made / "support", "--sheet"],
        "model.onnx": ["export", made / "c", "--onnx"],
    }[request.param]
    return lambda out: invoke(*words, out), Path(request.param)


def contents(folder="."):
    return {str(file): file.is_file() and file.read_bytes() for file in Path(folder).rglob("*")}


def is_refused(command, *words, match="already exists|would replace|another pack", watched="."):
    before = contents(watched)
    with pytest.raises(InputError, match=match):
        command(*words)
    return contents(watched) == before


def test_a_foreign_file_is_never_replaced_by_a_folders(fills):
    run, file, _ = fills
    write(Path("project", file), "mine")
    Path("link").symlink_to("project")
    for place in ("project", "link", f"project/{file}"):
        assert is_refused(run, place)
    os.chdir("project")
    assert is_refused(run, ".")


def test_an_empty_folder_is_filled_in_place(fills):
    run, file, _ = fills
    for name in ("disk/lost+found", "working"):
        Path(name).mkdir(parents=True)
    Path("link").symlink_to("disk")
    run("link")
    assert Path("link").is_symlink() and Path("disk", file).exists()
    os.chdir("working")
    run(".")
    assert file in os.listdir() and not list(Path("..").rglob(".*unfinished"))  # noqa: PTH208


def test_an_empty_mount_point_is_filled(fills, tmp_path):
    run, file, _ = fills
    (disk := tmp_path / "disk").mkdir()
    if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", disk]):
        pytest.skip("mounting needs root")
    try:
        run(disk)
        assert (disk / file).exists()
    finally:
        subprocess.check_call(["umount", disk])


def test_no_command_harms_its_own_input(fills):
    run, file, given = fills
    if file != "data.csv":
        assert is_refused(run, given, watched=given)
        return
    before = contents(given)
    for _ in range(2):
        run(given)
    assert contents(given).items() > before.items()


def test_an_empty_path_and_a_dangling_link_are_refused(fills):
    Path("link").symlink_to("unmounted/disk")
    assert is_refused(fills[0], "", match="path is empty")
    assert is_refused(fills[0], "link", match="which does not exist")


def test_a_foreign_file_is_never_replaced_by_one(writes, made):
    run, file = writes
    write(file, "mine")
    Path(f"link-{file}").symlink_to(file)
    Path(f"folder-{file}").mkdir()
    for place in (file, f"link-{file}", f"folder-{file}", ".", write(Path("labels.csv"), "a,b")):
        assert is_refused(run, place, match="already exists|names the")
    own = made / "support/class01/1-0.png"
    assert is_refused(run, own, match="already exists|names the", watched=made / "support")


@pytest.mark.parametrize("writes", ["page.html", "new.html", "sheet.png"], indirect=True)
def test_our_own_file_is_replaced_through_a_link(writes):
    run, file = writes
    run(f"disk/{file}")
    file.symlink_to(f"disk/{file}")
    whole = file.read_bytes()
    file.write_bytes(whole[:-9])
    run(file)
    assert file.is_symlink() and file.read_bytes() == whole


def test_a_report_replaces_the_last_one_but_not_the_users_edits(made):
    write(Path("project/notes.csv"), "mine")
    for _ in range(2):
        invoke("report", made / "runs", "--out", "project")
    write(Path("project/tables.md"), "edited")
    assert is_refused(invoke, "report", made / "runs", "--out", "project", match=r"tables\.md")
    assert Path("project/notes.csv").read_text() == "mine"


def damage(file):
    data = bytearray(Path(file).read_bytes())
    data[len(data) // 3] ^= 1
    Path(file).write_bytes(data)


def test_a_damaged_pack_is_not_deleted_through_a_link_to_itself(made):
    invoke("data", "pack", made / "support", "disk/p")
    Path("data").symlink_to("disk")
    damage("disk/p/reap-shard-00000.parquet")
    assert is_refused(invoke, "data", "pack", "data/p", "disk/p", match="is damaged")


@pytest.mark.parametrize("options", [[], ["--short-side", 16]])
@pytest.mark.parametrize("harm", [damage, os.remove])
def test_a_pack_with_no_whole_manifest_gives_way_only_to_its_own_images(made, harm, options):
    invoke("data", "pack", made / "support", "p", *options)
    harm("p/reap-pack.json")
    assert is_refused(invoke, "data", "pack", made / "test", "p", *options)
    invoke("data", "pack", made / "support", "p", *options)
    assert len(open_images("p")) == 4


def test_shards_alone_give_way_only_to_their_own_images(made):
    invoke("data", "pack", made / "support", "p")
    for name in ("reap-pack.json", "reap-index.parquet"):
        Path("p", name).unlink()
    assert is_refused(invoke, "data", "pack", made / "test", "p")
    invoke("data", "pack", made / "support", "p")
    assert len(open_images("p")) == 4


def test_clean_never_deletes_a_run_through_a_link(made):
    before = contents(shutil.copytree(made / "runs", "runs") + "/reap")
    Path("runs/reap.20250101-120000").symlink_to("reap")
    invoke("clean", "runs", "--aside")
    assert contents("runs/reap") == before


def test_preparing_checks_its_destination_first():
    write(Path("root/EuroSAT/notes.txt"), "mine")
    assert is_refused(invoke, "data", "prepare", "EuroSAT", "/nowhere", "--root", "root")


KILLED_SAVE = """
import os, signal, sys
from reap_ray import Classifier
from reap_ray.common.location import Location

step, last = sys.argv[1:3]
whole = getattr(Location, step)
def dying(file, *arguments):
    if file.name == last:
        os.kill(os.getpid(), signal.SIGKILL)
    whole(file, *arguments)
setattr(Location, step, dying)
Classifier.load(sys.argv[3]).save("out")
"""


@pytest.mark.parametrize("step", ["write_bytes", "move_to"])
def test_the_next_save_clears_what_a_killed_one_left(made, step):
    command = [sys.executable, "-c", KILLED_SAVE, step, "classifier.json", made / "c"]
    assert subprocess.call(command) == -signal.SIGKILL
    Classifier.load(made / "c").save("out")
    assert sorted(contents()) == ["out", *sorted(f"out/{f.name}" for f in (made / "c").iterdir())]


def test_two_saves_never_mix(made):
    from reap_ray.common.guard import OutputFolder

    with OutputFolder.claim("out", last="a").filling() as staged:
        (staged / "a").write_bytes(b"first")
        with pytest.raises(InputError, match="Another command is writing"):
            Classifier.load(made / "c").save("out")
    assert contents("out") == {"out/a": b"first"}


def test_clean_deletes_only_our_files(made):
    names = [".cache/pip/wheel", ".cache/features/notes.txt", "reap/checkpoints/best.safetensors"]
    write(Path("home/.cache/pip/wheel"), "mine")
    shutil.copytree(made / "runs", "runs")
    mine = [write(Path("runs", name), "mine") for name in names]
    for storage in ("home", "runs"):
        invoke("clean", storage, "--caches", "--checkpoints", "--aside")
    folders = (Path("runs/.cache"), Path("runs/reap/checkpoints"))
    assert {file for each in folders for file in each.rglob("*") if file.is_file()} == set(mine)
    assert Path("home/.cache/pip/wheel").exists()


@pytest.mark.parametrize("storage", ["storage=", ""])
def test_an_empty_storage_is_not_the_working_folder(made, storage):
    shutil.copytree(made / "runs", ".", dirs_exist_ok=True)
    assert is_refused(invoke, "clean", storage, "--caches", match="path is empty")


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize("name", ["job.yaml", "run.json", "results.json"])
def test_a_job_keeps_out_of_a_users_folder_of_its_name(make_job, run_here, name, fresh):
    job = with_values(make_job(), {"storage": "."})
    write(Path("reap", name), json.dumps({"kind": "source"}))
    before = contents("reap")
    with pytest.raises(InputError, match="is not a run"):
        run_here(job, fresh=fresh)
    assert contents("reap") == before
