"""ONNX's operator tests, collected once per process, and a judge for models that should give their outputs."""

import functools
import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from surgery.runtime import Backend, Failure

_RANDOM = ("bernoulli", "random", "training_dropout", "image_decoder", "multinomial")


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    data_sets: list


@functools.cache
def every_case():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    return [Case(case.name, case.model, case.data_sets) for case in found if case.model and case.data_sets]


@functools.cache
def plain_cases():
    """Those that are not random, and whose inputs and outputs are numbers that numpy has types for."""

    def is_plain(value):
        return isinstance(value, np.ndarray | np.generic) and value.dtype.isbuiltin == 1 and value.dtype.kind in "biuf"

    return [
        case
        for case in every_case()
        if all(is_plain(value) for inputs, outputs in case.data_sets for value in (*inputs, *outputs))
        and not any(word in case.name for word in _RANDOM)
    ]


def fault_of(model, case, runner):
    """Why onnxruntime does not give the case's outputs for this model, or `None`.

    The runner has a process of its own, so a model that kills the runtime is one more failure.
    """
    names = [value.name for value in case.model.graph.input]
    feeds = [dict(zip(names, map(np.asarray, inputs), strict=False)) for inputs, _ in case.data_sets]
    outcomes = runner.run(model, feeds, Backend.OPTIMIZED, threads=1)
    for outcome, (_, outputs) in zip(outcomes, case.data_sets, strict=True):
        if isinstance(outcome, Failure):
            return outcome.reason
        for (name, got), wanted in zip(outcome.items(), map(np.asarray, outputs), strict=True):
            if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
                return f"{name} is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
            rtol, atol = (1e-2, 1e-2) if wanted.dtype == np.float16 else (1e-3, 1e-5)
            is_float = wanted.dtype.kind == "f"
            if not (np.allclose(got, wanted, rtol, atol, equal_nan=True) if is_float else np.array_equal(got, wanted)):
                return f"{name} has other values"
    return None
