"""The plans for samples, round by round. One says nothing about any one input."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum


class Padding(Enum):
    NONE = ""
    SOME = "padded"
    HEAVY = "heavily padded"
    ONE = "one position set"
    EMPTY = "no position set"


class Floats(Enum):
    NORMAL = ""
    WIDE = "large values"
    ZERO = "zeros"
    POSITIVE = "positive values"


class Override(Enum):
    NONE = ""
    FLOATS = "defaults overridden"
    ALL = "all defaults overridden"  # Apart from FLOATS, since another shape or axis often stops the model.


@dataclass(frozen=True)
class Plan:
    batch: int
    length: int
    past: int = 0
    step: int = 1  # How far apart differently named axes are. With 0 they are equal.
    masked_length: int | None = None  # Replaces `length` on the axes that a mask covers.
    capped: bool = True  # By the position table. Images and audio shrink before they meet theirs.
    exact: Mapping[str, int] = field(default_factory=dict)  # Sizes by axis name, ahead of all the above.
    padding: Padding = Padding.NONE
    floats: Floats = Floats.NORMAL
    integers: int | None = None  # One value for all integers, masks apart.
    override: Override = Override.NONE


BEST_GUESS = [
    Plan(1, 7),
    # Padding must exceed a local attention window of 128 before a mask's faults show.
    Plan(3, 18, past=5, masked_length=150, padding=Padding.HEAVY),
    Plan(1, 1, past=3, step=0),
    Plan(2, 8, past=4, padding=Padding.SOME, floats=Floats.ZERO),
    Plan(4, 5, past=2, padding=Padding.ONE, floats=Floats.WIDE),
]
# For a model with many weights, the long sample has only its heavily padded row and its full one.
LEANER = [replace(plan, batch=2) if plan.masked_length else plan for plan in BEST_GUESS]
# For large inputs of which only the batch can vary. A row is costly there, and holds values enough.
FOR_LARGE_ROWS = [Plan(3, 1), Plan(1, 1, floats=Floats.ZERO), Plan(1, 1, floats=Floats.WIDE)]
FOR_MASKS = [Plan(2, 9, past=6, padding=Padding.EMPTY)]
FOR_DEFAULTS = [Plan(2, 6, past=3, override=Override.FLOATS), Plan(3, 4, past=2, override=Override.ALL)]

# Strided convolutions, patches and windows divide the size; differently named axes may have to be equal.
ROUND_SIZES = [Plan(2, 32, step=32), Plan(1, 64, step=0), Plan(2, 16, step=0), Plan(3, 3, past=3, step=0)]
IMAGE_SIZES = [Plan(1, side, step=0, capped=False) for side in (224, 256)]
AUDIO_SIZES = [Plan(1, length, step=0, capped=False) for length in (512, 3000, 16000)]
TAME_VALUES = [
    Plan(batch, length, past=past, step=0, floats=Floats.POSITIVE, integers=integers)
    for batch, length, past in ((1, 1, 1), (1, 8, 0), (2, 2, 2))
    for integers in (0, 1)
]


def varied(plans: list[Plan]) -> list[Plan]:
    """Each plan twice: perhaps only one of these sizes runs, and one sample is too few."""
    return [x for plan in plans for x in (plan, replace(plan, padding=Padding.SOME, override=Override.FLOATS))]
