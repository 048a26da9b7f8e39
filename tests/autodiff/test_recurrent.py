import numpy as np
import pytest
from gradients import assert_gradients, differentiate, float_inputs, refusal
from harness import feeds, operators, parse, run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH, BACK = 'direction="bidirectional"', 'direction="reverse"'


def layer(operator, attributes="", inputs="b,lens,h,c,p", outputs="y,yh,yc"):
    """The operator with these optional inputs and outputs, as far as it has them."""
    d, rows = 1 + (BOTH in attributes), 3 * GATES[operator]
    state = f"float[{d},N,3]"
    takes = {"x": "float[T,N,2]", "w": f"float[{d},{rows},2]", "r": f"float[{d},{rows},3]"}
    takes |= {"b": f"float[{d},{2 * rows}]", "lens": "int32[N]", "h": state}
    gives = {"y": f"float[T,{d},N,3]", "yh": state}
    if operator == "LSTM":
        takes, gives = takes | {"c": state, "p": f"float[{d},9]"}, gives | {"yc": state}

    def spell(types, present):
        chosen = present.split(",")
        declared = ", ".join(f"{kind} {name}" for name, kind in types.items() if name in chosen)
        return declared, ", ".join(name if name in chosen else '""' for name in types)

    (arguments, read), (results, written) = spell(takes, f"x,w,r,{inputs}"), spell(gives, outputs)
    settings = ", ".join(filter(None, ["hidden_size=3", attributes]))
    return f"g ({arguments}) => ({results}) {{ {written} = {operator}<{settings}>({read}) }}"


def batches(text):
    for feed in feeds(parse(text)):
        if "lens" in feed:
            steps, batch, _ = feed["x"].shape
            feed["lens"] = np.int32([max(steps - 1, 1), steps, 0][:batch])
        yield feed


def check(text, opset=21):
    step = 3e-4 if "clip" in text else 2e-3  # a longer one crosses a bound somewhere
    return assert_gradients(text, opset, inputs=list(batches(text)), prepare=lambda x: x * 0.6, step=step)


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize(
    ("attributes", "inputs", "outputs", "opset"),
    [
        ("", "", "y", 13),
        (BACK, "b,h,c", "yh,yc", 26),
        (BOTH, "b,lens,h,c,p", "y,yh,yc", 17),
        ("clip=0.5", "b,lens,c,p", "y,yc", 21),
    ],
)
def test_inputs_outputs_and_directions(operator, attributes, inputs, outputs, opset):
    check(layer(operator, attributes, inputs, outputs), opset)


@pytest.mark.parametrize(
    ("operator", "attributes", "inputs", "outputs"),
    [
        ("GRU", f"linear_before_reset=1, {BOTH}", "b,lens,h", "y,yh"),
        ("GRU", "linear_before_reset=1, clip=0.5", "", "yh"),
        ("GRU", 'activations=["HardSigmoid", "Softsign"]', "b", "y"),
        ("GRU", 'activations=["Sigmoid", "ScaledTanh"], activation_alpha=[1.5], activation_beta=[0.7]', "b", "y"),
        ("LSTM", "input_forget=1", "b,c,p", "y,yc"),
        ("LSTM", "input_forget=1", "", "yc"),
        ("LSTM", 'activations=["HardSigmoid", "Elu", "LeakyRelu"]', "c", "y"),
        (
            "LSTM",
            'activations=["Sigmoid", "Elu", "Affine"], activation_alpha=[0.5, 2.0], activation_beta=[1.0]',
            "",
            "y",
        ),
        ("RNN", 'activations=["Relu"]', "b,h", "y"),
        ("RNN", 'activations=["ThresholdedRelu"], activation_alpha=[0.3]', "b", "y"),
        ("RNN", f'activations=["LeakyRelu", "Softplus"], activation_alpha=[0.3, 0.0], {BOTH}', "b", "y"),
    ],
)
def test_attributes(operator, attributes, inputs, outputs):
    check(layer(operator, attributes, inputs, outputs))


@pytest.mark.parametrize(
    ("operator", "attributes", "reason"),
    [
        ("RNN", 'activations=["LeakyRelu"]', "runtimes differ on the alpha"),
        ("GRU", 'activations=["Sigmoid", "Affine"]', "runtimes differ on the alpha"),
        ("GRU", 'activations=["Sigmoid", "Gelu"]', "Gelu is unknown"),
    ],
)
def test_refusals(operator, attributes, reason):
    assert reason in refusal(layer(operator, attributes))


def test_the_forward_kernel_stays_and_weights_are_outside_the_loop():
    model = check(layer("LSTM", inputs="b", outputs="yh"))
    bodies = [each.g for node in model.graph.node for each in node.attribute if each.name == "body"]
    assert operators(model).count("LSTM") == 1
    assert [node.op_type for body in bodies for node in body.node if node.op_type in ("Gemm", "MatMul")] == ["MatMul"]


def test_padding_may_hold_anything():
    model = parse(text := layer("GRU", BOTH, "lens", "yh"))
    feed = next(batches(text)) | {"weight of yh": np.float32([1])}
    feed["x"][1, 0] = np.nan
    assert all(np.isfinite(each).all() for each in run(differentiate(model, float_inputs(model)).model, feed)[1:])


def test_batch_first_layout_is_rewritten_first():
    weights = "float[1,9,2] w, float[1,9,3] r"
    first = f"g (float[N,T,2] x, {weights}) => (float[N,T,1,3] y) {{ y = GRU<hidden_size=3, layout=1>(x, w, r) }}"
    second = f"""g (float[N,T,2] x, {weights}) => (float[N,T,1,3] y) {{
        t = Transpose<perm=[1,0,2]>(x)
        u = GRU<hidden_size=3>(t, w, r)
        y = Transpose<perm=[2,0,1,3]>(u) }}"""
    feed = next(feeds(parse(first))) | {"weight of y": np.float32([1, 2, 3])}
    got, wanted = (run(differentiate(parse(text), ["x", "w", "r"]).model, feed) for text in (first, second))
    for one, other in zip(got, wanted, strict=True):
        np.testing.assert_allclose(one, other, 1e-5, 1e-5)
