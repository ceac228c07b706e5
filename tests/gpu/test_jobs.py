"""Every head and kind of job in this process, on a GPU and on the CPU alike."""

import numpy as np
import pandas as pd
import pytest
import torch

from reap_ray import Classifier, adapt, embed, evaluate
from reap_ray.config.loading import load_job
from reap_ray.config.settings import Setting
from reap_ray.heads.registry import HEADS
from tests.backbones.test_families import timm_folder
from tests.cli.test_commands import invoke
from tests.students import distil_job
from tests.text_towers import NAMES, write_named

CUDA = {"scaling.device": "cuda"}
FEW = {"eval": {"ways": 3, "shots": [2], "queries": 4, "episodes": 30}}
LIGHT = {"loss": "leave-one-out", "trains": "lora", "blocks": 1, "registers": 0, "views": 2}

pytestmark = pytest.mark.usefixtures("gpu")


def accuracies(results):
    return [row.accuracy for row in results]


@pytest.mark.parametrize("head", HEADS)
def test_every_head(world, head, tmp_path):
    keys = FEW | {"eval.head": head, "eval.settings": list(Setting), "eval.refine_rounds": 1}
    keys |= {"finetune": {"episodes": 1, "steps": 1, "registers": 2}, "storage": str(tmp_path)}
    on_gpu, on_cpu = (
        evaluate(
            world / "tiny.safetensors", world / "target", settings=keys | {"scaling.device": d}
        )
        for d in ("cuda", "cpu")
    )
    assert len(on_gpu) == 4
    assert list(on_gpu["accuracy"]) == pytest.approx(list(on_cpu["accuracy"]), abs=10)


def test_a_source_job_that_resumes_and_averages(make_job, run_here):
    keys = CUDA | {"train.select": "best", "backbone.average": [0.0, 0.5]}
    keys |= {"method.selection": "threshold", "eval.readout": "layers", "eval.views": "flip"}
    run_here(make_job(keys))
    run = run_here(make_job(keys | {"train.epochs": 2}))
    assert run.status.epochs_trained == 2 and min(accuracies(run.results.results)) > 50


def test_a_sweep_of_evaluations(make_job, run_here):
    arms = {
        "light": {"finetune": LIGHT | {"precision": "bfloat16"}, "eval.readout": "layers"},
        "together": {"finetune": {"backbone_lr": 0, "episodes_per_batch": 2}},
    }
    keys = {"kind": "sweep", "sweep.arms": arms, "train.epochs": 0, "eval.settings": "finetune"}
    run = run_here(make_job(CUDA | keys | {"finetune": {"episodes": 2, "steps": 2}}))
    assert [trial.state for trial in run.trials()] == ["finished"] * 2


def test_an_evaluation_with_class_names(make_job, run_here, siglip, tmp_path):
    animals = write_named(tmp_path / "animals", {n: i for i, n in enumerate(NAMES)}, range(8))
    keys = {"targets": [str(animals)], "head": "ridge", "precision": "bfloat16"}
    job = make_job(CUDA | {"kind": "evaluate", "backbone.weights": str(siglip), "eval": keys})
    (row,) = run_here(job).results.results
    assert row.names and row.accuracy > 50


def test_an_analysis(make_job, run_here):
    few = {"images": 8, "attention_images": 1, "bootstrap": 5, "draws": 1}
    run = run_here(make_job(CUDA | {"kind": "analyze", "analyze": few}))
    (model,) = run.read("analysis")["models"].values()
    assert 0 < model["cka"]["target"]["value"] <= 1


def test_a_student(school, run_here, tmp_path):
    run = run_here(distil_job(school, tmp_path, CUDA | {"train.epochs": 2}))
    assert len(Classifier.load(str(run / "classifier")).classes) == 4


def test_a_classifier_from_its_examples_to_a_predict_job(world, run_here, tmp_path):
    tuning = {"eval.settings": "finetune", "finetune": LIGHT | {"steps": 1}}
    folder, images = tmp_path / "mine", sorted((world / "val").glob("*/*"))
    built = adapt(world / "val", world / "tiny.safetensors", settings=CUDA | tuning)
    built.save(folder)
    on_gpu, on_cpu = (Classifier.load(folder, device=device) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(
        on_gpu.probabilities(images), on_cpu.probabilities(images), atol=1e-2
    )

    given = [f"predict.classifier={folder}", f"predict.images={world / 'val'}"]
    run = run_here(load_job("predict", [*given, f"storage={tmp_path}/runs", "scaling.device=cuda"]))
    assert len(pd.read_parquet(str(run / "predictions"))) == len(images)
    page = tmp_path / "why.html"
    invoke("explain", folder, images[0], "--device", "cuda", "--page", page)
    assert page.exists()


def test_float32_convolutions_keep_every_bit_and_the_users_switch(world, tmp_path):
    timm_folder(tmp_path, "resnet")
    images, keys = sorted((world / "val").glob("*/*")), {"backbone.image_size": 32}
    on_gpu, on_cpu = (
        embed(
            images, weights=tmp_path, settings=keys | {"scaling.device": d, "eval.readout": "cls"}
        )
        for d in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-4, rtol=1e-4)
    assert torch.backends.cudnn.allow_tf32
