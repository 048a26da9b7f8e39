"""Arguments in, text out. The only code that prints."""

from collections.abc import Sequence

from . import start
from .arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv`, the process is ours."""
    arguments = parser().parse_args(argv)
    if argv is None:
        start.hasten()
    from .commands import run  # after parsing, so that --help imports nothing heavy

    return run(arguments)
