import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from harness import operators

import surgery
from surgery.files.tensors import FileTensor
from surgery.rulekit import CORRECTIVE, adopt
from surgery.testing import assert_fires, assert_refuses, parse

CHAIN = "g (float[N] x) => (float[N] y) { [one] a = Neg(x)  [act] b = Relu(a)  [two] c = Exp(b)  [end] y = Neg(c) }"
BRANCHES = """g (float[N] x, bool c) => (float[N] y) <float k = {2}> { r = Relu(x)
    y = If(c) <then_branch = t () => (float[N] a) { [inner] m = Mul(r, k)  a = INNER(m) },
               else_branch = e () => (float[N] b) { b = Add(r, k) }> }"""


def as_max(graph):
    for each in (graph, *graph.subgraphs(recursive=True)):
        for node in each.nodes:
            if node.op == "Relu":
                node.op = "Max"
                node.inputs.append(gs.Constant(f"{node.outputs[0].name}_zero", np.zeros((), np.float32)))


def fold(graph):
    return graph.fold_constants().cleanup().toposort()


def changes(result):
    (step,) = result.steps
    return [node.op_type for node in step._edit.removed], [node.op_type for node in step._edit.added]


def test_only_the_nodes_that_differ_are_in_the_step_and_metadata_stays():
    model = parse(
        CHAIN.replace("Exp", "local.f") + '<domain: "local", opset_import: ["": 21]> f (a) => (b) { b = Exp(a) }'
    )
    model.metadata_props.add(key="author", value="me")
    for node in model.graph.node:
        node.metadata_props.add(key="source", value=node.name)
    result = assert_fires(as_max, model, leaves=["Neg", "Max", "f", "Neg", "Exp"])
    assert (changes(result), result.steps[0].rule, result.steps[0].node) == ((["Relu"], ["Max"]), "as_max", "act")
    for before, after in zip(model.graph.node, result.model.graph.node, strict=True):
        assert (after.name, after.output) == (before.name, before.output)
        assert before.metadata_props[0] in after.metadata_props
    assert result.model.metadata_props == model.metadata_props
    assert onnx.printer.to_text(result.model.functions[0]) == onnx.printer.to_text(model.functions[0])


@pytest.mark.parametrize(("inner", "changed"), [("Neg", ["Relu"]), ("Relu", ["If", "Relu"])])
def test_a_node_with_bodies_changes_only_if_they_do(inner, changed):
    result = assert_fires(as_max, BRANCHES.replace("INNER", inner))
    assert sorted(changes(result)[0]) == changed
    assert [tensor.name for tensor in result.model.graph.initializer].count("k") == 1
    assert "k" not in {each.name for body in result.model.graph.node[-1].attribute for each in body.g.initializer}


def test_a_graph_that_is_out_of_order():
    model = parse(BRANCHES.replace("INNER", "Neg"))
    model.graph.node.reverse()
    assert_fires(as_max, model)


def test_a_function_that_never_settles_runs_once():
    def negate_twice(graph):
        node, before, between = graph.nodes[1], gs.Variable("before"), gs.Variable("between")
        after, node.outputs = node.outputs[0], [before]
        graph.nodes += [gs.Node("Neg", inputs=[before], outputs=[between]), gs.Node("Neg", "", {}, [between], [after])]

    result = surgery.fix(parse(CHAIN), rules=[negate_twice], skip="clean")
    assert (len(result.steps), result.verdict) == (1, "passed")
    assert operators(result.model) == ["Neg", "Relu", "Neg", "Neg", "Exp", "Neg"]


def test_a_wrong_function_is_dropped_and_a_right_one_kept():
    def wrong(graph):
        graph.nodes[2].op = "Abs"

    result = surgery.fix(parse(CHAIN), rules=[wrong, as_max])
    assert (result.dropped, result.verdict) == (["wrong"], "passed")
    assert operators(result.model) == ["Neg", "Max", "Exp", "Neg"]


def test_new_names_alone_are_no_change():
    def rename(graph):
        graph.nodes[0].outputs[0].name = "nicer"

    assert_refuses(rename, CHAIN, "changes nothing")


def test_folding_takes_constants_but_not_what_can_be_overridden_or_is_trained():
    model = """g (float[600] x, float o) => (float[600] y) <float[600] k = ?, float o = {1}, float w = {2}>
        { a = Neg(k)  b = Neg(o)  c = Neg(w)  y = Sum(x, a, b, c) }"""
    assert_fires(fold, model, train="w", leaves=["Neg", "Neg", "Sum"])


def test_a_weight_is_read_only_if_the_function_asks(tmp_path, monkeypatch):
    model = "g (float[2000] x) => (float[2000] y) <float[2000] u = ?, float[2000] v = ?> { y = Sum(x, u, v) }"
    model = parse(model)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, tmp_path / "m.onnx")
    read, tobytes = [], FileTensor.tobytes
    monkeypatch.setattr(FileTensor, "tobytes", lambda self: read.append(self.name) or tobytes(self))

    @adopt(id="double-v", effect=CORRECTIVE)
    def double(graph):
        graph.tensors()["v"].values *= 2

    result = surgery.fix(tmp_path / "m.onnx", rules=[double], skip="all", verify=False)
    assert (read, changes(result)) == (["v"], ([], []))
    u, v = map(onnx.numpy_helper.to_array, model.graph.initializer)
    np.testing.assert_array_equal([*map(onnx.numpy_helper.to_array, result.model.graph.initializer)], [u, 2 * v])


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda graph: graph.outputs.append(graph.nodes[0].outputs[0]), "changes the outputs"),
        (lambda graph: setattr(graph.inputs[0], "shape", [4]), "changes the inputs"),
        (lambda graph: setattr(graph, "opset", 13), "changes the opset"),
        (lambda graph: graph.nodes[1].outputs.clear(), "'b'"),
        (lambda graph: graph.nodes[0].inputs.append(graph.nodes[1].outputs[0]), "cycle"),
    ],
)
def test_what_a_rule_may_not_do_is_a_warning(edit, reason):
    result = surgery.fix(parse(CHAIN), rules=[edit], skip="all", verify=False)
    assert (result.steps, result.findings[0].severity) == ([], "warning")
    assert reason in result.findings[0].message
