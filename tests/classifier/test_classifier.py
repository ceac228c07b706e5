import json
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from reap_ray import Classifier, InputError, adapt, load_encoder, open_images
from reap_ray.classifier.building.recipe import adaptation_job
from reap_ray.common.devices import local_device
from reap_ray.config.loading import load_job
from reap_ray.data.loading.batches import load_crops
from reap_ray.heads.prototypes import Centred
from reap_ray.runs.auto_precision import settled_here
from tests.backbones.test_families import timm_folder
from tests.cli.test_commands import invoke
from tests.support import encoded, picture, write, write_classes


@pytest.fixture
def weights(world):
    return world / "tiny.safetensors"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"settings": {"eval.head": "euclidean"}},
        {"settings": {"eval.head": "logistic", "eval.readout": "cls", "eval.views": "turns"}},
        {"finetune": True, "settings": {"eval.head": "centred"}},
        {"finetune": True},
        {"finetune": True, "settings": {"finetune.backbone_lr": 0}},
    ],
)
def test_a_classifier_learns_and_survives_a_move(tmp_path, weights, options):
    classifier = adapt(write_classes(tmp_path / "support", [1, 2, 3], 4), weights, **options)
    images = [picture(label, 50 + n) for label in (1, 2, 3) for n in range(12)]
    predictions = classifier.predict(images)
    assert sum(p.label == f"class0{1 + n // 12}" for n, p in enumerate(predictions)) > 24
    method = "3-fold" if "finetune" in options else "leave-one-out"
    assert classifier.details["held_out"]["method"] == method
    classifier.save(tmp_path / "made")
    shutil.rmtree(tmp_path / "support")
    loaded = Classifier.load(shutil.move(tmp_path / "made", tmp_path / "moved"))
    assert loaded.predict(images) == predictions
    assert loaded.details == json.loads(json.dumps(classifier.details))
    for form in (
        encoded(images[0]),
        write(tmp_path / "x.png", images[0]),
        images[0].convert("RGBA"),
    ):
        assert loaded.predict(form)[0].label == predictions[0].label


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize(
    ("counts", "held_out"), [([1, 1], None), ([1, 2, 5], 7), ([1] * 199 + [2], 2)]
)
def test_any_counts_work(tmp_path, weights, counts, held_out, finetune):
    for label, count in enumerate(counts):
        write_classes(tmp_path, [label], count)
    classifier = adapt(tmp_path, weights, finetune=finetune, settings={"finetune.steps": 1})
    assert (classifier.details["held_out"] or {}).get("images") == held_out
    assert classifier.predict(picture(0, 0))[0].label == "class00"


def test_the_estimate_does_not_score_images_that_it_was_fitted_on(tmp_path, weights):
    for n in range(40):
        write(tmp_path / f"arbitrary{n % 20}" / f"{n}.png", picture(n, 0))
    assert adapt(tmp_path, weights).details["held_out"]["accuracy"] < 20


def test_the_defaults_are_those_of_the_accurate_job(world, weights):
    details, best = adapt(world / "val", weights).details, load_job("accurate").eval
    assert (details["readout"], details["views"], details["head"]) == (
        best.readout,
        best.views,
        best.head,
    )
    assert not best.head_args and sum(details["part_weights"].values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "own",
    [
        {},
        {"steps": 3, "backbone_lr": 1e-5},
        {"trains": "lora", "adapter_lr": 1e-3},
        {"registers": 2},
    ],
)
def test_fine_tuning_is_the_accurate_jobs_whichever_keys_adjust_it(own):
    accurate = settled_here(load_job("accurate"), local_device("auto").type)
    expected = accurate.finetune.model_dump() | own | {"mirror": False}
    for settings in ({"finetune": own}, {f"finetune.{key}": own[key] for key in own}):
        job = adaptation_job(settings.items(), "any", finetune=True)
        assert job.finetune.model_dump() == expected


def test_one_of_the_papers_heads_brings_the_papers_readout(world, weights):
    images = open_images(world / "val")
    classifier = adapt(world / "val", weights, settings={"eval": {"head": "centred"}})
    features = load_encoder(weights)(load_crops(images, range(32), 32))[None]
    expected = Centred().fit(features, torch.from_numpy(images.labels), 4).logits(features)
    papers = adaptation_job([("eval.head", "centred")], "any", finetune=True).finetune
    job = load_job("evaluate", ["finetune.mirror=false"])
    assert papers == settled_here(job, local_device("auto").type).finetune
    expected /= classifier._model.temperature
    confidences = [each.confidence for each in classifier.predict(images.images(range(32)))]
    assert confidences == pytest.approx(expected[0].softmax(-1).amax(-1).tolist(), abs=1e-4)
    assert classifier.details["part_weights"] is None


