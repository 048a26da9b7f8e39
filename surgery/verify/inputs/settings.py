"""Valid values for inputs that an operator reads as a shape, axes, pads or the like."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

# For the last two axes, by turn. Kernels differ where an axis shrinks, a size is rounded, or the aspect changes.
_SCALES = ((2, 2), (0.6, 0.6), (3, 3), (3, 2), (1.5, 3))
_CROPPING_TURN = 4


@dataclass(frozen=True)
class Request:
    count: int  # Elements wanted.
    data: Sequence[int]  # Sizes of the operator's first operand, with 1 for an unknown size.
    axis: int  # The operator's `axis` attribute.
    turn: int  # Differs from sample to sample.

    @property
    def dim(self) -> int:
        return max(self.data[self.axis], 1) if -len(self.data) <= self.axis < len(self.data) else 1


def _axes(r: Request) -> list[int]:
    first = r.turn % max(len(r.data) - r.count + 1, 1)
    return list(range(first, first + r.count))


def _scales(r: Request) -> list[float]:
    return [*[1] * r.count, *_SCALES[r.turn % len(_SCALES)]][-r.count :]


def _resized(r: Request) -> list[int]:
    """An axis grows by a few elements at most, so that a large image stays cheap."""
    pairs = zip(r.data[::-1], _scales(r)[::-1], strict=False)
    return [max(int(min(size * scale, size + 2 * scale)), 1) for size, scale in pairs][::-1]


def _pads(r: Request) -> list[int]:
    """One turn crops the last axis, if that leaves enough to reflect."""
    if r.turn != _CROPPING_TURN or not r.data or r.data[-1] < 4:
        return [0, r.turn % 2, 1]
    others = [0] * (r.count // 2 - 1)
    return [*others, -1, *others, 2]


def _expansion(r: Request) -> list[int]:
    sizes = [1] * r.count + list(r.data)
    return [1 + r.turn % 3 if size == 1 and r.data else size for size in sizes[-r.count :]]


REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
AXES = [("Unsqueeze", 1), ("Slice", 3), ("Pad", 3), ("CumSum", 1), ("CumProd", 1)]

# Keyed by operator and slot. A result of the wrong length is repeated or cut.
SETTINGS: dict[tuple[str, int], Callable[[Request], Sequence[float]]] = {
    **dict.fromkeys([*AXES, *((f"Reduce{kind}", 1) for kind in REDUCTIONS)], _axes),
    **dict.fromkeys([("SequenceAt", 1), ("SequenceErase", 1), ("SequenceInsert", 2)], lambda r: [r.turn % 2]),
    ("Squeeze", 1): lambda r: [axis for axis, size in enumerate(r.data) if size == 1],
    ("Reshape", 1): lambda r: [-1 if axis == r.turn % r.count else 1 for axis in range(r.count)],
    ("Expand", 1): _expansion,
    ("Slice", 1): lambda r: [r.turn % 2],
    ("Slice", 2): lambda r: [2 + r.turn],
    ("Slice", 4): lambda r: [1 + r.turn % 2],
    ("Pad", 1): _pads,
    ("Split", 1): lambda r: [(r.dim + part) // r.count for part in range(r.count)],
    ("SplitToSequence", 1): lambda r: [(r.dim + part) // r.count for part in range(r.count)],
    ("TopK", 1): lambda r: [1 + r.turn % r.dim],
    ("Range", 0): lambda r: [0],
    ("DFT", 2): lambda r: [1],
    ("Upsample", 1): lambda r: [max(scale, 1 / scale) for scale in _scales(r)],
    ("Resize", 1): lambda r: [0] * (r.count // 2) + [1] * (r.count // 2),
    ("Resize", 2): _scales,
    ("Resize", 3): _resized,
}
