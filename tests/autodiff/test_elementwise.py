import numpy as np
import pytest
from formulas import assert_formulas, gradients_at, graph
from gradients import assert_gradients, refusal
from harness import operators

INF = np.inf
NUMBERS = "float zero = {0}, float one = {1}, float two = {2}, float[1] three = {3}, float root = {-0.5}, int64 n = {4}"


def off_the_kinks(x):
    """Kinks and steps are at multiples of 1/4."""
    return np.round(x * 8) / 4 + 0.11


def of_x(names):
    return [f"{operator}(x)" for operator in names.split()]


@pytest.mark.parametrize(
    ("names", "prepare"),
    [
        ("Abs Atan Asinh Cos Sin Erf Tanh Ceil Floor Round Sign", off_the_kinks),
        ("Exp Cosh Sinh Tan Acos Asin Atanh", lambda x: 0.8 * np.tanh(x)),
        ("Log Sqrt Reciprocal Acosh", lambda x: 1.2 + abs(x)),
        ("Relu LeakyRelu LeakyRelu<alpha=-2.0> ThresholdedRelu ThresholdedRelu<alpha=-0.5>", off_the_kinks),
        ("Elu Elu<alpha=0.5> Selu Selu<alpha=2.0,gamma=0.5> Celu Celu<alpha=2.0>", off_the_kinks),
        ("Shrink Shrink<lambd=1.0,bias=0.5> HardSigmoid HardSigmoid<alpha=-1.0,beta=0.25> HardSwish", off_the_kinks),
        ('Sigmoid Softplus Softsign Mish Swish Swish<alpha=1.7> Gelu Gelu<approximate="tanh">', off_the_kinks),
    ],
)
def test_functions_of_one_input(names, prepare):
    assert_formulas("float[N,4] x", of_x(names), prepare=prepare, opset=24)


def test_float64_keeps_its_precision():
    names = "Abs Cos Sin Exp Log Sqrt Reciprocal Tanh Sigmoid Relu"
    assert_formulas("float[N,4] x", of_x(names), dtype="double", prepare=lambda x: 0.3 + abs(x))


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_powers(dtype):
    formulas = [f"Pow(x, {exponent})" for exponent in ("zero", "one", "two", "three", "root", "n", "e", "k")]
    inputs = "float[N,1] x, float[M] e, int64[M] k"
    assert_formulas(inputs, [*formulas, "Pow(two, e)"], NUMBERS, dtype, prepare=lambda x: 1 + np.tanh(x) / 2)


def test_an_exponent_of_another_type():
    assert_formulas("float[N] x, double e", ["Pow(x, e)"], prepare=lambda x: 1 + abs(x), wrt=["x"])
    text = graph("float[1] x, double e", ["Pow(x, e)"])
    assert gradients_at(text, x=[2], e=3)[1] == pytest.approx(8 * np.log(2))


def test_choices_broadcast():
    formulas = ["Max(a, b)", "Min(a, b, c)", "Max(a)", "PRelu(a, b)", "Where(m, a, b)", "Where(m, c, b)"]
    inputs = "float[N,3] a, float[3] b, float c, bool[M,1,1] m"
    assert_formulas(inputs, [*formulas, "Mod<fmod=1>(a, b)"], dtype="float", step=1e-3)


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_clip_with_trained_bounds(dtype):
    x = np.linspace(-2, 2, 9)
    kind = np.float32 if dtype == "float" else np.float64
    feeds = [{"x": x, "low": low, "high": high} for low, high in [(-0.7, 1.2), (0.7, -1.2)]]
    feeds = [{name: np.asarray(data, kind) for name, data in feed.items()} for feed in feeds]
    formulas = ["Clip(x, low, high)", "Clip(x, low)", "Clip(x, , high)", "Clip(x)"]
    assert_formulas("float[N] x, float low, float high", formulas, dtype=dtype, inputs=feeds)


@pytest.mark.parametrize(
    ("formula", "x", "slopes"),
    [
        ("Relu(x)", [0], [0]),
        ("Abs(x)", [0], [0]),
        ("LeakyRelu<alpha=0.25>(x)", [0], [0.25]),
        ("Elu<alpha=0.5>(x)", [0, 1e30, -1e30], [0.5, 1, 0]),
        ("Celu(x)", [0, 1e30, -1e30], [1, 1, 0]),
        ("HardSwish(x)", [-3, 3], [0, 1]),
        ("HardSigmoid<alpha=0.25>(x)", [-2, 2], [0, 0]),
        ("Clip(x, zero, one)", [0, 1, 2], [1, 1, 0]),
        ("Max(x, zero)", [0, -INF], [0.5, 0]),
        ("Pow(x, zero)", [0], [0]),
        ("Pow(x, n)", [0, -1], [0, -4]),
        *[(f"{name}(x)", [-1e30, -50, 50, 1e30], [0, 0, 1, 1]) for name in ("Softplus", "Mish", "Gelu")],
        ('Gelu<approximate="tanh">(x)', [-1e30, -50, 50, 1e30], [0, 0, 1, 1]),
        ("Swish(x)", [-1e30, -50, 50, 1e30], [0, 0, 1, 1]),
        *[(f"{name}(x)", [-1e30, 1e30], [0, 0]) for name in ("Erf", "Tanh", "Sigmoid", "Softsign", "Atan")],
    ],
)
def test_kinks_and_extremes(formula, x, slopes):
    (gradient,) = gradients_at(graph("float[N] x", [formula], NUMBERS), 24, x=x)
    np.testing.assert_allclose(gradient, slopes, atol=1e-6)


def test_a_base_of_zero():
    of_x, of_e = gradients_at(graph("float[3] x, float[3] e", ["Pow(x, e)"]), x=[0, 0, 0], e=[0, 1, 2])
    assert (of_x.tolist(), of_e.tolist()) == ([0, 1, 0], [0, 0, 0])


def test_a_flat_part_stops_an_infinite_gradient():
    (gradient,) = gradients_at("g (float[2] x) => (float[2] y) { r = Relu(x)\n y = Sqrt(r) }", x=[-1, 4])
    assert gradient.tolist() == [0, 0.25]


def test_dropout():
    formulas = ["Dropout(x)", "Dropout(x, ratio)", "Dropout(x, ratio, off)", "Dropout<seed=1>(x, ratio, on)"]
    formulas += ["Dropout<seed=2>(x, , on)", "Dropout<seed=3>(x, rate, mode)"]
    constants = "float ratio = {0.25}, bool on = {1}, bool off = {0}"
    inputs = "float[N,8] x, float rate, bool mode"
    assert_formulas(inputs, formulas, constants, wrt=["x"], prepare=lambda x: 0.5 + np.tanh(x) / 4)


def test_dropout_whose_mask_is_read():
    assert_gradients("""g (float[N,8] x) => (float[N,8] y, bool[N,8] mask) <float ratio = {0.25}, bool on = {1}> {
        y, mask = Dropout<seed=1>(x, ratio, on) }""")


def test_dropout_refusals():
    assert "not below 1" in refusal(graph("float[N] x, bool mode", ["Dropout(x, one, mode)"], NUMBERS))
    assert "its input ratio" in refusal(graph("float[N] x, float r, bool mode", ["Dropout(x, r, mode)"]))


def test_a_mask_before_a_layer_is_multiplied_by():
    text = "g (float[N,3] x) => (float[N,3] y) <float[3,3] w = ?> { r = Relu(x)\n y = MatMul(r, w) }"
    assert "Where" not in operators(assert_gradients(text, prepare=off_the_kinks))
