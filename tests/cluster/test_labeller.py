"""The labelling page in a real browser."""

import csv
import io
from pathlib import Path

import pytest
from playwright.sync_api import expect

from reap_ray import adapt, open_images
from reap_ray.cli import labelling
from tests.cli.test_commands import invoke
from tests.cluster.browser import browser, download_labels, needs_chromium
from tests.support import picture, write, write_classes

pytestmark = needs_chromium
HOSTILE = '</script><img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def visit():
    with browser() as visit:
        yield visit


@pytest.fixture
def page_of(visit, world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faults = []

    def page_of(*words):
        weights = [] if "--classifier" in words else ["--weights", world / "tiny.safetensors"]
        printed = invoke(*words, *weights, "--page", "work.html")
        page = visit("about:blank")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.goto(Path("work.html").resolve().as_uri())
        return page, [row["path"] for row in csv.DictReader(io.StringIO(printed))]

    yield page_of
    assert not faults


def labels_in(table):
    images = open_images(table)
    return {images.path(n): images.classes[label] for n, label in enumerate(images.labels)}


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_keys_label_skip_and_undo_and_the_work_outlasts_a_reload(page_of):
    for n in range(8):
        write(Path(f'pool/<b>, "é" {n}.png'), picture(n, 0))
    page, paths = page_of("suggest", "pool", "--count", 8)
    expect(page.locator("#download")).to_be_disabled()
    page.keyboard.type("Sea lion\nn=1+1\n")
    page.keyboard.type(f"n{HOSTILE}\n")
    press(page, "1", "Space", "2", "u")
    page.reload()
    expect(page.locator("#tally")).to_have_text("4 of 8 labelled")
    expect(page.locator("#path")).to_have_text(f"6 of 8 · {Path(paths[5]).name}")
    press(page, "Control+z", "3")  # takes back the skip
    page.keyboard.type("nsea_Lion\n")
    page.get_by_role("button", name="=1+1").first.click()
    press(page, "Space")
    expect(page.locator("#end code")).to_contain_text("reap adapt work.csv --weights")
    page.locator("#strip button").nth(3).click()
    press(page, "x")
    page.once("dialog", lambda dialog: dialog.accept("Seal"))
    page.get_by_title("Rename Sea lion").click()
    table = download_labels(page, Path("elsewhere"))
    expected = ["Seal", "=1+1", HOSTILE, None, HOSTILE, "Seal", "=1+1", None]
    assert labels_in(table) == {path: e for path, e in zip(paths, expected, strict=True) if e}
    assert ",'=1+1" in table.read_text() and page.title() == "Label 8 images of pool"


def test_enter_takes_the_guess_and_a_held_key_labels_once(page_of, world):
    adapt(write_classes(Path("pool"), [1, 2], 2), world / "tiny.safetensors").save("model")
    page, paths = page_of(
        "suggest", write_classes(Path("pool"), [1, 2], 4), "--count", 3, "--classifier", "model"
    )
    expect(page.locator(".class em")).to_contain_text("%")
    expect(page.get_by_title("Rename class01")).to_be_disabled()
    for _ in range(3):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(page.locator("#tally")).to_have_text("1 of 3 labelled")
    press(page, "Enter", "Enter")
    table = download_labels(page, Path())
    assert labels_in(table) == {path: Path(path).parent.name for path in paths}
    assert sum(adapt(table, add_to="model").details["images"].values()) == 7


def test_an_audit_is_corrected_and_keeps_the_rows_that_it_does_not_show(page_of, monkeypatch):
    monkeypatch.setattr(labelling, "_MOST_CORRECTED", 4)
    write_classes(Path("set"), [1, 2], 6)
    write(Path("set/class02/1-0.png"), picture(1, 0))
    page, paths = page_of("audit", "set")
    expect(page.locator("#verdict")).to_have_text("Labelled class02 · Looks like class01")
    expect(page.locator("#pictures img")).to_have_count(2)
    press(page, "Enter", "Space")
    expect(page.locator("#tally")).to_have_text("2 of 4 checked, 1 changed")
    table = download_labels(page, Path())
    assert labels_in(table) == {path: f"class0{Path(path).name[0]}" for path in paths}


def test_a_browser_that_keeps_nothing_says_so(page_of):
    page, _ = page_of("suggest", write_classes(Path("pool"), [1], 2), "--count", 2)
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error() } }")
    page.keyboard.type("cat\n")
    expect(page.locator("#unsaved")).to_be_visible()
    assert list(labels_in(download_labels(page, Path())).values()) == ["cat"]
