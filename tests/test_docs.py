import re
import runpy
import shutil

import pytest
from paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_rule_reference_is_current():
    reference = runpy.run_path(ROOT / "docs" / "make_rule_reference.py")["reference"]
    assert (ROOT / "docs" / "reference" / "rules.md").read_text(encoding="utf-8") == reference()


@pytest.mark.parametrize(
    "page",
    [
        "reference/commands.md",
        "guide/edit.md",
        "reference/folders.md",
        "guide/own-rules.md",
        "guide/training.md",
        "guide/debugging.md",
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {"__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
