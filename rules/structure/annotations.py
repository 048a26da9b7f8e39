"""What the file declares of its values. onnxruntime trusts that when it optimizes, so a wrong claim does harm."""

import functools
from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import EXACT, GRAPH, WARNING, Builder, Cause, Size, axes_in, evaluate, is_derived, require, rule

from ..common.annotations import Claim, annotated, claims_of

# Their output sizes depend on the data, so no two of them are bound to agree.
_DATA_DEPENDENT = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
_SIZED = ("ConstantOfShape", "Expand", "Pad", "Range", "Reshape", "Slice", "Tile", "TopK")


@rule("stale-shape", root=GRAPH, effect=EXACT, severity=WARNING)
def stale_shape(graph: ir.Graph, op: Builder) -> Iterator[ir.Value]:
    """The file declares a shape that this value does not always have, as after making an input dynamic by hand.

    That is harmless with onnxruntime's optimizations off, and can be silently wrong with them on. The sizes that are
    refuted are corrected, or left open.
    """
    judge = _Judge(op.model.graph, _sizes_from_data(op))
    objections = (op.objection(node) for node in graph)
    is_broken = functools.cache(lambda: any(each and each.cause is Cause.TYPES for each in objections))
    for value in annotated(graph, op):
        sizes = op.fact(value).shape
        if sizes is None or value.shape is None or tuple(claims := claims_of(value)) == sizes:
            continue
        if len(claims) == len(sizes):
            pairs = zip(claims, sizes, strict=True)
            truth = [judge.describe(size) if judge.refutes(claim, size, value) else claim for claim, size in pairs]
        else:
            truth = [judge.describe(size) for size in sizes]
        if truth != claims:
            # What follows a node with broken types is not known until that is mended, and its declaration is a hint.
            require(not is_broken(), "a node breaks the type rules")
            op.found(f"{value.name} is declared {_listed(claims)}, but is {_listed(sizes)}.")
            op.annotate(value, value.dtype, truth)
            yield value


def _sizes_from_data(op: Builder) -> set[Size]:
    """Sizes that the inputs' values set, so that no number can be declared for them."""
    sizes: set[Size] = set()
    inputs = set(op.model.graph.inputs)
    for node in op.nodes(*_DATA_DEPENDENT, *_SIZED):
        settings = node.inputs[node.op_type not in ("ConstantOfShape", "Range") :] if node.op_type in _SIZED else ()
        is_set_by_caller = not inputs.isdisjoint(settings)
        if node.op_type in _DATA_DEPENDENT or (is_set_by_caller and not node.outputs[0].is_graph_output()):
            facts = [op.fact(value) for value in node.outputs]
            sizes.update(size for fact in facts if not fact.fixed for size in fact.shape or () if not is_derived(size))
    return sizes


def _listed(sizes: list[Claim] | tuple[Size, ...]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"


class _Judge:
    """Tries claims at two sets of input sizes, in which axes with one name are equal and all others differ."""

    def __init__(self, main: ir.Graph, from_data: set[Size]) -> None:
        self._from_data = from_data
        self._claims = {value.name or "": claims_of(value) for value in main.inputs}
        order: dict[object, int] = {}
        self._trials: list[dict[str, list[int]]] = [{}, {}]
        self._meanings: dict[str, object] = {}
        for name, claims in self._claims.items():
            for axis, claim in enumerate(claims):
                place = order.setdefault(claim or (name, axis), len(order)) if not _is_fixed(claim) else 0
                # Multiples of 32 pass most strides, and small ones most position tables.
                sizes = [claim, claim] if _is_fixed(claim) else [64 + 32 * place, 96 + 64 * place]
                for trial, size in zip(self._trials, sizes, strict=True):
                    trial.setdefault(name, []).append(int(size or 0))
                if isinstance(claim, str):
                    self._meanings[claim] = tuple(sizes)
        self._add_up_sums()
        self._measure = functools.cache(lambda size: tuple(evaluate(size, trial) for trial in self._trials))

    def _add_up_sums(self) -> None:
        """An axis that is named `past+seq` is as long as those two."""
        for name, claims in self._claims.items():
            for axis, claim in enumerate(claims):
                terms = str(claim).split("+")
                parts = [(int(term),) * 2 if term.isdecimal() else self._meanings.get(term) for term in terms]
                known = [part for part in parts if isinstance(part, tuple)]
                if len(known) == len(terms) > 1:
                    self._meanings[str(claim)] = sizes = tuple(map(sum, zip(*known, strict=True)))
                    for trial, size in zip(self._trials, sizes, strict=True):
                        trial[name][axis] = size

    def refutes(self, claim: Claim, size: Size, value: ir.Value) -> bool:
        if isinstance(claim, int):
            return claim >= 0 and (size in self._from_data or not set(self._measure(size)) <= {claim, None})
        if not claim or isinstance(size, int):  # the runtime finds a fixed size by itself, and prefers it to a name
            return False
        meaning: object = self._measure(size)
        if None in self._measure(size):
            producer = value.producer()
            if producer is None or producer.op_type not in _DATA_DEPENDENT:
                return False
            meaning = producer.op_type, *producer.inputs[1 if producer.op_type == "Compress" else 0 :]
        return self._meanings.setdefault(claim, meaning) != meaning

    def describe(self, size: Size) -> Claim:
        if isinstance(size, int):
            return size
        names = (self._claims[name][axis] for name, axis in sorted(axes_in(size)))
        return next((n for n in names if isinstance(n, str) and self._meanings.get(n) == self._measure(size)), None)


def _is_fixed(claim: Claim) -> bool:
    return isinstance(claim, int) and claim >= 0
