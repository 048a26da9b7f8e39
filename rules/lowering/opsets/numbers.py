"""Revisions of casts, quantization and arithmetic."""

import itertools

import numpy as np
import onnx_ir as ir

from surgery.rulekit import require

from .form import Adapters, Form, defaults, without

_LARGEST_WITHOUT_INFINITY = {ir.DataType.FLOAT8E4M3FNUZ: 240, ir.DataType.FLOAT8E5M2FNUZ: 57344}
_WINS_IF = {"Clip": ("Greater", "Less"), "Max": ("Greater",), "Min": ("Less",)}
_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}


def _cast_to_known_type(form: Form) -> None:
    form.op_type = "Cast"
    form.set("to", int(form.op.dtype(form.inputs[1])))
    form.set_input(1, None)


def _saturate_infinity(form: Form) -> None:
    """Before opset 24, a saturating cast to these types made NaN of infinity."""
    op = form.op
    form.attributes.pop("round_mode", None)  # only for a type that the older revisions lack
    largest = _LARGEST_WITHOUT_INFINITY.get(op.fact(form.node.outputs[0]).dtype or ir.DataType.UNDEFINED)
    if largest and form.get("saturate"):
        form.inputs[0] = op.Clip(op.Cast(form.inputs[0], to=ir.DataType.FLOAT), -largest, largest)


def _one_scale(form: Form) -> None:
    form.attributes.pop("axis", None)
    require(form.op.shape(form.inputs[1]) in ((), (1,)), "it has one scale for the whole tensor")


def _type_by_zero_point(form: Form) -> None:
    op, dtype = form.op, form.pop("output_dtype")
    if dtype not in (0, ir.DataType.UINT8) and form.input(2) is None:
        sizes = op.shape(form.inputs[1])
        require(all(isinstance(size, int) for size in sizes), "the shape of its scale must be known")
        zeros = np.zeros([size for size in sizes if isinstance(size, int)])
        form.set_input(2, op.constant(zeros, dtype=ir.DataType(dtype)))


def _in_the_type_of_the_scale(form: Form) -> None:
    name = "precision" if form.op_type == "QuantizeLinear" else "output_dtype"
    if form.get(name) and form.get(name) == form.op.dtype(form.inputs[1]):
        form.pop(name)


def _floor_mod_of_integers(form: Form) -> None:
    op, (a, b) = form.op, form.inputs
    if not form.get("fmod") and op.dtype(a).is_floating_point():
        sign, rest = op.Sign(b), op.Mod(a, b, fmod=1)
        moved = op.Where(op.Less(op.Mul(op.Sign(rest), sign), 0), op.Add(rest, b), rest)
        form.results = [op.Mul(op.Abs(moved), sign)]  # a zero takes the divisor's sign too


def _shift_within_width(form: Form) -> None:
    """Opset 28 added signed types, and says that shifting by the width or more gives 0."""
    op, (x, count) = form.op, form.inputs
    require(not op.dtype(x).is_signed(), "it does not shift signed numbers")
    width = op.dtype(x).bitwidth
    if op.fact(count).constant is None or (op.array(count) >= width).any():
        form.afterwards.append(lambda shifted: op.Where(op.Less(count, width), shifted, 0))


def _extreme_of_integers(form: Form) -> None:
    """Before opset 12, these take only floats, in which large integers are not exact."""
    op, (best, *others) = form.op, form.inputs
    dtype = op.fact(best).dtype
    if best is None or dtype is None or not dtype.is_integer():
        return
    for test, other in zip(itertools.cycle(_WINS_IF[form.op_type]), others):
        if other is not None:
            best = op.Where(op.node(test, other, best).outputs[0], other, best)
    form.results = [best if others else op.Identity(best)]


def _fixed_hamming_coefficients(form: Form) -> None:
    for name, fixed in _HAMMING.items():
        require(np.float32(form.pop(name)) == np.float32(fixed), "it has other coefficients")


UP: Adapters = {("HammingWindow", 29): defaults(**_HAMMING)}
DOWN: Adapters = {
    **{(op_type, 19): without("saturate") for op_type in ("Cast", "CastLike", "QuantizeLinear")},  # only for float8
    **{(op_type, 12): _extreme_of_integers for op_type in _WINS_IF},
    ("BitShift", 28): _shift_within_width,
    ("Cast", 24): _saturate_infinity,
    ("CastLike", 15): _cast_to_known_type,
    ("CastLike", 24): _saturate_infinity,
    ("DequantizeLinear", 13): _one_scale,
    ("DequantizeLinear", 23): _in_the_type_of_the_scale,
    ("HammingWindow", 29): _fixed_hamming_coefficients,
    ("Mod", 28): _floor_mod_of_integers,
    ("QuantizeLinear", 13): _one_scale,
    ("QuantizeLinear", 21): _type_by_zero_point,
    ("QuantizeLinear", 23): _in_the_type_of_the_scale,
    ("Range", 27): without("stash_type"),  # only for types that the older revision lacks
}
