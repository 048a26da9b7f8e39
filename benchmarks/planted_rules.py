"""Plant one slightly wrong rule at a time in real models, and see whether verification names it.

python benchmarks/planted_rules.py MODEL.onnx ...
"""

import sys
import time

import onnx_ir as ir

import surgery
from surgery.rulekit import ROUNDING, require, rule


def plant(name, root, rewrite):
    """A rule that rewrites only the first float node of its kind, so that the fault is as small as can be."""
    chosen = []

    @rule(name, root=root, effect=ROUNDING)
    def planted(node, op):
        """Wrong on purpose."""
        require(op.dtype(node.outputs[0]) == ir.DataType.FLOAT and "surgery.rule" not in node.metadata_props, "skip")
        require(not op.fact(node.outputs[0]).fixed, "constant")
        chosen[:] = chosen or [node]
        require(node is chosen[0], "only the first")
        return rewrite(op.copy(node, *node.inputs).outputs[0], node, op)

    return planted


PLANTS = {
    "right: x * 3 / 3": ("Div", lambda y, node, op: op.Div(op.Mul(y, 3), 3)),
    "0.1% too large": ("Div", lambda y, node, op: op.Mul(y, 1.001)),
    "swapped axis": ("Softmax", lambda y, node, op: op.copy(node, *node.inputs, axis=-2)),
}

for path in sys.argv[1:]:
    for label, (root, rewrite) in PLANTS.items():
        start = time.perf_counter()
        result = surgery.fix(path, rules=[plant("planted", root, rewrite)])
        kept = sum(step.rule == "planted" for step in result.steps)
        print(
            f"{path}: {label}: verdict {result.verdict}, dropped {result.dropped}, planted steps kept {kept}, "
            f"other steps {len(result.steps) - kept}, {time.perf_counter() - start:.0f} s",
            flush=True,
        )
