"""The prompt in a pseudo-terminal, with the screen that a user would see."""

import os
import re
import sys
import time

import pexpect
import pyte

PROMPT = re.compile(r"\d+/\d+>")


class Session:
    def __init__(self, arguments, home, columns=200, rows=60):
        self.screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self.screen)
        environment = os.environ | {"TERM": "xterm-256color", "XDG_STATE_HOME": str(home), "PROMPT_TOOLKIT_NO_CPR": "1"}
        for name in ("NO_COLOR", "COLUMNS", "LINES"):
            environment.pop(name, None)
        self.child = pexpect.spawn(
            sys.executable, ["-m", "surgery", *arguments], env=environment, dimensions=(rows, columns)
        )
        self.wait_for_prompt()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    @property
    def lines(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip().splitlines()

    def wait_until(self, condition):
        while not condition():
            time.sleep(0.05)
            self._stream.feed(self.child.read_nonblocking(1 << 16, timeout=120))

    def wait_for_prompt(self):
        self.wait_until(lambda: self.lines and PROMPT.fullmatch(self.lines[-1]))

    def type(self, keys, expected):
        """Waits until the line under the cursor ends as expected."""
        self.child.send(keys)
        self.wait_until(lambda: self.screen.display[self.screen.cursor.y].rstrip().endswith(expected))

    def enter(self):
        """The screen once the line that was typed has been obeyed."""
        self.child.send("\r")
        self.wait_for_prompt()
        return self.lines

    def run(self, command):
        """What it prints."""
        self.type(command, command)
        lines = self.enter()
        return lines[max(row for row, line in enumerate(lines) if line.endswith(f"> {command}")) + 1 : -1]

    def colour_of(self, start):
        row = next(row for row, line in enumerate(self.screen.display) if line.startswith(start))
        return self.screen.buffer[row][0].fg
