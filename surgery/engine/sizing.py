"""What the user asks of the inputs' sizes, and what the rules find out about them."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from ..errors import UsageError
from .limits import LARGEST_SIZE, LIMITS_KEY, Axis, Limit, from_metadata

InputSizes = Mapping[Axis, int]
Shapes = Mapping[str, tuple[int | str, ...]]
_NUMBER = re.compile(r"[0-9]{1,9}")


@dataclass
class Sizing:
    """The editor assigns these like any other part of the model, so undo restores them."""

    shapes: Shapes = field(default_factory=dict)
    wants_dynamic: bool = False
    """The user asked for a model that is right at every size that its inputs declare."""
    traced: Mapping[Axis, int] = field(default_factory=dict)
    """Sizes at which the original is right."""
    right_at: Mapping[Axis, int] = field(default_factory=dict)
    """The same for axes that were exported as dynamic, so that no constant is taken to hold their size."""
    limits: tuple[Limit, ...] = ()
    declared_outputs: Mapping[str, tuple[int | str | None, ...]] = field(default_factory=dict)
    """The outputs' shapes in the original file."""

    @property
    def reference(self) -> Mapping[Axis, int]:
        """Where verification compares the result with the original."""
        return {**self.right_at, **self.traced}


def namesakes(axis: Axis, graph: ir.Graph) -> list[Axis]:
    """The axis, and the other input axes with its dimension name."""
    names = {
        (value.name or "", index): size.value
        for value in graph.inputs
        for index, size in enumerate(value.shape or ())
        if not isinstance(size, int)
    }
    return [other for other, name in names.items() if name and name == names.get(axis)] or [axis]


def stated_limits(model: ir.Model) -> tuple[Limit, ...]:
    """Those in the model's metadata, as far as their axes are still dynamic."""
    limits = from_metadata(model.metadata_props.get(LIMITS_KEY, ""))
    return tuple(limit for limit in limits if name_of(limit.axis, model.graph))


def name_of(axis: Axis, graph: ir.Graph) -> str:
    """Its dimension name, if it has one."""
    sizes = (size for value in graph.inputs if value.name == axis[0] for size in (value.shape or ())[axis[1] :])
    return getattr(next(sizes, None), "value", None) or ""


@contextlib.contextmanager
def declared_as(graph: ir.Graph, shapes: Mapping[str, Sequence[int | str | None]]) -> Iterator[None]:
    """For a moment, give inputs other shapes: to read or to generate samples for those."""
    declared = {value: value.shape for value in graph.inputs if value.name in shapes}
    try:
        for value in declared:
            value.shape = ir.Shape(shapes[value.name or ""])
        yield
    finally:
        for value, shape in declared.items():
            value.shape = shape


def read_shapes(given: Iterable[str | Mapping[str, Sequence[int | str]]], graph: ir.Graph) -> Shapes:
    """From `NAME=batch,3,224,224`, or from mappings of names to sizes."""
    shapes = {}
    for entry in given:
        if isinstance(entry, str):
            name, equals, sizes = entry.rpartition("=")
            if not equals:
                raise UsageError(f"--shape {entry}: write it as NAME=batch,3,224,224")
            entry = {name: sizes.split(",") if sizes else []}
        for name, dims in entry.items():
            shapes[name] = tuple(_size(name, dim) for dim in dims)
            _check_against(graph, name, len(dims))
    return shapes


def _size(name: str, given: int | str) -> int | str:
    text = str(given).strip()
    if text.isascii() and text.isdigit() and len(text) < 11 and int(text) <= LARGEST_SIZE:
        return int(text)
    terms = [term.strip() for term in text.split("+")]
    if any(map(str.isidentifier, terms)) and all(term.isidentifier() or _NUMBER.fullmatch(term) for term in terms):
        return "+".join(terms)
    raise UsageError(
        f"--shape {name}: '{text}' is neither a size from 0 to {LARGEST_SIZE} nor a name such as batch or a+b"
    )


def check_sums(shapes: Shapes, graph: ir.Graph) -> None:
    """Each term of a sum must be the size of another axis, and fixed sizes must add up."""
    before = {(x.name or "", axis): size for x in graph.inputs for axis, size in enumerate(x.shape or ())}
    asked = {(name, axis): size for name, sizes in shapes.items() for axis, size in enumerate(sizes)}
    named = {str(asked.get(axis, size)): size for axis, size in before.items()}
    for axis, text in asked.items():
        if isinstance(text, str) and "+" in text:
            terms = {term: int(term) if term.isdigit() else named.get(term) for term in text.split("+")}
            if unknown := [term for term, size in terms.items() if size is None]:
                raise UsageError(f"--shape {axis[0]}: {text} needs an axis that is named {unknown[0]}")
            sizes = [before.get(axis), *(terms[term] for term in text.split("+"))]
            whole, *parts = (size if isinstance(size, int) else -1 for size in sizes)
            if min(whole, *parts) >= 0 and whole != sum(parts):
                raise UsageError(f"--shape {axis[0]}: axis {axis[1]} is {whole}, but {text} is {sum(parts)}")


def _check_against(graph: ir.Graph, name: str, rank: int) -> None:
    inputs = {value.name or "": value for value in graph.inputs if isinstance(value.type, ir.TensorType)}
    if name not in inputs:
        known = ", ".join(difflib.get_close_matches(name, inputs, n=5, cutoff=0))
        raise UsageError(f"--shape: the model has no tensor input '{name}'; it has {known or 'none'}")
    shape = inputs[name].shape
    if shape is not None and len(shape) != rank:
        raise UsageError(f"--shape {name} gives {rank} axes, but that input has {len(shape)}: {shape}")


def frees_an_axis(shapes: Shapes, graph: ir.Graph) -> bool:
    """Whether the graph must work at sizes that it may not work at now."""
    declared = {value.name: value.shape or () for value in graph.inputs}
    if any(isinstance(size, str) for sizes in shapes.values() for size in sizes):
        return True
    pairs = (pair for name, sizes in shapes.items() for pair in zip(declared[name], sizes, strict=False))
    return any(isinstance(old, int) and old >= 0 and old != new for old, new in pairs)


def declared_shapes(values: Iterable[ir.Value]) -> dict[str, tuple[int | str | None, ...]]:
    return {x.name or "": tuple(n if isinstance(n, int) else n.value for n in x.shape or ()) for x in values}
