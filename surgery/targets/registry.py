"""The declarations of targets: ours, and those of other packages under the entry point `surgery.targets`."""

from __future__ import annotations

import difflib
import fnmatch
import inspect
from collections.abc import Collection, Iterable
from dataclasses import replace
from importlib import metadata

import onnx
import onnx_ir as ir

from ..errors import UsageError, broken_entry_point
from ..runtime import CPU, WEBGPU, Runner, series
from . import runtimes
from .cuda.device import device_of, webgpu_of
from .declaration import TargetSpec
from .onnxruntime.kernels import Kernels, installed_kernels, release_kernels, shipped_kernels
from .onnxruntime.shipped import shipped_releases
from .target import OLDEST_OPSET, Target

ORT_TRAINING = TargetSpec("ort-training", groups=("trainable",), _cpu_release="1.19", _trains=True)
_CUDA = TargetSpec("cuda", groups=("placement",), _cuda_release="")


def _built_in() -> dict[str, TargetSpec]:
    releases = (replace(_CUDA, name=f"cuda:{each}", _cuda_release=each) for each in shipped_releases())
    return {spec.name: spec for spec in (TargetSpec("cpu"), _CUDA, *releases, ORT_TRAINING, *runtimes.BUILT_IN)}


def find_target(target: str | TargetSpec) -> TargetSpec:
    """Another package is imported only when its target is asked for."""
    if isinstance(target, TargetSpec):
        return target
    ours = _built_in()
    if spec := ours.get(target) or runtimes.spelt_out(target):
        return spec
    entries = metadata.entry_points(group="surgery.targets")
    if target not in entries.names:
        names = ", ".join([*ours, *sorted(entries.names), *runtimes.FORMS])
        raise UsageError(f"there is no target '{target}'; the targets are {names}")
    with broken_entry_point(entries[target]):
        spec = entries[target].load()
        if not isinstance(spec, TargetSpec) and not inspect.isfunction(spec):
            raise TypeError(f"it names {spec!r}, which is no surgery.rulekit.TargetSpec, and no function")
    return replace(spec, name=target) if isinstance(spec, TargetSpec) else TargetSpec(target, load=spec)


def make_target(
    target: str | TargetSpec,
    opset: int | None,
    forbid: Iterable[str],
    runner: Runner,
    trained: Collection[ir.Value] = (),
    present: Collection[str] = (),
) -> Target:
    """`present` are the model's operators, which a glob may mean though nothing here knows them."""
    spec = find_target(target)
    runtimes.require_installed(spec, runner)
    kernels = installed = installed_kernels(runner)
    device = webgpu_of(runner) if spec._provider == WEBGPU else None
    if spec._cuda_release is not None:
        device = device_of(spec._cuda_release, runner)
        if series(device.kernels.release) < series(installed.release):  # a newer one's could not be verified
            kernels = shipped_kernels(CPU, device.kernels.release).with_signatures_of(installed)
            spec = replace(spec, _release=spec._cuda_release or None)
    elif spec._cpu_release:
        kernels = shipped_kernels(CPU, spec._cpu_release)
    elif spec._release and series(spec._release) < series(installed.release):
        kernels = release_kernels(spec._release)
    opset, newest = spec.opset if opset is None else opset, kernels.newest_opsets[""]
    if opset is not None and not OLDEST_OPSET <= opset <= newest:
        raise UsageError(f"onnxruntime {kernels.release} runs opsets {OLDEST_OPSET} to {newest}, not {opset}")
    forbidden = _forbidden(forbid, installed, present)
    _require_operators({each for each in forbidden if not installed.is_runtimes_own(each)} - {*present}, "--forbid")
    _require_operators(spec.operators or (), f"the target {spec.name}")
    return Target(spec, kernels, opset, forbidden, bool(runner.libraries), device, trained if spec._trains else None)


def _forbidden(entries: Iterable[str], kernels: Kernels, present: Collection[str]) -> frozenset[str]:
    found: set[str] = set()
    for word in filter(None, (operator.strip() for entry in entries for operator in entry.split(","))):
        if not set(word) & set("*?["):
            is_classic = onnx.defs.has(word, onnx.defs.ONNX_ML_DOMAIN)
            found.add(f"{onnx.defs.ONNX_ML_DOMAIN}::{word}" if is_classic else word)
            continue
        schemas = (f"{each.domain}::{each.name}".lstrip(":") for each in onnx.defs.get_all_schemas())
        # onnxruntime keeps a few operators of its own in the standard domain.
        aliases = {
            name: [name, f"com.microsoft::{name}"] if kernels.is_runtimes_own(name) else [name]
            for name in (*schemas, *kernels.operators, *present)
        }
        if not (matched := {name for name, own in aliases.items() if fnmatch.filter(own, word)} - {"Constant"}):
            raise UsageError(f"--forbid: no operator matches '{word}'")
        found |= matched
    return frozenset(found)


def _require_operators(operators: Iterable[str], source: str) -> None:
    for operator in sorted(operators):
        if "::" not in operator and not onnx.defs.has(operator):
            known = {
                each.name.lower(): f"{each.domain}::{each.name}".lstrip(":") for each in onnx.defs.get_all_schemas()
            }
            close = difflib.get_close_matches(operator.lower(), known, n=1)
            hint = f"Did you mean {known[close[0]]}?" if close else "Write one of another domain as DOMAIN::NAME."
            raise UsageError(f"{source}: ONNX has no operator '{operator}'. {hint}")
