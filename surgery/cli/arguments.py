"""The command line's grammar. An option's `dest` is the keyword of the library function with the command's name."""

import argparse
from typing import Any

from .. import __version__

_OPTIONS: dict[str, dict[str, Any]] = {
    "--target": {"metavar": "NAME", "help": "where the model must run: cpu (default), cuda, or cuda:RELEASE"},
    "--opset": {"metavar": "N", "type": int, "help": "convert to this opset"},
    "--forbid": {"metavar": "OP,OP", "action": "append", "help": "replace these operators by others"},
    "--ops-library": {
        "dest": "ops_libraries",
        "metavar": "PATH",
        "action": "append",
        "help": "a shared library with the model's custom operators",
    },
    "--dynamic": {"action": "store_true", "help": "make the axes that are declared dynamic really work"},
    "--shape": {
        "dest": "shapes",
        "metavar": "NAME=batch,3,224,224",
        "action": "append",
        "help": "free or pin an input's axes; a name implies --dynamic",
    },
    "--when": {"metavar": "EXPR", "help": "where the first of two traces is right, such as 'x.shape[1] > 8'"},
    "--rule": {"dest": "rules", "metavar": "ID", "action": "append", "help": "turn on a rule or a group"},
    "--skip": {"metavar": "ID", "action": "append", "help": "turn off a rule, a group or 'all'"},
    "--train": {"metavar": "GLOB", "action": "append", "help": "keep these weights from being folded or merged"},
    "--samples": {
        "metavar": "PATH",
        "action": "append",
        "help": "inputs, and optionally expected outputs: an .npz, a folder of them, or test_data_set_N folders",
    },
    "--no-verify": {"dest": "verify", "action": "store_false", "help": "do not run the model"},
    "--rtol": {"type": float, "help": "relative tolerance (default: by type, 1e-4 for float32)"},
    "--atol": {"type": float, "help": "absolute tolerance (default: scaled to each output)"},
    "--time-limit": {"metavar": "SECONDS", "type": float, "help": "for one run of the model (default: 120)"},
    "--strict": {"action": "store_true", "help": "count warnings and an unchecked verdict as failure"},
    "--force": {"action": "store_true", "help": "write the model even if the command fails"},
    "--json": {"action": "store_true", "help": "print one JSON document"},
}
_CHOOSING = ("--target", "--opset", "--forbid", "--dynamic", "--shape", "--rule", "--skip", "--train")
_RUNNING = ("--samples", "--rtol", "--atol", "--time-limit")


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="surgery",
        description="Repair exported ONNX models, and verify the repair.",
        epilog="Exit status: 0 done, 1 errors remain or verification failed, 2 bad usage or unreadable input.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=f"surgery {__version__}")
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, *options: str) -> argparse.ArgumentParser:
        # Options that are not given stay out of the namespace, so the library's defaults are the only ones.
        sub = commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        for option in (*options, *(["--ops-library"] if options else []), "--json"):
            sub.add_argument(option, **_OPTIONS[option])
        return sub

    check = command("check", "list a model's faults, and write nothing", *_CHOOSING, "--strict")
    check.add_argument("model", metavar="MODEL")

    fix = command(
        "fix", "apply the rules, verify and write", *_CHOOSING, *_RUNNING, "--no-verify", "--strict", "--force"
    )
    fix.add_argument("model", metavar="MODEL")
    fix.add_argument("-o", "--output", metavar="OUT", required=True, help="where to write; may be MODEL itself")

    choosing = (option for option in _CHOOSING if option != "--dynamic")
    writing = (*_RUNNING, "--no-verify", "--strict", "--force")
    merge = command("merge", "join traces of one module into one dynamic model", "--when", *choosing, *writing)
    merge.add_argument("traces", metavar="TRACE", nargs="+")
    merge.add_argument("-o", "--output", metavar="OUT", required=True, help="where to write; may be one of the traces")

    compare = command("compare", "compare two models, or one with samples", *_RUNNING, "--strict")
    compare.add_argument("first", metavar="A")
    compare.add_argument("second", metavar="B", nargs="?")

    rules = command("rules", "list the rules, or explain one")
    rules.add_argument("name", metavar="ID", nargs="?", help="a rule or a group")
    return root
