"""Tells the user what was split and tied, and what the file no longer allows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

import onnx_ir as ir

from ..engine import Finding, Severity
from ..engine.parameters import keeps_statistics
from ..words import some
from . import contents, roles
from .exports import PARAMETER
from .merged import may_be_merged
from .ties import Family
from .weights import Weight, stored_values

RULE = "parameters"
_RESCALED = re.compile(r"(exp|log|neg|mul|div|pow|r?sqrt|sigmoid|softplus|tanh)(_\d+)?")
_EXPORT = "Export with dynamo=False, training=TrainingMode.TRAINING and do_constant_folding=False"


def _is_folded_norm(weight: Weight) -> bool:
    """TorchScript renames both the kernel and the bias of such a Conv. Dynamo names the bias after the kernel."""
    if not any(read.node.op_type in ("Conv", "ConvTranspose") and read.idx == 2 for read in weight.reads):
        return False
    if weight.export.dynamo:
        recomputed = weight.export.records_kinds and not (weight.kind or weight.origins or weight.is_piece)
        return weight.name.endswith("weight_bias") or recomputed
    return weight.export.torch and not weight.named


def _is_fused_gates(weight: Weight) -> bool:
    fused = any(use.node.op_type in ("LSTM", "GRU") and use.idx in (1, 2, 3) for use in weight.uses)
    return fused and weight.export.torch and not weight.named


def _is_looked_up(weight: Weight) -> bool:
    added = all(read.node.op_type == "Add" for read in weight.reads)
    exact = weight.tensor.dtype == ir.DataType.FLOAT and len(weight.shape) > 2
    return added and exact and not weight.named and contents.is_repetitive(weight.head)


def _is_precomputed(weight: Weight) -> bool:
    """From several parameters, or from one by a function that changes its gradient."""
    parameters = [name for name in weight.origins or () if name.endswith(("weight", "bias"))]
    return len(parameters) > 1 or bool(weight.origins and _RESCALED.fullmatch(weight.name))


def _lost_its_bias(weight: Weight) -> bool:
    stem = weight.name.removesuffix("weight")
    bare = any(
        read.node.op_type in ("Conv", "ConvTranspose", "Gemm") and not roles.bias_beside(read) for read in weight.reads
    )
    return bare and weight.export.kinds.get(f"{stem}bias") == PARAMETER


def _lost_its_mode(weight: Weight) -> bool:
    """Dynamo names the node after PyTorch's operator for training, but writes it in inference mode."""
    norms = (read.node for read in weight.reads if read.node.op_type == "BatchNormalization")
    return any("batch_norm_legit_functional" in (node.name or "") and not keeps_statistics(node) for node in norms)


def _may_be_several(weight: Weight) -> bool:
    """Where modules are recorded, two calls of a standard layer are plain to see."""
    is_one_layer = weight.module and all(roles.slot_of(read) or weight.named for read in weight.reads)
    return may_be_merged(weight) and weight.uniform and not (is_one_layer and weight.tensor.size > 1)


_LOSSES: list[tuple[Callable[[Weight], bool], str]] = [
    (
        _is_folded_norm,
        "a BatchNorm was folded into the Conv that reads {}, which cannot be undone. The Conv trains as one layer, "
        f"with no batch statistics. {_EXPORT} to keep it.",
    ),
    (
        _is_fused_gates,
        "the exporter reordered and joined the gates of an LSTM or GRU in {}. They train as in PyTorch, but have "
        "other names and another layout.",
    ),
    (
        _is_looked_up,
        "the exporter seems to have expanded a smaller table into {}. Entries that were one number now train apart. "
        f"{_EXPORT} to keep the table.",
    ),
    (
        _is_precomputed,
        f"the exporter computed {{}} ahead of time, which trains in place of its sources. {_EXPORT} to keep them.",
    ),
    (
        _lost_its_bias,
        f"the exporter dropped the bias beside {{}} for being zero, so it stays zero. {_EXPORT} to keep it.",
    ),
    (
        _lost_its_mode,
        "the BatchNorm that reads {} was in training mode, but the exporter wrote it in inference mode. It trains "
        f"with fixed statistics. {_EXPORT} to use those of each batch.",
    ),
    (
        _may_be_several,
        "the exporter may have merged equal parameters into {}, and the file cannot tell. All its consumers share one "
        "tensor in training. If they should not, export the model after a step of training, when no two are equal.",
    ),
]


def findings_of(model: ir.Model, families: list[Family], trained: list[Family]) -> list[Finding]:
    """Call this before the model is edited."""
    quantized = [value.name or "" for value in stored_values(model) if roles.is_quantized(value)]
    firsts = [family.first for family in trained]
    warnings = [
        *(([weight.name for weight in firsts if test(weight)], message) for test, message in _LOSSES),
        (quantized, "quantized weights cannot be trained, and stay as they are: {}. Train the float model instead."),
        (
            [_joined(family) for family in trained if family.guessed],
            "equal tensors of different layers are trained as one: {}. The file cannot tell a tie from a copy.",
        ),
        (
            [
                f"{family.first.name} beside {rival.name}"
                for family in families
                for rival in family.rivals[:1]
                if family in trained or rival in firsts
            ],
            "equal tensors are trained apart, as copied layers are: {}. The file cannot tell a copy from a tie.",
        ),
        (
            [weight.name for weight in firsts if weight.is_piece],
            "equal parameters of different layers were stored as one. They are split again, under new names: {}.",
        ),
    ]
    notes = [
        ([weight.name for weight in firsts if weight.is_alias], "split what the exporter merged for being equal: {}."),
        (
            [weight.name for weight in firsts if _is_lifted(weight, model)],
            "made initializers of weights that were in Constant nodes or subgraphs: {}.",
        ),
        (
            [_joined(family) for family in trained if _has_copies(family) and not family.guessed],
            "tied what the exporter stored twice: {}.",
        ),
    ]
    return [*_findings(Severity.WARNING, warnings), *_findings(Severity.INFO, notes)]


def _is_lifted(weight: Weight, model: ir.Model) -> bool:
    return not weight.is_alias and not (weight.value.is_initializer() and weight.value.graph is model.graph)


def _has_copies(family: Family) -> bool:
    return len({weight.name for weight in family.members if not weight.is_alias}) > 1


def _joined(family: Family) -> str:
    return " = ".join(weight.name for weight in family.members)


def _findings(severity: Severity, subjects: list[tuple[list[str], str]]) -> Iterator[Finding]:
    for names, message in subjects:
        if names:
            yield Finding(RULE, severity, "", message.format(some(names, 2)))
