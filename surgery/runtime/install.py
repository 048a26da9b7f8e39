"""What is installed under the name `onnxruntime`."""

import functools
import zlib
from importlib import metadata, util
from pathlib import Path

from ..errors import UsageError


@functools.cache
def build_id() -> str:
    """Changes whenever onnxruntime is installed anew."""
    spec = util.find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        raise UsageError("onnxruntime is not installed. Run `pip install onnxruntime`, or onnxruntime-gpu.")
    return f"{zlib.crc32(f'{spec.origin!a} {Path(spec.origin).stat().st_mtime_ns}'.encode()):08x}"


def has_cuda_build() -> bool:
    """Whether onnxruntime was built with the CUDA provider. That needs no GPU, and tells nothing of one."""
    spec = util.find_spec("onnxruntime")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("capi/*onnxruntime_providers_cuda*")))


def clashing_builds() -> list[str]:
    """The installed onnxruntime distributions, if there are several: they overwrite each other's files."""
    builds = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-training", "onnxruntime-directml", "onnxruntime-openvino")
    found = [name for name in builds if any(metadata.distributions(name=name))]
    return found if len(found) > 1 else []
