"""After an edit, refreshed facts are those of a fresh analysis."""

import random
import re

import onnx_ir as ir
import pytest
from claims import parse
from paths import ROOT

from surgery.facts import Facts

NESTED = """
    g (float[a,b] x, bool c, int64 n) => (y) {
        found = NonZero(x)
        outer = Neg(x)
        chosen = If<
            then_branch = t () => (t) { inner = Abs(outer) t = Relu(inner) },
            else_branch = e () => (e) { e = local.twice(outer) }
        >(c)
        looped = Loop<body = b (int64 i, bool go, v) => (next, w) {
            next = Identity(go)
            step = Neg(v)
            w = If<then_branch = p () => (p) { p = Abs(step) }, else_branch = q () => (q) { q = Abs(chosen) }>(go)
        }>(n, c, chosen)
        y = Shape(looped)
    }
    <domain: "local", opset_import: ["": 18]>
    twice (u) => (r) { half = Neg(u) r = Add(half, half) }
"""


def all_nodes(model):
    return [*model.graph.all_nodes(), *(node for function in model.functions.values() for node in function.all_nodes())]


def described(model, facts):
    """All facts, with opaque symbols numbered by first appearance."""
    found = [facts[value] for node in all_nodes(model) for value in node.outputs]
    text = "\n".join(f"{fact.dtype} {fact.shape} {fact.items} {fact.fixed}" for fact in found)
    numbers = {}
    return re.sub(r"\?\d+", lambda match: f"?{numbers.setdefault(match[0], len(numbers))}", text).splitlines()


def replace(facts, old, new):
    users = [use.node for use in old.outputs[0].uses()]
    graph = old.graph
    graph.insert_after(old, new)
    old.outputs[0].replace_all_uses_with(new.outputs[0], replace_graph_outputs=True)
    graph.remove(old, safe=True)
    facts.forget([old])
    owner = facts.owner(graph)
    return facts.refresh([new, *users, *([owner] if owner and new.outputs[0].is_graph_output() else [])])


def producer(model, name):
    return next(node for node in all_nodes(model) if node.outputs[0].name == name)


@pytest.mark.parametrize("name", ["outer", "inner", "t", "e", "step", "p", "half"])
def test_an_edit_in_any_scope_and_its_reversal(name):
    model = ir.from_proto(parse(NESTED))
    facts, old = Facts(model), producer(model, name)
    before, restored = described(model, facts), ir.node(old.op_type, old.inputs, domain=old.domain)
    new = ir.node("Transpose", old.inputs)
    assert model.graph[-1] in replace(facts, old, new)
    assert described(model, facts) == described(model, Facts(model)) != before
    replace(facts, new, restored)
    if name in ("step", "p"):  # A loop's carried sizes stay as wide as they were until the loop is refreshed.
        facts.refresh([producer(model, "looped")])
    assert described(model, facts) == before


def test_nothing_follows_when_nothing_changes():
    model = ir.from_proto(parse(NESTED))
    facts = Facts(model)
    found = facts[model.graph[0].outputs[0]]
    assert facts.refresh(all_nodes(model)) == []
    assert facts[model.graph[0].outputs[0]] == found


def test_a_new_node_with_new_branches_and_a_new_initializer():
    model = ir.from_proto(parse(NESTED))
    facts, old = Facts(model), producer(model, "outer")
    weight = ir.val("weight", const_value=ir.tensor([[1.0, 2.0]], ir.DataType.FLOAT))
    model.graph.register_initializer(weight)
    nodes = {name: ir.node("Add", [old.inputs[0], weight]) for name in ("then_branch", "else_branch")}
    branches = {name: ir.Graph([], node.outputs, nodes=[node]) for name, node in nodes.items()}
    new = ir.node("If", [model.graph.inputs[1]], branches)
    replace(facts, old, new)
    assert str(facts[model.graph.outputs[0]].items) == "(x[0], 2)"
    assert facts.owner(branches["else_branch"]) is new


def test_an_edit_that_closes_a_cycle_ends():
    model = ir.from_proto(parse("g (float[a] x) => (y) { t = Concat<axis=0>(x, x) y = Neg(t) }"))
    facts = Facts(model)
    model.graph[0].replace_input_with(0, model.graph.outputs[0])
    facts.refresh([model.graph[0]])
    assert facts[model.graph.outputs[0]].shape is None


def test_random_edits_of_a_real_export():
    model = ir.load(ROOT / "fixtures" / "exports" / "gpt2_sdpa_op14.onnx")
    facts, rng = Facts(model), random.Random(0)
    for _ in range(12):
        old = rng.choice([node for node in model.graph if node.op_type in ("Cast", "Reshape", "Slice", "Transpose")])
        replace(facts, old, ir.node("Identity", old.inputs[:1]))
        assert described(model, facts) == described(model, Facts(model))


def test_symbols_do_not_depend_on_what_ran_before():
    def shapes():
        model = ir.from_proto(parse(NESTED))
        return str(Facts(model)[model.graph[0].outputs[0]].shape)

    assert shapes() == shapes() == "(2, ?2)"
