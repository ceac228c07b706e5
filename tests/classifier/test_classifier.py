import json
import shutil
import subprocess
import sys

import pytest

from reap_ray import Classifier, InputError, adapt
from tests.support import encoded, picture, write, write_classes


@pytest.fixture
def weights(world):
    return world / "tiny.safetensors"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"finetune": True},
        {"finetune": True, "settings": {"finetune.backbone_lr": 0}},
    ],
)
def test_a_classifier_learns_and_survives_a_move(tmp_path, weights, options):
    classifier = adapt(write_classes(tmp_path / "support", [1, 2, 3], 4), weights, **options)
    images = [picture(label, 50 + n) for label in (1, 2, 3) for n in range(12)]
    predictions = classifier.predict(images)
    assert sum(p.label == f"class0{1 + n // 12}" for n, p in enumerate(predictions)) > 24
    assert classifier.details["held_out"]["method"] == ("3-fold" if options else "leave-one-out")
    classifier.save(tmp_path / "made")
    shutil.rmtree(tmp_path / "support")
    loaded = Classifier.load(shutil.move(tmp_path / "made", tmp_path / "moved"))
    assert loaded.predict(images) == predictions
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


def test_bad_input_is_explained_and_loses_nothing(tmp_path, world, weights):
    with pytest.raises(InputError, match="one class"):
        adapt(write_classes(tmp_path / "one", [0], 2), weights)
    with pytest.raises(InputError, match="each image alone"):
        adapt(world / "val", weights, settings={"eval.settings": "frozen-transductive"})
    classifier = adapt(world / "val", weights)
    with pytest.raises(InputError, match="already exists"):
        classifier.save(tmp_path / "one")
    with pytest.raises(InputError, match=r"nothing\.png: No such file"):
        classifier.predict([tmp_path / "nothing.png"])
    with pytest.raises(InputError, match="reap adapt"):
        Classifier.load(tmp_path)
    classifier.save(tmp_path / "new")
    write(tmp_path / "new" / "classifier.json", json.dumps({"format": 2}))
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
