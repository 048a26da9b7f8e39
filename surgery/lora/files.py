"""Adapters on disk, as PEFT names them. `docs/reference/lora.md` gives the format."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any

import safetensors.numpy

from ..errors import UsageError
from ..words import some
from .adapters import DOWN, UP, Adapters

VERSION = 1
HEADER, _PREFIX = "surgery.adapter", "base_model.model."
_UNSUPPORTED = ("use_dora", "alpha_pattern", "rank_pattern", "lora_bias")


def header_of(adapters: Adapters) -> str:
    return json.dumps({"version": VERSION, "lora_alpha": adapters.alpha, "r": adapters.rank})


def encode_adapters(adapters: Adapters) -> bytes:
    tensors = {_PREFIX + name: array for name, array in adapters.tensors.items()}
    return safetensors.numpy.save(tensors, {HEADER: header_of(adapters)})


def read_adapters(given: str | os.PathLike[str]) -> Adapters:
    """A file of ours, or PEFT's folder, or the file in that."""
    path = Path(given, "adapter_model.safetensors") if Path(given).is_dir() else Path(given)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = (file.metadata() or {}).get(HEADER)
            tensors = {name.removeprefix(_PREFIX): file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return adapters_in(tensors, json.loads(header or path.with_name("adapter_config.json").read_bytes()), path)
    except (OSError, ValueError, TypeError, KeyError, safetensors.SafetensorError) as error:
        raise UsageError(
            f"cannot read the adapter {path}, with PEFT's adapter_config.json beside it: {error}"
        ) from error


def adapters_in(tensors: dict[str, Any], settings: dict[str, Any], path: Path) -> Adapters:
    """`settings` are our header, or PEFT's config."""
    if settings.get("version", VERSION) != VERSION:
        raise UsageError(f"{path} has format version {settings['version']}, and needs a newer release of surgery")
    alpha, rank = float(settings["lora_alpha"]), int(settings["r"])
    adapters = Adapters(tensors, alpha * math.sqrt(rank) if settings.get("use_rslora") else alpha, rank)
    whole = {module + side for module in adapters.modules for side in (DOWN, UP)}
    if others := [*filter(settings.get, _UNSUPPORTED), *sorted(whole ^ tensors.keys())]:
        raise UsageError(f"{path} is more than pairs of lora_A and lora_B: it has {some(others)}")
    if not tensors:
        raise UsageError(f"{path} has no tensors")
    return adapters
