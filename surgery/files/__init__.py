"""Models and samples, from and to disk. Weights stay where they are."""

from .atomic import write_whole, written_after
from .folders import write_folder
from .model.document import Document, load
from .model.kinds import ModelLike
from .model.save import is_same_place, require_place
from .model.stage import Stage
from .python import import_file
from .samples.formats import read_array, sample_paths
from .samples.reading import Sample, SampleSource, read_samples
from .scratch import off_memory
from .tensors import tensor_chunks, tensor_digest, tensor_head
