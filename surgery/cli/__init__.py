"""Arguments in, text out. The only code that prints."""

import sys
from collections.abc import Sequence

from ..signals import ending_tidily, uninterrupted
from ..words import printable
from . import start
from .arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv`, the process is ours."""
    try:
        words = sys.argv[1:] if argv is None else argv
        arguments = parser(words[0] if words and words[0].isalpha() else None).parse_args(words)
        with uninterrupted():  # an extension module turns Ctrl-C into an ImportError, or aborts
            if argv is None:
                start.hasten(arguments)
            from .commands import run  # after parsing, so that --help imports nothing heavy
        with ending_tidily():
            return run(arguments)
    except KeyboardInterrupt:
        message, status = "interrupted", 130
    except MemoryError:
        message, status = "out of memory", 2
    except OSError as error:  # such as no room in the temporary folder, or for our own output
        message, status = str(error), 2
    print(f"surgery: {printable(message)}", file=sys.stderr)  # noqa: T201
    return status
