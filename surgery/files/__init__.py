"""Models and samples, from and to disk. Weights stay where they are."""

from surgery.files.folders import write_folder
from surgery.files.model.document import Document, load
from surgery.files.model.kinds import ModelLike
from surgery.files.model.save import is_same_place, require_place, write_whole, written_after
from surgery.files.model.stage import Stage
from surgery.files.python import import_file
from surgery.files.samples.formats import read_array, sample_paths
from surgery.files.samples.reading import Sample, SampleSource, read_samples
from surgery.files.scratch import off_memory
from surgery.files.tensors import tensor_chunks, tensor_digest, tensor_head

__all__ = [
    "Document",
    "ModelLike",
    "Sample",
    "SampleSource",
    "Stage",
    "import_file",
    "is_same_place",
    "load",
    "off_memory",
    "read_array",
    "read_samples",
    "require_place",
    "sample_paths",
    "tensor_chunks",
    "tensor_digest",
    "tensor_head",
    "write_folder",
    "write_whole",
    "written_after",
]
