"""The Gradient operator against its specification, through `fix` with its default rules."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from gradients import PREVIEW
from harness import assert_close, feeds, operators, parse, run

import surgery

HEADER = f'<ir_version: 10, opset_import: ["": 21, "local": 1, "custom": 1, "{PREVIEW}": 1]>'
FUNCTIONS = """
<domain: "local", opset_import: ["": 21]>
Scaled<k>(x) => (y) { c = Constant<value_float: float = @k>()\n t = Mul(x, x)\n y = Mul(t, c) }
<domain: "local", opset_import: ["": 21]>
Packed(x) => (q) { s = Constant<value=float {0.1}>()\n q = QuantizeLinear(x, s) }
<domain: "local", opset_import: ["": 21]>
Noisy(x) => (y) { r = RandomNormalLike(x)\n y = Mul(x, r) }
"""
W = np.float32([1, 2, 3])


def model_of(nodes, outputs="d"):
    declared = ", ".join(f"float[N,3] {name}" if " " not in name else name for name in outputs.split(","))
    nodes = nodes.replace("Gradient", f"{PREVIEW}.Gradient").replace(";", "\n")
    stored = "<float[3] w = {1,2,3}, float scale = {0.1}, bool yes = {1}>"
    functions = FUNCTIONS if "local." in nodes else ""
    return parse(f"{HEADER} g (float[N,3] a, float[N,3] b) => ({declared}) {stored} {{ {nodes} }} {functions}")


SQUARE = "t = Mul(a, a); y = Mul(t, b);"
CASES = {
    "y is no scalar": (f'{SQUARE} d, e = Gradient<xs=["a","b"], y="y">(a, b)', "d,e", lambda a, b: [2 * a * b, a * a]),
    "at other inputs": (
        f'{SQUARE} n = Neg(a); d = Gradient<xs=["a"], zs=["b"], y="y">(b, n)',
        "d,y",
        lambda a, b: [-2 * a * b, a * a * b],
    ),
    "one input for two": (
        f'{SQUARE} d, e = Gradient<xs=["a","b"], y="y">(a, a)',
        "d,e",
        lambda a, b: [2 * a * a, a * a],
    ),
    "intermediate x": (f'{SQUARE} d = Gradient<xs=["t"], zs=["b"], y="y">(t, b)', "d", lambda a, b: [b]),
    "x is computed from another": (
        't = Mul(a, a); y = Mul(t, a); d, e = Gradient<xs=["a","t"], y="y">(a, t)',
        "d,e",
        lambda a, b: [a * a, a],
    ),
    "z shares a node with the path": (
        "c = Concat<axis=1>(a, a); p, q = Split<axis=1, num_outputs=2>(c); y = Mul(p, q);"
        'd = Gradient<xs=["a"], zs=["q"], y="y">(a, q)',
        "d",
        lambda a, b: [a],
    ),
    "omitted output": (f'{SQUARE} "", d = Gradient<xs=["a","b"], y="y">(a, b)', "d", lambda a, b: [a * a]),
    "no dependence": (f'{SQUARE} d, e = Gradient<xs=["a","b"], y="t">(a, b)', "d,e", lambda a, b: [2 * a, 0 * b]),
    "y is x": ('d = Gradient<xs=["a"], y="a">(a)', "d", lambda a, b: [np.ones_like(a)]),
    "initializer": (
        't = Mul(w, w); y = Mul(t, a); d = Gradient<xs=["w"], zs=["a"], y="y">(w, a)',
        "float[3] d",
        lambda a, b: [2 * W * a.sum(0)],
    ),
    "y's node lacks outputs": (
        'y = LayerNormalization(a, w); d = Gradient<xs=["w"], zs=["a"], y="y">(w, a)',
        "float[3] d",
        lambda a, b: [((a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5)).sum(0)],
    ),
    "second order": (
        f'{SQUARE} g = Gradient<xs=["a"], zs=["b"], y="y">(a, b); h = Mul(g, g);'
        'd = Gradient<xs=["a"], zs=["b"], y="h">(a, b)',
        "d",
        lambda a, b: [8 * a * b * b],
    ),
    "local function": (
        't = local.Scaled<k=2.0>(a); y = local.Scaled<k=3.0>(t); d = Gradient<xs=["a"], y="y">(a)',
        "d",
        lambda a, b: [48 * a**3],
    ),
    "outer value returned": (
        "t = Mul(a, b); s = ReduceSum<keepdims=0>(a); c = Less(s, scale);"
        "y = If(c) <then_branch = p () => (t) {}, else_branch = q () => (u) { u = Neg(a) }>;"
        'd = Gradient<xs=["a"], zs=["b"], y="y">(a, b)',
        "d",
        lambda a, b: [b if a.sum() < 0.1 else -np.ones_like(a)],
    ),
    "quantized off the path": (
        'q = QuantizeLinear(b, scale); r = DequantizeLinear(q, scale); y = Add(a, r); d = Gradient<xs=["a"], y="y">(a)',
        "d",
        lambda a, b: [np.ones_like(a)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_specification(name):
    nodes, outputs, formula = CASES[name]
    result = surgery.fix(model_of(nodes, outputs))
    assert result.ok and not result.dropped, result.findings
    onnx.checker.check_model(result.model, full_check=True)
    for feed in feeds(result.model):
        assert_close(run(result.model, feed), formula(**feed))


def test_a_function_that_draws_gives_the_gradient_of_its_own_draw():
    model = model_of('y = local.Noisy(a); g = Gradient<xs=["a"], y="y">(a); t = Mul(g, a); d = Sub(t, y)')
    fixed = surgery.fix(model, verify=False).model
    assert not any(run(fixed, feed)[0].any() for feed in feeds(fixed))


def test_y_is_the_output_of_another_gradient():
    nodes = 'g = Gradient<xs=["a"], zs=["b"], y="y">(a, b); d = Gradient<xs=["a"], zs=["b"], y="g">(a, b)'
    assert surgery.fix(model_of(SQUARE + nodes)).ok


@pytest.mark.parametrize("name", ["test_gradient_of_add", "test_gradient_of_add_and_mul"])
def test_models_of_onnx(name):
    folder = Path(onnx.__file__).parent / "backend/test/data/simple" / name

    def tensors(kind):
        return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(folder.glob(f"*/{kind}_*.pb"))]

    result = surgery.fix(folder / "model.onnx")
    assert result.ok, result.findings
    assert_close(run(result.model, dict(zip("ab", tensors("input"), strict=True))), tensors("output"))


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("q = QuantizeLinear(a, scale); y = DequantizeLinear(q, scale)", "reads a quantized tensor"),
        ("q = QuantizeLinear(a, scale); t = Transpose(q); y = Cast<to=1>(t)", "reads a quantized tensor"),
        ("q, y, z = DynamicQuantizeLinear(a)", "makes a quantized tensor"),
        ("q = local.Packed(a); y = DequantizeLinear(q, scale)", "reads a quantized tensor"),
        (
            "q = If(yes) <then_branch = p () => (u) { u = QuantizeLinear(a, scale) },"
            "else_branch = r () => (v) { v = QuantizeLinear(b, scale) }>; y = DequantizeLinear(q, scale)",
            "reads a quantized tensor",
        ),
        ("y = QuantizeLinear(a, scale)", "y is not a float"),
        ("t = custom.Magic(a); y = Cast<to=1>(t)", "custom::Magic at t has no derivative"),
        ("t = custom.Magic(a); y = Neg(t)", "custom::Magic"),
    ],
)
def test_no_silent_zero(nodes, reason):
    result = surgery.fix(model_of(f'{nodes}; d = Gradient<xs=["a"], y="y">(a)'), verify=False)
    assert not result.ok and any(reason in finding.message for finding in result.findings), result.findings


@pytest.mark.parametrize(
    "gradient", ['d = Gradient<xs=["a"], zs=["b"], y="y">', 'd, "" = Gradient<xs=["a","b"], y="y">']
)
def test_a_custom_operator_off_the_path(gradient):
    nodes = f"t = custom.Magic(b); u = Cast<to=1>(t); y = Mul(a, u); {gradient}(a, b)"
    assert "Gradient" not in operators(surgery.fix(model_of(nodes), verify=False).model)
