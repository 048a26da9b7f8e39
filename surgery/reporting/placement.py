"""Where the CUDA provider puts each node of a model, and the nodes around each copy."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from ..engine import NodeView, Operand, view_node
from ..engine.drafting.calls import expansion
from ..facts import Facts
from ..graph import label_of, nodes_of, operator_of
from ..targets import Copy, Placement, Target, place
from .drawings import drawing, names_in

_MOST_NEIGHBOURS = 8


def placement_of(model: ir.Model, target: Target) -> dict[str, Any]:
    """With the runtime's optimizations off, since only then are its nodes the model's own."""
    assert target.device is not None
    placement = place(model, Facts(model), target.device, target.kernels, expansion)
    nodes = [node for node in nodes_of(model) if node.op_type != "Constant"]  # to the runtime they are initializers
    positions = {node: position for position, node in enumerate(nodes)}
    runs = itertools.groupby(nodes, placement.on_cpu.__contains__)
    copies = [_copy(copy, placement) | {"position": positions.get(copy.readers[0], 0)} for copy in placement.copies]
    on_cpu = Counter(operator_of(node) for node in nodes if node in placement.on_cpu)
    return {
        "nodes": len(nodes),
        "runs": [(is_on_cpu, len(list(run))) for is_on_cpu, run in runs],
        "onCpu": on_cpu.most_common(),
        "copies": sorted(copies, key=lambda copy: copy["position"]),
    }


def _copy(copy: Copy, placement: Placement) -> dict[str, Any]:
    tensor, readers = label_of(copy.value), copy.readers[:_MOST_NEIGHBOURS]
    copied = f"{tensor} (copy)"
    sources = [copy.value.producer(), *(() if copy.to_host else copy.cpu_nodes)]
    behind = [node for node in dict.fromkeys(sources) if node is not None and node not in copy.readers]
    memcpy = NodeView("", "MemcpyToHost" if copy.to_host else "MemcpyFromHost", (Operand(tensor),), (copied,), ())

    def side(node: ir.Node) -> str:
        return "cpu" if node in placement.on_cpu else "gpu"

    def reading_copy(view: NodeView) -> NodeView:
        return replace(view, inputs=tuple(Operand(copied) if each.name == tensor else each for each in view.inputs))

    nodes = [
        *((view_node(node), side(node)) for node in reversed(behind[:_MOST_NEIGHBOURS])),
        (memcpy, "copy"),
        *((reading_copy(view_node(node)), side(node)) for node in readers),
    ]
    left_out = [*behind[_MOST_NEIGHBOURS:], *copy.readers[_MOST_NEIGHBOURS:]]
    return {
        "tensor": tensor,
        "toHost": copy.to_host,
        "why": copy.why.name.lower().replace("_", " "),
        "drawing": drawing(nodes) | {"omitted": len(left_out), "others": names_in(map(view_node, left_out))},
    }
