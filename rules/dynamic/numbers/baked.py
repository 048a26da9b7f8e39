"""The rule that reads each stored number which meets the data."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from surgery.rulekit import (
    ANY,
    Builder,
    Size,
    is_derived,
    label_of,
    made_by,
    operator_of,
    origin_of,
    product,
    require,
    traits,
    upstream,
)

from ..analysis.contents import Array, traced_contents
from ..analysis.customs import is_negligible, is_whole
from ..analysis.formulas import ITSELF, Formula
from ..analysis.traced_dims import TracedDims, is_traced_constant
from ..declaration import dynamic_rule
from .candidates import candidates, likeliest
from .matches import exact_matches, fitted_matches, is_likely, is_resizing, is_telling
from .site import Site, sides_of
from .surroundings import FILLS, Surroundings
from .suspicions import is_a_threshold, suspected_sizes

_MOST_ENTRIES = 8
_MOST_READINGS = 40
_SMALLEST_SIDE = 8
# Other rules read the constants of the first row. Those of the second are weights, or say which axes are meant.
_NOT_NUMBERS = {
    *("Gather", "GatherND", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile", "TopK"),
    *("BatchNormalization", "CumSum", "DequantizeLinear", "Dropout", "QuantizeLinear", "Squeeze", "Unsqueeze"),
    *(traits.PRODUCTS | traits.NORMALIZATIONS | traits.REDUCTIONS | traits.MEASURES),
}
_KEEP_THE_NUMBERS = ("baked-extent", "baked-operand")
"""They give a tensor a new shape, and leave what it holds to this rule."""
_PARAMETER = re.compile(r"\.|scale|weight|bias|gamma|beta|temperature")


def _reads_numbers(node: ir.Node, op: Builder) -> bool:
    if not op.wants_dynamic:
        return False  # a refusal at each node of every model would be slow
    require(operator_of(node) not in _NOT_NUMBERS, "its constants are no plain numbers")
    computed = [fact for fact in (op.fact(value) for value in node.inputs if value) if not fact.fixed]
    # The contents of a small integer input are followed like sizes, and are data all the same.
    is_input = node.op_type in traits.BROADCASTING and not all(is_derived(n) for f in computed for n in f.items or ())
    is_on_data = is_input or any(fact.items is None for fact in computed)
    require(is_on_data or (computed and node.op_type in ("Range", *FILLS)), "it combines no data with a number")
    return require(node.op_type == "ConstantOfShape" or any(_stored_numbers(node, op)), "it has no stored number")


def _stored_numbers(node: ir.Node, op: Builder) -> Iterator[ir.Value]:
    for value in filter(None, node.inputs[: 1 if node.op_type == "Expand" else None]):
        fact = op.fact(value)
        is_number = fact.dtype is not None and (fact.dtype.is_floating_point() or fact.dtype.is_integer())
        is_few = fact.fixed and fact.shape is not None and product(fact.shape) in range(1, _MOST_ENTRIES + 1)
        is_kept = is_few and made_by(value.producer() or value) in _KEEP_THE_NUMBERS and node.op_type != "Range"
        if is_number and is_few and (is_traced_constant(value, node, op) or (is_kept and fact.items is None)):
            yield value


@dynamic_rule("baked-number", root=ANY, last=True, screen=_reads_numbers)
def baked_number(node: ir.Node, op: Builder) -> ir.Node | ir.Value:
    """This number may have been computed from the traced sizes.

    `x / int(seq)` and `x / 8` export alike at length 8, so this is a guess. A number is in doubt if a simple formula of
    the traced sizes gives it, if it meets a sum, positions, lengths or a sampling grid, or if nobody would write it.
    The formula comes first where the graph holds a clue to it.
    """
    require(_reads_numbers(node, op), "no axis was freed")
    dims = TracedDims(op)
    if node.op_type == "ConstantOfShape":
        fill = require(op.attr(node, "value"), "it fills with zeros")
        require(fill.dtype != ir.DataType.BOOL, "it fills with truth values")
        read = require(_read(fill.numpy().reshape(()), node, 0, False, dims), "its number is taken as it is")
        return op.Expand(read, node.inputs[0])
    numbers, inputs = set(_stored_numbers(node, op)), list(node.inputs)
    for index, value in enumerate(node.inputs):
        if value in numbers and value:
            inputs[index] = _read(traced_contents(value, dims), node, index, _is_learned(value, op), dims) or value
    require(inputs != list(node.inputs), "its numbers are taken as they are")
    return op.copy(node, *inputs)


def _is_learned(value: ir.Value, op: Builder) -> bool:
    """PyTorch names its parameters, and stores Python's numbers without an axis."""
    stored = (each for each in (value, *(x for node in upstream([value]) for x in node.inputs)) if each)
    names = [each.name or "" for each in stored if each.is_initializer()]
    is_foreign = op.rank(value) > 0 and op.model.producer_name not in ("pytorch", "", None)
    return is_foreign or any(map(_PARAMETER.search, names))


