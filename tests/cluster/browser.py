"""Headless Chromium with a fresh profile, which can reach nothing but loopback."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")
_OFFLINE = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-gpu", "--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_PATIENCE_MS = 120_000


@contextmanager
def browser():
    """Yields a function that opens an address in a profile of its own."""
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_OFFLINE
        )

        def visit(address):
            for earlier in chromium.contexts:
                earlier.close()
            page = chromium.new_page(viewport={"width": 1920, "height": 900})
            page.set_default_timeout(_PATIENCE_MS)
            page.goto(address)
            return page

        yield visit


def download_labels(page, folder):
    with page.expect_download() as started:
        page.click("#download")
    started.value.save_as(file := folder / started.value.suggested_filename)
    return file


def printed_address(output):
    return re.findall(r"http://\S+#/experiments/\S+", output)[-1]


def expect_column(page, column, values):
    """The runs table shows these in the column, from top to bottom, without scrolling."""
    cells = page.locator(f'.ag-cell[col-id="{column}"]')
    for row, value in enumerate(values):
        cell = page.locator(f'.ag-row[row-index="{row}"]').locator(cells)
        expect(cell).to_have_text(value)
        expect(cell).to_be_in_viewport()
    expect(cells).to_have_count(len(values))


def expect_run_in_one_click(page, name, run_id):
    page.get_by_role("link", name=name, exact=True).last.click()
    expect(page).to_have_url(re.compile(f"/runs/{run_id}"))
    expect(page.get_by_text(run_id, exact=True).first).to_be_visible()
