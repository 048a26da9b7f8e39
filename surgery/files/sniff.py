"""Says what a file is, when it is not what was expected."""

import re

HEAD = 256
"""How many of a file's first bytes tell what it is."""

_LFS_POINTER = b"version https://git-lfs"
_PICKLE = rb"\x80[\x02-\x05]"
LFS_ADVICE = "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"

_LOOKS = {
    rb"PK\x03\x04": "a zip archive, such as a PyTorch or Keras checkpoint; export the model to ONNX first",
    _PICKLE: "a Python pickle, such as an old PyTorch checkpoint; export the model to ONNX first",
    rb"\x89HDF": "an HDF5 file, such as a Keras checkpoint; export the model to ONNX first",
    rb"\x1f\x8b": "a gzip archive; unpack it first",
    rb"GGUF": "a GGUF file",
    rb"\x93NUMPY": "a NumPy array",
    rb".{4}TFL3": "a TensorFlow Lite model",
    rb".{4}ORTM": "a model in onnxruntime's own .ort format; use the .onnx file that it was made from",
    rb'.{4}\0{4}\{\s*"': "a safetensors file, which holds weights but no graph",
    rb"(?i)\s*<(!doctype|html)": "a web page; the download probably failed",
    rb"[\t\n\r -~]+\Z": "a text file",
}


def is_lfs_pointer(head: bytes) -> bool:
    return head.startswith(_LFS_POINTER)


def is_pickle(head: bytes) -> bool:
    return bool(re.match(_PICKLE, head))


def why_not_a_model(head: bytes, cut_off: bool) -> str:
    """Ends the sentence "The file is ..." for a file that did not parse."""
    if not head:
        return "empty"
    if is_lfs_pointer(head):
        return LFS_ADVICE
    for pattern, look in _LOOKS.items():
        if re.match(pattern, head, re.DOTALL):
            return f"not an ONNX model: it looks like {look}"
    if not head.startswith(b"\x08"):  # Models open with their IR version.
        return "not an ONNX model"
    if cut_off:
        return "cut off before its end; copy or download it again"
    return "damaged, nested more deeply than protobuf allows, or not an ONNX model"
