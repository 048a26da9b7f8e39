"""What a runtime accepts. Targets say what is legal; rules say how to get there."""

from .objections import Cause, Objection
from .spec import Revision, Slot, revision_of
from .target import Target, make_target

__all__ = ["Cause", "Objection", "Revision", "Slot", "Target", "make_target", "revision_of"]
