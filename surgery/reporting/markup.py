"""One HTML file from the assets and the data. The data travels as JSON, and the scripts only ever set it as text."""

from __future__ import annotations

import base64
import hashlib
import json
import math
from importlib import resources
from typing import Any

from ..words import printable

_SCRIPTS = ("dagre.min.js", "elements.js", "names.js", "drawing.js", "charts.js", "steps.js", "search.js", "page.js")
_FRAME = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>surgery</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<noscript>This report needs JavaScript.</noscript>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def html_of(data: dict[str, Any]) -> str:
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    # Without a "<", nothing in the data can end its script element or open a comment.
    text = json.dumps(_plain(data), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return _FRAME.format(policy=policy, style=style, data=text, script=script)


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _plain(data: Any) -> Any:
    """JSON has no NaN or infinity, and a control character could hide or reverse the text around it."""
    if isinstance(data, str):
        return data if data.isprintable() else "\n".join(map(printable, data.split("\n")))
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_plain(each) for each in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
