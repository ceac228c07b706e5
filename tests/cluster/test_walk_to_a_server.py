"""docs/labelling.md from top to bottom, with a real browser and server, and a tiny backbone."""

import re
from contextlib import ExitStack
from pathlib import Path

from cluster.local.services import free_port, service
from tests.cli.test_commands import invoke
from tests.cluster.browser import browser, download_labels, needs_chromium
from tests.docs.pages import class_of, examples, write_flat
from tests.support import ROOT

DONE = "the block has ended"


def label_all(page):
    page.keyboard.press("Escape")
    while page.is_visible("#card"):
        page.keyboard.type(f"n{class_of(page.inner_text('#path'))}\n")
    download_labels(page, Path())


@needs_chromium
def test_a_flat_folder_becomes_a_served_model(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_flat(Path("photos"))
    steps = examples((ROOT / "docs/labelling.md").read_text())
    with browser() as visit:
        for _, *words in (words for step in steps if not step.needs for words in step.commands):
            words = words[: words.index(">")] if ">" in words else words
            is_new = words[0] in ("suggest", "adapt", "audit") and not {"draft", "model"} & {
                *words[:-1]
            }
            invoke(*words, *["--weights", world / "tiny.safetensors"] * is_new)
            if words[0] == "suggest":
                label_all(visit(Path(words[-1]).resolve().as_uri()))

    port, environment = str(free_port()), {"no_proxy": "127.0.0.1", "HOME": str(tmp_path)}
    with ExitStack() as running:
        for step in (step for step in steps if step.needs):
            code = re.sub(r"\b5001\b", port, step.code)
            command = ["bash", "-eo", "pipefail", "-c", f"{code}\necho {DONE}"]
            ready = "Uvicorn running" if "models serve" in code else DONE
            output = running.enter_context(
                service(command, ready, environment, cwd=tmp_path)
            ).output()
            assert step.shows(output), output
    assert f'"label": "{class_of("IMG_0007.png")}"' in output
