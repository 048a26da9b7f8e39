"""Where a gradient builder does not cover all of its operator."""

from __future__ import annotations

from .gradient_rows import Row

FAULTS: dict[str, Row] = {}
