"""Where a gradient builder asks more of a node than ONNX does. A test shows each fault on the runtime itself."""

from __future__ import annotations

from .gradient_rows import Row

FAULTS: dict[str, Row] = {}
