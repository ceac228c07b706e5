"""What a notebook holds gives the results of the same images as files."""

import pickle

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from reap_ray import FewShotClassifier, InputError, adapt, embed, evaluate, open_images
from reap_ray.features.featurizer import Featurizer
from tests.support import encoded, picture, write, write_classes

IMAGES = [picture(n % 3, n // 3) for n in range(12)]
LABELS = [f"class{n % 3:02}" for n in range(12)]
ARRAY = np.stack(IMAGES)
CODES = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=LABELS[:3]))


@pytest.fixture(scope="module")
def weights(world):
    return world / "tiny.safetensors"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("files"), range(3), 4)


@pytest.fixture(scope="module")
def paths(folder):
    return [folder / LABELS[n] / f"{n % 3}-{n // 3}.png" for n in range(12)]


@pytest.fixture(scope="module")
def made(folder, weights):
    return adapt(folder, weights)


def dataset(images):
    return datasets.Dataset.from_dict({"image": images, "label": [0, 1, 2] * 4}, CODES)


WITHOUT_LABELS = {
    "paths": lambda paths: paths,
    "texts": lambda paths: np.array(paths, str),
    "series": lambda paths: pd.Series(paths, index=range(12, 0, -1)),
    "generator": lambda paths: (Image.open(path) for path in paths),
    "bytes": lambda paths: list(map(encoded, IMAGES)),
    "pillow": lambda paths: IMAGES,
    "array": lambda paths: ARRAY,
    "floats": lambda paths: ARRAY / 255,
    "wide integers": lambda paths: list(ARRAY.astype(int)),
    "opaque": lambda paths: [np.asarray(image.convert("RGBA")) for image in IMAGES],
    "column": lambda paths: dataset(IMAGES)["image"],
    "tensor": lambda paths: (torch.tensor(ARRAY).permute(0, 3, 1, 2) / 255).requires_grad_(),
}
WITH_LABELS = {
    "pairs": lambda paths: list(zip(IMAGES, LABELS, strict=True)),
    "frame": lambda paths: pd.DataFrame({"kind": LABELS, "file": list(map(str, paths))}),
    "frame of arrays": lambda paths: pd.DataFrame({"x": list(ARRAY), "Label": LABELS, "age": 1}),
    "frame with ids": lambda paths: pd.DataFrame({"path": paths, "kind": LABELS}).reset_index(),
    "dataset": lambda paths: dataset(IMAGES).with_format("torch"),
    "dataset with names": lambda paths: dataset(IMAGES).add_column("file", ["gone.png"] * 12),
    "dataset of paths": lambda paths: dataset(list(map(str, paths))),
    "shuffled dataset": lambda paths: (
        dataset(IMAGES[::-1])
        .remove_columns("label")
        .select(range(11, -1, -1))
        .add_column("label", LABELS)
    ),
}


@pytest.mark.parametrize("form", WITHOUT_LABELS | WITH_LABELS)
def test_every_form_holds_the_same_images(form, folder, paths, made):
    make, labels = (WITHOUT_LABELS | WITH_LABELS)[form], None if form in WITH_LABELS else LABELS
    opened, files = open_images(make(paths), labels=labels), open_images(folder)
    assert (opened.fingerprint, opened.counts) == (files.fingerprint, files.counts)
    assert made.predict(make(paths)) == made.predict(paths)


