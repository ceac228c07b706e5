"""`eval.names` and `eval.about` in jobs, their results and their reports."""

import pickle
import re
import shutil
from dataclasses import replace

import pytest
import torch

from reap_ray import InputError, adapt, evaluate
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.config.loading import bundled_jobs, load_job, with_values
from reap_ray.jobs.inputs import InputLoader
from reap_ray.report.arms import collect_arms
from reap_ray.report.tables import overview_table
from reap_ray.runs.folder import RunFolder
from tests.text_towers import NAMES, write_named


@pytest.fixture(scope="module")
def animals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named") / "animals"
    return write_named(folder, {name: n for n, name in enumerate(NAMES)}, range(8), noise=90)


@pytest.fixture
def named_job(make_job, siglip, animals):
    keys = {"targets": [str(animals)], "shots": [1], "head": "ridge"}
    job = make_job({"kind": "evaluate", "backbone.weights": str(siglip), "eval": keys})
    return lambda changes=None: with_values(job, changes or {})


def test_only_our_own_jobs_use_names():
    using = {name for name in bundled_jobs() if load_job(name).eval.names == "auto"}
    assert using == {"accurate", "recommended", "predict", "distil"}


@pytest.mark.parametrize(
    ("override", "about"),
    [
        ("eval.about={} leaf: close-up #1", "{} leaf: close-up #1"),
        ("eval.about={a: 'x {}', b: '{}'}", {"a": "x {}", "b": "{}"}),
        ("eval.about.EuroSAT={} from above", {"EuroSAT": "{} from above"}),
        ("eval.about=null", None),
    ],
)
def test_a_phrase_on_the_command_line(override, about):
    assert load_job("accurate", [override]).eval.about == about


def test_results_reports_and_mlflow_say_whether_names_were_used(named_job, run_here, tracked):
    jobs = [named_job({"name": names, "eval.names": names}) for names in ("off", "auto")]
    for job in jobs:
        run_here(job)
    runs = [RunFolder.of(job) for job in jobs]
    (without,), (named,) = (run.results.results for run in runs)
    assert (without.names, named.names) == (False, True) and named.accuracy > without.accuracy + 3
    assert [row[0] for row in overview_table(collect_arms(runs)).rows] == [
        "off [cls, ridge]",
        "auto [cls, ridge, class names]",
    ]
    tags = {run.info.run_name: run.data.tags["reap.names_used"] for run in tracked(jobs[0])[1]}
    assert tags == {"off": "false", "auto": "true"}
    with pytest.raises(InputError, match=r"eval.names: auto -> off"):
        run_here(named_job({"name": "auto", "eval.names": "off"}))


def test_a_run_from_before_names_resumes_under_either_value(make_job, run_here):
    run_here(job := make_job({"kind": "evaluate"}))
    file = RunFolder.of(job) / "job.yaml"
    file.write_bytes(re.sub(rb"  (names|about): .*\n", b"", file.read_bytes()))
    assert RunFolder.of(job).read_job().eval.names == "off"
    for names, episodes in (("auto", 60), ("off", 70)):
        run_here(with_values(job, {"eval.names": names, "eval.episodes": episodes}))
        assert RunFolder.of(job).results.results[0].episodes == episodes


def test_the_cache_knows_names_and_phrases(siglip, animals, tmp_path, caplog):
    keys = {"shots": [1], "queries": 4, "episodes": 40, "head": "ridge", "readout": "layers"}
    settings = {"storage": str(tmp_path), "backbone.image_size": 32}

    def scored(target=animals, weights=siglip, **changes):
        return evaluate(weights, target, settings=settings | {"eval": keys | changes}).iloc[0]

    # The same images in the same order, under names that the tower cannot tell apart.
    coded = write_named(tmp_path / "coded", {f"z{n}": n for n in range(5)}, range(8), noise=90)
    named, without = scored(), scored(names="off")
    assert named.accuracy > without.accuracy + 3
    assert scored(coded).accuracy == pytest.approx(without.accuracy, abs=0.5)
    phrased = scored(about={"animals": "a sketch of {}"})
    assert phrased.about == "a sketch of {}" and phrased.accuracy != named.accuracy
    tuned = {"finetune": {"episodes": 1, "steps": 1, "registers": 0}}
    settings |= tuned
    assert scored(settings="finetune").names
    with pytest.raises(InputError, match="a phrase for plants, which the job does not score"):
        scored(about={"plants": "{}"})


def test_a_filled_loader_needs_no_text_tower_on_another_node(named_job, siglip, tmp_path):
    tower = shutil.copytree(siglip, tmp_path / "tower")
    loader, job = InputLoader(), named_job({"backbone.weights": str(tower)})
    loader.load(job)
    shutil.rmtree(tower)
    trial = with_values(job, {"eval.head": "centred"})
    inputs = pickle.loads(pickle.dumps(loader)).load(trial)
    assert inputs.on_set(inputs.backbone, job.eval.targets[0]).names.shape == (5, 32)


def test_a_phrase_that_nothing_reads_is_named(make_job, run_here, caplog):
    run_here(job := make_job({"kind": "evaluate", "eval.about": "a {}"}))
    assert "eval.about has no effect" in caplog.text
    assert not RunFolder.of(job).results.results[0].names


def test_reap_trains_siglip_and_names_last_while_features_match(
    named_job, run_here, animals, tmp_path, caplog
):
    job = named_job({"kind": "source", "train.backbone_lr": 1e-5})
    run_here(job)
    run = RunFolder.of(job)
    assert run.results.results[0].names and run.results.initial[0].names
    assert adapt(animals, str(run)).details["names"]["trust"] > 0.2
    with pytest.raises(InputError, match="only images can show"):
        adapt(weights=str(run), classes=NAMES)

    trained = read_backbone(run.weights)
    assert trained.fingerprint != run.results.initial[0].weights_fingerprint
    torch.manual_seed(0)
    moved = {name: each + 0.5 * torch.randn_like(each) for name, each in trained.tensors.items()}
    (tmp_path / "moved.safetensors").write_bytes(replace(trained, tensors=moved).to_bytes())
    run_here(
        job := named_job({"name": "moved", "backbone.weights": str(tmp_path / "moved.safetensors")})
    )
    assert not RunFolder.of(job).results.results[0].names
    assert "training has moved its features" in caplog.text
    assert adapt(animals, tmp_path / "moved.safetensors").details["names"] is None