@pytest.mark.parametrize(("rate", "kept"), [(1e-3, "finetune"), (30, "frozen")])
def test_held_out_images_decide_whether_to_fine_tune(tmp_path, weights, rate, kept):
    for label, number in product(range(4), range(9)):
        write(tmp_path / f"s/{label}/{number}.png", picture(label, number, noise=130))
    keys = [
        "eval.readout=cls",
        "finetune.steps=8",
        "finetune.augment=false",
        f"finetune.backbone_lr={rate}",
    ]
    out = tmp_path / "made"
    printed = invoke(
        "adapt", tmp_path / "s", "--weights", weights, "--finetune", "--out", out, *keys
    )
    made = Classifier.load(out)
    tried = made.details["tried"]
    assert made.details["setting"] == kept and tried[kept] > min(tried.values())
    assert made.details["held_out"]["accuracy"] == tried[kept]
    assert ("--folds 0" in printed) == (made.details["finetune"] is None) == (kept == "frozen")
    if kept == "frozen":
        assert len(adapt(write_classes(tmp_path / "more", [7], 2), add_to=out).classes) == 5


@pytest.mark.parametrize("family", ["resnet", "swin", "dinov3", "siglip"])
def test_every_family_of_backbones_adapts(tmp_path, family):
    support, weights = write_classes(tmp_path / "s", [1, 2], 3), tmp_path / "w"
    timm_folder(weights, family)
    settings = {"backbone.image_size": 32, "finetune.steps": 1}
    made = [adapt(support, weights, settings=settings)]
    if family in ("resnet", "swin"):
        light = settings | {"finetune.trains": "lora", "finetune.blocks": 2}
        with pytest.raises(InputError, match=r"finetune\.trains=all finetune\.blocks=null"):
            adapt(support, weights, finetune=True, settings=light)
        made.append(adapt(support, weights, finetune=True, folds=0, settings=settings))
        settings |= {"eval.head": "centred", "finetune.registers": 0}  # the paper's recipe
    made.append(adapt(support, weights, finetune=True, folds=0, settings=settings))
    for number, classifier in enumerate(made):
        classifier.save(tmp_path / str(number))
        loaded = Classifier.load(tmp_path / str(number))
        labels = [each.label for each in loaded.predict([picture(1, 0), picture(2, 0)])]
        assert labels == ["class01", "class02"]


def test_deep_images_are_scaled_as_the_support_was(tmp_path, weights):
    rng = np.random.default_rng(0)
    for name, level in (("dim", 1000), ("bright", 3000)):
        for n in range(3):
            pixels = rng.integers(level, level + 300, (40, 40), dtype=np.uint16)
            write(tmp_path / "support" / name / f"{n}.png", Image.fromarray(pixels))
    adapt(tmp_path / "support", weights).save(tmp_path / "made")
    files = sorted((tmp_path / "support").glob("*/*.png"))
    predictions = Classifier.load(tmp_path / "made").predict(files)
    assert [each.label for each in predictions] == [file.parent.name for file in files]
    assert min(each.confidence for each in predictions) > 0.99


def test_a_classifier_of_format_2_predicts_as_it_did():
    """Never regenerate format2/: it pins the layered readout, and the file layout."""
    folder = Path(__file__).parent / "format2"
    expected = json.loads((folder / "expected.json").read_text())
    images = [picture(label, 50 + n, noise=120) for label in (1, 2, 3) for n in range(3)]
    labels, confidences = zip(*Classifier.load(folder / "classifier").predict(images), strict=True)
    assert list(labels) == expected["labels"]
    assert confidences == pytest.approx(expected["confidences"], abs=1e-3)


def test_bad_input_is_explained_and_loses_nothing(tmp_path, world, weights):
    with pytest.raises(InputError, match="one class"):
        adapt(write_classes(tmp_path / "one", [0], 2), weights)
    with pytest.raises(InputError, match="each image alone"):
        adapt(world / "val", weights, settings={"eval.settings": "frozen-transductive"})
    for head, message in (("alpha-tim", "each image alone"), ("a:b", "no code"), ("rigde", "mean")):
        with pytest.raises(InputError, match=message):
            adapt(world / "val", weights, settings={"eval.head": head})
    classifier = adapt(world / "val", weights)
    with pytest.raises(InputError, match="already exists"):
        classifier.save(tmp_path / "one")
    with pytest.raises(InputError, match=r"nothing\.png: No such file"):
        classifier.predict([tmp_path / "nothing.png"])
    with pytest.raises(InputError, match="reap adapt"):
        Classifier.load(tmp_path)
    classifier.save(tmp_path / "new")
    write(tmp_path / "new" / "classifier.json", json.dumps({"format": 6}))
    with pytest.raises(InputError, match="Upgrade"):
        Classifier.load(tmp_path / "new")


def test_the_python_surface_needs_neither_ray_nor_mlflow(world, weights):
    script = f"""
import sys, reap_ray
[getattr(reap_ray, name) for name in reap_ray.__all__]
reap_ray.adapt({str(world / "val")!r}, {str(weights)!r})
print([name for name in ("ray", "mlflow", "transformers") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
