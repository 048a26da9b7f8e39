"""A rule drafts an operator of another domain, and the engine sees to the import."""

import onnx
import pytest
from drafts import op_at
from harness import assert_same_outputs, engine_for, parse

from surgery.facts import Fact
from surgery.files import load
from surgery.rulekit import ROUNDING, pattern, rule
from surgery.runtime import Runner

SWISH = "s = Sigmoid(x) t = Mul(x, s)"
FUNCTION = f'<domain: "local", opset_import: ["": 21]> F (x) => (t) {{ {SWISH} }}'
MODELS = {
    "main graph": f"g (float[N,4] x) => (float[N,4] t) {{ {SWISH} }}",
    "subgraph": f"""g (float[N,4] x, bool c) => (float[N,4] y) {{ y = If (c) <
        then_branch = a () => (float[N,4] t) {{ {SWISH} }},
        else_branch = b () => (float[N,4] e) {{ e = Neg(x) }}> }}""",
    "function": f"g (float[N,4] x) => (float[N,4] y) {{ y = local.F(x) }} {FUNCTION}",
    "function of a model with the import": f"""<ir_version: 10, opset_import: ["": 21, "local": 1, "com.microsoft": 1]>
        g (float[N,4] x) => (float[N,4] y) {{ z = com.microsoft.Gelu(x) y = local.F(z) }} {FUNCTION}""",
}


@pattern
def swish(p, x):
    return x * p.Sigmoid(x)


@rule("quick-gelu", root="Mul", effect=ROUNDING)
def quick_gelu(node, op):
    """This is QuickGelu with a factor of 1."""
    return op.node("com.microsoft::QuickGelu", op.match(node, swish).x, alpha=1.0)


@pytest.mark.parametrize("place", MODELS)
def test_the_import_comes_and_goes_with_the_step(place):
    document = load(parse(MODELS[place]))
    before = document.export()
    with Runner() as runner:
        engine = engine_for(document, [quick_gelu], runner)
        for _ in engine.run():
            pass
    after = document.export()
    assert [step.rule for step in engine.trace.steps] == ["quick-gelu"]
    for holder in (after, *after.functions):
        assert onnx.helper.make_opsetid("com.microsoft", 1) in holder.opset_import
    onnx.checker.check_model(after, full_check=True)
    assert_same_outputs(before, after)
    engine.trace.go_to(0)
    assert document.export() == before
    engine.trace.go_to(1)
    assert document.export() == after


def test_a_draft_has_the_facts_of_its_table_or_none():
    op, node = op_at(MODELS["main graph"], "s")
    (x,) = node.inputs
    known, unknown = op.node("com.microsoft::FastGelu", x), op.node("com.microsoft::Relu", x)
    assert op.fact(known.outputs[0]) == op.fact(x)
    assert op.fact(unknown.outputs[0]) == Fact()
    assert (op.is_deterministic(known), op.is_deterministic(unknown)) == (True, False)
    assert not op.fact(op.node("com.microsoft::Gelu", [1.0]).outputs[0]).fixed
    assert op.fact(op.node("com.microsoft::MatMulNBits", x).outputs[0]).shape is None
    assert "com.microsoft" not in op.model.opset_imports
