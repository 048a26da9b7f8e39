"""The record in a model's metadata of what `fix` changed about its parameters."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import onnx_ir as ir

from ..engine import Finding, Severity
from ..engine.parameters import matches
from ..words import counted, some

KEY = "surgery.folded"
RULE = "folded-parameters"
_VERSION = 1
# A model is no authority on what its user should type. These options name no file, and run no code.
_OPTIONS = ("--target", "--opset", "--forbid", "--shape", "--skip", "--rule", "--dynamic", "--fast")


@dataclass(frozen=True)
class History:
    options: list[str] = field(default_factory=list)
    """Those of `fix`, each as `--option` or `--option=value`."""
    lost: list[str] = field(default_factory=list)
    """The parameters that no longer train as they did."""
    labels: dict[str, str] = field(default_factory=dict)
    """For a parameter that the result would not show as such, or by its old name, that name."""
    constants: list[str] = field(default_factory=list)
    """The tensors that only look like parameters since they were folded."""
    unlisted: int = 0
    """How many entries of those three were left out for want of room."""
    is_readable: bool = True

    def write(self, model: ir.Model, room: int) -> None:
        """In about `room` bytes at most."""
        history = replace(self, options=_allowed(self.options))
        while len(text := history._text()) > room and history.entries:
            history = history._shortened()
        if history.entries or history.unlisted:
            model.metadata_props[KEY] = text

    @property
    def entries(self) -> int:
        return len(self.lost) + len(self.labels) + len(self.constants)

    def _text(self) -> str:
        fields = {name: value for name, value in asdict(self).items() if value and name != "is_readable"}
        return json.dumps({"version": _VERSION, **fields}, separators=(",", ":"))

    def _shortened(self) -> History:
        def most(items: Any) -> Any:
            return list(items)[: len(items) * 3 // 4]

        less = replace(
            self, lost=most(self.lost), labels=dict(most(self.labels.items())), constants=most(self.constants)
        )
        return replace(less, unlisted=self.unlisted + self.entries - less.entries)

    def lost_among(self, globs: Iterable[str]) -> list[str]:
        return [name for name in self.lost if any(matches(name, glob) for glob in globs)]

    def remedy(self, train: Sequence[str]) -> str:
        options = [word for option in self.options for word in _words(option)]
        options += [word for glob in train or ["*"] for word in _words(f"--train={glob}")]
        command = shlex.join(["surgery", "fix", "ORIGINAL.onnx", "-o", "FIXED.onnx", *options])
        return f"Train the original, or fix it again with `{command}`."

    def findings(self, train: Sequence[str], freeze: Sequence[str]) -> list[Finding]:
        """A warning, if this choice of weights would train the original in another way."""
        frozen = set(self.lost_among(freeze))
        missed = [name for name in self.lost_among(train or ["*"]) if name not in frozen]
        if missed:
            what = f"folded or merged {counted(len(missed), 'parameter')}{' or more' * bool(self.unlisted)}"
            cause = f"`surgery fix` {what} of this model, so it does not train as the original does: {some(missed)}."
        elif self.unlisted or not self.is_readable:
            why = "has no room for their names" if self.is_readable else "is damaged, or from a later release"
            cause = f"`surgery fix` changed parameters of this model, and its record, {KEY}, {why}."
        else:
            return []
        return [Finding(RULE, Severity.WARNING, "", f"{cause} {self.remedy(train)}")]


def history_of(model: ir.Model) -> History:
    if KEY not in model.metadata_props:
        return History()
    try:
        record = json.loads(model.metadata_props[KEY])
        options, lost, constants = (_texts(record.get(name, [])) for name in ("options", "lost", "constants"))
        labels, unlisted = record.get("labels", {}), record.get("unlisted", 0)
        _texts([*labels.values()])
        if record["version"] == _VERSION and isinstance(unlisted, int):
            return History(_allowed(options), lost, labels, constants, unlisted)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    return History(is_readable=False)


def _texts(items: object) -> list[str]:
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise TypeError
    return items


def _allowed(options: Iterable[str]) -> list[str]:
    return [option for option in dict.fromkeys(options) if option.partition("=")[0] in _OPTIONS]


def _words(option: str) -> list[str]:
    """Two words, unless the value would then pass for an option."""
    flag, _, value = option.partition("=")
    return [flag, value] if value and not value.startswith("-") else [option]
