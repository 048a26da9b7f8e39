"""How far rounding alone moves a model's outputs. Quantized and speech models turn one last bit into percents."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import onnx
import onnx_ir as ir

from ..files import Sample
from ..graph import protos, traits
from ..runtime import EVERY_CORE, Failure, Outcome, Outputs
from .difference import Difference, Tolerance, differences, size_of
from .snapshot import Snapshot, feeds_of
from .splice import Splice, spliced

MARGIN = 4.0  # two roundings of one model can lie further apart than either lies from a third
_NUDGES = (1, 4, 16)  # in units of the type's spacing; a later one is run only if the earlier ones explain too little
_SPACING = {ir.DataType.FLOAT: 2.0**-23, ir.DataType.FLOAT16: 2.0**-11}
_WIDEST = 2.0**-7
_TEETH = 16_000  # of the noise's sawtooth, while a value grows by e; a sine would take longer than the model
# Operators whose last bits depend on the order of sums or on an approximation. Masks and sizes, which
# must stay exact, pass through none of them.
_INEXACT = {
    *(*traits.PRODUCTS, *traits.NORMALIZATIONS, "BatchNormalization", "AveragePool", "GlobalAveragePool", "ReduceMean"),
    *("Attention", "GRU", "LSTM", "RNN", "DFT", "STFT", "Loop", "Scan"),
    *("Cos", "Erf", "Exp", "Gelu", "Log", "LogSoftmax", "Sigmoid", "Sin", "Softmax", "Softplus", "Tanh"),
}


class Spread:
    """For each output, how far from the reference some harmless change took it."""

    def __init__(self, reference: Sequence[Outputs]) -> None:
        self._reference = reference
        self.by_output: defaultdict[str, float] = defaultdict(float)
        self._broken: set[str] = set()

    def include(self, outcomes: Sequence[Outcome], places: Sequence[int] | None = None) -> None:
        """`places` are those of their samples, if not all were run."""
        reference = self._reference if places is None else [self._reference[at] for at in places]
        for got, wanted in zip(outcomes, reference, strict=True):
            for miss in () if isinstance(got, Failure) else differences(got, wanted, Tolerance(0.0, 0.0)):
                if miss.distance == math.inf:
                    self._broken.add(miss.output)
                else:
                    self.by_output[miss.output] = max(self.by_output[miss.output], miss.distance)

    def covers(self, misses: Sequence[Difference], even_broken: bool = False) -> bool:
        """Another shape or a new NaN has no distance. It is covered only `even_broken`, and if noise causes one too."""
        return all(
            miss.distance <= MARGIN * self.by_output[miss.output]
            or (even_broken and miss.distance == math.inf and miss.output in self._broken)
            for miss in misses
        )


class Sensitivity:
    def __init__(
        self,
        snapshot: Snapshot,
        samples: Sequence[Sample],
        reference: Sequence[Outputs],
        narrowed: Mapping[str, ir.DataType] | None = None,
    ) -> None:
        """The `narrowed` values get the noise of that type, whichever operator gives them."""
        self._snapshot, self._samples, self._narrowed = snapshot, samples, narrowed or {}
        by_size = sorted(range(len(samples)), key=lambda at: size_of(samples[at]))
        self._due = {units: list(by_size) for units in _NUDGES}
        self.spread = Spread(reference)

    def explains(self, misses: Sequence[Difference], even_broken: bool = False) -> bool:
        """The spread only grows, so the runs end once it is enough."""
        for units, places in self._due.items():
            if places and not self.spread.covers(misses, even_broken):
                if self._snapshot.is_random:  # its draws depend on the runs before
                    places[:] = range(len(self._samples))
                proto = nudged(self._snapshot, units, self._narrowed)
                feeds = feeds_of([self._samples[at] for at in places])
                for outcome in self._snapshot.runner.run_lazily(proto, feeds, threads=EVERY_CORE):
                    self.spread.include([outcome], [places.pop(0)])
                    if self.spread.covers(misses, even_broken):
                        break
        return self.spread.covers(misses, even_broken)


def nudged(
    snapshot: Snapshot, units: int, narrowed: Mapping[str, ir.DataType] | None = None, by_steps: bool = False
) -> onnx.ModelProto:
    """The model with each inexact result multiplied by noise within `units` of 1.

    With `by_steps`, subgraphs get the noise too, and what kernels for 8 bits would round is moved by half a step.
    """
    types, narrowed = snapshot.all_types if by_steps else snapshot.types, narrowed or {}
    nodes = protos.all_of(onnx.NodeProto, snapshot.proto) if by_steps else ()
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    dequantized |= {node.output[0] for node in nodes if node.op_type == "Cast" and node.input[0] in dequantized}

    def shift(splice: Splice, node: onnx.NodeProto, step_of: str, share: float) -> None:
        if (dtype := types.get(node.input[0])) in _SPACING:
            step = splice.ReduceMax(splice.Abs(splice.Cast(step_of, to=onnx.TensorProto.FLOAT)), keepdims=0)
            noise = splice.Mul(_noise(splice, node.input[0], dtype, units, share), step)
            node.input[0] = splice.Add(node.input[0], splice.Cast(noise, to=int(dtype)))

    def visit(splice: Splice, node: onnx.NodeProto) -> None:
        def noisy(name: str, exact: str) -> str:
            dtype = types.get(name, ir.DataType.UNDEFINED)
            if name in narrowed and dtype in (*_SPACING, ir.DataType.DOUBLE):
                spacing = float(narrowed[name].eps) / 2
            elif name == node.output[0] and dtype in _SPACING and (node.op_type in _INEXACT or node.domain):
                spacing = min(_SPACING[dtype], _WIDEST / units)
            else:
                return exact
            noise = _noise(splice, exact, dtype, units, units * spacing, around=1)
            return splice.Mul(exact, _cast(splice, noise, ir.DataType.FLOAT, dtype))

        if by_steps and node.op_type == "QuantizeLinear":
            shift(splice, node, node.input[1], 1 / 2)
        elif node.op_type in ("Gemm", "MatMul") and node.input[1] in dequantized:  # MatMulNBits quantizes its input
            shift(splice, node, node.input[0], 1 / 255)
        splice.keep(node, noisy)

    return spliced(snapshot.proto, visit, in_bodies=by_steps)


def _cast(splice: Splice, value: str, source: ir.DataType | None, target: ir.DataType) -> str:
    return value if source is target else splice.Cast(value, to=int(target))


def _noise(splice: Splice, value: str, dtype: ir.DataType | None, seed: int, width: float, around: float = 0) -> str:
    """Like rounding, it is uniform, a function of the value, and none at 1, where saturated gates and Exp(0) lie.

    onnxruntime has no random operators from opset 22 on.
    """
    tiny, pitch, half, span, middle = map(splice.number, (1e-30, _TEETH + seed, 0.5, 2 * width, around))
    size = splice.Log(splice.Add(splice.Abs(_cast(splice, value, dtype, ir.DataType.FLOAT)), tiny))
    turns = splice.Mul(size, pitch)
    sawtooth = splice.Sub(turns, splice.Floor(splice.Add(turns, half)))
    return splice.Add(splice.Mul(sawtooth, span), middle)
