"""Samples for a model that came without any, chosen to expose a wrong rewrite and to stay cheap to run."""

import hashlib
import math
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...errors import SampleError
from ...facts import Facts
from ...files import Sample
from ..excess import excess_of
from . import plans
from .axes import MASKS, Axes, Kind, Shapes
from .hints import longest_sequence, traced_sizes
from .plans import Override, Plan
from .roles import Input, Role, describe
from .values import Draw, make

# In elements per sample. Guessed sizes and overridden weights get less room than what the model insists on.
MAX_DECLARED = 2**26
MAX_OPTIONAL = 2**23
TRACED_GUESSES = 6
_MANY_WEIGHTS, _LARGE_ROW = 2**22, 2**17


def generate(model: ir.Model, given: Sequence[Sample] = (), facts: Facts | None = None) -> Iterator[list[Sample]]:
    """Yield rounds of samples: the best guess first, then fallbacks for a model that runs on too few of them.

    `given` holds the user's samples, which serve as hints and are not returned. No round is empty, and no sample
    comes twice. Raises `SampleError` if an input cannot be generated. `facts` save inferring them again.
    """
    sampler = Sampler(model, given)
    if not given and (excess := excess_of(model, facts or Facts(model))):  # with samples, the user insists
        raise SampleError(f"{excess}, so the model was not run")
    seen: set[bytes] = set()
    for candidates in sampler.rounds():
        samples = []
        for turn, plan in enumerate(candidates):
            sample = sampler.sample(plan, turn)
            if sample is not None and (digest := digest_of(sample)) not in seen:
                seen.add(digest)
                samples.append(sample)
        if samples:
            yield samples


def digest_of(sample: Sample) -> bytes:
    return hashlib.sha256(pickle.dumps(sample.inputs)).digest()


