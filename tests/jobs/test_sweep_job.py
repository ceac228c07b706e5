import json

import numpy as np
import pytest

from reap_ray import InputError
from reap_ray.config.identity import recipe_of
from reap_ray.config.loading import load_job, with_values
from reap_ray.episodes.shards import InProcess
from reap_ray.runs.statistics import episode_accuracies
from tests.cli.test_commands import invoke
from tests.support import GAINS, write_classes


def test_a_grid_with_plugins_shared_training_and_a_failure(make_job, run_here, tracked):
    own = {
        "method": {"selection": "tests.plugins:flattest", "fill": "tests.plugins:pixel_noise"},
        "method.fill_args.std": 0.5,
        "eval.head": "tests.plugins:nearest_image",
    }
    arms = {"own": own, "own-tuned": own | {"eval.settings": "finetune", "eval.head_args.p": 1}}
    arms |= {
        "plain": {"eval.head": "euclidean"},
        "broken": {"method.fill": "tests.plugins:wrong_shape"},
    }
    sweep = {"arms": arms, "grid": {"method.registers": [2]}}
    job = make_job(GAINS | {"kind": "sweep", "sweep": sweep})
    run = run_here(job)
    trials = {trial.location.name.split(",")[0]: trial for trial in run.trials()}
    assert "must return a tensor" in trials.pop("broken").status.error
    assert [trial.state for trial in trials.values()] == ["finished"] * 3
    assert trials["own-tuned"].weights.read_bytes() == trials["own"].weights.read_bytes()
    assert not (trials["own-tuned"] / "checkpoints").exists()

    winner = max(trials.values(), key=lambda trial: trial.results.validation[0].accuracy)
    assert recipe_of(load_job(str(run / "best.yaml"))) == recipe_of(winner.read_job())
    assert run.results.results[0].accuracy == winner.results.results[0].accuracy

    client, runs = tracked(job)
    by_name = {each.info.run_name: each for each in runs}
    parent, own_run = by_name.pop("reap").info.run_id, by_name["own,registers=2"]
    assert len(runs) == 5 and by_name["broken,registers=2"].info.status == "FAILED"
    assert {each.data.tags["mlflow.parentRunId"] for each in by_name.values()} == {parent}
    assert own_run.data.metrics.keys() == by_name["plain,registers=2"].data.metrics.keys()
    first_metric = next(iter(client.get_run(own_run.info.run_id).data.metrics.items()))
    assert first_metric == ("objective", trials["own"].results.objective)
    assert "report/report.html" in [each.path for each in client.list_artifacts(parent, "report")]


def test_a_sweep_that_is_worse_than_no_training_has_no_winner(
    make_job, run_here, tracked, caplog, monkeypatch, backbone
):
    seen, run_shards = [], InProcess.run
    monkeypatch.setattr(InProcess, "run", lambda e, s: (seen.extend(s), run_shards(e, s)))
    arms = {"ruined": {}, "twin": {"train.log_steps": 3}, "other": {"seed": 1}}
    job = make_job({"kind": "sweep", "train.backbone_lr": 3.0, "sweep.arms": arms})
    run = run_here(with_values(job, {"eval.episodes": 300}))
    of_start = [shard for shard in seen if shard.backbone.fingerprint == backbone.fingerprint]
    assert sorted(map(len, of_start)) == [32, 50]  # validation and target, once each

    for trial in run.trials():
        results = trial.results
        (row,), (before,) = results.validation, results.initial_validation
        gains = episode_accuracies(trial, row) - episode_accuracies(trial, before)
        assert results.objective_gain == pytest.approx(gains.mean())
        assert results.objective_gain_ci95 == pytest.approx(1.96 * gains.std() / np.sqrt(300))
        assert results.objective_ci95 == pytest.approx(row.ci95)
        assert results.results[0].gain == pytest.approx(
            results.results[0].accuracy - results.initial[0].accuracy
        )
    assert run.results.objective_gain < -run.results.objective_gain_ci95
    assert run.results.best is None and not (run / "best.yaml").exists()
    assert "there is no winner" in caplog.text and "The winner" not in caplog.text
    table = (run / "report/objective.csv").read_bytes().decode()
    assert "Against its starting weights" in table and table.count(",no gain") == 3
    (listed,) = json.loads(invoke("list", job.storage, "--json"))
    assert (listed["gain"], listed["accuracy"]) == (run.results.objective_gain, None)
    client, runs = tracked(job)
    (parent,) = (each for each in runs if each.info.run_name == "reap")
    assert parent.data.tags["winner"] == "none"
    assert not client.list_artifacts(parent.info.run_id, "backbone")


