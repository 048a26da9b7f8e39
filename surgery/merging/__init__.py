"""Join several traces of one module into one dynamic model."""

from .command import merge
