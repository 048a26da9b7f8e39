"""The model's imports and IR version, where they are missing or are not what the runtime loads."""

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from surgery.rulekit import (
    ERROR,
    EXACT,
    INFO,
    MODEL,
    Builder,
    Refusal,
    defined_in,
    nested,
    nodes_of,
    require,
    revision_of,
    rule,
    traits,
)

from ..lowering.opsets.signatures import fits

_OLDEST_IR = 3  # the first with opset imports
_FUNCTIONS_SINCE_IR = 8
_T = ir.DataType
# The first of the element types that each version added. Their numbers only grow.
_TYPES_SINCE_IR = {
    9: _T.FLOAT8E4M3FN,
    10: _T.UINT4,
    11: _T.FLOAT4E2M1,
    12: _T.FLOAT8E8M0,
    13: _T.UINT2,
    14: _T.INT2 + 1,
}
_RUNTIME_DOMAINS = ("com.microsoft", "com.microsoft.experimental", "com.microsoft.nchwc")
_ONLY_VERSIONS = dict.fromkeys(
    ("ai.onnx.preview", "ai.onnx.preview.training", "ai.onnx.training", *_RUNTIME_DOMAINS), 1
)
_PLAUSIBLE_VERSIONS = range(1, 100)


def _roots(model: ir.Model) -> list[ir.Graph]:
    return [model.graph, *(function.graph for function in model.functions.values())]


@rule("missing-import", root=MODEL, effect=EXACT, severity=ERROR)
def missing_import(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The model uses a domain whose version it does not declare.

    It gets the version that the model or a function declares elsewhere. Failing that, a domain of ONNX gets the newest
    version that fits the nodes and the file's IR version, and any other domain gets 1.
    """
    missing: set[str] = set()
    for root in _roots(model):
        missing |= {node.domain for node in nested(root)} - (root.opset_imports.keys() & model.opset_imports.keys())
    for domain in sorted(require(missing, "every domain in use is imported")):
        op.found(f"The model does not import the domain '{domain or 'ai.onnx'}'.")
        declared = {root.opset_imports[domain] for root in _roots(model) if domain in root.opset_imports}
        require(len(declared) < 2, "its functions declare different versions")
        op.set_opset(domain, declared.pop() if declared else _fitting_version(model, domain, op))
        yield model


def _fitting_version(model: ir.Model, domain: str, op: Builder) -> int:
    newest = op.target.kernels.newest_opsets.get(domain)
    if newest is None:
        return 1
    nodes = [node for node in nodes_of(model) if node.domain == domain and onnx.defs.has(node.op_type, domain)]
    fitting = [version for version in range(1, newest + 1) if all(_fits(node, version) for node in nodes)]
    require(fitting, "no version fits all the nodes")
    column = 3 if domain else 2
    released = max((int(row[column]) for row in onnx.helper.VERSION_TABLE if row[1] <= model.ir_version), default=0)
    likely = [version for version in fitting if version <= released] or fitting
    if not domain:
        _require_one_meaning(nodes, likely, op)
    return likely[-1]


def _fits(node: ir.Node, version: int) -> bool:
    revision = revision_of(node.op_type, version, node.domain)
    return revision is not None and fits(node, revision)


def _require_one_meaning(nodes: list[ir.Node], versions: list[int], op: Builder) -> None:
    """A few operators changed their meaning and kept their signature."""
    for node in nodes:
        shape = op.fact(node.inputs[0]).shape if node.inputs and node.inputs[0] else None
        axis = node.attributes.get_int("axis") if node.op_type in traits.SOFTMAXES else -1
        if axis != -1 and not (shape and len(shape) - 1 == (1 if axis is None else axis)):
            changed = 13
        elif node.op_type == "RoiAlign":
            changed = 16
        else:
            continue
        require(not versions[0] < changed <= versions[-1], f"{node.op_type} means something else from opset {changed}")


@rule("unloadable-import", root=MODEL, effect=EXACT, severity=ERROR)
def unloadable_import(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The model imports a version of a domain, such as ai.onnx.ml or com.microsoft, that the runtime does not load.

    An unused import is dropped. Otherwise the version is lowered, if the nodes are the same in both. A version that
    cannot be meant, such as 0 or 1000, is replaced as a missing one would be.
    """
    imports = dict.fromkeys(each for root in _roots(model) for each in root.opset_imports.items())
    for domain, version in imports:
        newest = _ONLY_VERSIONS.get(domain) or op.target.kernels.newest_opsets.get(domain)
        is_meant = version in _PLAUSIBLE_VERSIONS and domain not in _RUNTIME_DOMAINS
        if newest is None or 0 < version <= newest or (is_meant and not domain):
            continue
        op.found(f"The model imports version {version} of {domain or 'ai.onnx'}, and the runtime has 1 to {newest}.")
        nodes = [node for node in nodes_of(model) if node.domain == domain]
        for node in nodes if is_meant else ():
            old = revision_of(node.op_type, newest, domain)
            if old is None or old is not revision_of(node.op_type, version, domain) or not fits(node, old):
                raise Refusal(f"version {newest} has no such {node.op_type}")
        others = {each for name, each in imports if name == domain and 0 < each <= newest}
        if not is_meant and newest > 1:
            require(len(others) < 2, "its functions declare different versions")
            newest = others.pop() if others else _fitting_version(model, domain, op)
        op.set_opset(domain, newest if nodes or not domain else None)
        yield model


@rule("ir-version", root=MODEL, effect=EXACT, severity=ERROR)
def ir_version(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The file's IR version is too new for the runtime, or too old for what the file holds.

    It becomes the nearest that will do, or with --opset the lowest. The graph does not change.
    """
    oldest, newest = _FUNCTIONS_SINCE_IR if model.functions else _OLDEST_IR, op.target.kernels.newest_ir
    if (
        op.target.opset == op.opset
        and not op.target.is_interim
        and (lowest := _lowest_ir(model, op)) < model.ir_version <= newest
    ):
        op.found(f"The runtimes of opset {op.opset} refuse IR version {model.ir_version}, and {lowest} will do.", INFO)
        op.set_ir_version(lowest)
        yield model
    wanted = min(max(model.ir_version, oldest), newest)
    require(wanted != model.ir_version, "the runtime loads this IR version")
    op.found(f"IR version {model.ir_version} is too {'new' if wanted < model.ir_version else 'old'}.")
    op.set_ir_version(wanted)
    yield model


def _lowest_ir(model: ir.Model, op: Builder) -> int:
    """Below 4, an initializer that is an input would mean something else."""
    imports = [onnx.helper.make_opsetid(*each) for each in model.opset_imports.items()]
    needs = [4, onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)]
    for function in model.functions.values():
        has_defaults = any(each.value is not None for each in function.attributes.values())
        needs.append(10 if function.overload else 9 if has_defaults else _FUNCTIONS_SINCE_IR)
    for value in (value for graph in op.graphs() for value in defined_in(graph)):
        dtype = value.const_value.dtype if value.const_value is not None else value.dtype
        needs += [version for version, first in _TYPES_SINCE_IR.items() if dtype and dtype >= first]
        is_sparse = value.is_initializer() and value.const_value is None
        needs += [6] * is_sparse + [8] * isinstance(value.type, ir.OptionalType)
    return max(needs)
