"""Clicking through a real `reap ui`, as someone who has never opened MLflow."""

import shlex
from http.client import HTTPConnection

import pytest
from playwright.sync_api import expect

from cluster.local.services import free_port, service
from reap_ray.tracking.links import UI_PORT, print_links
from reap_ray.tracking.store import Store
from tests.cluster.browser import (
    browser,
    expect_column,
    expect_run_in_one_click,
    needs_chromium,
    printed_address,
)
from tests.support import REAP, reap, tiny_job

pytestmark = needs_chromium
ACCURACY = "mean_accuracy/5shot/frozen"
ODD_NAME = "R&D #1 </script><b>?"


@pytest.fixture(scope="module")
def store(world, tmp_path_factory):
    storage = tmp_path_factory.mktemp("ui") / "my runs"
    return Store.of(tiny_job(world, storage, {"tracking.experiment": ODD_NAME}))


@pytest.fixture(scope="module")
def ids(store):
    """A job, and then a sweep of two trials."""
    client, experiment = store.open()
    ids = {}
    for name, parent, registers, accuracy in [
        ("plain", None, 16, 50.5),
        ("grid", None, 16, 63.25),
        ("registers=4", "grid", 4, 63.25),
        ("registers=0", "grid", 0, 60.75),
    ]:
        tags = {"mlflow.parentRunId": ids[parent]} if parent else {}
        ids[name] = client.create_run(experiment, None, tags, name).info.run_id
        client.log_param(ids[name], "method.registers", registers)
        client.log_param(ids[name], "train.epochs", 1)
        client.log_metric(ids[name], ACCURACY, accuracy)
        client.log_metric(ids[name], "objective", accuracy + 10)
    return ids


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def ui(store, ids, port):
    """What it has printed. It is not told the experiment's name."""
    command = [*REAP, "ui", f"storage={store.storage}", f"--port={port}"]
    with service(command, "viewStateShareKey=reap") as process:
        yield process.output()


@pytest.fixture(scope="module")
def visit():
    with browser() as visit:
        yield visit


def test_the_printed_address_shows_accuracy_and_swept_keys(ui, ids, visit):
    assert "Warning" not in ui
    page = visit(printed_address(ui))
    expect_column(page, f"metrics.`{ACCURACY}`", ["60.75", "63.25", "63.25", "50.5"])
    expect_column(page, "params.`method.registers`", ["0", "4", "16", "16"])
    expect(page.get_by_text("train.epochs")).to_have_count(0)
    expect_run_in_one_click(page, "plain", ids["plain"])


def test_a_sweep_ends_with_its_trials_best_first(ui, store, ids, port, visit, capsys):
    print_links(store, ids["grid"])
    printed = capsys.readouterr().err
    command = ["reap", "ui", f"storage={store.storage}", f"tracking.experiment={ODD_NAME}"]
    assert shlex.split(printed.split("`")[1]) == command
    page = visit(printed_address(printed).replace(f":{UI_PORT}/", f":{port}/"))
    expect_column(page, "metrics.`objective`", ["73.25", "70.75"])
    expect_column(page, "params.`method.registers`", ["4", "0"])
    expect_run_in_one_click(page, "registers=4", ids["registers=4"])


def test_the_bare_address_and_the_experiments_name_lead_to_runs(ui, ids, port, visit):
    page = visit(f"http://127.0.0.1:{port}")
    expect_column(page, f"metrics.`{ACCURACY}`", ["60.75", "63.25", "63.25", "50.5"])
    page.get_by_role("link", name="Experiments", exact=True).first.click()
    page.get_by_role("link", name=ODD_NAME, exact=True).click()
    expect_run_in_one_click(page, "plain", ids["plain"])


def test_it_answers_to_no_other_name_and_says_when_its_port_is_taken(ui, store, port):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/", headers={"Host": "elsewhere.example"})
    assert connection.getresponse().status == 403
    second = reap("ui", f"storage={store.storage}", f"--port={port}")
    assert second.returncode == 2 and "--port" in second.stderr
