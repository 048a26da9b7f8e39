"""One stored number where a node reads it."""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from surgery.rulekit import Size, axes_in

from ..analysis.customs import follows_from
from ..analysis.formulas import is_ordinary
from ..analysis.traced_dims import TracedDims, is_formula
from .surroundings import Surroundings


@dataclass(frozen=True)
class Site:
    number: float
    dtype: ir.DataType
    node: ir.Node
    operand: int
    near: Surroundings
    dims: TracedDims
    is_learned: bool = False

    @property
    def operator(self) -> str:
        return self.node.op_type

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point()

    @property
    def tolerance(self) -> float:
        return 4 * float(max(self.dtype.eps, ir.DataType.FLOAT.eps)) if self.is_float else 0

    @property
    def scales(self) -> bool:
        return self.operator in ("Div", "Mul")

    @property
    def shrinks(self) -> bool:
        return self.scales and (abs(self.number) > 1) == (self.operator == "Div" and self.operand == 1)

    @property
    def amount(self) -> float:
        """The number as a length, so that `x * 0.125` is like `x / 8`."""
        size = abs(self.number)
        return max(size, 1 / size) if self.scales else size

    @property
    def follows_a_fixed_axis(self) -> bool:
        return follows_from(self.number, self.near.fixed_sizes)

    @property
    def is_odd(self) -> bool:
        """Nobody would write it, so something computed it."""
        is_exact = self.dtype.bitwidth >= 32
        return is_exact and not self.is_learned and not is_ordinary(self.number, self.near.fixed_sizes)

    @property
    def is_for_a_grid(self) -> bool:
        return not self.near.after.isdisjoint(("GridSample", "RoiAlign"))

    def may_have_been_two(self, size: Size) -> bool:
        """Only a batch is traced so small by habit."""
        is_batch = size in self.dims.dynamic() and size not in self.lengths
        return self.dims.was(size, 2) if self.dims.is_traced(size) else is_batch

    def plausible(self, sizes: Iterable[Size], suspects: Iterable[Size]) -> list[Size]:
        """Those that can be computed, and follow no batch size that is not suspected."""
        allowed = {axis for size in (*self.lengths, *suspects) for axis in axes_in(size)}
        return [size for size in sizes if is_formula(size) and set() < axes_in(size) <= allowed]

    @property
    def lengths(self) -> list[Size]:
        return lengths_of(self.dims)


def lengths_of(dims: TracedDims) -> list[Size]:
    """The inputs' sizes that plain arithmetic may have used. A batch size shows only beside a sum or a position."""
    return [size for size in dims.dynamic() if "batch" not in dims.words(size).lower() and not dims.was(size, 1)]


def sides_of(dims: TracedDims) -> list[Size]:
    """The width and the height of an image, or two lengths of other kinds, the last first."""
    return [size for size in lengths_of(dims) if min(axes_in(size))[1]][::-1][:2]
