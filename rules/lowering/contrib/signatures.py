"""Declaring a decomposition of an operator for which onnx has no definition to check a node against."""

from collections.abc import Callable

import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, is_used, require

from ..registry import Decomposition, Outputs, decomposition


def contrib(name: str, inputs: int | None, attributes: str = "") -> Callable[[Decomposition], Decomposition]:
    """onnxruntime extends its operators without a new version, so whatever is not listed here is refused.

    `inputs` is how many the decomposition reads. It gives `None`, or nothing, for an output that it does not compute.
    """

    def declare(compute: Decomposition) -> Decomposition:
        def draft(node: ir.Node, op: Builder) -> Outputs:
            for attribute in node.attributes:
                require(attribute in attributes.split(), f"its attribute {attribute} is not implemented")
            require(inputs is None or not any(node.inputs[inputs:]), f"only its first {inputs} inputs are implemented")
            results = compute(node, op)
            given = [results] if isinstance(results, ir.Value) else list(results)
            outputs = [*given, *[None] * len(node.outputs)][: len(node.outputs)]
            for index, (old, new) in enumerate(zip(node.outputs, outputs, strict=True)):
                require(new or not is_used(old), f"its output {index} is not implemented")
            return outputs

        decomposition(f"com.microsoft::{name}", effect=ROUNDING)(draft)
        return compute

    return declare


def require_defaults(node: ir.Node, op: Builder, **defaults: object) -> None:
    for name, default in defaults.items():
        require(op.attr(node, name, default) == default, f"its attribute {name} is not implemented")
