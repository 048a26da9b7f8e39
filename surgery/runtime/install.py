"""What is installed under the name `onnxruntime`."""

from importlib import metadata


def clashing_builds() -> list[str]:
    """The installed onnxruntime distributions, if there are several: they overwrite each other's files."""
    builds = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-training", "onnxruntime-directml", "onnxruntime-openvino")
    found = [name for name in builds if any(metadata.distributions(name=name))]
    return found if len(found) > 1 else []