def _read(array: Array, node: ir.Node, operand: int, is_learned: bool, dims: TracedDims) -> ir.Value | None:
    """The array with formulas in it, if any entry is taken for one."""
    op, dtype, near = dims.op, ir.DataType.from_numpy(array.dtype), Surroundings(node, dims)
    sites = [Site(number, dtype, node, operand, near, dims, is_learned) for number in array.astype(float).flat]
    is_uniform = len({site.number for site in sites}) == 1
    chosen = [_read_number(sites[0])] * len(sites) if is_uniform and not _is_a_size(sites) else _read_list(sites)
    if not any(chosen):
        return None
    entries = [
        formula.drafted(dtype, dims) if formula else op.constant(np.asarray(entry))
        for formula, entry in zip(chosen, array.ravel(), strict=True)
    ]
    if not array.ndim:
        return entries[0]
    flat = op.Concat(*(op.Unsqueeze(each, axes=[0]) for each in entries), axis=0)
    return flat if array.ndim == 1 else op.Reshape(flat, shape=list(array.shape))


def _is_trivial(site: Site) -> bool:
    """Halves and doubles are in every model, but a sum may have had two terms."""
    if abs(site.number) not in (0.5, 2):
        return abs(site.number) == 1 or is_negligible(site.number)
    if abs(site.number) == 2 and (site.operator in ("Div", "Trilu") or is_a_threshold(site)):
        return False
    return not site.shrinks or not any(site.may_have_been_two(size) for size in site.near.totals)


def _read_number(site: Site, where: str = "", first: Size | None = None) -> Formula | None:
    """`first` is the size that the number's place in a list speaks for."""
    if _is_trivial(site):
        return None
    suspects = suspected_sizes(site) or ([] if first is None else [first])
    exact, fitted, unknown = exact_matches(site), fitted_matches(site, suspects), candidates(site, suspects)
    if first is None:
        likely = [each for each in exact if (suspects or is_telling(each, site)) and is_likely(each, site, suspects)]
        best = likely[0] if likely else likeliest(site, suspects, unknown)
    else:
        best = min(exact or unknown, key=lambda each: first not in (each.size, each.size + 1), default=None)
    is_matched = any(is_telling(each, site) for each in exact) or any(is_resizing(each, site) for each in fitted)
    return _choose(site, where, best, [*exact, *unknown, *fitted], suspects, is_matched)


def _is_a_pair(sites: Sequence[Site]) -> bool:
    """As for a point or a box in an image."""
    numbers = [site.number for site in sites]
    return len(numbers) in (2, 4) and numbers[:2] == numbers[-2:] and len(sides_of(sites[0].dims)) == 2


def _is_a_size(sites: Sequence[Site]) -> bool:
    """As `[w, h]`, `[w, h, w, h]` and `[2 / w, 2 / h]` are."""
    return _is_a_pair(sites) and all(
        site.number > 0 and site.amount >= _SMALLEST_SIDE / 2 and is_whole(2 * site.amount) for site in sites
    )


def _read_list(sites: Sequence[Site]) -> list[Formula | None]:
    numbers, dims = [site.number for site in sites], sites[0].dims
    if _is_a_size(sites):
        places = zip(sites[:2], ("even", "odd"), sides_of(dims), strict=True)
        return [_read_number(site, f" in the {kind} entries", side) for site, kind, side in places] * (len(sites) // 2)
    if _is_a_pair(sites) and any(site.is_odd for site in sites):  # a scale for each side
        return [_read_number(site, f" in entry {index}") for index, site in enumerate(sites[:2])] * (len(sites) // 2)
    if sites[0].is_learned or (len(set(numbers)) > 2 and len(set(np.diff(numbers))) == 1):
        return [None] * len(sites)  # weights, or positions, of which the last is always some size less one
    matches = [[] if _is_trivial(site) else [m for m in exact_matches(site) if is_telling(m, site)] for site in sites]
    # If every entry is a size, that is no chance.
    is_all_sizes = all(found or site.number in (0, 1) for found, site in zip(matches, sites, strict=True))
    chosen = []
    for index, (site, found) in enumerate(zip(sites, matches, strict=True)):
        found = [each for each in found if is_all_sizes or (each.form is ITSELF and each.size in site.near.sizes)]
        likely = (each for each in found if (is_all_sizes and dims.was_fixed(each.size)) or is_likely(each, site, []))
        chosen.append(_choose(site, f" in entry {index}", next(likely, None), found, [], is_matched=True))
    return chosen


def _choose(
    site: Site, where: str, best: Formula | None, found: list[Formula], suspects: list[Size], is_matched: bool
) -> Formula | None:
    dims, number = site.dims, site.number
    readings: dict[str, Formula | None] = {best.in_words(dims): best} if best else {}
    readings |= {"that number": None} | {each.in_words(dims): each for each in found[:_MOST_READINGS]}
    # In a square image, one node may mean the width by the number, and the next the height.
    is_own = len(sides_of(dims)) == 2 and not site.near.summed and not where
    subject = f"the {site.operator} {label_of(origin_of(site.node))}" if is_own else f"a {site.operator}"
    question = f"What is the {number:g}{where} of {subject}?"
    if suspects and len(readings) == 1:
        dims.doubt(question, "that number", suspects)
    return dims.guess(
        question,
        readings,
        along=suspects,
        outcome=lambda formula, at: float(f"{formula.at(at, dims) if formula else number:.5g}"),
        is_doubt=bool(suspects or is_matched or best),
    )
