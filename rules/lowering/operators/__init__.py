"""Decompositions by operator family. None leads back to its own operator, however many hops follow.

A public function without a decorator avoids one named fault of a runtime, and is right only for a node that has it.
"""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
