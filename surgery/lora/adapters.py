"""Adapters in a model: as weights to train, merged, or as two products beside a projection."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ..engine import InterfaceBuilder, rebuilding
from ..engine.parameters import matches
from ..errors import UsageError
from ..files import off_memory
from ..words import some
from .projections import Projection, projections_of

DOWN, UP = ".lora_A.weight", ".lora_B.weight"


@dataclass(frozen=True)
class Adapters:
    """A projection gains `scale * up @ down`."""

    tensors: Mapping[str, Any]
    """Under a module's name with `DOWN` or `UP`."""
    alpha: float
    rank: int

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    @property
    def modules(self) -> list[str]:
        return [name.removesuffix(DOWN) for name in self.tensors if name.endswith(DOWN)]


@dataclass(frozen=True)
class Lora:
    """What the user asks for."""

    rank: int
    alpha: float
    seed: int

    @classmethod
    def asked(cls, rank: int | None, alpha: float | None, seed: int = 0) -> Lora | None:
        if rank is not None and rank < 1:
            raise UsageError("--lora must be at least 1")
        if alpha is not None and not (rank and 0 < alpha < math.inf):
            raise UsageError("--lora-alpha needs --lora, and a number above zero")
        return cls(rank, alpha or rank, seed) if rank else None


def attach_trainable(model: ir.Model, lora: Lora, train: Sequence[str], freeze: Sequence[str]) -> Adapters:
    """They become initializers. As in PEFT the first is uniform within 1 / sqrt(inputs), and the second is zero."""
    rank, alpha, rng, tensors = lora.rank, lora.alpha, np.random.default_rng([lora.seed, 2]), {}
    with rebuilding(model, "adapters") as op:
        chosen, values = _chosen(projections_of(op), train, freeze), {}
        for each in chosen:
            count, width = each.shape
            tensors[each.name + DOWN] = (rng.uniform(-1, 1, (rank, width)) / math.sqrt(width)).astype(np.float32)
            tensors[each.name + UP] = np.zeros((count, rank), np.float32)
        for name, array in tensors.items():
            values[name] = ir.Value(name=name)
            op.add_initializer(values[name], ir.tensor(array, name=name))

        def factors(each: Projection, x: ir.Value) -> Iterable[ir.Value]:
            down, up = (op.Transpose(values[each.name + side], perm=[1, 0]) for side in (DOWN, UP))
            return [op.cast(factor, op.dtype(x)) for factor in (down, op.Mul(up, alpha / rank))]

        _beside(op, chosen, factors)
    return Adapters(tensors, alpha, rank)


def _chosen(projections: list[Projection], train: Sequence[str], freeze: Sequence[str]) -> list[Projection]:
    def matching(option: str, glob: str) -> list[Projection]:
        names = ((each, (each.name, f"{each.name}.weight", each.name.rpartition(".")[2])) for each in projections)
        if not (found := [each for each, own in names if any(matches(name, glob) for name in own)]):
            raise UsageError(
                f"{option} '{glob}' matches no projection; they are {some([x.name for x in projections], 8)}"
            )
        return found

    if not projections:
        raise UsageError("--lora needs products with a stored matrix, and the model has none")
    wanted = [each for glob in train for each in matching("--train", glob)]
    wanted = wanted or [each for each in projections if each.is_in_layer] or projections
    names = {each.name for each in wanted} - {each.name for glob in freeze for each in matching("--freeze", glob)}
    if not names:
        raise UsageError("--freeze leaves no projection to adapt")
    return [each for each in projections if each.name in names]


def _beside(
    op: InterfaceBuilder,
    projections: Sequence[Projection],
    factors: Callable[[Projection, ir.Value], Iterable[ir.Value]],
) -> None:
    """In the order of the graph, since one's result may be the next one's input."""
    adapted: dict[ir.Value, ir.Value] = {}
    order = {node: at for at, node in enumerate(ir.traversal.RecursiveGraphIterator(op.model.graph))}
    uses = [(each, x, y) for each in projections for x, y in each.uses]
    for each, x, y in sorted(uses, key=lambda use: order[use[2].producer()]):  # type: ignore[index]
        assert y.graph is not None
        op.graph = y.graph
        with op.naming(f"{each.name}/lora"):
            down, up = factors(each, x)
            adapted[y] = op.Add(y, op.MatMul(op.MatMul(adapted.get(x, x), down), up))
        op.replace(y, adapted[y])


def apply_adapters(model: ir.Model, adapters: Adapters, merges: bool = True) -> tuple[int, int]:
    """Returns how many were merged into float weights, and how many stand beside other ones."""
    with rebuilding(model, "adapters") as op:
        pairs = _paired(adapters, projections_of(op))
        merged = [each for each, _ in pairs.values() if merges and each.stored is not None]

        def factors(each: Projection, x: ir.Value) -> Iterable[ir.Value]:
            down, up = pairs[each.name][1]
            return [op.constant(np.ascontiguousarray(factor.T), like=x) for factor in (down, up * adapters.scale)]

        _beside(op, [each for each, _ in pairs.values() if each.stored is None or not merges], factors)
    for each in merged:
        assert each.stored is not None and each.stored.const_value is not None
        old, (down, up) = each.stored.const_value, pairs[each.name][1]
        change = adapters.scale * up @ down
        new = (old.numpy() + (change.T if each.is_transposed else change)).astype(old.dtype.numpy(), order="C")
        each.stored.const_value = off_memory(ir.tensor(new, name=each.stored.name))
    return len(merged), len(pairs) - len(merged)


def _paired(adapters: Adapters, projections: Sequence[Projection]) -> dict[str, tuple[Projection, tuple[Any, Any]]]:
    """A wrapper around the module, at export or in training, adds parts to the front of a name."""
    pairs = {}
    for module in adapters.modules:
        alike = [x for x in projections if x.name == module]
        alike = alike or [x for x in projections if x.name.endswith(f".{module}") or module.endswith(f".{x.name}")]
        if len(alike) != 1 or alike[0].name in pairs:
            names = some([x.name for x in alike or projections], 4)
            raise UsageError(f"the adapter for {module} fits {'several' if alike else 'no'} projections of {names}")
        down, up = (np.asarray(adapters.tensors[module + side], np.float32) for side in (DOWN, UP))
        if (*up.shape, *down.shape) != (alike[0].shape[0], adapters.rank, adapters.rank, alike[0].shape[1]):
            sizes = f"{list(up.shape)} by {list(down.shape)}"
            raise UsageError(f"the adapter for {module} is {sizes}, but its weight is {list(alike[0].shape)}")
        pairs[alike[0].name] = alike[0], (down, up)
    return pairs
