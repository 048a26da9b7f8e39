"""What onnxruntime-training 1.19.2 can differentiate rightly."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from ...graph import operator_of
from . import faults as gradient_faults
from . import limits as gradient_limits
from . import path as gradient_path
from .rows import FAILS, Row, TrainedUse

_STANDARD = """
    Abs Add AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose Cos Div Dropout Erf Exp Expand Flatten
    GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool Identity LSTM LayerNormalization LeakyRelu Log
    LogSoftmax MatMul Max MaxPool Min Mul Neg Pad Pow Reciprocal ReduceL2 ReduceLogSumExp ReduceMean ReduceSum Relu
    Reshape Resize ScatterElements ScatterND Sigmoid SimplifiedLayerNormalization Sin Slice Softmax
    SoftmaxCrossEntropyLoss Split Sqrt Squeeze Sub Tanh Tile TopK Transpose Trilu Unsqueeze Where
"""
BUILDERS = {
    "": frozenset(_STANDARD.split()),
    "com.microsoft": frozenset({"BiasGelu", "FastGelu", "Gelu", "QuickGelu"}),
}
"""By domain, the operators that have a gradient builder. The rows say where one does not work."""

FAULTS = {
    **gradient_faults.FAULTS,
    **gradient_limits.FAULTS,
    "no-builder": Row(
        (),
        FAILS,
        "onnxruntime-training has no gradient for {op}",
        lambda use: use.node.op_type not in BUILDERS.get(use.node.domain, ()),
    ),
}


@dataclass(frozen=True)
class GradientFault:
    name: str
    """Its row in the table, by which a rule knows its own."""
    is_silent: bool
    """The gradient graph builds and runs, and is wrong."""
    message: str


class GradientPath(gradient_path.GradientPath):
    """The path, and what is wrong on it."""

    def fault(self, node: ir.Node, opset: int, *names: str) -> GradientFault | None:
        """The node's first fault, or its first among `names`. One that stops the build comes before a silent one."""
        faults = self._faults(node, opset, names)
        standing = (fault for fault in faults if FAULTS[fault.name].is_everywhere or self.matters(node))
        return min(standing, key=lambda fault: fault.is_silent, default=None)

    def _faults(self, node: ir.Node, opset: int, names: tuple[str, ...]) -> Iterator[GradientFault]:
        is_fed = self.is_fed(node)
        use = TrainedUse(node, opset, self.facts, self)
        operator = operator_of(node)
        for name in names or FAULTS:
            row = FAULTS[name]
            if (operator in row.operators or not row.operators) and (is_fed or row.is_everywhere) and row.applies(use):
                kind = "Builds, and is silently wrong" if row.is_silent else "Will not build"
                yield GradientFault(name, row.is_silent, f"{kind}: {row.words.replace('{op}', operator)}.")
