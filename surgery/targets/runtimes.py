"""The targets that bring a runtime of their own, and how each is started."""

from __future__ import annotations

import functools
import importlib.util
import re
from dataclasses import replace
from pathlib import Path

from ..errors import UsageError
from ..files import import_file
from ..runtime import CPU, WEBGPU, OwnRuntime, Runner, why_not_running
from ..runtime.side import Unavailable, release_python
from ..workers import adapters
from .declaration import TargetSpec

_PROVIDER = "ExecutionProvider"
_PROVIDERS = {"coreml": "CoreML", "directml": "Dml", "qnn": "QNN", "tensorrt": "Tensorrt"}
BUILT_IN = (
    TargetSpec("webgpu", groups=("placement",), _provider=WEBGPU, _needs="onnxruntime_ep_webgpu"),
    TargetSpec("openvino", load=adapters.openvino, _needs="openvino"),
    TargetSpec("opencv", load=adapters.opencv, _needs="cv2"),
    *(TargetSpec(name, _provider=provider + _PROVIDER) for name, provider in _PROVIDERS.items()),
)
FORMS = ("cpu:RELEASE", f"NAME{_PROVIDER}", "FILE.py:FUNCTION")


def spelt_out(target: str) -> TargetSpec | None:
    """A target in one of the `FORMS`."""
    if release := re.fullmatch(r"cpu:(\d+\.\d+(\.\d+)?)", target):
        return TargetSpec(target, _release=release[1])
    if re.fullmatch(rf"\w+{_PROVIDER}", target):
        return replace(BUILT_IN[0], name=target) if target == WEBGPU else TargetSpec(target, _provider=target)
    file, _, name = target.rpartition(":")
    if not file.endswith(".py"):
        return None
    if not callable(getattr(import_file(Path(file)), name, None)):
        raise UsageError(f"--target {target}: {file} has no function {name}")
    return TargetSpec(name, load=functools.partial(adapters.from_file, str(Path(file).absolute()), name))


def runtime_of(spec: TargetSpec) -> OwnRuntime | None:
    """Raises `Unavailable` for a release that cannot be installed."""
    if spec._release:
        return OwnRuntime(f"onnxruntime {spec._release}", python=release_python(spec._release))
    return OwnRuntime(spec.name, spec.load, spec._provider or CPU) if spec.load or spec._provider else None


def require_installed(spec: TargetSpec, runner: Runner) -> None:
    if spec._needs and not importlib.util.find_spec(spec._needs):
        extra = next(each.name for each in BUILT_IN if each._needs == spec._needs)
        raise UsageError(f"the target {spec.name} is not installed. Run `pip install 'onnx-surgery[{extra}]'`.")
    if spec._needs or spec._provider or (spec._release and spec._cuda_release is None):
        try:
            runtime = runtime_of(spec)
        except Unavailable as error:
            raise UsageError(f"the target {spec.name} is not available: {error}") from None
        if runtime and (failure := why_not_running(runtime, runner)):
            hint = " docs/reference/runtimes.md says how to run it without a GPU." * (spec._provider == WEBGPU)
            raise UsageError(f"the target {spec.name} does not start here: {failure.reason.rstrip('.')}.{hint}")
