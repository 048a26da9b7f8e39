"""The products with a stored matrix, float or quantized, under the names of their modules."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from ..errors import Refusal
from ..graph import Names, downstream, nested, operator_of, traits
from ..parameters.labels import Modules
from ..precision.weights import stored_behind
from ..rulekit import Builder, require

_NORMS = {*traits.NORMALIZATIONS, "Sqrt"}
_WRAPPERS = {"inner", "m", "model", "module", "net", "wrapped"}


@dataclass
class Projection:
    name: str
    shape: tuple[int, int]
    """Outputs and inputs."""
    stored: ir.Value | None
    """The float initializer that nothing else reads, into which an adapter can be merged."""
    is_transposed: bool
    uses: list[tuple[ir.Value, ir.Value]] = field(default_factory=list)
    """Each input with its result."""

    @property
    def is_in_layer(self) -> bool:
        """Unlike a head, whose result no normalization follows."""
        later = downstream(y for _, y in self.uses)
        return any(node.op_type in _NORMS or node.op_type.endswith("Normalization") for node in later)


@dataclass(frozen=True)
class DynamicProduct:
    x: ir.Value
    y: ir.Value
    weights: ir.Value
    scales: ir.Value
    zeros: ir.Value | None
    bias: ir.Value | None = None


def dynamic_product(node: ir.Node, op: Builder) -> DynamicProduct | None:
    """A DynamicQuantizeMatMul, or the nodes that onnxruntime's quantizer writes around a MatMulInteger."""
    first, weights, third, zeros, bias = [*node.inputs, None, None, None][:5]
    with contextlib.suppress(Refusal):
        require(weights and op.fact(weights).constant is not None and op.rank(weights) == 2, "no matrix")
        assert first and weights
        if node.op_type == "DynamicQuantizeMatMul":
            return DynamicProduct(first, node.outputs[0], weights, require(third, "no scales"), zeros, bias)
        quantizer = op.producer(first, "DynamicQuantizeLinear")
        casts = [each for each in node.successors() if each.op_type == "Cast"]
        for scaling in (each for cast in casts for each in cast.successors() if each.op_type == "Mul"):
            for both in (each for each in scaling.predecessors() if each.op_type == "Mul"):
                scales = [value for value in both.inputs if value and value is not quantizer.outputs[1]]
                if len(scales) == 1 and third is quantizer.outputs[2] and quantizer.inputs[0]:
                    return DynamicProduct(quantizer.inputs[0], scaling.outputs[0], weights, scales[0], zeros)
    return None


def projections_of(op: Builder) -> list[Projection]:
    """Nodes that read one weight are one projection."""
    modules, names, found = Modules(nested(op.model.graph)), Names(()), dict[object, Projection]()
    for node in nested(op.model.graph):
        for weight, x, y, shape, is_transposed in _use_of(node, op):
            key = weight, is_transposed
            if key not in found:
                name = modules.of(node) or (weight.name or "layer").removesuffix(".weight")
                is_float = weight.is_initializer() and op.dtype(weight).is_floating_point()
                found[key] = Projection(names.fresh(name), shape, weight if is_float else None, is_transposed)
            found[key].uses.append((x, y))
    wrapper = _wrapper_of([each.name for each in found.values()])
    for projection in found.values():
        projection.name = projection.name.removeprefix(wrapper)
        if projection.stored is not None and not _is_only_read_by(projection):
            projection.stored = None
    return list(found.values())


def _wrapper_of(names: Sequence[str]) -> str:
    """An export's wrapper holds the whole model in one attribute, which PEFT's names lack."""
    heads = {name.partition(".")[0] for name in names if not name.startswith("onnx::")}
    return f"{heads.pop()}." if len(heads) == 1 and heads <= _WRAPPERS else ""


def _use_of(node: ir.Node, op: Builder) -> Iterator[tuple[ir.Value, ir.Value, ir.Value, tuple[int, int], bool]]:
    operator, (x, weight) = operator_of(node), [*node.inputs, None, None][:2]
    if x is None or weight is None or op.fact(x).fixed or not op.fact(weight).fixed:
        return
    if operator == "com.microsoft::MatMulNBits":
        yield weight, x, node.outputs[0], (op.attr(node, "N"), op.attr(node, "K")), False
    elif operator in ("MatMulInteger", "com.microsoft::DynamicQuantizeMatMul") and (it := dynamic_product(node, op)):
        width, count = op.array(weight).shape
        yield weight, it.x, it.y, (count, width), True
    elif operator in ("Gemm", "MatMul") and not op.attr(node, "transA") and op.attr(node, "alpha", 1) == 1:
        sizes, is_transposed = (
            [n for n in op.fact(weight).shape or () if isinstance(n, int)],
            not op.attr(node, "transB"),
        )
        if len(sizes) == 2 == op.rank(weight):
            source, is_flipped = stored_behind(weight, op) or (weight, False)
            shape = (sizes[1], sizes[0]) if is_transposed else (sizes[0], sizes[1])
            yield source, x, node.outputs[0], shape, is_transposed != is_flipped


def _is_only_read_by(projection: Projection) -> bool:
    assert projection.stored is not None
    own, passing = {y.producer() for _, y in projection.uses}, ("Cast", "Identity", "Transpose")
    readers = downstream([projection.stored], lambda node: node.op_type in passing)
    return all(node in own or node.op_type in passing for node in readers) and not projection.stored.is_graph_output()
