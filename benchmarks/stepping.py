"""Time the debugger's commands, from the call to the last rendered line.

python benchmarks/stepping.py MODEL
"""

import contextlib
import io
import statistics
import sys
import time

from surgery.cli.prompt.commands import Commands
from surgery.cli.terminal import Terminal


def seconds(terminal, command, *words):
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        terminal.show(command(*words))
    return time.perf_counter() - start


def main(path):
    terminal, start = Terminal(), time.perf_counter()
    with Commands(terminal, model=path) as commands:
        print(f"start: {time.perf_counter() - start:.1f} s, prompt {commands.prompt}")
        node = commands.choices(["show"])[-1]
        rounds = {
            "step": [(commands.do_step,)] * 200,
            "back": [(commands.do_back,)] * 200,
            "continue, and goto 0": [(commands.do_continue,), (commands.do_goto, 0)] * 5,
            "why RULE": [(commands.do_why, "zero-bias")] * 10,
            "find": [(commands.do_find, "attn")] * 10,
            "show, after a step": [(commands.do_step,), (commands.do_show, node)] * 10,
        }
        for name, calls in rounds.items():
            times = [1000 * seconds(terminal, *call) for call in calls][name.startswith("show") :: 1 + ("show" in name)]
            print(f"{name}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f}")


if __name__ == "__main__":
    main(sys.argv[1])
