"""Training state on disk, as a safetensors file. `docs/reference/training.md` gives the format."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.numpy

from ..errors import UsageError
from ..files import write_whole

VERSION = 1
_KEY = "surgery.checkpoint"


@dataclass
class Progress:
    steps: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    """What a run must keep to resume exactly."""
    losses: list[float] = field(default_factory=list)
    validation_losses: list[tuple[int, float]] = field(default_factory=list)


def write_checkpoint(path: Path, state: Mapping[str, Any], progress: Progress) -> None:
    write_whole(path, encode_checkpoint(state, progress))


def encode_checkpoint(state: Mapping[str, Any], progress: Progress) -> bytes:
    return safetensors.numpy.save(dict(state), {_KEY: json.dumps({"version": VERSION, **asdict(progress)})})


def read_checkpoint(path: Path) -> tuple[dict[str, Any], Progress]:
    """A file without our header, as another program writes the state of a step, has no progress but its tensors."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get(_KEY, '{"version": 1}'))
            if (version := header.pop("version")) != VERSION:
                raise UsageError(f"{path} has format version {version}, and needs a newer release of surgery")
            return {name: file.get_tensor(name) for name in file.keys()}, Progress(**header)  # noqa: SIM118
    except (OSError, ValueError, TypeError, KeyError, safetensors.SafetensorError) as error:
        raise UsageError(f"cannot read the checkpoint {path}, which must be a safetensors file: {error}") from error
