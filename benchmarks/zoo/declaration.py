"""How a module is declared: its forward function, its inputs, its sizes and its parts."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from . import modules

VOCABULARY = 50
_CASES = {}


class Module(nn.Module):
    def __init__(self, function, parts):
        super().__init__()
        self.function = function
        for name, make in parts.items():
            part = make()
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


@dataclass
class Case:
    function: Callable
    inputs: dict
    """For each name: its kind, which is float, ids, mask or lengths, and then its axes."""
    sizes: list
    """The sizes of the named axes: first as traced, then as in the second sample, and then twice more."""
    parts: dict
    modes: list
    invisible: dict
    """For some modes, why the file holds no trace of the fault."""

    @property
    def name(self):
        return self.function.__name__

    @property
    def topic(self):
        return self.function.__module__.rpartition(".")[2]

    def module(self):
        torch.manual_seed(0)
        return Module(self.function, self.parts).eval()

    def feeds(self):
        """The inputs at each of the sizes."""
        torch.manual_seed(1)
        return [
            tuple(_input(kind, [size.get(axis, axis) for axis in axes], size) for kind, *axes in self.inputs.values())
            for size in self.sizes
        ]


def _input(kind, shape, size):
    if kind == "float":
        return torch.randn(shape)
    if kind == "ids":
        return torch.randint(0, VOCABULARY, shape)
    lengths = (size["seq"] - 2 * torch.arange(size["batch"])).clamp(min=1)
    return lengths if kind == "lengths" else (torch.arange(size["seq"]) < lengths[:, None]).long()


def case(inputs, sizes, modes="dyn static", invisible=None, **parts):
    """Declares a forward function. Its first argument is the module, with an attribute for each of the parts."""

    def declare(function):
        if function.__name__ in _CASES:
            raise ValueError(f"two cases are named {function.__name__}")
        _CASES[function.__name__] = Case(function, inputs, sizes, parts, modes.split(), invisible or {})
        return function

    return declare


def all_cases():
    for found in pkgutil.iter_modules(modules.__path__):
        importlib.import_module(f"{modules.__name__}.{found.name}")
    return list(_CASES.values())
