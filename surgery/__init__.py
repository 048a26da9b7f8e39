"""Repair exported ONNX models, and verify the repair.

The names in `__all__`, and those of `surgery.rulekit` and `surgery.testing`, are the public API. The rest may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import ModelError, RejectedError, SampleError, SurgeryError, TrainingError, UsageError, WriteError

if TYPE_CHECKING:
    from .bundles import Bundle, check_all, fix_all
    from .commands import check, compare, fix, rules
    from .debugging import Debugger, debug
    from .editing import Edited, edit
    from .engine import Finding, Step
    from .inspection import Info, info
    from .merging import merge
    from .pipeline.results import Artifacts, Comparison, Gradients, Report, Restored, Result, Trained, Training
    from .training import Trainer, Update, artifacts, grad, train

__version__ = "0.1.0"
_HOMES = ("commands", "pipeline.results", "merging", "training", "debugging", "editing", "bundles", "inspection")
__all__ = [
    "Artifacts",
    "Bundle",
    "Comparison",
    "Debugger",
    "Edited",
    "Finding",
    "Gradients",
    "Info",
    "ModelError",
    "RejectedError",
    "Report",
    "Restored",
    "Result",
    "SampleError",
    "Step",
    "SurgeryError",
    "Trained",
    "Trainer",
    "Training",
    "TrainingError",
    "Update",
    "UsageError",
    "WriteError",
    "artifacts",
    "check",
    "check_all",
    "compare",
    "debug",
    "edit",
    "fix",
    "fix_all",
    "grad",
    "info",
    "merge",
    "rules",
    "train",
]


def __getattr__(name: str) -> Any:
    # Importing onnx takes most of a second, which `surgery --help` must not pay.
    if name not in __all__:
        raise AttributeError(f"module 'surgery' has no attribute '{name}'")
    homes = (importlib.import_module(f"{__name__}.{home}") for home in _HOMES)
    return next(getattr(home, name) for home in homes if hasattr(home, name))
