"""The process that trains. Weights and optimizer state stay here between steps, on the GPU where there is one."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime as ort

from . import NEXT
from .inference import cuda_session, options_for

_LARGEST_MOVE = 1.0  # of a tensor's typical entry, for a change as large as the loss itself
_SMALLEST_TYPICAL = 1e-2  # a fresh bias is all zeros


class Service:
    def __init__(self) -> None:
        self._device = "cpu"
        self._sessions: dict[str, Any] = {}
        self._state: dict[str, Any] = {}
        self._results: dict[str, Any] = {}
        """The outputs of the last `compute`."""

    def load(self, name: str, model: bytes, settings: tuple[Any, ...], device: str) -> None:
        folder, optimize, threads, libraries = settings
        options = options_for(folder, optimize, threads, libraries, for_many_runs=True)
        if device == "cuda":
            self._sessions[name] = cuda_session(model, options)
        else:
            self._sessions[name] = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._device = device

    def put(self, name: str, array: Any) -> None:
        self._state[name] = self._on_device(np.array(array, order="C"))

    def put_zeros(self, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        self._state[name] = self._on_device(np.zeros(shape, dtype))

    def get(self, name: str) -> Any:
        return self._state[name].numpy()

    def _on_device(self, array: Any) -> Any:
        return ort.OrtValue.ortvalue_from_numpy(array, self._device, 0)

    def _bound(self, session: Any, feed: dict[str, Any]) -> Any:
        binding = session.io_binding()
        for name in (value.name for value in session.get_inputs()):
            if name in feed:
                binding.bind_cpu_input(name, feed[name])
            else:
                binding.bind_ortvalue_input(name, self._state[name] if name in self._state else self._results[name])
        return binding

    def compute(self, name: str, feed: dict[str, Any], reported: list[str]) -> list[float]:
        """Changes no state. Returns the outputs that are named, which are scalars."""
        session, self._results = self._sessions[name], {}
        binding, names = self._bound(session, feed), [value.name for value in session.get_outputs()]
        for output in names:
            binding.bind_output(output, self._device)
        session.run_with_iobinding(binding)
        self._results = dict(zip(names, binding.get_outputs(), strict=True))
        return [float(self._results[output].numpy().item()) for output in reported]

    def commit(self, update: str | None) -> None:
        """Take over the new values from `compute`, and run `update` in place.

        Each of its outputs must be computed entry by entry, after everything that reads the old value.
        """
        if update:
            session = self._sessions[update]
            binding = self._bound(session, {})
            for value in session.get_outputs():
                binding.bind_ortvalue_output(value.name, self._state[value.name.removesuffix(NEXT)])
            session.run_with_iobinding(binding)
        self._state |= {name: self._results[name + NEXT] for name in self._state if name + NEXT in self._results}
        self._results = {}

    def slopes(
        self, name: str, feed: dict[str, Any], loss: str, gradients: dict[str, str], change: float
    ) -> list[float]:
        """The loss here, a little behind and a little ahead along a random direction, and the rise that is predicted.

        The gradient says that the loss moves by about `change` of its size each way.
        """
        (here,) = self.compute(name, feed, [loss])
        slopes = {weight: np.array(self._results[output].numpy()) for weight, output in gradients.items()}
        share, losses, rise = change * abs(here) / len(slopes), [], 0.0
        with self._restoring(list(slopes)) as start:
            for sign in (-1, 1):
                rng = np.random.default_rng(0)
                for weight, slope in slopes.items():
                    moved = start[weight] + sign * _move(start[weight], slope, share, change, rng)
                    rise += sign * float(((moved - start[weight]) * slope).sum(dtype=np.float64))
                    self._overwrite(weight, moved)
                losses += self.compute(name, feed, [loss])
        return [here, *losses, rise]

    def _overwrite(self, name: str, array: Any) -> None:
        self._state[name].update_inplace(np.asarray(array, order="C"))

    @contextlib.contextmanager
    def _restoring(self, names: list[str]) -> Iterator[dict[str, Any]]:
        start = {name: np.array(self.get(name)) for name in names}
        try:
            yield start
        finally:
            self._results = {}
            for name, array in start.items():
                self._overwrite(name, array)


def _move(weight: Any, slope: Any, share: float, change: float, rng: np.random.Generator) -> Any:
    """Uphill in every entry, by random amounts. With random signs the entries would cancel, and leave only rounding.

    Each tensor moves the loss by an equal share, so that a large gradient cannot hide a small wrong one.
    """
    typical = max(float(np.abs(weight).mean()), _SMALLEST_TYPICAL) if weight.size else 0.0
    size = min(share / (float(np.abs(slope).sum(dtype=np.float64)) or 1e-300), change * _LARGEST_MOVE * typical)
    amounts = (rng.random(weight.shape, np.float32) * 2 * size).astype(weight.dtype, copy=False)
    return np.where(slope < 0, -amounts, amounts)
