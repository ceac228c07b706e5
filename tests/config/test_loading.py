import os
import re

import pytest

from reap_ray.common.errors import InputError
from reap_ray.config.identity import recipe_differences, recipe_of
from reap_ray.config.loading import bundled_jobs, load_job, with_values
from reap_ray.config.recipe import flatten, job_text
from reap_ray.config.schema import Job
from reap_ray.config.trials import fixed_points, representative_trials
from reap_ray.jobs.plugins import check_plugins
from tests.support import write


def test_the_source_job_is_the_papers_recipe_and_the_defaults():
    job = load_job("source")
    assert (job.train.epochs, job.train.backbone_lr, job.train.head_lr) == (50, 1e-5, 1e-3)
    assert (job.method.registers, job.method.replace_ratio, job.method.noise_std) == (16, 0.7, 0.1)
    assert job == with_values(Job(), {"backbone.image_size": 224, "eval.names": "off"})


@pytest.mark.parametrize("name", bundled_jobs())
def test_every_bundled_job_is_valid_and_executable(name):
    path, job = bundled_jobs()[name], load_job(name)
    assert os.access(path, os.X_OK)
    assert path.read_text().startswith("#!/usr/bin/env -S reap run\n")
    if job.kind == "sweep":
        trials = representative_trials(job)
        assert len({trial.name for trial in trials}) > 1


def test_extends_inherits_all_but_the_name_and_the_last_override_wins(tmp_path):
    write(tmp_path / "a.yaml", "name: parent\ntrain: {epochs: 3, batch_size: 7}")
    child = write(tmp_path / "child.yaml", "extends: a.yaml\ntrain: {epochs: 4}")
    job = load_job(child, ["seed=1", "seed=2", "train.head_lr=1e-2", "eval.targets=a b"])
    assert (job.name, job.train.epochs, job.train.batch_size, job.seed) == ("child", 4, 7, 2)
    assert (job.train.head_lr, job.eval.targets) == (0.01, ["a b"])


def test_overriding_the_grid_replaces_it():
    assert load_job("sweep", ["sweep.grid={seed: [1, 2]}"]).sweep.grid == {"seed": [1, 2]}


def test_text_values_stay_text():
    job = load_job(
        "source", ["name=007", "data.root=/x #1: y", "data.val=null", "eval.targets=[no]"]
    )
    assert (job.name, job.data.root, job.data.val) == ("007", "/x #1: y", None)
    assert job.eval.targets == ["no"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=1", "Did you mean 'train.epochs'"),
        ("epochs=1", "Did you mean 'train.epochs'"),
        ("train=3", "is a section"),
        ("train.epochs", "not key=value"),
        ("train.epochs=-1", "train.epochs=-1: should be greater"),
        ("train.epochs=true", "train.epochs=True"),
        ("scaling.workers=many", "scaling.workers='many'"),
        ("name=../x", "names a folder"),
        ("method.noise_std=nan", "method.noise_std"),
        ("eval.shots=[1, 1]", "twice"),
        ("eval.shots=[1", "The value of eval.shots"),
        ("finetune={episodes_per_batch: 2, backbone_lr: 1}", "finetune.backbone_lr=0"),
        ("method={noise_tokens: 4, register_depth: deep}", "noise_tokens needs"),
    ],
)
def test_bad_overrides_name_the_fix(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_job("source", [override])


BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{new}: &{new} [{','.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "appears twice"),
        ("train:\n\tepochs: 1", "not tabs"),
        ("- a", "key: value"),
        ("", "key: value"),
        ("extends: job.yaml", "loops"),
        ("extends: nothing.yaml", "No job file"),
        ("seed: !!python/object/apply:os.getpid []", "constructor"),
        ("seed: " + "[" * 5000, "nests more than"),
        ("seed: &x [*x]", "expands"),
        (BOMB, "expands"),
        ("#" * 1_000_001, "over 1,000,000 bytes"),
        (b"name: \xe9", "UTF-8"),
    ],
    ids=range(12),
)
def test_bad_files_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_job(write(tmp_path / "job.yaml", text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_editors_load(tmp_path, encoding):
    assert load_job(write(tmp_path / "j.yaml", "seed: 3\r\n".encode(encoding))).seed == 3


def test_a_stored_job_loads_as_itself_without_credentials(tmp_path):
    job = load_job("search", ["storage=s3://key:hunter2@bucket/x", "name=1e5", "data.source=08"])
    assert "hunter2" not in job_text(job) + str(flatten(job))
    stored = load_job(write(tmp_path / "j.yaml", job_text(job)))
    assert (stored.name, recipe_of(stored)) == ("1e5", recipe_of(job))


def test_what_may_change_on_a_resume():
    allowed = {"train.epochs": 60, "eval.episodes": 5000, "scaling.workers": 8, "tracking.uri": "x"}
    stored = recipe_of(Job())
    assert recipe_differences(stored, recipe_of(with_values(Job(), allowed))) == []
    changed = with_values(Job(), {"train.epochs": 10, "method.registers": 4})
    # Fewer epochs are judged against the work that was done, in tests/jobs/test_resuming.py.
    assert recipe_differences(stored, recipe_of(changed)) == ["method.registers: 16 -> 4"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["method.selection=clustr"], "Did you mean 'cluster'"),
        (["method.fill=nowhere:f"], "No module named 'nowhere'"),
        (
            ["method.selection=tests.plugins:flattest", "method.selection_args.jitter=-1"],
            "jitter=-1",
        ),
        (["eval.head=tests.plugins:nearest_image", "eval.head_args.q=1"], "takes: p"),
        (["method.fill_args.x=1"], "takes no arguments"),
    ],
)
def test_plugin_arguments_are_validated(overrides, message):
    with pytest.raises(InputError, match=message):
        check_plugins(load_job("source", overrides))


def test_trials_cross_arms_grid_and_seeds_on_the_same_episodes():
    overrides = ["sweep.arms={'a/b': {train.epochs: 2}, c: {}}", "sweep.seeds=[5, 6]"]
    trials = representative_trials(load_job("sweep", overrides))
    assert len({trial.name for trial in trials}) == 2 * 6 * 2
    assert trials[-1].name == "c,registers=16,noise_std=0.1,seed=6"
    assert {trial.seed_of_episodes for trial in trials} == {0}
    assert trials[0].train.epochs == 2 and "/" not in trials[0].name


def test_more_random_samples_extend_the_earlier_ones():
    few, many = (
        fixed_points(load_job("search", ["sweep.search=random", f"sweep.samples={n}"]))
        for n in (3, 9)
    )
    assert many[:3] == few and len(many) == 9
    assert all(0.01 <= point.values["method.noise_std"] <= 1 for point in many)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sweep.grid={}", "Nothing is swept"),
        ("sweep.grid={method.register: [1]}", "Unknown key"),
        ("sweep.grid={storage: [a]}", "whole sweep"),
        ("sweep.select_on_target=Mars", "not in eval.targets"),
        ("data.val=null", "data.val"),
        ("sweep.search=optuna", "sweep.space alone"),
    ],
)
def test_bad_sweeps_are_refused(override, message):
    with pytest.raises(InputError, match=message):
        representative_trials(load_job("sweep", [override]))
