"""The manual's examples run."""

import re

import pytest

from ptxgen.spec import Spec, load_spec
from tests.support import ROOT, write_spec

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, containing=""):
    found = [(page, block) for page in PAGES for block in re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())]
    return [pytest.param(block, id=page.stem) for page, block in found if containing in block]


@pytest.mark.parametrize("block", blocks("python", "assert"))
def test_python_examples(block):
    exec(block, {})


@pytest.mark.parametrize("block", blocks("yaml", "op: "))
def test_spec_examples(tmp_path, block):
    spec = load_spec(write_spec(tmp_path, block), check=Spec.choose)
    assert spec.search_space(spec.shapes[0], spec.choose().target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
