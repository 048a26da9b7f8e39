"""Plain edits of a model's inputs, outputs and weights, each verified on what both models share."""

from .command import edit
from .result import Edited
