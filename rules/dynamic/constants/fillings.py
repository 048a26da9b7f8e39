"""Padding that is written as a Concat with zeros, whose length was computed from the traced size."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Size, axes_in, require, traits

from ..analysis.contents import Array, traced_contents
from ..analysis.traced_dims import TracedDims, with_sizes
from ..analysis.walks import chain_to
from ..declaration import dynamic_rule

_LONGEST_HISTORY = 8
_MULTIPLES = (4, 8, 16, 32, 64)
_USUAL_TOTALS = (16, 32, 64, 128, 256, 512, 1024, 50, 77, 100)


@dynamic_rule("baked-filling", root="Concat", last=True)
def baked_filling(node: ir.Node, op: Builder) -> ir.Node:
    """This Concat adds a uniform filling of constant length to a dynamic axis.

    It may have been what the traced size lacked of a fixed length or of a multiple. That is a guess.
    """
    require(op.wants_dynamic, "no axis was freed")
    require(op.fact(node.outputs[0]).items is None, "it joins sizes")
    dims, axis = TracedDims(op), op.attr(node, "axis") % op.rank(node.outputs[0])
    joined, inputs = dims.shape(node.outputs[0])[axis], list(node.inputs)
    require(axes_in(joined), "it joins along a fixed axis")
    for place, value in enumerate(node.inputs):
        shape = dims.shape(value)
        if not value or not isinstance(length := shape[axis], int) or length < 2:
            continue
        if (fill := _uniform_contents(value, dims)) is None:
            continue
        # A short filling before the data is usually a kernel's history, or a delay.
        is_doubt = place > 0 or length > _LONGEST_HISTORY or dims.was_fixed(joined)
        if (meant := _read(length, joined - length, is_doubt, dims)) != length:
            sizes = [op.max_dim(dims.dim(size), 0) for size in with_sizes(shape, {axis: meant})]
            inputs[place] = op.Expand(op.constant(fill), op.dims(*sizes))
            break
    require(inputs != list(node.inputs), "it has no filling that follows a size")
    return op.copy(node, *inputs)


def _uniform_contents(value: ir.Value, dims: TracedDims) -> Array | None:
    op, (*_, core) = dims.op, chain_to(value, traits.CARRIES_ALL)
    if op.fact(core).fixed:
        numbers = np.unique(traced_contents(core, dims))
    elif (producer := core.producer()) and producer.op_type == "ConstantOfShape":
        numbers = np.zeros(1) if (fill := op.attr(producer, "value")) is None else fill.numpy()
    else:
        return None
    return numbers.astype(op.dtype(value).numpy()).reshape(()) if numbers.size == 1 else None


def _read(length: int, size: Size, is_doubt: bool, dims: TracedDims) -> Size:
    is_traced = dims.is_traced(size)
    totals = [dims.number(size) + length] if is_traced else [total for total in _USUAL_TOTALS if total > length]
    multiples = {step: (size + step - 1) // step * step - size for step in _MULTIPLES if step > length}
    options: dict[str, Size] = {"that number": length}
    options |= {f"up to {total}": total - size for total in totals}
    options |= {
        f"up to a multiple of {step}": each
        for step, each in multiples.items()
        if not is_traced or dims.was(each, length)
    }
    question = f"How long is the filling of {length} that a Concat adds to {dims.words(size)}?"
    return dims.guess(question, options, along=[size], is_doubt=is_doubt)
