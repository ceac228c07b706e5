import pytest

from reap_ray.config.loading import load_job, with_values
from reap_ray.runtime.runner import run_job
from tests.support import write_classes

pytestmark = pytest.mark.usefixtures("on_cluster")


def test_the_paper_s_tables_at_toy_scale(world, tmp_path):
    """Only the sizes change: the arms, settings, shots and names of the sets are the job's own."""
    job = load_job("reproduce")
    for number, name in enumerate([job.data.source, job.data.val, *job.eval.targets]):
        write_classes(tmp_path / name, range(5 * number, 5 * number + 5), 7)
    toy = {
        "storage": str(tmp_path / "runs"),
        "data.root": str(tmp_path),
        "backbone": {"weights": str(world / "tiny.safetensors"), "image_size": 32},
        "train": {"epochs": 1, "batch_size": 16, "val_episodes": 4},
        "eval": {"queries": 2, "episodes": 4},
        "finetune": {"episodes": 1, "steps": 1},
        "scaling": {"device": "cpu", "cpus_per_worker": 1},
    }
    run = run_job(with_values(job, toy))
    trials = {trial.location.name: trial for trial in run.trials()}
    assert trials.keys() == job.sweep.arms.keys()
    assert {trial.state for trial in trials.values()} == {"finished"}
    assert len(trials["reap"].results.results) == 4 * 2 * 3
    for table in ("5shot-frozen", "1shot-finetune", "5shot-finetune-transductive"):
        rows = (run / "report" / f"accuracy-{table}.csv").read_bytes().decode()
        assert "reap" in rows and "Paper" not in rows  # its figures need the whole data sets
