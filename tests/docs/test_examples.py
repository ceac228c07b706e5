"""Each page's examples, in order, in a folder of their own and at toy scale."""

import os
import re
import shlex
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from reap_ray.classifier.building import recipe
from reap_ray.cli import app
from reap_ray.config.loading import load_job, with_values
from reap_ray.config.schema import Job
from reap_ray.jobs.in_process import ThisProcess
from reap_ray.runtime import runner
from tests.docs.pages import PAGES, class_of, examples, with_tiny_weights, write_flat
from tests.support import ROOT, write, write_classes

WITH_EXAMPLES = [page for page in PAGES if examples(page.read_text())]
TOY = {
    "train": {"batch_size": 16, "val_episodes": 5},
    "eval": {"ways": 3, "queries": 2, "episodes": 10},
    "analyze": {"images": 8, "attention_images": 1, "bootstrap": 5, "draws": 1},
}
TOY_DATA = {"source": "miniImageNet/base", "val": "miniImageNet/val"}
OWN_IMAGES = {"README.md": ["support", "test", "new"]}


@pytest.fixture
def home(world, tmp_path, monkeypatch):
    """The working directory too, with a toy benchmark where the bundled jobs look for it."""
    data = tmp_path / "reap-data"
    shutil.copytree(world / "source", data / "miniImageNet/base")
    shutil.copytree(world / "val", data / "miniImageNet/val")
    for target in Job().eval.targets:
        shutil.copytree(world / "target", data / target)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("REAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(sys, "path", list(sys.path))  # `reap run` adds the working directory
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)


@pytest.fixture
def toy_jobs(world, run_here, monkeypatch):
    """`reap run` and `reap check` shrink their job, and do it in this process."""

    def shrunk(job):
        changes = TOY | {"storage": str(Path(job.storage).expanduser().resolve())}
        if job.kind != "predict" and not Path(job.backbone.weights).expanduser().exists():
            changes["backbone"] = {"weights": str(world / "tiny.safetensors"), "image_size": 32}
        if job.data.source.startswith("demo:"):
            changes |= {"data": TOY_DATA, "eval.targets": ["EuroSAT"]}
        changes["sweep.seeds"] = job.sweep.seeds[:1]
        if job.train.epochs == Job().train.epochs:
            changes["train.epochs"] = 1
        if job.distils:
            changes["train.epochs"] = 2
        if job.eval.targets == Job().eval.targets:
            changes |= {"eval.targets": ["EuroSAT"], "eval.shots": [1]}
        return with_values(job, changes)

    check = runner.check_job
    monkeypatch.setattr(runner, "OnRay", lambda: nullcontext(ThisProcess()))
    monkeypatch.setattr(runner, "check_job", lambda job, steps: check(shrunk(job), steps))
    monkeypatch.setattr(
        runner, "run_job", lambda job, fresh, **_: run_here(shrunk(job), fresh=fresh)
    )
    monkeypatch.setattr("reap_ray.tracking.courier.Courier", nullcontext)


@pytest.fixture
def toy_default(home, siglip, monkeypatch):
    """`adapt` starts from a tiny SigLIP."""
    tiny = with_values(load_job("accurate"), {"backbone.weights": str(siglip)})
    monkeypatch.setattr(recipe, "load_job", lambda name: tiny)
    monkeypatch.setattr("reap_ray.backbones.families.timm_vit.DEFAULT_IMAGE_SIZE", 32)


def fill_in(table):
    header, *rows = table.splitlines()
    return "\n".join([header, *(row + class_of(row[:-1]) for row in rows)])


def run_command(words):
    assert words[0] == "reap", f"Put <!-- needs … --> above the block with {shlex.join(words)}"
    *words, _, file = words if ">" in words else [*words, ">", os.devnull]
    done = CliRunner().invoke(app, list(map(os.path.expanduser, words[1:])), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    Path(file).write_text(done.stdout)
    if words[1] == "suggest":  # in place of the page's download
        Path(words[-1]).with_suffix(".csv").write_text(fill_in(done.stdout))
    return done.stdout


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_the_page_shows(page, home, toy_jobs, toy_default, world):
    for number, name in enumerate(OWN_IMAGES.get(page.name, [])):
        write_classes(home / name, range(3), 3 + number)
    # Whole episodes of the default size for a notebook, and few images for fine-tuning.
    if page.name == "labelling.md":
        write_flat(home / "photos")
    else:
        write_classes(home / "photos", range(5), 20 if page.name == "jobs.md" else 2)
    for example in examples(with_tiny_weights(page, world / "tiny.safetensors")):
        if example.needs:
            continue
        if example.file_name:
            write(home / example.file_name, example.code)
        elif example.language == "python":
            exec(compile(example.code, page.name, "exec"), {})
        else:
            assert example.language == "sh", f"This YAML names no file:\n{example.code}"
            output = "".join(map(run_command, example.commands))
            assert example.shows(output), output


def commands_that_need_more():
    for page in PAGES:
        for example in filter(lambda example: example.needs, examples(page.read_text())):
            code = re.sub(r"^(sbatch \S+|ray job submit)", "reap run", example.code, flags=re.M)
            code = code.replace("\\\n", " ")
            yield from map(shlex.split, re.findall(r"(?:^|\$\(|\) )reap ([^\n)#]+)", code, re.M))


@pytest.mark.parametrize("words", list(commands_that_need_more()), ids=" ".join)
def test_a_command_that_cannot_run_here_parses(words, monkeypatch):
    monkeypatch.chdir(ROOT)
    command = get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    given = command.make_context("reap", words).params
    if "job" in given:
        load_job(given["job"], given["overrides"] or [])
