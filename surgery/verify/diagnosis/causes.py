"""Why a node makes NaN or infinity, judged by its operator and the values that it was given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Test = Callable[..., Any]
_SOFTMAXES = "Softmax LogSoftmax"

# Operators, a test of their float inputs, and the cause. The first that holds is given.
_OF_NAN: list[tuple[str, Test, str]] = [
    ("Mul", lambda a, b: (np.isinf(a) & (b == 0)) | (np.isinf(b) & (a == 0)), "0 * inf"),
    ("Add Sub Sum", lambda *terms: sum(np.isinf(term).any() for term in terms) > 1, "inf - inf"),
    ("Div", lambda a, b: (a == 0) & (b == 0), "0 / 0"),
    ("Div", lambda a, b: np.isinf(a) & np.isinf(b), "inf / inf"),
    (_SOFTMAXES, np.isposinf, "a score of +inf, which makes inf - inf"),
    (_SOFTMAXES, np.isneginf, "a fully masked row, in which every score is -inf"),
    ("Log", lambda x: x < 0, "the logarithm of a negative number"),
    ("Sqrt", lambda x: x < 0, "the square root of a negative number"),
    ("Pow", lambda x, *_: x < 0, "a fractional power of a negative number"),
    ("Acos Acosh Asin Atanh", np.isfinite, "an input outside the function's domain"),
    ("Mod", lambda _, b: b == 0, "division by zero"),
    ("BatchNormalization", lambda *inputs: inputs[4] < 0, "a negative variance"),
]
_OF_INFINITY: list[tuple[str, Test, str]] = [
    ("Div", lambda _, b: b == 0, "division by zero"),
    ("Reciprocal", lambda x: x == 0, "division by zero"),
    ("Pow", lambda x, power=0: (x == 0) & (power < 0), "division by zero"),
    ("Log", lambda x: x == 0, "the logarithm of zero"),
    ("Atanh", np.isfinite, "an input at the end of the function's domain"),
]
_WITH_BODIES = ("If", "Loop", "Scan", "SequenceMap")


def cause_of(op_type: str, inputs: Sequence[NDArray[Any]], result: NDArray[Any], is_nan: bool) -> str | None:
    if op_type in _WITH_BODIES:
        return f"a node inside the body of this {op_type}, where values are not examined"
    for operators, test, cause in _OF_NAN if is_nan else _OF_INFINITY:
        if op_type in operators.split() and np.any(test(*inputs)):
            return cause
    if is_nan:
        return "an infinite input" if any(np.isinf(array).any() for array in inputs) else None
    return f"{result.dtype.name} overflow" + " (its largest number is 65504)" * (result.dtype == np.float16)


def range_of(array: NDArray[Any]) -> str:
    values = array.astype(np.float64) if array.itemsize < 4 else array
    numbers = values[~np.isnan(values)]
    if not numbers.size:
        return "is all NaN" if array.size else "is empty"
    low, high = numbers.min(), numbers.max()
    return (f"is {low:.5g}" if low == high else f"is from {low:.5g} to {high:.5g}") + " or NaN" * (
        numbers.size < array.size
    )
