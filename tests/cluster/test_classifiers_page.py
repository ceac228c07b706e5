"""The way to a served model in docs/classifiers.md, in a real shell and with a tiny backbone."""

import re
import sys
from contextlib import ExitStack

from cluster.local.services import free_port, service
from tests.docs.pages import examples, with_tiny_weights
from tests.support import ROOT

DONE = "the block has ended"


def test_the_page_serves_a_model_and_prints_what_it_shows(world, tmp_path):
    page = with_tiny_weights(ROOT / "docs/classifiers.md", world / "tiny.safetensors")
    images, adapting, *others = examples(page)
    serving = [example for example in others if example.needs == "servers"]
    assert len(serving) == 2
    port, environment = str(free_port()), {"no_proxy": "127.0.0.1", "HOME": str(tmp_path)}
    with ExitStack() as running:
        for example in (images, adapting, *serving):
            code = re.sub(r"\b5001\b", port, example.code)
            if example.language == "sh":
                command = ["bash", "-eo", "pipefail", "-c", f"{code}\necho {DONE}"]
            else:
                command = [sys.executable, "-c", f"{code}\nprint('{DONE}')"]
            ready = "Uvicorn running" if "models serve" in code else DONE
            process = service(command, ready, environment, cwd=tmp_path)
            output = running.enter_context(process).output()
            assert example.shows(output), output
    assert re.search(r'"label": "(polygon|star)-\d"', output)
