import io
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import operators, parse, run
from paths import ROOT

import surgery
from surgery.cli import main
from surgery.rulekit import EXACT, ROUNDING, require, rule

MODEL = """g (float[N,2] x) => (float[N,2] y) <float[2] w = {1, 2}, float[2] v = {3, 4}> {
    [copy] a = Identity(x)  [sum] c = Add(w, v)  [scale] b = Mul(a, c)  [act] r = Relu(b)  [again] d = Identity(r)
    [last] y = Neg(d) }"""
RULES = """
from surgery.rulekit import ROUNDING, require, rule

@rule("mine", root="Relu", effect=ROUNDING)
def mine(node, op):
    "Ours."
    require(op.rank(node.inputs[0]) == {rank}, "the rank is another")
    return op.{operator}
"""
X = np.float32([[1, -1], [-2, 2]])


@rule("relu-to-abs", root="Relu", effect=ROUNDING)
def relu_to_abs(node, op):
    """Wrong."""
    return op.Abs(node.inputs[0])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MODEL), "m.onnx")


@pytest.fixture
def debugger():
    with surgery.debug("m.onnx", samples={"x": X}) as opened:
        yield opened


def is_original(model):
    return onnx.printer.to_text(model) == onnx.printer.to_text(parse(MODEL))


def write_rules(rank=2, operator="Max(node.inputs[0], 0)"):
    Path("mine.py").write_text(RULES.format(rank=rank, operator=operator))


def test_it_takes_the_steps_of_fix_and_moves_both_ways(debugger):
    fixed = surgery.fix("m.onnx")
    assert (debugger.position, debugger.steps) == (0, fixed.steps)
    (view,) = debugger.step()
    assert list(map(str, view.before)) == ["a = Identity(x)", "b = Mul(a, c)"]
    assert list(map(str, view.after)) == ["b = Mul(x, c)"]
    assert debugger.resume() is None and debugger.model.graph == fixed.model.graph
    assert debugger.step() == [] and debugger.back(2) == view
    assert debugger.goto(0) is None and is_original(debugger.model)
    with pytest.raises(surgery.UsageError, match="no step 9"):
        debugger.goto(9)


@pytest.mark.parametrize(
    ("name", "stops"),
    [("identity", [1, 2]), ("fold", [3]), ("again", [2]), ("sc*", [1, 3]), ("c", [3]), ("cuda", None)],
)
def test_breakpoints(debugger, name, stops):
    if stops is None:
        with pytest.raises(surgery.UsageError, match="no rule or group"):
            debugger.break_at(name)
    else:
        assert [step.number for step in debugger.break_at(name)] == stops
        assert [view.step.number for view in iter(debugger.resume, None)] == stops


def test_skip_takes_back_one_step_or_a_rule(debugger):
    debugger.step()
    debugger.skip()
    assert debugger.position == 0 and [step.node for step in debugger.steps if step.rule == "identity"] == ["again"]
    assert "skipped" in debugger.why("identity", "copy")[0].words
    debugger.skip("identity")
    debugger.resume()
    assert operators(debugger.model).count("Identity") == 2
    with pytest.raises(surgery.UsageError, match="was skipped"):
        debugger.why("identity")


def test_why_gives_the_line_that_refused_and_the_nearest_miss_first():
    @rule("picky", root=["Identity", "Relu", "Neg"], effect=EXACT)
    def picky(node, op):
        """Never fires."""
        require(node.op_type != "Identity", "it is a copy")
        op.producer(node.inputs[0], "Mul")
        require(op.rank(node.inputs[0]) == 3, "it is no cube")

    with surgery.debug("m.onnx", rules=[picky]) as debugger:
        misses = debugger.why("picky")
        assert [(miss.node, miss.alike) for miss in misses] == [("act", []), ("last", []), ("copy", ["again"])]
        (line,) = debugger.why("picky", "r")[0].source
        assert (line.file, line.code) == (__file__, 'require(op.rank(node.inputs[0]) == 3, "it is no cube")')
        assert misses[1].source[0].code == 'op.producer(node.inputs[0], "Mul")'
        assert "the node is Mul" in debugger.why("picky", "scale")[0].words
        assert debugger.why("identity", "again")[0].words == "It fires at step 2."
        with pytest.raises(surgery.UsageError, match="Did you mean 'scale'"):
            debugger.why("picky", "scael")


