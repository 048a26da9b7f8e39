import onnx
import pytest
from harness import assert_same_outputs, assert_sound, engine_for, operators, parse
from paths import ROOT

import surgery
from surgery.engine import select
from surgery.files import load
from surgery.rulekit import EXACT, GRAPH, WARNING, Refusal, require, rule
from surgery.runtime import Runner

RELU = "g (float[N] x) => (float[N] y) { a = Identity(x)  [act] b = Relu(a)  y = Neg(b) }"
EXPORTS = sorted(ROOT.glob("fixtures/exports/*.onnx"))


def fix(text, *rules, **options):
    return surgery.fix(parse(text), rules=rules, verify=False, **options)


def message_of(result, rule_id):
    (finding,) = [finding for finding in result.findings if finding.rule == rule_id]
    return finding.message


def canonical(document):
    model = document.export()
    model.graph.initializer.sort(key=lambda tensor: tensor.name)
    model.graph.value_info.sort(key=lambda value: value.name)
    return model


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_every_state_can_be_reached_again_in_either_direction(path):
    document = load(path)
    with Runner() as runner:
        engine = engine_for(document, select(), runner)
        original = canonical(document)
        for _ in engine.run():
            pass
    final, count = canonical(document), len(engine.trace.steps)
    engine.trace.go_to(count // 2)
    middle = canonical(document)
    onnx.checker.check_model(middle)
    for position, wanted in ((0, original), (count // 2, middle), (count, final)):
        engine.trace.go_to(position)
        assert canonical(document) == wanted
    assert [step.number for step in engine.trace.steps] == list(range(1, count + 1))


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_real_exports_pass_and_settle(path):
    result = surgery.fix(path)
    assert (result.verdict, result.dropped) == ("passed", [])
    assert surgery.fix(result.model, verify=False).steps == []


def test_a_rule_that_matches_its_own_output_is_stopped():
    @rule("again", root="Relu", effect=EXACT)
    def again(node, op):
        """Never settles."""
        return op.Relu(node.inputs[0])

    result = fix(RELU, again)
    assert "never settles" in message_of(result, "again")
    assert [step.rule for step in result.steps] == ["identity"]


def test_a_rule_that_multiplies_is_stopped():
    @rule("doubles", root="Relu", effect=EXACT)
    def doubles(node, op):
        """Never settles."""
        return op.Relu(op.Relu(node.inputs[0]))

    assert operators(fix(RELU, doubles).model) == ["Relu", "Neg"]


def test_of_two_rules_that_undo_each_other_the_users_is_stopped():
    @rule("splits", root="Transpose", effect=EXACT)
    def splits(node, op):
        """Fights transpose-chain."""
        require(list(op.attr(node, "perm")) == [1, 2, 0], "another order")
        return op.Transpose(op.Transpose(node.inputs[0], perm=[1, 0, 2]), perm=[0, 2, 1])

    result = fix("g (float[A,B,C] x) => (float[B,C,A] y) { y = Transpose <perm = [1, 2, 0]> (x) }", splits)
    assert "transpose-chain keep undoing" in message_of(result, "splits")
    assert result.steps == []


def test_a_rule_that_raises_leaves_the_graph_whole():
    @rule("buggy", root="Relu", effect=EXACT)
    def buggy(node, op):
        """Raises after drafting."""
        return op.Abs(node.inputs[0]), 1 / 0

    result = fix(RELU, buggy)
    assert "ZeroDivisionError" in message_of(result, "buggy")
    assert operators(result.model) == ["Relu", "Neg"]


def test_a_replacement_that_would_make_a_cycle_is_refused():
    @rule("cyclic", root="Relu", effect=EXACT)
    def cyclic(node, op):
        """Reads from its own reader."""
        return op.Abs(node.outputs[0].consumers()[0].outputs[0])

    result = fix(RELU, cyclic, skip="all")
    assert result.steps == []
    assert onnx.printer.to_text(result.model) == onnx.printer.to_text(parse(RELU))


def test_refusals_are_recorded_with_their_reason():
    with Runner() as runner:
        engine = engine_for(load(parse(RELU)), select(), runner)
        list(engine.run())
    reasons = {node.name: refused.reason for node, refused in engine.trace.refusals["constant-subgraph"].items()}
    assert reasons["act"] == "it depends on an input, a trained weight or chance"
    assert (engine.trace.tallies["identity"].tries, engine.trace.tallies["identity"].hits) == (1, 1)


def test_a_fault_without_a_repair_is_a_finding():
    @rule("stuck", root="Relu", effect=EXACT, severity=WARNING)
    def stuck(node, op):
        """Has no route."""
        op.found("Relu is unwanted.")
        raise Refusal("nothing can replace it")

    assert message_of(fix(RELU, stuck), "stuck") == "Relu is unwanted. Not repaired: nothing can replace it."


def test_a_replacement_takes_over_names_and_metadata():
    @rule("as-max", root="Relu", effect=EXACT)
    def as_max(node, op):
        """Relu is a maximum."""
        return op.Max(node.inputs[0], 0)

    model = parse(RELU)
    model.graph.node[1].doc_string = "note"
    model.graph.node[1].metadata_props.add(key="source", value="net.py:3")
    node = assert_sound(model, rules=[as_max]).model.graph.node[0]
    assert (node.op_type, node.name, node.doc_string, list(node.output)) == ("Max", "act", "note", ["b"])
    assert {entry.key: entry.value for entry in node.metadata_props} == {"source": "net.py:3", "surgery.rule": "as-max"}


def test_constants_are_folded_in_ir_version_3():
    model = parse("""
        <ir_version: 3, opset_import: ["": 8]>
        g (float[2] x, float[2] w) => (float[2] y) <float[2] w = ?> { v = Sqrt(w)  y = Mul(x, v) }""")
    fixed = surgery.fix(model).model
    onnx.checker.check_model(fixed)
    assert operators(fixed) == ["Mul"]


BIASED = """
g (float[N,2] x) => (float[N,2] y) <float[2,2] w = ?, float[2] q_bias = {0, 0}, float[2] unused = ?> {
  v_bias = Identity(q_bias)
  m = MatMul(x, w)  a = Add(m, q_bias)  r = Relu(a)  y = Add(r, v_bias)
}"""


def test_folded_parameters_are_named():
    assert fix(BIASED).folded_parameters == ["q_bias", "unused", "v_bias"]


def test_trained_weights_and_their_aliases_stay():
    result = fix(BIASED, train=["*_bias", "unused"])
    assert result.folded_parameters == []
    assert operators(result.model) == ["Identity", "MatMul", "Add", "Relu", "Add"]
    assert_same_outputs(parse(BIASED), result.model)


def test_a_glob_that_matches_nothing_is_an_error():
    with pytest.raises(surgery.UsageError, match="matches no weight"):
        fix(BIASED, train="decoder.*")


def test_values_that_training_info_names_stay():
    model = parse(BIASED)
    info = model.training_info.add()
    info.algorithm.CopyFrom(onnx.parser.parse_graph("step () => (float[2] next) { next = Add(q_bias, a) }"))
    info.update_binding.add(key="q_bias", value="next")
    fixed = surgery.fix(model, verify=False).model
    assert fixed.training_info == model.training_info
    assert {"q_bias", "a"} <= {name for node in fixed.graph.node for name in (*node.input, *node.output)}


@pytest.mark.parametrize(
    ("rules", "skip", "chosen"),
    [
        ((), ("clean",), False),
        (("identity",), ("clean",), True),
        (("clean",), ("all",), True),
        (("clean",), ("identity",), False),
    ],
)
def test_the_narrower_choice_wins(rules, skip, chosen):
    assert ("identity" in [each.id for each in select(rules, skip)]) == chosen


def test_a_long_chain_needs_no_recursion():
    body = " ".join(f"v{i + 1} = {'Identity' if i % 2 else 'Neg'}(v{i})" for i in range(5000))
    assert len(fix(f"g (float[N] v0) => (float[N] v5000) {{ {body} }}").model.graph.node) == 2500


SHADOWED = {
    "input": """g (float[2] x) => (float[2] y) <int64 n = {2}, bool t = {1}> {
      a = Identity(x)
      y = Loop(n, t, a) <body = b (int64 i, bool c, float[2] x) => (bool d, float[2] o) {
        d = Identity(c)  o = Add(x, a)
      }>
    }""",
    "later constant": """g (float[2] x, bool c) => (float[2] y, float[2] z) <float[2] k = {1, 2}> {
      z = If(c) <then_branch = t () => (float[2] o) { w = Abs(x)  o = Add(w, w) },
                 else_branch = e () => (float[2] o) { o = Abs(x) }>
      w = Neg(k)  y = Add(x, w)
    }""",
}


@pytest.mark.parametrize("skip", [(), ("structure",)])
@pytest.mark.parametrize("text", SHADOWED.values(), ids=SHADOWED)
def test_a_name_in_a_body_never_captures_an_outer_value(text, skip):
    assert_same_outputs(parse(text), fix(text, skip=skip).model)


def test_a_screen_may_ask_another():
    def inner(node, op):
        return True

    @rule("asks-first", root="Relu", effect=EXACT, screen=lambda node, op: not op.passes(inner, node))
    def asks_first(node, op):
        """Never offered a node."""
        raise AssertionError

    @rule("relu-as-max", root="Relu", effect=EXACT, screen=inner)
    def relu_as_max(node, op):
        """The same."""
        return op.Max(node.inputs[0], 0)

    result = fix(RELU, asks_first, relu_as_max)
    assert "Max" in operators(result.model) and "asks-first" not in {each.rule for each in result.findings}


def test_a_fault_is_forgotten_once_the_node_fails_the_rules_screen():
    def reads_copy(node, op):
        return op.producer(node.inputs[0], "Identity")

    @rule("reads-copy", root="Relu", effect=EXACT, severity=WARNING, screen=reads_copy)
    def complain(node, op):
        """It reads a copy."""
        reads_copy(node, op)
        op.found("It reads a copy.")
        raise Refusal("that is for another rule")

    assert message_of(fix(RELU, complain, skip=["clean"]), "reads-copy").startswith("It reads a copy.")
    assert "reads-copy" not in {each.rule for each in fix(RELU, complain).findings}


def test_a_screen_is_asked_again_once_a_further_output_is_read():
    @rule("reads-indices", root="TopK", effect=EXACT, screen=lambda node, op: bool(node.outputs[1].uses()))
    def complain(node, op):
        """Its indices are read."""
        op.found("Its indices are read.")
        raise Refusal("that is for another rule")

    text = """g (float[4] x) => (float[2] y, int64[2] z) <int64[1] k = {2}> {
        [first] y, unread = TopK(x, k)  [second] values, indices = TopK(x, k)  z = Neg(indices) }"""
    assert [each.node for each in fix(text, complain).findings if each.rule == "reads-indices"] == ["first"]


def test_all_copies_of_a_constant_go_in_one_step():
    text = """g (int64[2] x) => (int64[2] y) {
        a = Constant<value_ints=[2, 3]>()  b = Constant<value_ints=[2, 3]>()  c = Constant<value_ints=[2, 3]>()
        p = Mod(x, a)  q = Div(p, b)  y = Max(q, c) }"""
    result = fix(text)
    assert [step.rule for step in result.steps] == ["duplicate-constant"]
    assert len({node.input[1] for node in result.model.graph.node if node.input}) == 1


def test_a_pass_gets_the_nodes_of_its_operators_in_order_and_as_they_are_now():
    seen = []

    @rule("lists", root=GRAPH, effect=EXACT)
    def lists(graph, op):
        """Only looks."""
        seen.append([node.op_type for node in op.nodes("Neg", "Identity", "Neg", "Abs")])
        yield from ()

    fix(RELU, lists)
    assert (seen[0], seen[-1]) == (["Identity", "Neg"], ["Neg"])
