"""Inputs for which a classifier could answer wrongly without a word."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

from reap_ray import Classifier, InputError, adapt
from reap_ray.config.loading import load_job
from reap_ray.features.views import VIEWS
from tests.classifier.test_workflow import NEW, write_unseen
from tests.cli.test_commands import invoke
from tests.support import encoded, picture, write, write_classes


@pytest.fixture
def weights(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return world / "tiny.safetensors"


@pytest.fixture
def made(weights):
    adapt(write_classes(Path("support"), [1, 2, 3], 4), weights).save("c")
    return Path("c")


def write_arrows(folder, numbers):
    for number in numbers:
        for name in ("left", "right"):
            rng, image = np.random.default_rng([number, len(name)]), Image.new("L", (64, 64), 200)
            corners = np.array([(4, 32), (30, 6), (30, 26), (60, 26), (60, 38), (30, 38), (30, 58)])
            ImageDraw.Draw(image).polygon((corners + rng.normal(0, 2, (7, 2))).ravel().tolist(), 20)
            turned = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if name == "right" else image
            write(Path(folder, name, f"{number}.png"), turned)
    return folder


@pytest.mark.parametrize("finetune", [False, True])
def test_left_and_right_stay_apart(weights, finetune):
    classifier = adapt(write_arrows("support", range(5)), weights, finetune=finetune, folds=0)
    assert classifier.score(write_arrows("test", range(5, 25))).accuracy == 100


@pytest.mark.parametrize("name", ["accurate", "recommended"])
def test_no_job_of_our_own_mirrors_a_target(name):
    job = load_job(name)
    assert not any(view.transpose is not None for view in VIEWS[job.eval.views])
    assert not job.finetune.mirror


def test_the_papers_fine_tuning_mirrors_nothing_in_a_classifier(weights, monkeypatch):
    support = write_arrows("support", range(3))
    monkeypatch.setattr(Image.Image, "transpose", lambda *_: pytest.fail("it was mirrored"))
    made = adapt(support, weights, finetune=True, folds=0, settings={"eval.head": "centred"})
    assert made.details["finetune"]["augment"]


def test_support_images_count_in_no_figure(made):
    test = write_unseen(Path("test"), {"class01": 1, "class02": 3, "class03": 9}, 4)
    alone = Classifier.load(made).score(test).to_dict()
    shutil.copytree("support", test, dirs_exist_ok=True)
    mixed = Classifier.load(made).score(test).to_dict()
    assert mixed["support_images"] == 12 and alone["accuracy"] < 70
    assert mixed | {"support_images": 0, "warnings": []} == alone


def test_a_corrected_label_replaces_the_wrong_one(made, weights):
    shutil.move("support/class02/2-0.png", shutil.copytree("support", "right") + "/../2-0.png")
    shutil.copy("2-0.png", "support/class01")
    write(Path("fix/class02/again.png"), picture(2, 0))
    fixed = adapt("fix", add_to=adapt("support", weights))
    assert fixed.details["images"] == {"class01": 4, "class02": 4, "class03": 4}
    assert fixed.probabilities(NEW) == pytest.approx(
        adapt("right", weights).probabilities(NEW), abs=1e-3
    )


def test_the_spellings_of_a_word_are_one_class_everywhere(weights):
    write_unseen(Path("support"), {"glass": 1, "paper": 3}, 3)
    write(Path("support/Glass/a.png"), picture(1, 0))
    made = adapt("support", weights)
    assert made.details["images"] == {"glass": 4, "paper": 3}
    write(Path("more/GLASS/a.png"), picture(1, 1))
    assert adapt("more", add_to=made).details["images"] == {"glass": 5, "paper": 3}
    write(Path("more/glass/a.png"), picture(1, 2))
    assert made.score("more").classes["glass"].images == 2


def test_codes_and_numbers_stay_apart_everywhere(weights):
    names = ["0", "00", "1-2", "12", "AA", "Aa", "T2", "T2*", "b"]
    made = adapt(write_unseen(Path("support"), dict(zip(names, range(9), strict=True)), 1), weights)
    assert made.classes == names
    assert made.score(write_unseen(Path("test"), {"AA": 17, "B": 18}, 1)).other_classes == {"B": 1}


def test_a_number_that_a_spreadsheet_shortened_is_still_its_class(weights):
    made = adapt(write_unseen(Path("support"), {"007": 1, "010": 3}, 1), weights)
    more = write_unseen(Path("more"), {"7": 1, "10.0": 3}, 2)
    assert adapt(more, add_to=made).details["images"] == {"007": 2, "010": 2}
    assert made.score(more).images == 2


def twelve_bits(label, number):
    return np.asarray(picture(label, number)).astype(np.uint16) * 16


def test_a_pillow_image_of_a_deep_file_is_read_as_that_file(weights):
    for label in (1, 2):
        for n in range(3):
            tifffile.imwrite(write(Path(f"deep/{label}/{n}.tif"), b""), twelve_bits(label, n))
    made, file = adapt("deep", weights), Path("deep/2/0.tif")
    with Image.open(file) as shown:
        shown.load()
    for image in (Image.open(file), Image.open(io.BytesIO(file.read_bytes())), shown):
        assert made.predict(image) == made.predict(file)
    streamed = Image.open(io.BytesIO(file.read_bytes()))
    assert made.predict(streamed) == made.predict(streamed)
    with pytest.raises(InputError, match="only the high byte"):
        made.predict(Image.open(file).convert("RGB"))


@pytest.mark.parametrize("kind", ["TIFF", "JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_a_pillow_image_is_turned_once_and_keeps_its_edits(made, kind, orientation):
    (exif := Image.Exif())[274] = orientation
    file = write(Path("turned"), encoded(picture(1, 50).resize((60, 40)), kind, exif=exif))
    classifier = Classifier.load(made)
    for image in (Image.open(file), Image.open(file).convert("RGB")):
        assert classifier.predict(image) == classifier.predict(file)
    (edited := Image.open(file)).paste("red", (0, 0, 60, 60))
    assert classifier.predict(edited) == classifier.predict(Image.new("RGB", edited.size, "red"))


def test_no_changed_bit_of_the_description_changes_an_answer(made):
    file, whole = made / "classifier.json", Classifier.load(made)
    written = file.read_bytes()
    for place in range(len(written)):
        file.write_bytes(
            written[:place] + bytes([written[place] ^ 1 << place % 8]) + written[place + 1 :]
        )
        try:
            opened = Classifier.load(made)
        except InputError as error:
            assert "is damaged" in str(error) or "Upgrade" in str(error)
        else:
            assert (opened.classes, opened.details) == (whole.classes, whole.details)


def test_a_damaged_support_file_blocks_only_what_needs_it(made):
    expected = Classifier.load(made).predict(NEW)
    write(made / "support.safetensors", "damaged")
    assert Classifier.load(made).predict(NEW) == expected
    more = write_classes(Path("more"), [1], 6)
    for needs_it in (Classifier.load(made).score, lambda path: adapt(path, add_to=made)):
        with pytest.raises(InputError, match=r"support\.safetensors is damaged"):
            needs_it(more)


def test_predictions_read_back_as_labels(weights):
    names = ["'=x", "+ve", "-1", "=SUM(1)", "line\r", "two\rlines"]
    write_unseen(Path("support"), dict(zip(names, range(6), strict=True)), 2, 30)
    made = adapt("support::level=1", weights)
    made.save("c")
    for label, name in enumerate(["-a", "=b", "c\rd", "@e", 'f,"g"', "'+h"]):
        write(Path(f"{name}.png"), picture(label, 70, noise=30))
    printed = invoke("predict", "c", "--", *sorted(Path().glob("*.png")))
    _, *rows = csv.reader(io.StringIO(printed, newline=""))
    assert len(rows) == 6 and not any(cell[0] in "=+-@" for row in rows for cell in row)
    write(Path("labels.csv"), printed)
    assert adapt("labels.csv", add_to=made).details["images"] == dict.fromkeys(names, 3)


@pytest.mark.parametrize("size", [(1, 100_001), (100_001, 1)])
def test_an_images_sides_are_limited(made, size):
    for image in (Image.new("L", size), encoded(Image.new("L", size))):
        with pytest.raises(InputError, match="100,000 pixels a side"):
            Classifier.load(made).predict(image)
