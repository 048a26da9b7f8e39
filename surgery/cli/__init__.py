"""Arguments in, text out. The only code that prints."""

from collections.abc import Sequence

from .arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    from .commands import run  # after parsing, so that --help imports nothing heavy

    return run(arguments)
