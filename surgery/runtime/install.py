"""What is installed under the name `onnxruntime`."""

import functools
import re
import zlib
from importlib import metadata, util
from pathlib import Path

from ..errors import UsageError

OLDEST_RELEASE = (1, 23)


def series(release: str) -> tuple[int, ...]:
    """The major and minor number. A patch release changes no kernel."""
    return tuple(map(int, re.findall(r"\d+", release)[:2]))


@functools.cache
def require_supported_release() -> None:
    """Read from the package's source, since importing it takes long and its distribution has many names."""
    spec = util.find_spec("onnxruntime")
    found = spec and spec.origin and re.search(rb'__version__ = "([\d.]+)', Path(spec.origin).read_bytes())
    if found and series(release := found[1].decode()) < OLDEST_RELEASE:
        oldest = ".".join(map(str, OLDEST_RELEASE))
        raise UsageError(
            f"surgery needs onnxruntime {oldest} or later, and {release} is installed. Give surgery an environment of "
            f"its own; there `--target cpu:{release}` makes a model for this one."
        )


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
