import pytest

from reap_ray import evaluate
from reap_ray.config.loading import load_job, with_values
from reap_ray.runtime.runner import run_job

pytestmark = pytest.mark.usefixtures("on_cluster")
ONE_CORE = {"scaling.workers": 1, "scaling.cpus_per_worker": 1}  # each actor takes seconds to start


def test_asha_stops_a_lagging_trial_and_still_scores_it(make_job, tracked, tmp_path):
    arms = {"good": {}, "ruined": {"train.backbone_lr": 3.0}}
    sweep = {"arms": arms, "asha": True, "reduction_factor": 2, "max_concurrent": 1}
    job = make_job({"kind": "sweep", "sweep": sweep, "train.epochs": 2} | ONE_CORE)
    good, ruined = run_job(job).trials()
    assert (good.state, good.status.epochs_trained) == ("finished", 2)
    assert (ruined.state, ruined.status.epochs_trained) == ("pruned", 1)
    settings = job.model_dump(include={"data", "eval", "scaling"}) | {
        "storage": str(tmp_path / "b")
    }
    afresh = evaluate(str(ruined), "target", settings=settings).accuracy.item()
    assert ruined.results.results[0].accuracy == afresh < good.results.results[0].accuracy - 5
    assert sorted(run.info.status for run in tracked(job)[1]) == ["FINISHED", "FINISHED", "KILLED"]


def test_optuna_resumes_and_a_choice_on_a_target_is_marked_everywhere(make_job, tracked):
    space = {"eval.head_args.p": {"loguniform": [1, 4]}}
    sweep = {"space": space, "search": "optuna", "samples": 2, "seeds": [0, 1], "max_concurrent": 1}
    changes = {"kind": "sweep", "train.epochs": 0, "eval.head": "tests.plugins:nearest_image"}
    job = make_job(changes | ONE_CORE | {"sweep": sweep | {"select_on_target": "target"}})
    before = {str(trial): trial.status for trial in run_job(job).trials()}
    run = run_job(with_values(job, {"sweep.samples": 3}))
    after = {str(trial): trial.status for trial in run.trials()}
    assert (len(before), len(after)) == (4, 6) and after | before == after

    assert run.results.objective == pytest.approx(run.results.results[0].accuracy)
    assert run.results.results[0].selected_on_target == "target"
    assert load_job(str(run / "best.yaml")).selected_on_target == "target"
    assert all(each.data.tags["reap.selected_on_target"] == "target" for each in tracked(job)[1])
    for name in ("report.html", "tables.md", "tables.tex", "overview.csv", "seeds.csv"):
        assert b"selected on target" in (run / "report" / name).read_bytes()
