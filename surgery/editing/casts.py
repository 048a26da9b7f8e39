"""Inputs and outputs of another element type, through a Cast at the boundary."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from ..engine import Severity, rebuilding
from ..errors import UsageError
from .draft import Draft, Pairs, read_pairs

_OPTION = "--retype"
_CAST_SINCE = 6
_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
_TYPES = {name: ir.DataType.from_numpy(np.dtype(name)) for name in _NAMES.split()}


def retype(draft: Draft, given: Pairs) -> None:
    ports = draft.ports
    for name, spelling in read_pairs(_OPTION, given, ports).items():
        port = draft.find(_OPTION, name, ports, "input or output")
        old, new = _type_of(draft, port), _read_type(name, spelling)
        if old == new:
            draft.remark(Severity.INFO, f"It is {_word(new)} already.", name)
            continue
        draft.require_opset(_OPTION, _CAST_SINCE)
        _say_what_is_lost(draft, name, old, new, port.is_graph_input())
        draft.retyped[name] = old, new
        draft.edits.append(f"Retyped {name} from {_word(old)} to {_word(new)}.")
    with rebuilding(draft.document.model, "casts") as op:
        for name, (old, new) in draft.retyped.items():
            op.retype(ports[name], old, new)


def _word(dtype: ir.DataType) -> str:
    return dtype.numpy().name


def _read_type(name: str, spelling: Any) -> ir.DataType:
    """From a name, or from a type of NumPy or ONNX."""
    for word, dtype in _TYPES.items():
        if spelling in (word, dtype, dtype.name, dtype.name.lower(), dtype.numpy().type) or str(spelling) == word:
            return dtype
    raise UsageError(f"{_OPTION} {name}: '{spelling}' is none of {', '.join(_TYPES)}")


def _type_of(draft: Draft, port: ir.Value) -> ir.DataType:
    draft.require_unpinned(_OPTION, port.name or "")
    if not isinstance(port.type, ir.TensorType) or port.dtype not in (*_TYPES.values(), ir.DataType.BFLOAT16):
        raise UsageError(f"{_OPTION}: '{port.name}' is no tensor of real numbers, but {port.type}")
    if port.is_graph_input() and (port.is_graph_output() or port.is_initializer()):
        why = "is also an output" if port.is_graph_output() else "has a default of its present type"
        raise UsageError(f"{_OPTION}: the input '{port.name}' {why}")
    return port.type.dtype


def _say_what_is_lost(draft: Draft, name: str, old: ir.DataType, new: ir.DataType, is_input: bool) -> None:
    source, goal = (new, old) if is_input else (old, new)
    if loss := loss_in(source, goal):
        draft.remark(Severity.WARNING, f"The cast from {_word(source)} to {_word(goal)} loses {loss}.", name)
    if is_input and (loss := loss_in(old, new)):
        # A rounded integer, such as a token's id, is another value altogether.
        severity = Severity.WARNING if old.is_integer() and new.is_floating_point() else Severity.INFO
        draft.remark(severity, f"A caller who converts {_word(old)} to {_word(new)} loses {loss}.", name)


def loss_in(source: ir.DataType, goal: ir.DataType) -> str:
    """What a cast does not keep."""
    if source == ir.DataType.BOOL:
        return ""
    if goal == ir.DataType.BOOL:
        return "all but whether a value is zero"
    losses = []
    if goal.is_integer() and source.is_floating_point():
        losses.append("fractions")
    elif goal.is_floating_point() and _digits(goal) < _digits(source):
        losses.append(f"all but {_digits(goal)} significant bits")
    if float(source.min) < float(goal.min) or float(source.max) > float(goal.max):
        low, high = (limit if goal.is_integer() else f"{float(limit):g}" for limit in (goal.min, goal.max))
        losses.append(f"values outside {low} to {high}")
    return ", and ".join(losses)


def _digits(dtype: ir.DataType) -> int:
    return dtype.mantissa_bitwidth + 1 if dtype.is_floating_point() else dtype.bitwidth - dtype.is_signed()
