"""The placement rules together: the copies that are left, and the inputs that the rules' own cases do not draw."""

import numpy as np
import onnx
import pytest
from harness import feeds, parse, run
from placement_cases import CASES

import surgery

UNAVOIDABLE = {"size_from_data": 1}
LARGEST = 2**63 - 1


def fixed(model, target="cuda"):
    result = surgery.fix(model, target=target, verify=False)
    assert [finding for finding in result.findings if finding.rule not in ("verify", "memcpy")] == []
    return result


def before_and_after(model, **feed):
    result = fixed(model)
    assert result.memcpy_before.unoptimized > result.memcpy.unoptimized
    return run(model, feed), run(result.model, feed)


def assert_identical(model, **feed):
    for before, after in zip(*before_and_after(model, **feed), strict=True):
        np.testing.assert_array_equal(after, before, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_all_rules_remove_the_copies_and_settle(name):
    text, target = CASES[name]
    result = fixed(parse(text), target)
    assert set(result.memcpy.counts.values()) == {UNAVOIDABLE.get(name, 0)}
    assert fixed(result.model, target).steps == []


@pytest.mark.parametrize(
    "name",
    ["row_offsets", "float_scale", "size_from_an_input", "long_table", "int64_pad", "all_of_a_row", "unsigned_weights"],
)
def test_empty_batch(name):
    model = parse(CASES[name][0])
    feed = next(feeds(model))
    assert_identical(model, **feed | {"x": feed["x"][:0]})


@pytest.mark.parametrize(
    "name", ["int64_arg_max", "int64_last_arg_max", "int64_pad", "int64_edge_pad", "int64_product"]
)
def test_int64_keeps_every_bit(name):
    x = np.array([[-(2**53), -(2**53) - 1], [LARGEST, LARGEST - 1], [5, 5], [-LARGEST, 1]])
    if name == "int64_product":  # onnxruntime's own ReduceProd is no reference beyond 2**53
        x = np.array([[2**53 + 1, 3], [-7, 2**59 + 1]])
        assert run(fixed(parse(CASES[name][0])).model, {"x": x})[0].tolist() == x.prod(axis=1).tolist()
    else:
        assert_identical(parse(CASES[name][0]), x=x)


@pytest.mark.parametrize("end", [-LARGEST - 1, -LARGEST, -3, -1, 0, 2, LARGEST])
def test_a_size_from_data_may_be_any_integer(end):
    model = parse("""
        g (float[S] x, int64[N] ends) => (float[?] head, float[?] tail) <int64[1] zero = {0}, int64[1] last = {99}> {
            end = Gather(ends, zero)
            head = Slice(x, zero, end)
            start = Min(end, last)
            tail = Slice(x, start, last)
        }
    """)
    assert_identical(model, x=np.arange(5, dtype=np.float32), ends=np.array([end, 1]))


@pytest.mark.parametrize(("low", "high"), [(0, 0), (1, 9), (-9, -1), (-1e-20, 3e-20), (-300, 7)])
def test_dynamic_quantization_is_bit_exact(low, high):
    model = parse("""
        g (float[N] x) => (uint8[N] q, float scale, uint8 zero) {
            a = Neg(x)
            q, scale, zero = DynamicQuantizeLinear(a)
        }
    """)
    assert_identical(model, x=np.random.default_rng(0).uniform(low, high, 5000).astype(np.float32))


def test_quantized_weights_do_not_grow():
    model = parse(CASES["unsigned_weights"][0].replace("[B,2]", "[B,256]").replace("[B,3]", "[B,256]"))
    weights = np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8)
    for tensor, array in zip(model.graph.initializer, (weights, weights[0]), strict=True):
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    result = fixed(model)
    assert result.memcpy.unoptimized == 0 and result.model.ByteSize() < 1.1 * model.ByteSize()


@pytest.mark.parametrize(
    ("operator", "reach"), [("Atan", 1e30), ("Asin", 1), ("Acos", 1), ("Tan", 1e3), ("Sinh", 89), ("Cosh", 89)]
)
def test_trigonometry_is_as_precise_as_float32(operator, reach):
    model = parse(f"g (float[N] x) => (float[N] y) {{ a = Neg(x) \n y = {operator}(a) }}")
    sizes = np.concatenate([np.geomspace(1e-30, reach, 2000), np.linspace(0, 1, 2000), [np.inf, np.nan]])
    (before,), (after,) = before_and_after(model, x=np.concatenate([sizes, -sizes]).astype(np.float32))
    np.testing.assert_allclose(after, before, rtol=1e-6)


def test_sizes_in_a_subgraph_are_rebuilt_from_any_expression():
    model = parse("""
        g (float[B,S] x, float[N,1] w, bool c) => (float[?] y) <int64[1] two = {2}, int64[1] three = {3}> {
            sum = Add(x, w)
            rows = Shape<end=1>(sum)
            columns = Shape<start=1>(x)
            y = If(c) <
                then_branch = mixed () => (float[?] t) {
                    third = Div(columns, three)
                    least = Min(third, two)
                    product = Mul(least, rows)
                    size = Max(product, three)
                    t = ConstantOfShape(size)
                },
                else_branch = plain () => (float[?] e) { e = ConstantOfShape(two) }
            >
        }
    """)
    for rows, columns, others in ((1, 7, 4), (5, 11, 1), (2, 2, 2), (0, 4, 1)):
        x, w = np.ones((rows, columns), np.float32), np.ones((others, 1), np.float32)
        assert_identical(model, x=x, w=w, c=np.array(True))
