"""A size at many input sizes at once."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from surgery.rulekit import Atom, Size, terms_of


def swept(size: Size, lengths_of: Callable[[Atom], Any], dtype: type = np.int64) -> Any:
    """`lengths_of` gives an input's axis a number or an array. The arrays broadcast. With `object`, none overflows."""

    def factor(atom: Atom) -> Any:
        if not atom.operands:
            return lengths_of(atom) if atom.usual is None else swept(atom.usual, lengths_of, dtype)
        operands: list[Any] = [np.asarray(swept(each, lengths_of, dtype), dtype) for each in atom.operands]
        first, *rest = operands
        if atom.kind == "//":
            return first // np.where(rest[0] == 0, 1, rest[0])
        if atom.kind == "or":
            return np.where(first == 0, rest[0], first)
        return functools.reduce(np.minimum if atom.kind == "min" else np.maximum, rest, first)

    return sum(math.prod(map(factor, atoms)) * count for atoms, count in terms_of(size))
