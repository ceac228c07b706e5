import re
import runpy

import pytest

from tests.docs.pages import PAGES
from tests.support import ROOT

_LINK = re.compile(r'\]\(([^)\s]+)\)|src="([^"]+)"')


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    for found in _LINK.finditer(prose(page)):
        path, _, anchor = (found[1] or found[2]).partition("#")
        if "://" not in path:
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    assert script["PAGE"].read_text() == script["reference"](), "Run python docs/make_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    for target, anchor in links(page):
        assert target.exists(), target
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_the_readme_lists_every_page_and_every_picture_is_used():
    assert {target for target, _ in links(PAGES[0])} >= {page.resolve() for page in PAGES[1:]}
    used = {target for page in PAGES for target, _ in links(page)}
    assert used >= {picture.resolve() for picture in (ROOT / "docs/images").iterdir()}


def test_nothing_says_to_install_a_name_that_is_not_ours():
    files = [*PAGES, ROOT / "CHANGELOG.md", *(ROOT / "reap_ray").rglob("*.py")]
    advice = re.compile(r"pip3? install\s+(?:-\S+\s+)*['\"]?reap[-_]ray")
    assert not [file for file in files if advice.search(file.read_text())]
