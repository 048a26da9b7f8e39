"""What a runtime accepts. Targets say what is legal; rules say how to get there."""

from .copies import Copy
from .device import Device, Why
from .gradients import GradientFault, GradientPath
from .kernels import Kernels
from .objections import Cause, Objection
from .placement import Placement, place
from .spec import Revision, Slot, body_version, revision_of
from .target import ORT_TRAINING, Target, make_target

__all__ = [
    "ORT_TRAINING",
    "Cause",
    "Copy",
    "Device",
    "GradientFault",
    "GradientPath",
    "Kernels",
    "Objection",
    "Placement",
    "Revision",
    "Slot",
    "Target",
    "Why",
    "body_version",
    "make_target",
    "place",
    "revision_of",
]
