"""Hold the result against the installed runtime's CUDA provider, as far as this machine has one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import helper

from ...files import Sample
from ...runtime import Backend, Failure, Outputs, Runner, has_cuda_build
from ...verify.baseline import Baseline, misses_of
from ...verify.difference import Tolerance, differences
from ...verify.sample_set import SampleSet, Verification
from ...verify.snapshot import Snapshot, feeds_of


def check_on_gpu(
    result: Snapshot,
    original: onnx.ModelProto,
    make_sample_set: Callable[[], SampleSet],
    predicted: tuple[int, int] | None,
    verification: Verification,
) -> None:
    """`predicted` holds the counts of Memcpy nodes, or is `None` if they are only an estimate."""
    runner = result.runner
    has_provider = has_cuda_build() and not runner.load(_negation(), Backend.CUDA)
    if has_provider and predicted is not None:
        _compare_counts(result, predicted, verification)
    else:
        verification.checked.append("Placement was predicted from the kernel tables, not observed.")
    if has_provider and _computes(runner):
        _compare_outputs(result, original, make_sample_set(), verification)
    else:
        verification.checked.append("No working GPU was found, so outputs were checked on the CPU only.")


def has_working_gpu(runner: Runner) -> bool:
    return has_cuda_build() and _computes(runner)


def _negation() -> onnx.ModelProto:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "probe", [x], [y])
    return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])


def _computes(runner: Runner) -> bool:
    """A provider can load and place a graph where it cannot launch a kernel, as on a GPU that it was not built for."""
    x = np.array([1.5, -7.0], np.float32)
    (outcome,) = runner.run(_negation(), [{"x": x}], Backend.CUDA)
    return not isinstance(outcome, Failure) and np.array_equal(outcome["y"], -x)


def _compare_counts(result: Snapshot, predicted: tuple[int, int], verification: Verification) -> None:
    real = result.runner.count_copies(result.proto)
    if isinstance(real, Failure):
        verification.fail(f"The CUDA provider does not load the result: {real.reason}")
        return
    counts = f"The CUDA provider adds {real[0]} Memcpy nodes with optimizations off and {real[1]} by default"
    if real == predicted:
        verification.checked.append(f"{counts}, as predicted.")
    else:
        verification.warn(f"{counts}, where {predicted[0]} and {predicted[1]} were predicted.")


def _compare_outputs(
    result: Snapshot, original: onnx.ModelProto, sample_set: SampleSet, verification: Verification
) -> None:
    if result.is_random:
        verification.checked.append("Outputs were not compared on the GPU, which draws other random numbers.")
        return
    # The GPU sums in another order, and rounds float16 after each node, where the CPU provider keeps float32.
    tolerance = sample_set.tolerance.for_other_framework().computed_in(
        each.numpy().name for each in result.types.values()
    )
    baseline = sample_set.baseline(result)
    references = {
        "the CPU's outputs": (baseline.samples, baseline.outputs),
        "the expected outputs": (sample_set.expecting, [sample.outputs for sample in sample_set.expecting]),
    }
    for name, (samples, wanted) in references.items():
        if samples:
            _hold_to(name, samples, wanted, tolerance, baseline, original, verification)


def _hold_to(
    name: str,
    samples: Sequence[Sample],
    wanted: Sequence[Outputs],
    tolerance: Tolerance,
    baseline: Baseline,
    original: onnx.ModelProto,
    verification: Verification,
) -> None:
    result, where = baseline.snapshot, Backend.CUDA.value
    objection, misses = misses_of(samples, result.run(samples, Backend.CUDA), wanted, tolerance)
    if not objection:
        verification.checked.append(f"On {where}, the result gives {name} for {len(samples)} inputs.")
    elif misses and not tolerance.is_users and baseline.sensitivity.explains(misses):
        verification.checked.append(f"On {where}, against {name}, {baseline.amplified(misses)}.")
    elif misses and _original_agrees(result, original, samples, tolerance):
        verification.warn(f"On {where}, the original and the result miss {name} alike: {objection}.")
    else:
        verification.fail(f"On {where}, the result misses {name}: {objection}.")


def _original_agrees(result: Snapshot, original: onnx.ModelProto, samples: Sequence[Sample], tol: Tolerance) -> bool:
    own = result.runner.run(original, feeds_of(samples), Backend.CUDA)
    return not any(
        isinstance(got, Failure) or isinstance(before, Failure) or differences(got, before, tol)
        for got, before in zip(result.run(samples, Backend.CUDA), own, strict=True)
    )
