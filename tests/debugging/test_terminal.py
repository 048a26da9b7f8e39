"""The prompt as a person meets it."""

import re
import runpy
import shlex
from pathlib import Path

import onnx
import pexpect
from harness import parse
from paths import ROOT
from terminals import Session


def test_completion_history_colours_and_errors(tmp_path):
    model = parse("g (float[N] x) => (float[N] y) { [copy] a = Identity(x)  [act] y = Relu(a) }")
    model.graph.node[1].name = "/net/[red]act\x1b[2J"
    model.graph.node[0].name = "/net/block/copy"
    onnx.save(model, tmp_path / "m.onnx")
    with Session(["debug", str(tmp_path / "m.onnx")], tmp_path) as session:
        session.type("sho\t", "show")
        session.type(" copy\t", "show /net/block/copy")
        assert any(line.endswith("to Relu /net/[red]act\\x1b[2J") for line in session.enter())
        session.type("why no-op-ca\t", "why no-op-cast")
        session.type("\x03", "0/1>")
        assert "no command 'stpe'" in session.run("stpe")[0]
        session.run("step")
        assert (session.colour_of("- a = Identity(x)"), session.colour_of("+ y = Relu(x)")) == ("red", "green")
        session.child.sendeof()
        session.child.expect(pexpect.EOF)
        assert session.child.wait() == 0
    with Session(["debug", str(tmp_path / "m.onnx")], tmp_path) as session:
        session.type("\x1b[A", "0/1> step")


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def fits(quoted, line):
    """Step counts change with the built-in rules."""
    pattern = re.sub(r"after\\ step\\ \d+", r"after\\ step\\ \\d+", re.escape(quoted)).replace(r"\.\.\.", ".*")
    return re.fullmatch(pattern, line)


def test_the_walk_through_of_writing_rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fixtures").symlink_to(ROOT / "fixtures")
    rules, session, printed = Path("mine.py"), None, []
    for language, block in blocks("guide/writing-rules.md"):
        if language == "python":
            Path(block.partition("\n")[0].removeprefix("# ")).write_text(block)
        elif language == "diff":
            old, new = (line[1:] for line in block.splitlines())
            assert old in rules.read_text()
            rules.write_text(rules.read_text().replace(old, new))
        for line in block.splitlines() if language == "console" else ():
            if line.startswith("$ "):
                session = Session(shlex.split(line)[2:], tmp_path, columns=400)
            elif line.startswith("> "):
                printed = session.run(line[2:])
            else:
                assert any(fits(line, each) for each in printed), "\n".join([line, "is not in", *printed])
    session.child.close(force=True)
    tests = [test for name, test in runpy.run_path("test_mine.py").items() if name.startswith("test_")]
    assert len(tests) == 2
    for test in tests:
        test()
