"""Changes to what a model takes, stores and gives."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from harness import parse, run

import surgery
from surgery.autodiff.graph_builder import tensor
from surgery.engine import InterfaceBuilder, rebuilding
from surgery.files import load
from surgery.graph import defined_in
from surgery.rulekit import EXACT, Builder, rule

LINEAR = "g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}> { h = MatMul(x, w)  y = Neg(h) }"
BRANCHES = """g (bool c) => (float[2] y) { y = If(c) <
    then_branch = a () => (float[2] k) { k = Constant<value = float[2] {1, 2}>() },
    else_branch = b () => (float[2] n) { m = Constant<value = float[2] {3, 4}>()  n = Neg(m) }> }"""
X = np.float32([[1, -1], [2, 0], [0, 3]])
FLOAT = ir.DataType.FLOAT


def opened(text):
    document = load(parse(text))
    return document, {value.name: value for value in defined_in(document.model.graph)}


def checked(document):
    onnx.checker.check_model(model := document.export(), full_check=True)
    return model


def test_inputs_and_outputs_take_their_names_from_inner_values():
    document, values = opened(LINEAR)
    with rebuilding(document.model, "loss") as op:
        op.add_input(target := tensor("h", FLOAT, ["N", 2]))
        op.set_outputs({"y": op.Sub(values["y"], target), "hidden": values["h"]})
    difference, hidden = run(checked(document), {"x": X, "h": X})
    np.testing.assert_array_equal(hidden, X @ [[1, 2], [3, 4]])
    np.testing.assert_array_equal(difference, -hidden - X)


def test_an_initializer_becomes_an_input_and_an_initializer_again():
    document, values = opened(LINEAR)
    weight, held = values["w"], values["w"].const_value
    with rebuilding(document.model, "inputs") as op:
        op.add_input(weight)
    np.testing.assert_array_equal(run(checked(document), {"x": X, "w": np.eye(2, dtype=np.float32)})[0], -X)
    with rebuilding(document.model, "initializers") as op:
        op.add_initializer(weight, held)
        op.remove_input(weight)
    assert [value.name for value in checked(document).graph.input] == ["x"]
    np.testing.assert_array_equal(run(checked(document), {"x": X})[0], run(parse(LINEAR), {"x": X})[0])


def test_low_rank_adapters_can_be_added_and_trained():
    document, values = opened(LINEAR)
    down, up = ir.Value(name="w.lora_A"), ir.Value(name="w.lora_B")
    with rebuilding(document.model, "adapters") as op:
        op.add_initializer(down, ir.tensor(np.float32([[0.3], [-0.7]])))
        op.add_initializer(up, ir.tensor(np.zeros((1, 2), np.float32)))
        assert op.shape(up) == (1, 2) and op.fact(up).constant is None
        op.replace(values["h"], op.Add(values["h"], op.MatMul(op.MatMul(values["x"], down), up)))
    with surgery.Trainer(checked(document), loss="mse", train=["w.lora_A", "w.lora_B"], lr=0.1) as trainer:
        assert trainer.parameters == {"w.lora_A": (2, 1), "w.lora_B": (1, 2)}
        losses = [trainer.step({"x": X, "target": X}) for _ in range(3)]
    assert losses[2] < losses[1] < losses[0]


def test_an_initializer_supersedes_what_a_subgraph_returns():
    document, values = opened(BRANCHES)
    (old,) = values["y"].producer().attributes["then_branch"].value.outputs
    with rebuilding(document.model, "parameters") as op:
        op.add_initializer(new := ir.Value(name="k"), ir.tensor(np.float32([5, 6])))
        op.supersede(old, new)
    model = checked(document)
    assert [each.name for each in model.graph.initializer] == ["k"]
    assert [run(model, {"c": np.array(c)})[0].tolist() for c in (True, False)] == [[5, 6], [-3, -4]]


def clash(op, values):
    op.add_input(values["w"])
    op.set_outputs({"x": values["h"]})


def cycle(op, values):
    op.add_input(tensor("h", FLOAT, [2]))
    op.set_outputs({"y": op.Abs(values["h"])})
    op.rewire(values["h"].producer(), 0, values["y"])


@pytest.mark.parametrize("plan", [clash, cycle])
def test_a_refused_plan_leaves_the_model_as_it_was(plan):
    document, values = opened(LINEAR)
    before = checked(document).SerializeToString()
    with pytest.raises(surgery.ModelError), rebuilding(document.model, "loss") as op:
        plan(op, values)
    assert checked(document).SerializeToString() == before
    assert len(values["h"].uses()) == 1


def test_a_rule_cannot_change_the_interface():
    assert [name for name in vars(InterfaceBuilder) if name[0] != "_" and hasattr(Builder, name)] == []

    @rule("expose", root="MatMul", effect=EXACT)
    def expose(node, op):
        """It is no output."""
        op.set_outputs({"h": node.outputs[0]})

    result = surgery.fix(parse(LINEAR), rules=[expose], verify=False)
    assert [value.name for value in result.model.graph.output] == ["y"]
    assert [finding.rule for finding in result.findings if finding.traceback] == ["expose"]
