import shutil

import pytest
import torch

from reap_ray import evaluate, load_encoder
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.errors import InputError
from reap_ray.config.loading import bundled_jobs, load_job
from reap_ray.jobs.inputs import InputLoader
from tests.support import GAINS, backbone_of, same_tensors, tiny_vit, write_classes

LAYER = "blocks.1.mlp.fc1.weight"


def final(run):
    return read_backbone(run.final_weights)


def test_a_run_scores_keeps_and_hands_on_the_average(make_job, run_here, backbone):
    changes = {"backbone.average": 0.25, "method.register_kind": "learnable"}
    run = run_here(make_job(changes))
    trained, averaged = read_backbone(run.weights).tensors, final(run)
    expected = 0.75 * trained[LAYER] + 0.25 * backbone.tensors[LAYER]
    torch.testing.assert_close(averaged.tensors[LAYER], expected)
    assert averaged.tensors["learned_registers"].equal(trained["learned_registers"])
    assert run.results.results[0].weights_fingerprint == averaged.fingerprint
    assert run.results.model.start_share == 0.25
    assert load_encoder(str(run)).vit.state_dict()[LAYER].equal(averaged.tensors[LAYER])

    run.averaged_weights.write_bytes(b"damaged")
    assert final(run_here(make_job(changes))).fingerprint == averaged.fingerprint
    longer = changes | {"train.epochs": 2}
    grown, whole = run_here(make_job(longer)), run_here(make_job(longer | {"name": "whole"}))
    assert same_tensors(final(grown).tensors, final(whole).tensors)


def test_shares_are_swept_on_one_training_and_a_list_takes_the_best(make_job, run_here, caplog):
    shares, harmful = [0.0, 0.5, 0.9], {"train": {"backbone_lr": 0.05, "val_episodes": 50}}
    grid = {"backbone.average": shares}
    sweep = run_here(make_job(harmful | {"kind": "sweep", "name": "shares", "sweep.grid": grid}))
    assert caplog.text.count("takes its trained weights from") == 2
    objectives = {t.results.model.start_share: t.results.objective for t in sweep.trials()}
    assert len(set(objectives.values())) == 3
    chosen = run_here(make_job(harmful | {"backbone.average": shares}))
    assert chosen.results.model.start_share == max(objectives, key=objectives.get)


def test_a_finished_run_is_averaged_anew_without_training(make_job, run_here, world, tmp_path):
    start = shutil.copy(world / "tiny.safetensors", tmp_path)
    run = run_here(make_job({"backbone.weights": start, "backbone.average": 0.5}))
    later = {"kind": "evaluate", "name": "later", "backbone.weights": str(run)}
    again = run_here(make_job(later | {"backbone.average": 0.2}))
    trained, first = read_backbone(run.weights).tensors, backbone_of(tiny_vit()).tensors
    torch.testing.assert_close(final(again).tensors[LAYER], trained[LAYER].lerp(first[LAYER], 0.2))

    episodes = {"ways": 3, "shots": [2], "queries": 4, "episodes": 50}
    settings = {"backbone.average": 0.2, "storage": str(tmp_path / "runs"), "eval": episodes}
    rows = evaluate(str(run), world / "target", settings=settings)
    assert rows.weights_fingerprint[0] == final(again).fingerprint

    (tmp_path / "tiny.safetensors").write_bytes(backbone_of(tiny_vit(seed=1)).to_bytes())
    with pytest.raises(InputError, match="they have changed since"):
        evaluate(str(run), world / "target", settings=settings)
    (tmp_path / "tiny.safetensors").unlink()
    with pytest.raises(InputError, match=r"backbone\.average needs .*do not exist"):
        evaluate(str(run), world / "target", settings=settings)


def test_a_share_is_never_chosen_on_a_target_or_on_nothing(make_job, run_here, caplog):
    with pytest.raises(InputError, match=r"needs data\.val"):
        make_job({"kind": "evaluate", "backbone.average": [0, 0.5], "data.val": None})
    with pytest.raises(InputError, match=r"needs data\.val"):
        make_job({"train.epochs": 0, "backbone.average": "auto", "data.val": None})
    with pytest.raises(InputError, match="shares its images with the target"):
        run_here(make_job({"backbone.average": [0, 0.5], "data.val": "target"}))
    run = run_here(make_job({"kind": "evaluate", "backbone.average": 0.5}))
    assert "no source job trained those weights" in caplog.text and not run.final_weights.exists()


def test_auto_keeps_the_starting_weights_where_training_harms(make_job, run_here, backbone, caplog):
    harmful = {"train.backbone_lr": 3.0, "method.register_kind": "learnable"}
    run = run_here(make_job(harmful | {"backbone.average": "auto"}))
    assert final(run).fingerprint == backbone.fingerprint and run.results.results[0].gain == 0
    assert "keeps the starting weights" in caplog.text
    later = {"kind": "evaluate", "name": "later", "backbone.weights": str(run)}
    with pytest.raises(InputError, match="nothing to mix"):
        run_here(make_job(later | {"backbone.average": 0.5}))


def test_auto_takes_trained_weights_where_they_gain(make_job, run_here):
    run = run_here(make_job(GAINS | {"backbone.average": "auto", "train.val_episodes": 600}))
    assert run.results.model.start_share < 1


def test_with_no_validation_set_auto_holds_out_source_classes(make_job, run_here, tmp_path):
    source = str(write_classes(tmp_path / "many", range(30, 37), 6))
    changes = {"backbone.average": "auto", "data": {"source": source, "val": None}}
    job = make_job(changes)
    sets = InputLoader().load(job).sets
    trained, held = (set(sets[path].classes) for path in (job.training_set, *job.val_sets))
    assert (len(trained), len(held), trained & held) == (4, 3, set())
    assert run_here(job).results.model.source.classes == 4

    grid = {"kind": "sweep", "name": "grid", "sweep.grid": {"method.registers": [4]}}
    (trial,) = run_here(make_job(changes | grid)).trials()
    assert trial.results.validation[0].target.endswith("(classes held out)")
    with pytest.raises(InputError, match="two others must be left to train on"):
        run_here(make_job({"name": "few", "backbone.average": "auto", "data.val": None}))


def test_only_the_recommended_job_averages():
    averages = {name: load_job(name).backbone.average for name in bundled_jobs()}
    assert {name: each for name, each in averages.items() if each} == {"recommended": "auto"}
