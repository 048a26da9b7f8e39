"""What only a process of our own may do to start sooner. Start-up is most of a small model's time."""

import argparse
import atexit
import contextlib
import dataclasses
import functools
import gc
import importlib
import operator
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

_NAMED_AT_IMPORT = ("Max", "Min", "Mod", "floor", "sqrt")
_MOST_READ = ("Attr", "Graph", "Model", "Node", "Shape", "TensorType", "Value")
_OUR_PACKAGES = ("surgery.", "surgery_rules.", "onnx_ir.", "rich.")


def hasten(arguments: argparse.Namespace) -> None:
    # A graph is a million small objects that all stay alive, so frequent collections find nothing; nor does the last.
    gc.set_threshold(2_000_000, 20, 20)
    atexit.register(gc.freeze)
    # OpenBLAS starts a thread for each core, which spins beside the imports. onnxruntime does our arithmetic.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.version_info < (3, 13):  # from then on, a class takes one compilation and not one for each method
        dataclasses._create_fn = _compiled_on_first_call(dataclasses._create_fn)  # type: ignore[attr-defined]
    verifies = arguments.command == "fix" and getattr(arguments, "verify", True)
    if verifies:
        from ..processes import start_workers

        start_workers(1)  # one at a time imports onnxruntime on another core, while this process imports
    _import_onnx_ir_without_sympy()
    if sys.version_info < (3, 12):  # from then on, the interpreter inlines a property
        _quicken_getters(getattr(sys.modules["onnx_ir"], name) for name in _MOST_READ)
    if verifies:
        from ..runtime import is_worth_two_workers

        with contextlib.suppress(OSError, ValueError):  # the command says what is wrong with the path
            start_workers(1 + is_worth_two_workers(Path(arguments.models[0]).stat().st_size))


def _compiled_on_first_call(create: Callable[..., Any]) -> Callable[..., Any]:
    """Dataclasses generate 600 methods for us. Compiling those takes a sixth of the start, and few are called."""

    def create_later(name: str, *source: Any, **scope: Any) -> Any:
        if not (scope.get("globals") or {}).get("__name__", "").startswith(_OUR_PACKAGES):
            return create(name, *source, **scope)
        compiled = functools.cache(lambda: create(name, *source, **scope))

        def first_call(self: object, /, *arguments: Any, **keywords: Any) -> Any:
            for owner in type(self).__mro__:
                if vars(owner).get(name) is first_call:
                    setattr(owner, name, compiled())
            return compiled()(self, *arguments, **keywords)

        first_call.__name__ = name
        return first_call

    return create_later


def _quicken_getters(classes: Iterable[type]) -> None:
    """A property that only returns a field gets a getter written in C."""
    plain = (lambda self: self.field).__code__.co_code
    for owner in classes:
        for name, member in list(vars(owner).items()):
            code = getattr(member.fget, "__code__", None) if isinstance(member, property) else None
            if code and code.co_code == plain:
                setattr(owner, name, member.getter(operator.attrgetter(*code.co_names)))


def _import_onnx_ir_without_sympy() -> None:
    """onnx-ir imports sympy, which takes longer than all else, for arithmetic on sizes that we never ask of it.

    It gets a stand-in that imports the real one when it is first used. No other module ever sees the stand-in.
    """

    def real(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get("sympy") is stand_in:
            del sys.modules["sympy"]
        return getattr(importlib.import_module("sympy"), name)

    def call(name: str, *arguments: Any) -> Any:
        return real(name)(*arguments)

    stand_in = ModuleType("sympy")
    vars(stand_in).update({name: functools.partial(call, name) for name in _NAMED_AT_IMPORT}, __getattr__=real)
    sys.modules.setdefault("sympy", stand_in)
    try:
        importlib.import_module("onnx_ir")
    finally:
        if sys.modules.get("sympy") is stand_in:
            del sys.modules["sympy"]
