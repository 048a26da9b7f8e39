"""Casts a sample's array to the type that the model declares, where that is harmless."""

from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from ...errors import SampleError

Array = npt.NDArray[Any]


def cast(array: Array, dtype: ir.DataType, what: str) -> Array:
    """`array` as `dtype`. Floats may be rounded; any other change of value is refused."""
    wanted = dtype.numpy()
    if dtype == ir.DataType.STRING:
        return _strings(array, what)
    if array.dtype == wanted:
        return array
    if array.dtype.kind == "V" and array.dtype.type is np.void and array.itemsize == wanted.itemsize:
        return array.view(wanted)  # An .npz forgets types that NumPy lacks, such as bfloat16.
    source = _family(array.dtype)
    if source not in _SOURCES[_family(wanted)]:
        raise SampleError(f"{what} has type {array.dtype}, but the model needs {wanted}")
    with np.errstate(all="ignore"):
        result = array.astype(wanted)
        if "integer" in (source, _family(wanted)):
            changed = (result.astype(array.dtype) != array) | ((result.astype(np.float64) < 0) != (array < 0))
        else:
            changed = np.isfinite(array) & ~np.isfinite(result)
    if changed.any():
        raise SampleError(
            f"{what} has type {array.dtype}, and its value {array[changed].flat[0]} does not fit {wanted}"
        )
    return result


# For each family of types, those that may be cast to it. Masks from numpy.ones and labels from a table are floats.
_SOURCES = {
    "integer": ("integer", "float"),
    "float": ("integer", "float"),
    "complex": ("integer", "float", "complex"),
}


def _family(dtype: np.dtype[Any]) -> str:
    if dtype.name.startswith(("bool", "int", "uint")):
        return "integer"
    if dtype.name.startswith(("float", "bfloat")):
        return "float"
    return "complex" if dtype.kind == "c" else "other"


def _strings(array: Array, what: str) -> Array:
    """An array of `str` objects, which is what onnxruntime takes and gives."""
    items = array.ravel().tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        raise SampleError(f"{what} has type {array.dtype}, but the model needs strings")
    try:
        texts = [item.decode() if isinstance(item, bytes) else item for item in items]
    except UnicodeDecodeError as error:
        raise SampleError(f"{what} holds bytes that are not UTF-8 text") from error
    return np.array(texts, dtype=object).reshape(array.shape)
