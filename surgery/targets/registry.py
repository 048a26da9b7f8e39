"""The declarations of targets: ours, and those of other packages under the entry point `surgery.targets`."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from dataclasses import replace
from importlib import metadata

import onnx
import onnx_ir as ir

from ..errors import UsageError, broken_entry_point
from ..runtime import CPU, Runner
from .cuda.device import device_of
from .declaration import TargetSpec
from .onnxruntime.kernels import installed_kernels, shipped_kernels
from .onnxruntime.shipped import series, shipped_releases
from .target import OLDEST_OPSET, Target

ORT_TRAINING = TargetSpec("ort-training", groups=("trainable",), _cpu_release="1.19", _trains=True)
_CUDA = TargetSpec("cuda", groups=("placement",), _cuda_release="")


def _built_in() -> dict[str, TargetSpec]:
    releases = (replace(_CUDA, name=f"cuda:{release}", _cuda_release=release) for release in shipped_releases())
    return {spec.name: spec for spec in (TargetSpec("cpu"), _CUDA, *releases, ORT_TRAINING)}


def find_target(target: str | TargetSpec) -> TargetSpec:
    """Another package is imported only when its target is asked for."""
    if isinstance(target, TargetSpec):
        return target
    ours = _built_in()
    if target in ours:
        return ours[target]
    entries = metadata.entry_points(group="surgery.targets")
    if target not in entries.names:
        raise UsageError(f"there is no target '{target}'; the targets are {', '.join([*ours, *sorted(entries.names)])}")
    with broken_entry_point(entries[target]):
        spec = entries[target].load()
        if not isinstance(spec, TargetSpec):
            raise TypeError(f"it names {spec!r}, which is no surgery.rulekit.TargetSpec")
    return replace(spec, name=target)


def make_target(
    target: str | TargetSpec,
    opset: int | None,
    forbid: Iterable[str],
    runner: Runner,
    trained: Collection[ir.Value] = (),
) -> Target:
    spec = find_target(target)
    device = None if spec._cuda_release is None else device_of(spec._cuda_release, runner)
    kernels = shipped_kernels(CPU, spec._cpu_release) if spec._cpu_release else installed_kernels(runner)
    if device and series(device.kernels.release) < series(kernels.release):  # a newer one's could not be verified
        kernels = shipped_kernels(CPU, device.kernels.release).with_signatures_of(installed_kernels(runner))
    opset, newest = spec.opset if opset is None else opset, kernels.newest_opsets[""]
    if opset is not None and not OLDEST_OPSET <= opset <= newest:
        raise UsageError(f"onnxruntime {kernels.release} runs opsets {OLDEST_OPSET} to {newest}, not {opset}")
    forbidden = frozenset(filter(None, (operator.strip() for entry in forbid for operator in entry.split(","))))
    forbidden = frozenset(
        f"{onnx.defs.ONNX_ML_DOMAIN}::{each}" if onnx.defs.has(each, onnx.defs.ONNX_ML_DOMAIN) else each
        for each in forbidden
    )
    _require_operators(forbidden, "--forbid")
    _require_operators(spec.operators or (), f"the target {spec.name}")
    return Target(spec, kernels, opset, forbidden, bool(runner.libraries), device, trained if spec._trains else None)


def _require_operators(operators: Iterable[str], source: str) -> None:
    for operator in sorted(operators):
        if "::" not in operator and not onnx.defs.has(operator):
            known = {
                each.name.lower(): f"{each.domain}::{each.name}".lstrip(":") for each in onnx.defs.get_all_schemas()
            }
            close = difflib.get_close_matches(operator.lower(), known, n=1)
            hint = f"Did you mean {known[close[0]]}?" if close else "Write one of another domain as DOMAIN::NAME."
            raise UsageError(f"{source}: ONNX has no operator '{operator}'. {hint}")