def test_why_points_at_an_exception_and_at_a_node_that_went_first():
    @rule("late", root=["Identity", "Relu"], effect=EXACT, group="fold")
    def late(node, op):
        """Raises."""
        return node.inputs[3]

    with surgery.debug("m.onnx", rules=[late]) as debugger:
        (reason,) = debugger.why("late", "act")
        assert "IndexError" in reason.words and reason.source[0].code == "return node.inputs[3]"
        assert "Step 1 (identity) removed" in debugger.why("late", "copy")[0].words


def test_show_find_and_origin(debugger):
    assert [node.name for node in debugger.find("Identity")] == ["copy", "again"]
    assert [node.name for node in debugger.find("a?t")] == ["act"]
    debugger.resume()
    shown = debugger.show("scale")
    assert [(port.name, port.facts, port.role) for port in shown.inputs] == [
        ("x", "float[x[0], 2]", "input"),
        ("c", "float[2] = [4.0,6.0]", "stored"),
    ]
    assert [node.name for node in shown.outputs[0].neighbours] == ["act"]
    origin = debugger.origin("c")
    assert ([step.number for step in origin.steps], origin.originals) == ([3], ["sum"])
    assert [step.number for step in debugger.origin("scale").rewired_by] == [1, 3]
    with pytest.raises(surgery.UsageError, match=r"step 1 \(identity\) removed it"):
        debugger.show("copy")


def test_a_wrong_step_is_kept_shown_and_never_saved():
    with surgery.debug("m.onnx", rules=[relu_to_abs], samples={"x": X}) as debugger:
        assert debugger.verify().verdict == "passed"
        comparison, view = debugger.bisect()
        assert (comparison.verdict, view.step.rule, debugger.position) == ("failed", "relu-to-abs", view.step.number)
        first, here, _ = debugger.value("act")
        assert (first.value.tolist(), here.value.tolist()) == ([[4, 0], [0, 12]], [[4, 6], [8, 12]])
        assert here.remark.startswith("differs") and debugger.value("b")[1].remark == "equal"
        assert debugger.value("a")[-1].value is None
        with pytest.raises(surgery.RejectedError, match="relu-to-abs"):
            debugger.save("out.onnx")
        assert not Path("out.onnx").exists()
        debugger.skip()
        debugger.resume()
        assert debugger.save("out.onnx").verdict == "passed"
        with pytest.raises(surgery.UsageError, match="would overwrite"):
            debugger.save("m.onnx")
    assert run(onnx.load("out.onnx"), {"x": X})[0].tolist() == [[-4, 0], [0, -12]]


def test_a_state_before_a_repair_is_not_saved():
    with surgery.debug(
        parse("g (float[N] x) => (float[N] y) { y = Relu(x) }"), verify=False, forbid="Relu"
    ) as debugger:
        assert "later step" in debugger.findings()[0].message
        with pytest.raises(surgery.RejectedError):
            debugger.save("out.onnx")


def test_reload_keeps_the_place_and_survives_a_broken_file():
    write_rules(rank=3)
    with surgery.debug("m.onnx", rule_files="mine.py") as debugger:
        debugger.step(2)
        Path("mine.py").write_text("import nothing_like_it")
        with pytest.raises(surgery.UsageError, match=r"mine\.py, line 1"):
            debugger.reload()
        assert debugger.position == 2 and debugger.stats()["mine"].hits == 0
        write_rules()
        debugger.reload()
        assert debugger.position == 2 and debugger.stats()["mine"].hits == 1


def test_ctrl_c_in_a_command_leaves_the_debugger_usable(debugger, monkeypatch):
    def interrupt(model, *_):
        model.graph.remove(model.graph[-1])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("surgery.debugging.values.read", interrupt)
        debugger.value("b")
    assert is_original(debugger.model)


