"""What a runtime accepts. Targets say what is legal; rules say how to get there."""

from .cuda.copies import Copy
from .cuda.device import Device, Why
from .cuda.placement import Placement, place
from .declaration import TargetSpec
from .objections import Cause, Objection
from .observations import is_empty_data, likeness
from .onnxruntime.kernels import Kernels
from .ort_training.gradients import GradientFault, GradientPath
from .registry import ORT_TRAINING, find_target, make_target
from .runtimes import runtime_of
from .spec import body_version
from .target import Target
