"""A target with a runtime of its own: ask it what it fails, route around that, and verify the result on it."""

from .check import RuntimeCheck
