"""The dynamic axes of a model's inputs, and sizes for them at which a wrong reading is likely to show."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ...engine import Axis, InputSizes, Sizing, declared_as, namesakes
from ...errors import SampleError
from ...files import Sample
from ..inputs.axes import Axes
from ..inputs.generation import generate
from ..inputs.roles import describe

Namesakes = tuple[Axis, ...]
_BATCH_NAME = re.compile(r"n|b|.*batch.*", re.IGNORECASE)
# Each is a factor and an offset for the traced size. Odd sizes come first, and round ones follow for strided models.
_STEPS = ((1, 3), (0.7, 0), (2, 1), (1, 6), (2, 0), (0.5, 0), (1, 8), (1, 32), (1, 1), (3, 0))
_UNTRACED = (13, 7, 21, 18, 32, 12, 24, 64, 37, 96)
_UNTRACED_IMAGES = (35, 22, 49, 30, 64, 32, 40, 96, 33, 224)
_FURTHEST_SNAP = 512


class DynamicAxes:
    """Make it while the model's inputs are as they will be written."""

    def __init__(self, model: ir.Model, sizing: Sizing) -> None:
        self.traced, self._limits = sizing.reference, sizing.limits
        shapes = {value.name or "": value.shape or () for value in model.graph.inputs if not value.is_initializer()}
        dims = {(name, axis): dim for name, shape in shapes.items() for axis, dim in enumerate(shape)}
        self.names = {
            axis: dim.value or f"axis {axis[1]} of {axis[0]}" for axis, dim in dims.items() if not isinstance(dim, int)
        }
        self.groups: list[Namesakes] = list(dict.fromkeys(tuple(namesakes(axis, model.graph)) for axis in self.names))
        self._generated: Axes | None = None
        with contextlib.suppress(SampleError):
            self._generated = Axes([describe(model, x) for x in model.graph.inputs if x.name in shapes], {}, None)
        self._ranks = {name: len(shape) for name, shape in shapes.items()}
        named = (group for group in self.groups if _BATCH_NAME.fullmatch(self.names[group[0]]))
        # A lone axis with another name is as likely a length.
        leading = (group for group in self.groups if len(self.groups) > 1 and all(index == 0 for _, index in group))
        self.batch: Namesakes = next(itertools.chain(named, leading), ())

    def with_sums(self, sizes: InputSizes) -> InputSizes:
        """A mask that spans a cache and the new tokens is no size of its own, unless it was traced at another."""
        if self._generated is None or not self._generated.with_sums(self.traced).items() <= self.traced.items():
            return sizes
        return self._generated.with_sums(sizes)

    def is_image(self, group: Namesakes) -> bool:
        return self._ranks[group[0][0]] >= 4

    def traced_size(self, group: Namesakes) -> int | None:
        return next((self.traced[axis] for axis in group if axis in self.traced), None)

    def admitted(self, group: Namesakes, size: int) -> int:
        """A near size that the stated limits allow, above this one if there is any."""
        limits = [limit for limit in self._limits if limit.axis in group]
        least = max((limit.least for limit in limits), default=0)
        size += least * (size < least)  # so that small sizes do not all become one
        sizes = itertools.chain(range(size, size + _FURTHEST_SNAP), range(size - 1, 0, -1))
        return next((each for each in sizes if all(limit.admits(each) for limit in limits)), size)

    def points(self) -> list[InputSizes]:
        """First all axes move and differ, then they move alike, and then one moves alone, for models that take less."""
        turns = range(len(_STEPS))
        apart = [self._point([turn + place for place in range(len(self.groups))], turn) for turn in turns]
        alike = [self._point([turn] * len(self.groups), turn) for turn in turns]
        alone = [
            {axis: size if axis in group else self.traced.get(axis, size) for axis, size in point.items()}
            for point in (alike[0], alike[4])
            for group in self.groups
        ]
        return list({tuple(point.values()): point for point in map(self.with_sums, (*apart, *alike, *alone))}.values())

    def _point(self, steps: Sequence[int], turn: int) -> InputSizes:
        sizes: dict[Axis, int] = {}
        for group, step in zip(self.groups, steps, strict=True):
            traced, step = self.traced_size(group), (step - (group != self.batch and bool(self.batch))) % len(_STEPS)
            if group == self.batch:
                size = (5 if traced == 3 else 3, 4 if traced == 2 else 2, 1)[turn % 3]
            elif traced is None:
                size = (_UNTRACED_IMAGES if self.is_image(group) else _UNTRACED)[step]
            else:
                size = max(round(traced * _STEPS[step][0]) + _STEPS[step][1], 1)
            sizes.update(dict.fromkeys(group, self.admitted(group, size)))
        return sizes

    def sizes_in(self, sample: Sample) -> InputSizes:
        shapes = {name: np.shape(x) for name, x in sample.inputs.items() if isinstance(x, np.ndarray)}
        return {(name, axis): shapes[name][axis] for name, axis in self.names if axis < len(shapes.get(name, ()))}

    def in_words(self, sizes: InputSizes) -> str:
        return ", ".join(f"{self.names[group[0]]}={sizes[group[0]]}" for group in self.groups if group[0] in sizes)


def samples_at(model: ir.Model, sizes: InputSizes, given: Sequence[Sample]) -> list[Sample]:
    """Generated samples in which these axes have these sizes."""
    shapes = {
        name: [
            sizes.get((name, axis), size if isinstance(size, int) else size.value) for axis, size in enumerate(shape)
        ]
        for name, shape in ((value.name or "", value.shape) for value in model.graph.inputs)
        if shape is not None
    }
    with contextlib.suppress(SampleError), declared_as(model.graph, shapes):
        return [replace(sample, label=_label(sample)) for sample in next(generate(model, given), [])]
    return []


def _label(sample: Sample) -> str:
    shapes = (f"{name} {'x'.join(map(str, np.shape(x)))}" for name, x in sample.inputs.items() if np.ndim(x))
    return ", ".join(list(shapes)[:3])


def has_sizes(sample: Sample, sizes: InputSizes) -> bool:
    return all(np.shape(sample.inputs.get(name, ()))[axis:][:1] == (size,) for (name, axis), size in sizes.items())
