"""The examples in the README and the docs. They are slow, so they run only when named."""

import re
from pathlib import Path

import pytest

import jaxmle as jm

ROOT = Path(__file__).parent.parent
BLOCKS = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [page for page, blocks in BLOCKS.items() if blocks])
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for number, block in enumerate(BLOCKS[page], 1):
        exec(compile(block, f"{page}, block {number}", "exec"), names)
    assert names["jm"] is jm


def test_the_reference_lists_every_public_name():
    members = [name for kind in (jm.Model, jm.Fit) for name in vars(kind) if name[0] != "_"]
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text()))
    assert {*jm.__all__, *members} - words <= {"tree_flatten", "tree_unflatten"}
