"""The shared walks and the sort."""

import itertools

import pytest
from harness import parse

from surgery.errors import Refusal
from surgery.files import load
from surgery.graph import (
    ancestors,
    dependency_order,
    downstream,
    graphs_of,
    in_order,
    label_of,
    nested,
    nodes_of,
    reachable,
    sources_of,
    upstream,
)

MODEL = """g (float[2] x, bool c) => (float[2] y) {
    y = Add(i, b)  a = Relu(x)  b = Neg(a)  unused = Abs(x)
    i = If (c) <then_branch = yes () => (float[2] u) { t = Exp(a)  u = Mul(t, t) },
                else_branch = no () => (float[2] e) { e = local.F(x) }>
}
<domain: "local", opset_import: ["": 21]> F (p) => (q) { q = Sin(p) }"""


def loaded(text=MODEL):
    model = load(parse(text)).model
    return model, {label_of(node): node.outputs[0] for node in nodes_of(model)}


def labels(nodes):
    return " ".join(map(label_of, nodes))


def test_walks_enter_subgraphs_and_functions():
    model, values = loaded()
    assert labels(nested(model.graph)) == "y a b unused i t u e"
    assert labels(nodes_of(model)) == "y a b unused i t u e q"
    assert labels(graphs_of(model)[2:]) == "yes no"
    assert labels(sources_of(values["i"].producer())) == "c a x"


def test_upstream_gives_the_nearest_first_and_stops_where_it_is_told():
    _, values = loaded()
    assert labels(upstream([None, values["y"]])) == "y i b a"
    assert labels(upstream([values["y"]], lambda node: node.op_type == "Add")) == "y i b"
    assert labels(upstream([values["u"]])) == "u t a"


def test_downstream_enters_a_subgraph_and_does_not_come_out():
    _, values = loaded()
    assert sorted(map(label_of, downstream([values["a"]]))) == ["b", "t", "u", "y"]
    assert sorted(map(label_of, downstream([values["a"]], lambda node: node.op_type != "Exp"))) == ["b", "t", "y"]


def test_reachable_is_lazy_and_survives_cycles():
    assert list(itertools.islice(reachable([1], lambda n: (2 * n, 2 * n + 1)), 5)) == [1, 2, 3, 4, 5]
    assert list(reachable([0, 0], lambda n: [(n + 1) % 3])) == [0, 1, 2]


def test_the_sort_counts_what_subgraphs_read_and_keeps_a_sorted_order():
    model, values = loaded()
    assert labels(in_order(model.graph)) == "a i b y unused"
    assert labels(in_order(graphs_of(model)[2])) == "t u"
    assert labels(ancestors([values["y"]])) == "a i b y"
    assert labels(ancestors([values["y"]], {values["a"], values["i"]})) == "b y"


def test_the_sort_does_not_recurse():
    assert list(dependency_order([50_000], lambda n: [n - 1] if n else [])) == list(range(50_001))


def test_a_cycle_is_refused_unless_it_is_allowed():
    model, values = loaded("g (float[2] x) => (float[2] y) { a = Relu(x)  y = Neg(a) }")
    values["a"].producer().replace_input_with(0, values["y"])
    assert labels(in_order(model.graph, allows_cycles=True)) == "y a"
    for sort in (lambda: in_order(model.graph), lambda: ancestors([values["y"]])):
        with pytest.raises(Refusal, match="cycle"):
            sort()
