"""Finds the parameters that the user knows among a model's stored tensors, and undoes what exporters do to them."""

from .edits import tie
from .records import Copy, Parameter, Parameters
from .recovery import recover
from .watch import Watch