def test_adapt_score_and_evaluate_give_what_files_give(made, weights, folder, tmp_path):
    same = adapt(dataset(IMAGES), weights)
    assert same.details == made.details
    test = [picture(n % 3, 50 + n, noise=250) for n in range(12)]
    for image, label, n in zip(test, LABELS, range(12), strict=True):
        write(tmp_path / f"test/{label}/{n}.png", image)
    card = same.score(np.stack(test), LABELS)
    assert card.to_dict() == made.score(tmp_path / "test").to_dict()
    shown = card._repr_html_()
    assert shown.count("data:image/jpeg") == 2 * len(card.mistakes) > 0 and "<body" not in shown

    episodes = {"ways": 3, "shots": [1], "queries": 2, "episodes": 20}
    settings = {"storage": str(tmp_path / "runs"), "eval": episodes}
    tables = [
        evaluate(weights, folder, settings=settings),
        evaluate(weights, IMAGES, labels=LABELS, settings=settings),
        evaluate(weights, {"a": dataset(IMAGES), "b": open_images(folder)}, settings=settings),
    ]
    assert pd.concat(tables).accuracy.nunique() == 1
    assert list(pd.concat(tables[1:]).target) == ["images", "a", "b"]


def test_gaps_groups_and_a_pool(weights, caplog):
    frame = pd.DataFrame({"image": IMAGES, "y": [0, 1, None] * 4, "patient": np.arange(12) // 6})
    made = adapt(frame, weights, groups="patient", unlabelled=ARRAY[2::3])
    assert (made.details["groups"], made.details["unlabelled"]) == ({"0": 2, "1": 2}, 4)
    assert "Left out 4 image(s) without a label" in caplog.text


def test_fine_tuning_takes_them_too(weights, folder):
    options = {"finetune": True, "folds": 0, "settings": {"finetune.steps": 1}}
    tuned = adapt(ARRAY, weights, labels=LABELS, **options), adapt(folder, weights, **options)
    assert tuned[0].predict(IMAGES) == tuned[1].predict(IMAGES)


def test_deep_arrays_and_turned_photos_are_read_as_their_files_are(weights, tmp_path):
    deep = ARRAY[..., 0].astype(np.uint16) * 9
    files = [write(tmp_path / f"{n}.png", Image.fromarray(each)) for n, each in enumerate(deep)]
    made = adapt(deep, weights, labels=LABELS)
    assert made.predict(files) == made.predict(deep) == made.predict(deep.astype(float))
    assert open_images(map(Image.fromarray, deep)).fingerprint == open_images(files).fingerprint
    turned = IMAGES[0].transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[274] = 6
    assert open_images([turned]).fingerprint == open_images(IMAGES[:1]).fingerprint


@pytest.mark.parametrize(
    ("given", "labels", "message"),
    [
        (IMAGES, None, "have no labels"),
        (IMAGES, LABELS[1:], "12 images and 11 labels"),
        (IMAGES, np.eye(3)[[0, 1, 2] * 4], "give their argmax"),
        (IMAGES, [-1, 0, 1] * 4, "'-1' may mean no label"),
        (IMAGES, "label", "one value for each image"),
        ("photos", LABELS, "go with images in memory"),
        ([], [], "no images"),
        (7, None, "holds no images"),
        ({"cat": IMAGES}, None, "A mapping of cat"),
        ([*IMAGES[1:], None], LABELS, "image 11: None is no path"),
        ([*IMAGES[1:], "gone.png"], LABELS, r"gone\.png: missing"),
        (ARRAY.reshape(12, -1), LABELS, r"Give \[images, height, width, 3\]"),
        (ARRAY[:3, ..., 0], LABELS[:3], "one colour image or three grey"),
        ((ARRAY - 128.0) / 20, LABELS, "not normalised"),
        (ARRAY / 100, LABELS, "not normalised"),
        (np.concatenate([ARRAY, ARRAY[..., :1]], 3), LABELS, "4 bands; choose one or three"),
        (pd.DataFrame({"x": IMAGES, "a": LABELS, "b": 1}), None, "columns a, b could be"),
        (pd.DataFrame({"x": IMAGES, "patient": LABELS}), None, "have no labels"),
        (pd.DataFrame({"x": IMAGES, "y": LABELS, "split": ["train", "test"] * 6}), "y", "splits"),
        (set(map(encoded, IMAGES)), LABELS, "an order of its own"),
        (pd.DataFrame({"x": IMAGES, "kind": LABELS}), "knd", "Did you mean 'kind'"),
        (pd.DataFrame({"x": IMAGES, "y": IMAGES}), LABELS, "Each of x, y"),
        (datasets.DatasetDict(train=dataset(IMAGES)), None, "A mapping of train"),
    ],
)
def test_bad_input_names_the_cause_and_the_fix(given, labels, message, weights):
    with pytest.raises(InputError, match=message):
        adapt(given, weights, labels=labels)


def test_embed_keeps_the_order_and_repeats(weights, paths):
    rows = embed(IMAGES, weights)
    assert rows.dtype == np.float32 and len(rows) == 12
    assert np.array_equal(embed([paths[5], ARRAY[2], paths[5]], weights), rows[[5, 2, 5]])
    distances = np.linalg.norm(rows[:, None] - rows, axis=2) + np.eye(12)
    assert (distances.argmin(axis=1) % 3 == np.arange(12) % 3).mean() > 0.9
    assert embed(IMAGES[0], weights, settings={"eval.readout": "cls"}).shape == (1, 32)


def test_a_deep_images_features_do_not_depend_on_its_company(weights):
    deep = ARRAY[..., 0].astype(np.uint16) * np.arange(9, 21, dtype=np.uint16)[:, None, None]
    assert np.array_equal(embed([deep[0]], weights)[0], own := embed(deep, weights)[0])
    common = embed(deep, weights, pixels=(opened := open_images(deep)).pixels)
    assert not np.allclose(common[0], own)
    assert sorted(map(bytes, embed(opened, weights))) == sorted(map(bytes, common))


def test_no_picture_goes_missing_from_a_folders_answers(made, tmp_path):
    with pytest.raises(InputError, match="Found no images"):
        made.predict(tmp_path)
    write(tmp_path / "a.png", IMAGES[0]), write(tmp_path / "notes.txt", "")
    assert made.predict(tmp_path) == made.predict(IMAGES[0])
    write(tmp_path / "b.cr2", "raw")
    with pytest.raises(InputError, match=r"b\.cr2"):
        made.predict(tmp_path)


def test_the_estimator_is_adapt_with_the_labels_own_types(made, weights, paths):
    fitted = FewShotClassifier(weights).fit(paths, LABELS)
    assert fitted.predict_proba(ARRAY) == pytest.approx(made.probabilities(paths), abs=1e-4)
    assert fitted.predict(ARRAY[0]).tolist() == LABELS[:1]
    numbers = np.array([10, -1, 2] * 4)
    fitted = pickle.loads(pickle.dumps(clone(fitted).fit(ARRAY[..., 0], numbers)))
    assert fitted.classes_.tolist() == [-1, 2, 10]
    assert fitted.predict(ARRAY[:3, ..., 0]).tolist() == [10, -1, 2]
    with pytest.raises(NotFittedError):
        clone(fitted).predict(IMAGES)
    with pytest.raises(InputError, match="differ only in case"):
        clone(fitted).fit(IMAGES, ["cat", "Cat", "dog"] * 4)


def test_a_grid_search_by_groups_embeds_each_image_once(weights, monkeypatch):
    read, seen = Featurizer.read, []
    monkeypatch.setattr(
        Featurizer, "read", lambda self, view: seen.append(len(view)) or read(self, view)
    )
    frame = pd.DataFrame({"photo": [picture(n % 3, 200 + n) for n in range(18)], "site": "a"})
    pipeline = make_pipeline(
        FunctionTransformer(lambda rows: rows.photo), FewShotClassifier(weights)
    )
    grid = {"fewshotclassifier__settings": [{"eval.head_args.penalty": p} for p in (0.1, 1)]}
    search = GridSearchCV(pipeline, grid, cv=GroupKFold(3), error_score="raise")
    search.fit(frame, ["a", "b", "c"] * 6, groups=np.arange(18) // 3)
    assert search.best_score_ > 0.8 and sum(seen) == 18 * 2  # views