def test_the_list_and_the_summary_show_the_gain(make_job, run_here, caplog):
    job = make_job(GAINS)
    gain = run_here(job).results.results[0].gain
    sweep = run_here(with_values(job, {"kind": "sweep", "name": "s", "sweep.seeds": [0]})).results
    assert [each["gain"] for each in json.loads(invoke("list", job.storage, "--json"))] == [
        gain
    ] * 2
    assert invoke("list", job.storage).count(f"{gain:+.2f}") == 2
    assert f"{sweep.objective_gain:+.2f} ± {sweep.objective_gain_ci95:.2f} over its" in caplog.text


def test_a_sweeps_run_never_shows_its_winner_beside_other_values(make_job, run_here, tracked):
    heads = ["tests.plugins:by_position", "euclidean"]
    sweep = {"space": {"eval.head": {"choice": heads}}, "samples": 1}
    job = make_job({"kind": "sweep", "train.epochs": 0, "seed": 1, "sweep": sweep})
    for samples, head in zip((1, 8), heads, strict=True):
        results = run_here(with_values(job, {"sweep.samples": samples})).results
        (parent,) = (each.data for each in tracked(job)[1] if each.info.run_name == "reap")
        assert parent.metrics["objective"] == results.objective
        assert "eval.head" not in parent.params and parent.params["eval.ways"] == "3"
        assert parent.tags["winner.eval.head"] == head


def test_points_that_cannot_be_told_apart_tie(make_job, run_here, caplog):
    arms = {
        "a": {},
        "b": {"eval.batch_size": 7},
        "blind": {"eval.head": "tests.plugins:by_position"},
    }
    run = run_here(make_job({"kind": "sweep", "train.epochs": 0, "sweep.arms": arms}))
    assert (run.results.best, run.results.ties) == ("a", ("b",))
    assert "It ties with b:" in caplog.text and "starting weights" not in caplog.text


def test_a_sweep_that_trains_nothing_and_selects_on_a_target_needs_no_other_data(
    make_job, run_here
):
    sweep = {"grid": {"eval.head": ["centred", "euclidean"]}, "select_on_target": "target"}
    defaults = {"source": "miniImageNet/base", "val": "miniImageNet/val"}
    job = make_job({"kind": "sweep", "train.epochs": 0, "sweep": sweep, "data": defaults})
    results = run_here(job).results
    assert results.objective == pytest.approx(results.results[0].accuracy)
    with pytest.raises(InputError, match=r"miniImageNet/val does not exist.*data.val=null"):
        run_here(with_values(job, {"name": "b", "train.epochs": 1, "data.source": "source"}))


def test_the_objective_is_the_mean_of_several_validation_sets(make_job, run_here, tmp_path):
    second = str(write_classes(tmp_path / "second", range(30, 33), 6))
    changes = {"data.val": ["val", second], "train.val_episodes": 50, "sweep.seeds": [0]}
    (trial,) = run_here(make_job({"kind": "sweep"} | changes)).trials()
    rows = trial.results.validation
    assert [row.target for row in rows] == ["val", second] and rows[0].accuracy != rows[1].accuracy
    assert trial.results.objective == pytest.approx((rows[0].accuracy + rows[1].accuracy) / 2)
    after_the_epoch = trial.read("metrics")["history"][-1]["val/accuracy"]
    assert after_the_epoch == pytest.approx(trial.results.objective)
    assert load_job("source", ["data.val=[a, b]"]).val_sets == ["a", "b"]
