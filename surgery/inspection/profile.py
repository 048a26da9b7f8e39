"""Where a model's time goes, and which options would shorten it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

import onnx_ir as ir

from ..errors import ModelError
from ..facts import Facts
from ..files import Sample
from ..graph import label_of, nested, nodes_of, upstream
from ..parameters.labels import Modules
from ..runtime import Failure, Runner
from ..verify.timing import samples_to_time

_WORTH_SAYING = 0.03
# What is left between the products when attention and activations are spelt out.
_UNFUSED = (
    *("Concat", "Div", "Erf", "Expand", "IsNaN", "Neg", "Pow", "Reciprocal", "ReduceMean", "Softmax", "Sqrt", "Tanh"),
    *("Transpose", "Where"),
)
_MARK = re.compile(r"@(\d+)@")
_INDEX = re.compile(r"(?<=\.)\d+(?=\.|$)")


@dataclass(frozen=True)
class Profile:
    """One run on one CPU thread, with onnxruntime's default optimizations."""

    sample: str
    seconds: float
    by_operator: dict[str, float]
    """Seconds, the most first. The operators are those that the runtime's optimizer leaves."""
    by_module: dict[str, float]
    """The same for the PyTorch modules that the nodes came from. Numbered layers count together."""
    advice: list[str]


def profile_of(model: ir.Model, given: Sequence[Sample], runner: Runner) -> Profile:
    nodes, finder = nodes_of(model), Modules(nested(model.graph))
    modules = [_INDEX.sub("*", finder.of(node)) for node in nodes]
    for index, node in enumerate(nodes):  # A fused node is named after one of those that it replaces.
        node.name = f"@{index}@"
    frozen, reason = runner.stage.freeze(model), "no input could be generated; give --samples"
    for sample in samples_to_time(model, given):
        timed = runner.profile(frozen, sample.inputs)
        if not isinstance(timed, Failure):
            break
        reason = f"{_MARK.sub('', timed.reason)}. `surgery check` may say why"
    else:
        raise ModelError(f"the model cannot be profiled: {reason}")
    by_operator, by_module, by_node = Counter[str](), Counter[str](), Counter[ir.Node]()
    for name, operator, seconds in timed:
        number = next((each for each in map(int, _MARK.findall(name)) if each < len(nodes)), None)
        by_operator.update({operator: seconds})
        by_module.update({(number is not None and modules[number]) or "(unknown)": seconds})
        by_node.update({} if number is None else {nodes[number]: seconds})
    total = sum(by_operator.values())
    advice = list(_advice(model, by_operator, by_node, total)) if total else []
    return Profile(sample.label, total, dict(by_operator.most_common()), dict(by_module.most_common()), advice)


def _advice(
    model: ir.Model, by_operator: Mapping[str, float], by_node: Mapping[ir.Node, float], total: float
) -> Iterator[str]:
    unfused = sum(by_operator[operator] for operator in _UNFUSED) / total
    if by_operator["Softmax"] and unfused > _WORTH_SAYING:
        yield f"`surgery fix --fast` fuses attention and activations, whose loose parts take {unfused:.0%}."
    facts = Facts(model)
    has_cache = any("past" in label_of(value) for value in model.graph.inputs)
    for output in model.graph.outputs:
        shape = facts[output].shape or ()
        head = next((node for node in upstream([output]) if node.op_type in ("Gemm", "MatMul", "MatMulNBits")), None)
        share = by_node[head] / total if head else 0
        if has_cache and len(shape) == 3 and shape[1] != 1 and share > _WORTH_SAYING:
            option = f"`surgery edit --last-position {quote(label_of(output))}`"
            yield f"To generate text, {option} runs the last layer, which takes {share:.0%}, on one position."
    if (share := by_operator["SkipLayerNormalization"] / total) > _WORTH_SAYING:
        option = "`disabled_optimizers=['SkipLayerNormFusion']`"
        yield f"SkipLayerNormalization takes {share:.0%}. Time a session with {option}; its parts can be faster."
