"""Reverse-mode differentiation. Gradients are drafted as standard operators, by one table entry for each operator."""

from .shapes import zeros_like
from .tape import NoDerivative, backward
