"""Models and samples, from and to disk. Weights stay where they are."""

from surgery.files.document import Document, load
from surgery.files.kinds import ModelLike
from surgery.files.samples import Sample, SampleSource, read_samples
from surgery.files.shims import is_implied
from surgery.files.stage import Stage
from surgery.files.tensors import tensor_chunks, tensor_digest, tensor_head

__all__ = [
    "Document",
    "ModelLike",
    "Sample",
    "SampleSource",
    "Stage",
    "is_implied",
    "load",
    "read_samples",
    "tensor_chunks",
    "tensor_digest",
    "tensor_head",
]
