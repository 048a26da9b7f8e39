"""The process that trains. Weights and optimizer state stay here between steps, on the GPU where there is one."""

import math
from typing import Any

import numpy as np
import onnxruntime as ort

from . import GRADIENT, NEXT, PIECE, SO_FAR
from .inference import cuda_session, options_for
from .memory import give_back_memory, limit_memory

_LARGEST_MOVE = 1.0  # of a tensor's typical entry, for a change as large as the loss itself
_SMALLEST_TYPICAL = 1e-2  # a fresh bias is all zeros
_PIECE_ENTRIES = 1 << 17  # few enough for an update's temporaries to stay in the cache


class Service:
    limit_memory = staticmethod(limit_memory)

    def __init__(self) -> None:
        self._device = "cpu"
        self._sessions: dict[str, Any] = {}
        self._state: dict[str, Any] = {}
        self._results: dict[str, Any] = {}
        """The outputs of the last `compute`."""

    def load(self, name: str, model: bytes, settings: tuple[Any, ...], device: str) -> None:
        folder, optimize, threads, libraries = settings
        options = options_for(folder, optimize, threads, libraries, for_many_runs=True)
        options.enable_mem_pattern = False  # it would take a second block, as large, for each shape of batch
        if device == "cuda":
            self._sessions[name] = cuda_session(model, options)
        else:
            self._sessions[name] = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._device = device
        give_back_memory()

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

    def carry(self, weights: list[str], starts: bool) -> None:
        """Keep the gradients of `compute` for the next one to add to, or start from zeros."""
        for weight in weights:
            gradient = np.zeros_like(self.get(weight)) if starts else self._results[weight + GRADIENT].numpy()
            self.put(weight + SO_FAR, gradient)

    def commit(self, updates: dict[str, list[str]]) -> None:
        """Take over the new values from `compute`, and run each update in place on its weights."""
        for update, weights in updates.items():
            session = self._sessions[update]
            binding = session.io_binding()
            for value in session.get_inputs():
                if not value.name.startswith(PIECE):
                    binding.bind_ortvalue_input(value.name, self._results[value.name])
            endings = [value.name.removeprefix(PIECE).removesuffix(NEXT) for value in session.get_outputs()]
            for weight in weights:
                renewed = {PIECE + ending: self._state[weight + ending] for ending in endings}
                self._update(session, binding, renewed, self._results[weight + GRADIENT])
        for name in [name for name in self._state if name + NEXT in self._results]:
            value = self._results[name + NEXT]
            # An output keeps all the others of its run alive, so the few beside the gradients are copied.
            self._state[name] = self._on_device(np.array(value.numpy())) if updates else value
        self._results = {}

    def _update(self, session: Any, binding: Any, renewed: dict[str, Any], gradient: Any) -> None:
        """Each output must be computed entry by entry, after everything that reads the old value."""
        count, dtype = math.prod(gradient.shape()), gradient.element_type()
        forms = {(value.element_type(), *value.shape()) for value in (gradient, *renewed.values())}
        if len(forms) > 1:  # bare addresses are bound, so the runtime would not notice
            raise ValueError(f"a weight and its gradient differ in type or shape: {forms}")
        longest = _PIECE_ENTRIES if self._device == "cpu" else max(count, 1)
        for start in range(0, count, longest):
            form = self._device, 0, dtype, [min(longest, count - start)]
            offset = start * (gradient.tensor_size_in_bytes() // count)
            binding.bind_input(PIECE + GRADIENT, *form, gradient.data_ptr() + offset)
            for name, value in renewed.items():
                binding.bind_input(name, *form, value.data_ptr() + offset)
                binding.bind_output(name + NEXT, *form, value.data_ptr() + offset)
            session.run_with_iobinding(binding)

    def unload(self, name: str) -> None:
        del self._sessions[name]

    def slopes(
        self, name: str, feed: dict[str, Any], loss: str, gradients: dict[str, str], change: float
    ) -> list[float]:
        """The loss here, a little behind and a little ahead along a random direction, and the rise that is predicted.

        It follows a `compute` of the gradient, whose results stay. That says that the loss moves by about `change` of
        its size each way.
        """
        start, results, moved = dict(self._state), self._results, {}
        here = float(results[loss].numpy().item())
        share, rng, rise = change * abs(here) / len(gradients), np.random.default_rng(0), 0.0
        for weight, output in gradients.items():
            moved[weight], gain = _uphill(self.get(weight), results[output].numpy(), share, change, rng)
            rise += 2 * gain
        try:
            self._state |= {weight: self._on_device(array) for weight, array in moved.items()}
            (ahead,) = self.compute(name, feed, [loss])
            for weight, array in moved.items():  # mirrored in place, so that the check holds one copy of the weights
                np.subtract(array, start[weight].numpy(), out=array)
                self._state[weight] = self._on_device(np.subtract(start[weight].numpy(), array, out=array))
            (behind,) = self.compute(name, feed, [loss])
        finally:
            self._state, self._results = start, results
        return [here, behind, ahead, rise]


def _uphill(weight: Any, slope: Any, share: float, change: float, rng: np.random.Generator) -> tuple[Any, float]:
    """The weight, moved uphill in every entry by a random amount, and the rise that the slope predicts for that.

    With random signs the entries would cancel, and leave only rounding. Each tensor moves the loss by an equal share,
    so that a large gradient cannot hide a small wrong one.
    """
    typical = max(_absolute_sum(weight) / max(weight.size, 1), _SMALLEST_TYPICAL)
    size = min(share / (_absolute_sum(slope) or 1e-300), change * _LARGEST_MOVE * typical)
    moved, rise = np.array(weight, order="C"), 0.0
    for new, old, gradient in zip(_pieces(moved), _pieces(weight), _pieces(slope), strict=True):
        amounts = rng.random(new.size, np.float32) * 2 * size
        new += np.copysign(amounts, gradient)
        rise += float(((new - old) * gradient).sum(dtype=np.float64))
    return moved, rise


def _absolute_sum(array: Any) -> float:
    return sum(float(np.abs(piece).sum(dtype=np.float64)) for piece in _pieces(array))


def _pieces(array: Any) -> list[Any]:
    flat = array.reshape(-1)
    return [flat[start : start + _PIECE_ENTRIES] for start in range(0, flat.size, _PIECE_ENTRIES)]
