"""Models and samples, from and to disk. Weights stay where they are."""

from .atomic import write_whole
from .folders import write_folder
from .model.document import Document, load
from .model.kinds import ModelLike
from .model.stage import Stage
from .places import Places
from .python import import_file
from .samples.arrays import npz_of
from .samples.formats import read_array, sample_paths
from .samples.reading import Sample, SampleSource, read_samples
from .scratch import converted, off_memory
from .tensors import array_chunks, matrix_part, tensor_chunks, tensor_digest, tensor_head
