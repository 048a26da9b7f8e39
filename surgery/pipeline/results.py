"""What the commands return."""

from __future__ import annotations

import functools
import math
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from ..engine import Finding, Severity, Step
from ..errors import RejectedError
from ..files import Document, write_folder
from ..verify import Verdict
from ..words import counted, some

if TYPE_CHECKING:
    from ..precision.conversion import Precision
    from ..verify.lossy.errors import OutputError
    from ..verify.lossy.models import Source
    from ..verify.timing import Timing
    from .target_checks.memcpy import Memcpy

REPAIRED = "`surgery fix` repairs it."


def _as_json(finding: Finding) -> dict[str, Any]:
    return {name: value for name, value in asdict(finding).items() if name != "traceback" or value}


def _finite(record: Any) -> dict[str, Any]:
    """JSON has no infinity."""
    return {name: None if value == math.inf else value for name, value in asdict(record).items() if name[0] != "_"}


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    type: str
    shape: list[int | str | None] | None

    @classmethod
    def of(cls, value: ir.Value) -> Port:
        is_tensor = isinstance(value.type, ir.TensorType) and value.dtype not in (ir.DataType.STRING, 0)
        kind = value.dtype.numpy().name if is_tensor and value.dtype else str(value.type).lower()
        shape = None if value.shape is None else [dim if isinstance(dim, int) else dim.value for dim in value.shape]
        return cls(value.name or "", kind, shape)


@dataclass(kw_only=True)
class Report:
    """The findings of `check`."""

    findings: list[Finding]
    memcpy: Memcpy | None = None
    """With a `cuda` target: the copies of the model that was checked, or of the result of `fix`."""
    _strict: bool = field(repr=False)

    @property
    def _objections(self) -> list[Finding]:
        failing = (Severity.ERROR, Severity.WARNING) if self._strict else (Severity.ERROR,)
        return [finding for finding in self.findings if finding.severity in failing]

    @property
    def ok(self) -> bool:
        """Whether the command exits with status 0."""
        return not self._objections

    def to_json(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        document: dict[str, Any] = {"ok": self.ok, "findings": [*map(_as_json, self.findings)]}
        if self.memcpy:
            document["memcpy"] = self.memcpy.counts
            document["memcpy_estimate"] = self.memcpy.estimate or None
            document["copies"] = [asdict(copy) for copy in self.memcpy.copies]
        return document


@dataclass(kw_only=True)
class Comparison(Report):
    """The verdict of `compare`."""

    verdict: Verdict
    """Never `passed` for a result that is not `ok`."""
    checked: list[str]
    """What was run, in sentences."""
    errors: list[OutputError] = field(default_factory=list)
    """With `precision` or `max_error`: that of each output."""
    sources: list[Source] = field(default_factory=list)
    """From `compare` with `max_error`: the nodes that add the most error."""
    _is_overruled: bool = field(default=False, repr=False)
    """The runs alone would have passed it."""

    def __post_init__(self) -> None:
        if self.verdict is Verdict.PASSED and not self.ok:
            has_errors = any(finding.severity is Severity.ERROR for finding in self.findings)
            why = "an error remains" if has_errors else "--strict counts a warning as failure"
            self.verdict, self._is_overruled = Verdict.FAILED, True
            self.checked = [*self.checked, f"These runs showed no fault, but {why}."]

    def to_json(self) -> dict[str, Any]:
        lossy = {name: [*map(_finite, items)] for name in ("errors", "sources") if (items := getattr(self, name))}
        return super().to_json() | {"verdict": self.verdict, "checked": self.checked} | lossy


@dataclass(kw_only=True)
class Product(Comparison):
    """A verdict with a model."""

    _document: Document = field(repr=False)
    _on_written: Callable[[str | os.PathLike[str]], None] | None = field(default=None, repr=False, compare=False)
    """Brings the page up to date."""

    @functools.cached_property
    def model(self) -> Any:
        """Of the kind that was given. For a path it is a `ModelProto`, with its weights in memory."""
        return self._document.export()

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the model in the layout that it came in. A result that is not `ok` needs `force`."""
        if not self.ok and not force:
            raise RejectedError(f"{path} was not written. {self._objections[0].message}")
        self._write(path)
        if self._on_written:
            self._on_written(path)

    def _write(self, path: str | os.PathLike[str]) -> None:
        self._document.save(path)


@dataclass(kw_only=True)
class Result(Product):
    """The outcome of `fix`. Its findings are those that remain."""

    steps: list[Step]
    dropped: list[str]
    """The rules whose steps verification took back."""
    folded_parameters: list[str]
    """Named weights of the original that the result no longer has."""
    requires_grad: list[str] | None = None
    """With the target `ort-training`, the initializers to train."""
    operators_before: Counter[str]
    operators_after: Counter[str]
    memcpy_before: Memcpy | None = None
    timing: Timing | None = None
    """With `fast` or `precision`, verification and the target `cpu`: the run time beside the original's."""
    precision: Precision | None = None
    _missed_in_training: list[str] = field(default_factory=list, repr=False)
    """The parameters that can no longer train, if the model looks as if it will be trained."""

    @property
    def _hint_on_training(self) -> str:
        gone = self._missed_in_training
        folded = f"Folded {counted(len(gone), 'parameter')}: {some(gone, 2)}."
        return f"{folded} If you will train the result, add --train '*' to keep them." if gone else ""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "dropped": self.dropped,
            "steps": dict(Counter(step.rule for step in self.steps)),
            "folded_parameters": self.folded_parameters,
            "operators": {"before": dict(self.operators_before), "after": dict(self.operators_after)},
            **({"requires_grad": self.requires_grad} if self.requires_grad else {}),
            **({"precision": asdict(self.precision)} if self.precision else {}),
            **({"timing": asdict(self.timing)} if self.timing else {}),
            **({"memcpy_before": self.memcpy_before.counts} if self.memcpy_before else {}),
        }


