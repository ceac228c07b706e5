"""Every command of docs/production.md, in order, with a tiny backbone in place of DINOv2."""

import re
import sys
from contextlib import ExitStack

from cluster.local.services import free_port, service
from tests.support import ROOT

BLOCKS = re.compile(r"```(sh|python)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
DONE = "the block has ended"


def pattern_of(shown):
    """A tiny backbone gives other figures and labels, but the same words."""
    pieces = re.split(r"…|(?:polygon|star)-\d|[\d.]*\d|\s+", shown)
    return ".*?".join(re.escape(piece) for piece in pieces if piece)


def test_the_page_runs_and_prints_what_it_shows(world, tmp_path):
    page = (ROOT / "docs/production.md").read_text().replace("5001", str(free_port()))
    page = page.replace("facebook/dinov2-small", str(world / "tiny.safetensors"))
    blocks = BLOCKS.findall(page.replace("image_size=112", "image_size=32"))
    assert len(blocks) == 9
    with ExitStack() as running:
        for language, code, shown in blocks:
            if language == "sh":
                command = ["bash", "-eo", "pipefail", "-c", f"{code}\necho {DONE}"]
            else:
                command = [sys.executable, "-c", f"{code}\nprint('{DONE}')"]
            ready = "Uvicorn running" if "models serve" in code else DONE
            process = service(command, ready, {"no_proxy": "127.0.0.1"}, cwd=tmp_path)
            output = running.enter_context(process).output()
            assert re.search(pattern_of(shown), output, re.DOTALL), output
    assert re.search(r'"label": "(polygon|star)-\d"', output)
    assert (tmp_path / "shapes-score.html").exists()
