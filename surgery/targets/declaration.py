"""How a target is declared."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import onnx_ir as ir

from ..facts import Fact


@dataclass(frozen=True, eq=False)
class TargetSpec:
    """Where a model must run. It must run on onnxruntime's CPU provider too, which is the reference."""

    name: str
    _: KW_ONLY
    operators: Collection[str] | None = None
    """The only operators that it has, such as `Relu` or `com.microsoft::Gelu`. Constant need not be listed."""
    objection: Callable[[ir.Node, Callable[[ir.Value], Fact]], str | None] | None = None
    """Given a node and a function from values to facts: a sentence on why it does not take the node, or `None`."""
    opset: int | None = None
    """The opset to convert to, unless the user asks for another."""
    groups: Collection[str] = ()
    """The groups with `needs_target` that run for it."""
    load: Callable[[bytes], Callable[[dict[str, Any]], Sequence[Any]]] | None = None
    """Opens a serialized model on the runtime, and returns a function from arrays by name to the outputs in order.

    It is called in a worker process, so it must be a top-level function of a module that can be imported.
    """
    _cpu_release: str | None = field(default=None, repr=False)
    """The onnxruntime whose CPU kernels count, if not the installed one."""
    _cuda_release: str | None = field(default=None, repr=False)
    """The onnxruntime whose CUDA provider places the nodes. An empty one is the installed release."""
    _provider: str | None = field(default=None, repr=False)
    """The provider of the installed onnxruntime that is its runtime."""
    _release: str | None = field(default=None, repr=False)
    """The onnxruntime, in an environment of its own, whose CPU provider is its runtime."""
    _needs: str | None = field(default=None, repr=False)
    """The module that our extra of the target's name installs."""
    _trains: bool = field(default=False, repr=False)

    @property
    def _has_runtime(self) -> bool:
        return bool(self.load or self._provider or self._release)
