import os
import subprocess
import sys

import pytest

from reap_ray import InputError, evaluate


def test_a_notebook_gets_the_jobs_results_from_the_jobs_cache(make_job, run_here, world, caplog):
    job = make_job({"kind": "evaluate", "eval.settings": ["frozen", "finetune"]})
    rows = run_here(job).results.results
    settings = job.model_dump(include={"storage", "data", "eval", "finetune", "scaling"})
    table = evaluate(world / "tiny.safetensors", "target", settings=settings)
    assert "already in the cache" in caplog.text
    assert list(table.columns[:5]) == ["target", "shots", "setting", "accuracy", "ci95"]
    assert table.iloc[:, :5].to_numpy().tolist() == [
        [row.target, row.shots, row.setting, row.accuracy, row.ci95] for row in rows
    ]


def test_bad_input_is_explained(world, tmp_path):
    with pytest.raises(InputError, match="needs 20 images"):
        evaluate(
            world / "tiny.safetensors", [world / "target"], settings={"storage": str(tmp_path)}
        )


def test_it_needs_neither_ray_nor_mlflow_and_no_import_changes_the_environment(world, tmp_path):
    script = f"""
import importlib, os, pkgutil, sys
import reap_ray
episodes = {{"ways": 2, "shots": 1, "queries": 2, "episodes": 5}}
settings = {{"storage": {str(tmp_path)!r}, "eval": episodes}}
table = reap_ray.evaluate("tiny.safetensors", ["target", "val"], settings=settings)
print(list(table.target), [name for name in ("ray", "mlflow", "sklearn") if name in sys.modules])

import joblib, mlflow, ray.train, ray.tune, sklearn  # what these set is their own affair
before = dict(os.environ)
for module in pkgutil.walk_packages(reap_ray.__path__, "reap_ray."):
    importlib.import_module(module.name)
print(set(os.environ.items()) ^ set(before.items()))
"""
    kept = ("PATH", "HOME", "PYTHONPATH", "MLFLOW_DISABLE_TELEMETRY")
    env = {name: value for name, value in os.environ.items() if name in kept}
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=world, env=env)
    assert printed == "['target', 'val'] []\nset()\n"