def test_an_extract_repeats_a_wrong_step(capsys):
    write_rules(operator="Abs(node.inputs[0])")
    with surgery.debug("m.onnx", rule_files=["mine.py"], samples={"x": X}) as debugger:
        made = debugger.extract(1, "case")
        with pytest.raises(surgery.UsageError, match="not empty"):
            debugger.extract(2, "case")
    assert operators(onnx.load(made.model)) == ["Relu"]
    assert {name: each.tolist() for name, each in np.load(made.samples[0]).items()} == {
        "b": [[4, -6], [-8, 12]],
        "r": [[4, 0], [0, 12]],
    }
    assert main([*made.command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["dropped"] == ["mine"]


def test_each_rules_extract_from_a_real_export_is_small_and_repeats_it(capsys):
    with surgery.debug(ROOT / "fixtures/exports/rnn.ts_dyn_b2s5.onnx") as debugger:
        whole = len(debugger.model.graph.node)
        for step in {step.rule: step for step in reversed(debugger.steps)}.values():
            made = debugger.extract(step.number, step.rule)
            assert made.nodes < whole / 2 and main([*made.command, "--json"]) == 0
            assert step.rule in json.loads(capsys.readouterr().out)["steps"]


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ("step; stats; findings; steps; break; help why", 0, "+ b = Mul(x, c)"),
        ("c; origin c; value b 2; find Relu; back; clear; save", 0, "Wrote out.onnx"),
        ("goto x; step", 2, "Step 1 identity"),
        ("show 'open", 2, "no closing quotation"),
        ("why identity copy extra", 2, "why RULE [NODE]"),
        ("quit; nonsense", 0, "quit"),
    ],
)
@pytest.mark.parametrize("is_piped", [False, True])
def test_scripts(script, status, words, is_piped, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(script.replace("; ", "\n")))
    assert main(["debug", "m.onnx", "-o", "out.onnx", *([] if is_piped else ["-c", script])]) == status
    assert words in "".join(capsys.readouterr())


def test_a_script_that_finds_a_wrong_step_fails(capsys):
    write_rules(operator="Abs(node.inputs[0])")
    assert main(["debug", "m.onnx", "--rules", "mine.py", "-c", "bisect"]) == 1
    assert "+ r = Abs(b)" in capsys.readouterr().out


BRANCHES = """g (float[N] x) => (float[N] y) {
    n = Size(x)  most = Constant<value_int=9000>()  long = Greater(n, most)
    y = If(long) <then_branch = a () => (float[N] o) { r = Relu(x)  o = Identity(r) },
                  else_branch = b () => (float[N] o) { r = Neg(x)  o = Sin(r) }> }"""


def test_nodes_with_one_name_are_told_apart():
    with surgery.debug(parse(BRANCHES), rules=[relu_to_abs]) as debugger:
        assert [each.fired for each in debugger.why("relu-to-abs", "r")] == [True, False]
        with pytest.raises(surgery.UsageError, match="r#1 to r#2"):
            debugger.show("r")
        assert debugger.show("r#2").node.operator == "Neg"
        debugger.step()
        debugger.skip()
        assert debugger.steps_of("user") == []
        debugger.reload()
        assert len(debugger.steps_of("user")) == 1


def test_why_quotes_the_file_as_it_was_run():
    write_rules(rank=3)
    with surgery.debug("m.onnx", rule_files="mine.py") as debugger:
        Path("mine.py").write_text("\n\nraise SystemExit(0)" + Path("mine.py").read_text())
        with pytest.raises(surgery.UsageError, match="SystemExit"):
            debugger.reload()
        assert "the rank is another" in debugger.why("mine")[0].source[0].code
        with pytest.raises(surgery.UsageError, match="would overwrite"):
            debugger.save("mine.py")


def test_a_custom_operator_is_saved_as_fix_saves_it():
    with surgery.debug(parse("g (float[N] x) => (float[N] y) { y = local.Ours(x) }")) as debugger:
        assert debugger.save("out.onnx").verdict == "unchecked"


@pytest.mark.parametrize("options", [{}, {"opset": 21, "forbid": "Where,Erf"}])
def test_screens_change_no_step(options):
    """The debugger does without them."""
    path = ROOT / "fixtures/exports/gpt2_sdpa_op14.onnx"
    with surgery.debug(path, **options) as debugger:
        assert debugger.steps == surgery.fix(path, verify=False, **options).steps != []
