"""Walks through protos, and copies of parts of graphs."""

import onnx
from harness import parse

from surgery.files import load
from surgery.graph import copy_part, functions_called, protos, stand_in

BRANCHING = """g (float[N] x, bool c) => (float[N] y) {
  a = Abs(x)
  y = If(c) <then_branch = t () => (float[N] p) { p = Add(a, a) }, else_branch = e () => (float[N] x) {}>
}"""


def test_a_proto_is_walked_from_the_outside_in():
    model = parse(BRANCHING)
    assert [graph.name for graph in protos.all_of(onnx.GraphProto, model)] == ["g", "t", "e"]
    assert [node.op_type for node in protos.all_of(onnx.NodeProto, model)] == ["Abs", "If", "Add"]


def test_a_node_reads_what_its_subgraphs_read_and_return():
    assert list(protos.sources_of(parse(BRANCHING).graph.node[1])) == ["c", "p", "a", "a", "x"]


def test_a_part_reads_the_stand_in_of_a_value_that_it_also_computes():
    text = "g (float[4] x) => (float[2] y) { a, b = Split <num_outputs = 2> (x)  y = Add(a, b) }"
    graph = load(parse(text)).model.graph
    inputs = {value: stand_in(value) for value in (graph.inputs[0], graph[0].outputs[1])}
    part = copy_part(graph, inputs, {}, graph.outputs, {})
    assert part[1].inputs == (part[0].outputs[0], part.inputs[1])
    assert list(graph.inputs[0].consumers()) == [graph[0]]


def test_called_functions_are_found_through_other_calls():
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    bodies = {"inner": "Abs", "unused": "Neg", "outer": "local.inner"}
    functions = "".join(f"{header} {name} (a) => (b) {{ b = {call}(a) }}" for name, call in bodies.items())
    model = load(parse("g (float[N] x) => (float[N] y) { y = local.outer(x) }" + functions)).model
    assert [function.name for function in functions_called(model, model.graph)] == ["inner", "outer"]
