import numpy as np
import onnx
import onnxruntime
from harness import parse

from surgery.engine import cut
from surgery.facts import Facts
from surgery.files import load
from surgery.graph import defined_in


def part_of(model, inputs, outputs):
    document = load(parse(model) if isinstance(model, str) else model)
    before = document.export()
    values = {value.name: value for value in defined_in(document.model.graph)}
    part = cut(document.model, Facts(document.model), [values[n] for n in inputs], [values[n] for n in outputs])
    proto = document.with_model(part).export()
    onnx.checker.check_model(proto, full_check=True)
    assert document.export() == before
    return proto


def run(proto, **feeds):
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)


def declarations(values):
    return [onnx.helper.printable_value_info(value) for value in values]


def test_new_ends_are_declared_with_the_names_of_the_sizes():
    part = part_of(
        """g (float[N, 2] x, float[M] z, float[1] unread) => (float[N, 2] y) <float[1] w = {2}, float[1] v = {3}>
        { a = Mul(x, v)  b = Mul(a, w)  c = Concat<axis=0>(z, z)  y = Neg(b) }""",
        ["a"],
        ["b", "c"],
    )
    assert declarations(part.graph.input) == ["%a[FLOAT, Nx2]", "%z[FLOAT, M]"]
    assert declarations(part.graph.output) == ["%b[FLOAT, Nx2]", "%c[FLOAT, ?]"]
    assert [tensor.name for tensor in part.graph.initializer] == ["w"]


def test_a_node_that_makes_an_input_stays_for_its_other_outputs():
    text = "g (float[2] x) => (float[1] y) { a, b = Split<num_outputs=2>(x)  y = Sub(a, b) }"
    part = part_of('<ir_version: 8, opset_import: ["": 18]>' + text, ["a"], ["y"])
    assert run(part, a=np.float32([10]), x=np.float32([1, 2]))[0] == 8


def test_bodies_keep_what_they_read_and_the_functions_that_they_call():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 18, "f": 1]>
        g (float[1] x, bool c) => (float[1] y) {
            a = f.Gone(x)  b = Neg(a)
            y = If(c) <then_branch = t () => (float[1] p) { p = f.Outer(b) },
                       else_branch = e () => (float[1] q) { q = Identity(a) }> }
        <domain: "f", opset_import: ["": 18]> Gone (i) => (o) { o = Relu(i) }
        <domain: "f", opset_import: ["": 18]> Inner (i) => (o) { o = Add(i, i) }
        <domain: "f", opset_import: ["f": 1]> Outer (i) => (o) { o = f.Inner(i) }"""
    )
    part = part_of(model, ["a"], ["y"])
    assert [function.name for function in part.functions] == ["Inner", "Outer"]
    assert run(part, a=np.float32([3]), c=np.array(True))[0] == -6
