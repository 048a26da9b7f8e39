"""The Memcpy nodes of a model: how many at each optimization level, why, and that a fix adds none."""

from .guard import Guard
from .report import Memcpy
