import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from paths import ROOT

from surgery import rulekit
from surgery.cli import main

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples_in(page):
    """Sessions at the debugger's prompt need a terminal, so `debugging/test_terminal.py` runs those."""
    blocks = re.findall(r"```(python|console)\n(.*?)```", text_of(page), re.DOTALL)
    return [(language, block) for language, block in blocks if not re.search("^> ", block, re.MULTILINE)]


def steady(output):
    """Without what differs between machines, which is versions and fractions, and without a page's line breaks."""
    return " ".join(re.sub(r"\b\d+(\.\d+)+(e-\d+)?\b", "#", output).split())


def is_excerpt(shown, printed):
    parts = (re.escape(part.strip()) for part in steady(shown).split("..."))
    return re.fullmatch(".*".join(parts), steady(printed)) is not None


def test_an_excerpt_may_leave_out_only_what_it_marks():
    printed = "Nodes: 1 -> 4\nloss 0.25\nVerdict: passed\n"
    assert is_excerpt("...\nloss\n  0.26 ...", printed)
    assert not is_excerpt("Nodes: 1 -> 5\n...", printed)
    assert not is_excerpt("Nodes: 1 -> 4\nVerdict: passed", printed)


@pytest.mark.parametrize("page", [page for page in PAGES if examples_in(page)], ids=name_of)
def test_the_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    for language, block in examples_in(page):
        if language == "python":
            if name := re.match(r"# (\w+\.py)\n", block):
                Path(name[1]).write_text(block, encoding="utf-8")
            exec(block, {"__name__": "example"})
            continue
        for session in re.split(r"^\$ surgery ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = session.partition("\n")
            capsys.readouterr()
            main(shlex.split(command))
            out, err = capsys.readouterr()
            assert is_excerpt(shown, err + out), f"surgery {command} prints:\n{err}{out}"


@pytest.mark.parametrize("page", sorted({*DOCS.glob("guide/*.md")} - {*DOCS.glob("guide/[Rg]*")}), ids=name_of)
def test_each_page_of_the_guide_shows_a_command(page):
    assert "```console\n$ surgery " in text_of(page)


def test_the_rule_reference_is_current():
    reference = runpy.run_path(DOCS / "make_rule_reference.py")["reference"]
    assert text_of(DOCS / "reference" / "rules.md") == reference()


def test_every_public_name_of_the_rulekit_is_documented():
    def members(prefix, owner):
        return [prefix + name for name in dir(owner) if not name.startswith("_")]

    traits = [name for name in members("", rulekit.traits) if name.isupper()]
    names = [*rulekit.__all__, *members("op.", rulekit.Builder), *members("p.", rulekit.Terms), *traits]
    code = " ".join(re.findall(r"`([^`\n]+)`", text_of(DOCS / "reference" / "rulekit.md")))
    assert [name for name in names if not re.search(rf"(?<![\w.]){re.escape(name)}\b", code)] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", text_of(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    broken = [(path, at) for path, at in links_of(page) if not path.exists() or (at and at not in anchors_of(path))]
    assert broken == []


@pytest.mark.parametrize("part", ["guide", "reference", "internals"])
def test_each_part_lists_its_pages(part):
    index = DOCS / part / "README.md"
    assert {*index.parent.glob("*.md")} - {index, *(path for path, _ in links_of(index))} == set()


def test_the_paths_that_pages_name_exist():
    quoted = r"\b((?:surgery|rules|tests|benchmarks|fixtures)/[\w/.]+(?:\.py|/))(?=[` ])"
    assert [path for page in PAGES for path in re.findall(quoted, text_of(page)) if not (ROOT / path).exists()] == []
