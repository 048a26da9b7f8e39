"""Every function body and decomposition, where an axis has the size 0 or 1.

    python tests/support/edge_sizes.py [--fixed] [--opset N] [OPERATOR ...]

Each replacement must give what onnxruntime's kernel or onnx's reference evaluator gives for the node itself.
"""

import argparse
import functools
import pkgutil
import re
import sys

import numpy as np
import onnx
from edge_cases import CASES
from harness import assert_close, operators
from surgery_rules.lowering.functions import expanded
from surgery_rules.lowering.registry import candidates

import surgery
from surgery.rulekit import ROUNDING, require, rule
from surgery.runtime import Backend, Failure, Runner

_AXIS = re.compile(r"(?<=[\[,])([A-Z])(\d?)(?=[\],])")
_USUAL_SIZES = (2, 3, 4, 2, 3, 2)
_LOADABLE, _NEWEST = 26, 29


def operator_of(case):
    domain, _, name = re.findall(r"(?:^| )y[\w, ]* = ([\w.]+)", case[1])[-1].rpartition(".")
    return f"{domain}::{name}" if domain else name


def model_of(case, opset, sizes=None):
    inputs, nodes = case[:2]
    if sizes:
        inputs = _AXIS.sub(lambda axis: str(sizes[axis[1]] * int(axis[2] or 1)), inputs)
    outputs = re.findall(r"(?:^| )(y[\w, ]*) = ", nodes)[-1]
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g ({inputs}) => ({outputs}) {{ {nodes} }}'
    )
    last = model.graph.node[-1]
    last.name = "audited"
    if last.domain:
        model.opset_import.append(onnx.helper.make_opsetid(last.domain, 1))
    return onnx.shape_inference.infer_shapes(model)


def opsets_of(case):
    """The newest that the runtime loads, and the newest of all if that has another revision or another body."""
    name = operator_of(case)
    if "::" in name or not onnx.defs.has(name):
        return [_LOADABLE]
    schema = onnx.defs.get_schema(name, _NEWEST)
    versions = (
        schema.since_version,
        *schema.function_opset_versions,
        *schema.context_dependent_function_opset_versions,
    )
    if max(versions) <= _LOADABLE:
        return [_LOADABLE]
    is_new = not onnx.defs.has(name, _LOADABLE) or re.search('"mean"|SpaceToDepth.*mode|Range', case[1])
    return [_NEWEST] if is_new else [_LOADABLE, _NEWEST]


def sizes_of(case):
    """The usual sizes; then each axis at 0 and at 1, and all at 0 and at 1."""
    usual = dict(zip(dict.fromkeys(name for name, _ in _AXIS.findall(case[0])), _USUAL_SIZES, strict=False))
    return [usual, *(usual | dict.fromkeys(names, size) for names in (*usual, usual) for size in (0, 1))]


def feed_of(case, sizes):
    rng, feed = np.random.default_rng(0), {}
    for value in model_of(case, _LOADABLE, sizes).graph.input:
        tensor = value.type.tensor_type
        dtype, shape = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), [d.dim_value for d in tensor.shape.dim]
        if dtype.kind == "f":
            data = rng.uniform(0.1 if value.name[0] == "p" else -2, 2, shape)
        else:
            data = rng.integers(max(min(sizes.values()), 1) if value.name[0] == "i" else 3, size=shape)
        feed[value.name] = np.asarray(data).astype(dtype)
    return feed


def routes_of(case):
    if case[2:]:
        return {case[2]: pkgutil.resolve_name(f"surgery_rules.lowering.operators.{case[2]}")}
    found = {f"decomposition {index}": each.draft for index, each in enumerate(candidates(operator_of(case)))}
    return {"function body": expanded, **found}


def replaced(model, operator, draft, **options):
    """The model after this replacement, or `None` if that refuses."""

    @rule("audit", root=operator, effect=ROUNDING)
    def audit(node, op):
        """This is the node to replace."""
        require(node.name == "audited", "it is a part of the replacement")
        return draft(node, op)

    result = surgery.fix(model, verify=False, rules=[audit], **options)
    assert not any(finding.traceback for finding in result.findings), result.findings
    return result.model if any(step.rule == "audit" for step in result.steps) else None


def references(model, feeds, runner):
    """For each feed, the outputs that count as right. There are none where the kernel refuses the feed.

    A runtime that expands the node itself is no witness.
    """
    optimized = runner.optimize(model)
    has_kernel = not isinstance(optimized, Failure) and model.graph.node[-1].op_type in operators(optimized)
    runs = [runner.run(model, feeds, backend) for backend in (Backend.EVALUATOR, *[Backend.PLAIN] * has_kernel)]
    right = [[each for each in outcomes if not isinstance(each, Failure)] for outcomes in zip(*runs, strict=True)]
    return [each if not isinstance(last, Failure) else [] for each, last in zip(right, runs[-1], strict=True)]


def _defined(wanted, got):
    """A mean of nothing is NaN or 0, as the runtime pleases. The evaluator takes optimizers' steps in float64."""
    if isinstance(wanted, list) or wanted.dtype.kind != "f" or wanted.shape != got.shape:
        return wanted
    return np.where(np.isnan(wanted) & (got == 0), 0, wanted).astype(got.dtype)


def fault_of(outcome, right):
    if isinstance(outcome, Failure):
        return outcome.reason
    complaint = None
    for outputs in right:
        try:
            return assert_close(list(outcome.values()), [_defined(outputs[name], got) for name, got in outcome.items()])
        except AssertionError as error:
            complaint = " ".join(str(error).split())
    return complaint


def audit(case, runner, is_fixed=False, **options):
    """Yields each comparison as the route, the sizes, and the fault or `None`."""
    rows = sizes_of(case)
    feeds = [feed_of(case, sizes) for sizes in rows]
    for opset in opsets_of(case):
        right = functools.cache(lambda opset=opset: references(model_of(case, opset), feeds, runner))
        groups = [[index] for index in range(len(rows))] if is_fixed else [range(len(rows))]
        for route, draft in routes_of(case).items():
            for group in groups:
                model = model_of(case, opset, rows[group[0]] if is_fixed else None)
                if fixed := replaced(model, operator_of(case), draft, **options):
                    outcomes = runner.run(fixed, [feeds[index] for index in group], Backend.PLAIN)
                    for index, outcome in zip(group, outcomes, strict=True):
                        if right()[index]:
                            yield f"{route} in opset {opset}", rows[index], fault_of(outcome, right()[index])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--fixed", action="store_true", help="declare the sizes, in place of dynamic axes")
    parser.add_argument("--opset", type=int, help="also convert each result to this opset")
    arguments = parser.parse_args()
    compared = wrong = 0
    with Runner() as runner:
        for case in CASES:
            if not arguments.operators or operator_of(case) in arguments.operators:
                results = list(audit(case, runner, arguments.fixed, opset=arguments.opset))
                faults = [f"    {route} at {sizes}: {fault[-200:]}" for route, sizes, fault in results if fault]
                if faults or not results:
                    print(case[1], *faults or ["    nothing replaces it"], sep="\n", flush=True)
                compared, wrong = compared + len(results), wrong + len(faults)
    print(f"{compared} comparisons, {wrong} wrong")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