class Sampler:
    def __init__(self, model: ir.Model, given: Sequence[Sample]) -> None:
        self.model = model
        self.given = [{k: v for k, v in sample.inputs.items() if isinstance(v, np.ndarray)} for sample in given]
        self.required = [describe(model, x) for x in model.graph.inputs if x.name not in model.graph.initializers]
        self.defaults = [describe(model, x) for x in _overridable(model)]
        ranks = {name: array.ndim for feed in self.given for name, array in feed.items()}
        self.axes = Axes(self.required, ranks, longest_sequence(model, self.required))
        self.roles = {x.role for x in self.required}
        smallest = self.axes.shapes(self.axes.sizes(Plan(1, 1, step=0)))
        self.room = _elements(smallest) * 4 + MAX_OPTIONAL
        if _elements(smallest) > MAX_DECLARED:
            value, shape = max(smallest.items(), key=lambda item: _span(item[1]))
            raise SampleError(f"Input {value.name!r} is too large to generate: its shape is at least {list(shape)}")

    def rounds(self) -> Iterator[list[Plan]]:
        known = [Plan(1, 1, exact=sizes) for sizes in map(self.sizes_in, self.given) if sizes]
        known = sorted(known, key=lambda plan: math.prod(plan.exact.values()))[:1]
        yield [
            *self._best_guess(),
            *(plans.FOR_MASKS if self.roles & set(MASKS) else ()),
            *plans.FOR_DEFAULTS[: self._overrides_wanted()],
            *(replace(plan, padding=plans.Padding.SOME) for plan in known),
        ]
        traced = [Plan(batch, length, step=0) for batch, length in traced_sizes(self.model)]
        yield plans.varied(self._distinct([*known, *plans.ROUND_SIZES]) + self._distinct(traced)[:TRACED_GUESSES])
        lengths = sum(kind is Kind.LENGTH for kind in self.axes.kinds.values())
        is_signal = lengths == 1 and not self.roles & {Role.INDEX, *MASKS}
        yield plans.varied(self._distinct([*plans.IMAGE_SIZES, *(plans.AUDIO_SIZES if is_signal else ())]))
        yield plans.TAME_VALUES

    def _best_guess(self) -> list[Plan]:
        row = self.axes.shapes(self.axes.sizes(Plan(1, 1, step=0)))
        is_fixed = row == self.axes.shapes(self.axes.sizes(Plan(1, 8, past=4)))
        weights = sum(x.const_value.size for x in self.model.graph.initializers.values() if x.const_value is not None)
        if weights < _MANY_WEIGHTS:
            return plans.BEST_GUESS
        if is_fixed and self.roles == {Role.DATA} and _elements(row) >= _LARGE_ROW:
            return plans.FOR_LARGE_ROWS
        return plans.LEANER if self.roles & set(MASKS) else plans.BEST_GUESS

    def sample(self, plan: Plan, turn: int) -> Sample | None:
        sizes = self.axes.sizes(plan)
        shapes = self.axes.shapes(sizes)
        if _elements(shapes) > min(self.room, MAX_DECLARED):
            return None
        overridden = [x for x in self.defaults if _is_overridden(x, plan)]
        for x in overridden:
            if (default := x.value.const_value) is not None:
                shapes[x.value] = tuple(default.shape.numpy())
        inputs: dict[str, Any] = {}
        for x in self.required + overridden:
            examples = [feed[x.name] for feed in self.given if x.name in feed]
            inputs[x.name] = make(Draw(x, self.required, plan, turn, self.axes, sizes, shapes, examples))
        return Sample(self._label(plan, turn, sizes, inputs), inputs, is_generated=True)

    def _overrides_wanted(self) -> int:
        return bool(self.defaults) + any(not _is_overridden(x, plans.FOR_DEFAULTS[0]) for x in self.defaults)

    def sizes_in(self, feed: Mapping[str, np.ndarray[Any, Any]]) -> dict[str, int]:
        fed = [(self.axes.of[x.value], feed[x.name].shape) for x in self.required if x.name in feed]
        pairs = (pair for axes, shape in fed for pair in zip(axes, shape, strict=False))
        return {axis: size for axis, size in pairs if isinstance(axis, str) and axis in self.axes.kinds}

    def _distinct(self, candidates: list[Plan]) -> list[Plan]:
        return list({tuple(self.axes.sizes(plan).values()): plan for plan in candidates}.values())

    def _label(self, plan: Plan, turn: int, sizes: Mapping[str, int], inputs: Mapping[str, Any]) -> str:
        parts = [f"{name}={size}" for name, size in sizes.items()][:5] or [f"draw {turn + 1}"]
        flags = [x.name for x in self.required if x.role in (Role.FLAG, Role.USE_CACHE)]
        parts += [f"{name}={bool(np.all(inputs[name]))}" for name in flags[:3]]
        has_floats = any(x.dtype.is_floating_point() and x.role in (Role.DATA, Role.OPERAND) for x in self.required)
        has_integers = any(x.dtype.is_integer() and x.role not in MASKS for x in self.required)
        remarks = (
            (plan.padding.value, self.roles & {Role.LENGTHS, *MASKS}),
            (plan.floats.value, has_floats),
            (f"integers all {plan.integers}", has_integers and plan.integers is not None),
            (plan.override.value, len(inputs) > len(self.required)),
        )
        parts += [remark for remark, applies in remarks if remark and applies]
        return ", ".join(parts) if inputs else "no inputs"


def _overridable(model: ir.Model) -> Iterator[ir.Value]:
    """The inputs with a default, smallest first, as far as there is room. Before IR 4 those are constants."""
    defaults = [(x.const_value.size, x) for x in model.graph.inputs if x.const_value is not None]
    total = 0
    for size, value in sorted(defaults, key=lambda pair: pair[0]):
        total += size
        if model.ir_version >= 4 and total <= MAX_OPTIONAL:
            yield value


def _is_overridden(x: Input, plan: Plan) -> bool:
    is_plain = x.dtype.is_floating_point() and x.role is not Role.SETTING
    return plan.override is Override.ALL or (plan.override is Override.FLOATS and is_plain)


def _elements(shapes: Shapes) -> int:
    return sum(map(_span, shapes.values()))


def _span(shape: Sequence[int]) -> int:
    """numpy refuses absurd sizes even in an empty array."""
    return math.prod(filter(None, shape))
