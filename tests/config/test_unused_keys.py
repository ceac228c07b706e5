import pytest

from reap_ray.config.loading import bundled_jobs, load_job, own_keys, parse_overrides, with_values
from reap_ray.config.recipe import job_text
from reap_ray.config.schema import Job
from reap_ray.config.unused_keys import unused_key_warnings
from tests.support import write


def warnings_of(name, *overrides):
    return unused_key_warnings(own_keys(name, overrides), load_job(name, overrides))


@pytest.mark.parametrize(
    ("name", "override", "remedy"),
    [
        ("evaluate", "finetune.steps=50", "eval.settings=finetune"),
        ("evaluate", "train.epochs=3", "kind=source"),
        ("evaluate", "method.registers=3", "kind=source"),
        ("evaluate", "data.source=x", "kind=source"),
        ("evaluate", "eval.refine_rounds=2", "eval.settings=frozen-transductive"),
        ("source", "analyze.images=9", "kind=analyze"),
        ("source", "method.threshold=0.5", "method.selection=threshold"),
        ("source", "train.momentum=0.5", "train.optimizer=sgd"),
        ("analyze", "eval.cache_gb=1", "kind=evaluate"),
        ("sweep", "sweep.grace_epochs=2", "sweep.asha=true"),
    ],
)
def test_the_warning_ends_once_its_remedy_is_followed(name, override, remedy):
    (warning,) = warnings_of(name, override)
    assert warning.startswith(f"{override.split('=')[0]} has no effect")
    assert all(word in warning for word in remedy.split("="))
    assert warnings_of(name, override, remedy) == []


@pytest.mark.parametrize("name", bundled_jobs())
def test_bundled_jobs_give_no_warning(name):
    assert warnings_of(name) == []


def test_inherited_keys_and_spelled_out_defaults_give_no_warning(tmp_path):
    write(tmp_path / "parent.yaml", "train: {epochs: 3}")
    child = write(tmp_path / "child.yaml", "extends: parent.yaml\nkind: evaluate")
    assert warnings_of(child) == []
    assert warnings_of(write(tmp_path / "job.yaml", job_text(load_job("evaluate")))) == []


def test_a_sweep_counts_a_key_that_any_trial_uses():
    arms = "sweep.arms={a: {}, b: {eval.settings: finetune}}"
    assert warnings_of("sweep", arms, "finetune.steps=3") == []
    assert "sweep sets it" in warnings_of("sweep", "method.registers=3")[0]
    assert "sweeping finetune.steps" in warnings_of("sweep", "sweep.grid={finetune.steps: [1]}")[0]


@pytest.mark.parametrize(
    ("command", "overrides", "remedies"),
    [
        ("adapt", ["finetune.steps=50"], ["--finetune"]),
        ("adapt", ["finetune.steps=50", "eval.settings=finetune"], []),
        ("adapt", ["eval.shots=3", "train.epochs=1"], ["reap run"]),
        ("adapt", ["backbone.image_size=32", "data.bad_images=skip", "eval.head=euclidean"], []),
        ("adapt", ["eval.cache_gb=1", "eval.refine_rounds=2"], []),
        ("export", ["eval.ways=3", "backbone.image_size=32"], ["reap export"]),
    ],
)
def test_commands_that_run_no_job(command, overrides, remedies):
    pairs = parse_overrides(overrides)
    found = unused_key_warnings(dict(pairs), with_values(Job(), pairs), command)
    assert all(remedy in warning for remedy, warning in zip(remedies, found, strict=True))
