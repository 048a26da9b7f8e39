"""Decompositions of onnxruntime's own operators. Where its documents and its CPU kernels differ, the kernels count."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