@dataclass(frozen=True)
class Trained:
    """A weight that is trained."""

    name: str
    shape: tuple[int, ...]
    label: str
    """What the user knows it as, where the exporter renamed it."""
    copies: list[str]
    """The other stored tensors that are tied to it."""


@dataclass(kw_only=True)
class Trainable(Product):
    trained: list[Trained]
    frozen: dict[str, str]
    """The other stored tensors, each with the reason."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"trained": [asdict(each) for each in self.trained], "frozen": self.frozen}


@dataclass(kw_only=True)
class Training(Trainable):
    """The outcome of `train`. Its verdict is that of the check of the gradient."""

    steps: int
    losses: list[float]
    """Of each step's batch, before its update."""
    validation_losses: list[tuple[int, float]]
    """Each with the step after which it was taken."""
    device: str
    interrupted: bool
    checkpoint: str | None

    def to_json(self) -> dict[str, Any]:
        names = ("steps", "losses", "validation_losses", "device", "interrupted", "checkpoint")
        return super().to_json() | {name: getattr(self, name) for name in names}


@dataclass(kw_only=True)
class Gradients(Trainable):
    """The outcome of `grad`."""

    state: dict[str, Any] | None
    """With an optimizer, the first value of each input `NAME` that the step renews as `NAME.next`."""
    _encode_state: Callable[[dict[str, Any]], bytes] = field(repr=False)

    def _write(self, path: str | os.PathLike[str]) -> None:
        """The state goes beside the model, in a file that ends in `.state.safetensors`."""
        self._document.places.require_model(path)  # before a name is made from it
        beside = {} if self.state is None else {state_path(path): self._encode_state(self.state)}
        self._document.save(path, beside=beside)


@dataclass(kw_only=True)
class Artifacts(Trainable):
    """The outcome of `artifacts`. Its `model` is the graph with its loss, from which the files were made."""

    inputs: list[str]
    """In the order in which onnxruntime's `Module` takes them."""
    files: dict[str, bytes] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"inputs": self.inputs, "files": list(self.files)}

    def _write(self, path: str | os.PathLike[str]) -> None:
        if not self.files:
            raise RejectedError(f"there are no artifacts to write. {self._objections[0].message}")
        write_folder(path, self.files, self._document.places)


@dataclass(kw_only=True)
class Restored(Product):
    """The outcome of `artifacts` with `from_checkpoint`."""

    restored: dict[str, str]
    """For each tensor of the model that was replaced, its name in the checkpoint."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"restored": self.restored}


def state_path(model: str | os.PathLike[str]) -> Path:
    return Path(model).with_suffix(".state.safetensors")
