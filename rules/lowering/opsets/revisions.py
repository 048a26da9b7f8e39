"""Write one node for another opset, with the same meaning."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import onnx
import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, Revision, require, revision_of

from ..registry import drafts_for
from . import axes, early, images, layers, numbers, shapes
from .form import Form, trimmed
from .signatures import align, fits, type_misfit

NEWEST_REVIEWED = 29
"""Each revision up to this opset was compared with the one before. A later one may mean anything."""
_OLDEST_WRITTEN = 7
_TABLES = (axes, early, images, layers, numbers, shapes)
_UP = [table.UP for table in _TABLES]
_DOWN = [table.DOWN for table in _TABLES]


class TypeObstacle(Refusal):
    """The other opset has the operator, but not for these types."""


def respell(node: ir.Node, op: Builder, opset: int) -> Sequence[ir.Value] | None:
    """Draft a standard node for another opset, or refuse. `None` means that it can stay as it is."""
    written = written_in(node, op)
    if written is None or (written > max(op.opset_of(node), opset) and not revision_of(node.op_type, opset)):
        return None  # neither opset knows it, so one is no worse for it than the other
    require(written <= onnx.defs.onnx_opset_version(), f"the installed onnx is too old to know opset {written}")
    source = revision_of(node.op_type, written)
    if source is not None and source is revision_of(node.op_type, opset):
        return None
    with op.spelling(opset):
        form = carried(node, op, written, opset)
        results = None if form.is_as_written() else form.results or _draft(form)
    made = [node] if results is None else drafts_for(node, results)
    for each in made:
        misfit = type_misfit(each, require(revision_of(each.op_type, opset), "it does not exist"), op)
        # Types that were broken before are left to the rules for those.
        if misfit and not (source and type_misfit(node, source, op)):
            raise TypeObstacle(misfit if each.op_type == node.op_type else f"it needs {each.op_type}, and {misfit}")
    return results


_is_defined = functools.lru_cache(maxsize=1024)(onnx.defs.has)


def written_in(node: ir.Node, op: Builder) -> int | None:
    """The opset whose revision the node's attributes and inputs fit: its own, else an older one, else a newer one."""
    if node.domain or not _is_defined(node.op_type):
        return None
    stamped = op.opset_of(node)
    if (revision := revision_of(node.op_type, stamped)) and fits(node, revision):
        return stamped
    if stamped > onnx.defs.onnx_opset_version() or layers.scales_groups(node, stamped):
        return stamped
    for opset in itertools.chain(range(stamped - 1, 0, -1), range(stamped + 1, NEWEST_REVIEWED + 1)):
        if (revision := revision_of(node.op_type, opset)) and fits(node, revision):
            return opset
    return None


def carried(node: ir.Node, op: Builder, start: int, goal: int) -> Form:
    """Take the node across each revision between two opsets."""
    require(goal >= min(start, _OLDEST_WRITTEN), f"no node is written for an opset before {_OLDEST_WRITTEN}")
    is_per_group = layers.scales_groups(node, start)
    start = layers.PER_CHANNEL_SINCE if is_per_group else start
    revision = require(revision_of(node.op_type, start), "it does not exist")
    form = Form(node, op, revision, node.op_type, trimmed(node.inputs), dict(node.attributes), len(node.outputs))
    if is_per_group:
        layers.scale_channels(form)
    step = 1 if goal > start else -1
    for opset in range(start + step, goal + step, step):
        if form.results is None and revision_of(form.op_type, opset) is not form.revision:
            _cross(form, opset, step)
    return form


def _cross(form: Form, opset: int, step: int) -> None:
    boundary, tables = (opset, _UP) if step > 0 else (opset + 1, _DOWN)
    require(boundary <= NEWEST_REVIEWED, f"its revision of opset {boundary} is newer than this release knows")
    key = form.op_type, boundary
    for adapter in (table[key] for table in tables if key in table):
        adapter(form)
    if form.results is None:
        align(form, require(revision_of(form.op_type, opset), "it does not exist"))


def _draft(form: Form) -> list[ir.Value]:
    node, op = form.node, form.op
    if (form.op_type, form.outputs) == (node.op_type, len(node.outputs)):
        changed = {name: each for name, each in form.attributes.items() if node.attributes.get(name) is not each}
        twin = op.copy(node, *form.inputs, **dict.fromkeys(node.attributes.keys() - form.attributes.keys()), **changed)
    else:
        twin = op.node(form.op_type, *form.inputs, outputs=form.outputs, **form.attributes)
    first, *others = twin.outputs
    for finish in reversed(form.afterwards):
        first = finish(first)
    return [first, *others]


def later_revisions(op_type: str, opset: int) -> Iterator[Revision]:
    """The operator as this opset has it, and as each later one has."""
    revisions = (revision_of(op_type, each) for each in range(opset, max(opset, NEWEST_REVIEWED) + 1))
    return filter(None, revisions)
