import pytest

from reap_ray.config.identity import recipe_of
from reap_ray.config.loading import load_job, with_values
from reap_ray.runtime.runner import run_job

pytestmark = pytest.mark.usefixtures("on_cluster")
ONE_CORE = {"scaling.workers": 1, "scaling.cpus_per_worker": 1}  # each actor takes seconds to start


def test_a_grid_with_plugins_shared_training_and_a_failure(make_job, tracked):
    own = {
        "method": {"selection": "tests.plugins:flattest", "fill": "tests.plugins:pixel_noise"},
        "method.fill_args.std": 0.5,
        "eval.head": "tests.plugins:nearest_image",
    }
    arms = {"own": own, "own-tuned": own | {"eval.settings": "finetune", "eval.head_args.p": 1}}
    arms |= {"plain": {}, "broken": {"method.fill": "tests.plugins:wrong_shape"}}
    job = make_job({"kind": "sweep", "sweep": {"arms": arms, "grid": {"method.registers": [2]}}})
    run = run_job(job)
    trials = {trial.location.name.split(",")[0]: trial for trial in run.trials()}
    assert "must return a tensor" in trials.pop("broken").read("status")["error"]
    assert [trial.state for trial in trials.values()] == ["finished"] * 3
    assert trials["own-tuned"].weights.read_bytes() == trials["own"].weights.read_bytes()
    assert not (trials["own-tuned"] / "checkpoints").exists()

    winner = max(trials.values(), key=lambda t: t.read("results")["validation"][0]["accuracy"])
    assert recipe_of(load_job(str(run / "best.yaml"))) == recipe_of(winner.read_job())
    assert (
        run.read("results")["results"][0]["accuracy"]
        == winner.read("results")["results"][0]["accuracy"]
    )

    client, runs = tracked(job)
    by_name = {each.info.run_name: each for each in runs}
    parent = by_name.pop("reap")
    assert len(runs) == 5 and by_name["broken,registers=2"].info.status == "FAILED"
    assert {each.data.tags["mlflow.parentRunId"] for each in by_name.values()} == {
        parent.info.run_id
    }
    assert (
        by_name["own,registers=2"].data.metrics.keys()
        == by_name["plain,registers=2"].data.metrics.keys()
    )
    first_metric = next(
        iter(client.get_run(by_name["own,registers=2"].info.run_id).data.metrics.items())
    )
    assert first_metric == ("objective", trials["own"].read("results")["objective"])
    assert "report/report.html" in [
        a.path for a in client.list_artifacts(parent.info.run_id, "report")
    ]


def test_asha_stops_a_lagging_trial_and_still_scores_it(make_job, tracked):
    arms = {"good": {}, "ruined": {"train.backbone_lr": 3.0}}
    sweep = {"arms": arms, "asha": True, "reduction_factor": 2, "max_concurrent": 1}
    job = make_job({"kind": "sweep", "sweep": sweep, "train.epochs": 2} | ONE_CORE)
    good, ruined = run_job(job).trials()
    assert (good.state, good.epochs_trained) == ("finished", 2)
    assert (ruined.state, ruined.epochs_trained) == ("pruned", 1)
    assert ruined.read("results")["results"][0]["accuracy"] > 0
    assert sorted(run.info.status for run in tracked(job)[1]) == ["FINISHED", "FINISHED", "KILLED"]


def test_optuna_resumes_and_a_choice_on_a_target_is_marked_everywhere(make_job, tracked):
    space = {"eval.head_args.p": {"loguniform": [1, 4]}}
    sweep = {"space": space, "search": "optuna", "samples": 2, "seeds": [0, 1], "max_concurrent": 1}
    changes = {"kind": "sweep", "train.epochs": 0, "eval.head": "tests.plugins:nearest_image"}
    job = make_job(changes | ONE_CORE | {"sweep": sweep | {"select_on_target": "target"}})
    before = {str(trial): trial.read("status") for trial in run_job(job).trials()}
    run = run_job(with_values(job, {"sweep.samples": 3}))
    after = {str(trial): trial.read("status") for trial in run.trials()}
    assert (len(before), len(after)) == (4, 6) and after | before == after

    results = run.read("results")
    assert results["objective"] == pytest.approx(results["results"][0]["accuracy"])
    assert results["results"][0]["selected_on_target"] == "target"
    assert load_job(str(run / "best.yaml")).selected_on_target == "target"
    assert all(each.data.tags["reap.selected_on_target"] == "target" for each in tracked(job)[1])
    for name in ("report.html", "tables.md", "tables.tex", "overview.csv", "seeds.csv"):
        assert b"selected on target" in (run / "report" / name).read_bytes()
