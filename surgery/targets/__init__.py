"""What a runtime accepts. Targets say what is legal; rules say how to get there."""

from .copies import Copy
from .device import Device, Why
from .kernels import Kernels
from .objections import Cause, Objection
from .placement import Placement, place
from .spec import Revision, Slot, body_version, revision_of
from .target import Target, make_target

__all__ = [
    "Cause",
    "Copy",
    "Device",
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
