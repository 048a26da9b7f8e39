import numpy as np
import pytest
from gradients import assert_gradients

BROADCASTS = [
    ("N,M", "N,M", "N,M"),
    ("N,M,3", "3", "N,M,3"),
    ("N,1,3", "M,1", "N,M,3"),
    ("", "N,2", "N,2"),
    ("1,1", "2,1,1", "2,1,1"),
]


def typed(shape):
    return f"float[{shape}]" if shape else "float"


@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul", "Div", "Sum", "Mean"])
@pytest.mark.parametrize(("a", "b", "y"), BROADCASTS)
def test_binary(operator, a, b, y):
    text = f"g ({typed(a)} a, {typed(b)} b) => ({typed(y)} y) {{ y = {operator}(a, b) }}"
    assert_gradients(text, prepare=lambda x: x + np.sign(x))


def test_a_dynamic_size_that_is_one_at_run_time_is_summed_over():
    rng = np.random.default_rng(0)
    shapes = [((1, 3), (4, 3)), ((4, 3), (1, 3)), ((4, 3), (4, 3))]
    inputs = [{"a": rng.random(a, np.float32), "b": rng.random(b, np.float32)} for a, b in shapes]
    assert_gradients("g (float[N,3] a, float[M,3] b) => (float[K,3] y) { y = Mul(a, b) }", inputs=inputs)


def test_proved_sizes_need_no_work_at_run_time():
    model = assert_gradients("g (float[N,3] a, float[3] b) => (float[N,3] y) { t = Add(a, b)\n y = Mul(t, a) }")
    own = [node.op_type for node in model.graph.node if node.name.startswith(("t/", "y/"))]
    assert sorted(own) == ["Mul", "Mul", "ReduceSum"]


def test_casts_and_reuse():
    assert_gradients("""g (float[N] a, double[N] b) => (float[N] y) {
        wide = Cast<to=11>(a)
        product = Mul(wide, b)
        narrow = CastLike(product, a)
        same = Identity(narrow)
        minus = Neg(a)
        y = Sum(same, minus, same) }""")
