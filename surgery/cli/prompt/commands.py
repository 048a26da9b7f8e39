"""The prompt's commands. Each `do_` method is one: its parameters are its grammar, and its docstring is its help."""

from __future__ import annotations

import contextlib
import difflib
import inspect
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from ...debugging import Debugger
from ...engine import StepView
from ...errors import UsageError
from ...files import Places
from ...pipeline.results import Comparison
from ...words import counted, some
from .. import summary
from ..lines import Indented, Lines, Table, text
from ..terminal import Terminal
from . import answers

Command = Callable[..., Lines]
_SHORT = {"s": "step", "c": "continue", "b": "break", "q": "quit", "exit": "quit", "?": "help"}
_MOST_DIFFS = 10


class Commands:
    def __init__(self, terminal: Terminal, output: str | None = None, force: bool = False, **options: Any) -> None:
        self._terminal, self._output, self._force = terminal, output, force
        self.status, self.is_done = 0, False
        if output is not None:
            Places(options).require_model(output, in_place=False)
        with self.working():
            self._debugger = Debugger(**options, progress=lambda message: self._say(message))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._debugger.close()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """The progress line appears only once there is something to say, so that a quick command does not flicker."""
        with contextlib.ExitStack() as stack:
            lines: list[Callable[[str], None]] = []

            def say(message: str) -> None:
                lines[:] = lines or [stack.enter_context(self._terminal.progress())]
                lines[0](message)

            self._say = say
            yield

    @property
    def prompt(self) -> str:
        return f"{self._debugger.position}/{len(self._debugger.steps)}> "

    def greeting(self) -> Lines:
        steps = self._debugger.steps
        rules = counted(len({step.rule for step in steps}), "rule")
        yield text(f"{counted(len(steps), 'step')} by {rules}. `help` lists the commands, and Tab completes.")

    def choices(self, before: Sequence[str]) -> list[str]:
        """What may follow these words."""
        if not before:
            return list(COMMANDS)
        kinds = [parameter.name for parameter in parameters_of(command_named(before[0]))][len(before) - 1 :][:1]
        debugger, words = self._debugger, list[str]()
        for kind in (each for name in kinds for each in name.split("_or_")):
            if kind == "rule":
                words += [rule.id for rule in debugger.rules]
            elif kind in ("node", "tensor"):
                nodes = debugger.find("")
                words += [name for node in nodes for name in ([node.name] if kind == "node" else node.outputs)]
            elif kind == "command":
                words += COMMANDS
        return list(dict.fromkeys(filter(None, words)))

    def _here(self, view: StepView | None) -> Lines:
        debugger = self._debugger
        if view:
            yield from answers.of_step(view)
        elif debugger.position or not debugger.steps:
            yield text(f"At the end, after {counted(debugger.position, 'step')}.")
        else:
            yield text("At the original.")

    def do_step(self, n: int = 1) -> Lines:
        """Take the next step, or N of them."""
        views = self._debugger.step(n)
        yield from answers.of_steps([view.step for view in views[:-_MOST_DIFFS]])
        for view in views[-_MOST_DIFFS:]:
            yield from answers.of_step(view)
        yield from () if views else self._here(None)

    def do_continue(self) -> Lines:
        """Take steps up to a breakpoint, or to the end."""
        yield from self._here(self._debugger.resume())

    def do_break(self, rule_or_node: str = "") -> Lines:
        """Stop at a rule, a group, a node or a glob of nodes. Alone, list the breakpoints."""
        if rule_or_node:
            met = self._debugger.break_at(rule_or_node)
            yield text(
                f"It stops at step {some([str(step.number) for step in met], 5)}." if met else "No step meets it."
            )
        else:
            yield from map(text, self._debugger.breakpoints or ["There are no breakpoints."])

    def do_clear(self) -> Lines:
        """Remove all breakpoints."""
        self._debugger.breakpoints.clear()
        yield from ()

    def do_back(self, n: int = 1) -> Lines:
        """Undo the last step, or N of them."""
        yield from self._here(self._debugger.back(n))

    def do_goto(self, n: int) -> Lines:
        """Go to after step N; 0 is the original."""
        yield from self._here(self._debugger.goto(n))

    def do_skip(self, rule: str = "") -> Lines:
        """Run again without the last step, or without a rule."""
        self._debugger.skip(rule or None)
        yield text(f"Skipped. The run now has {counted(len(self._debugger.steps), 'step')}.")

    def do_steps(self, rule: str = "") -> Lines:
        """List the steps ahead, or all those of a rule."""
        debugger = self._debugger
        steps = debugger.steps_of(rule) if rule else debugger.steps[debugger.position :]
        yield from answers.of_steps(steps) if steps else [text("There are none.")]

    def do_why(self, rule: str, node: str = "") -> Lines:
        """The condition that refused at a node. Without one, the nearest misses."""
        reasons = self._debugger.why(rule, node or None)
        if not node:
            tally = self._debugger.stats().get(rule)
            looks_at = next(each.looks_at for each in self._debugger.rules if each.id == rule)
            did = f"fired {counted(tally.hits, 'time')}" if tally and tally.tries else "met no such node"
            yield text(f"{rule} looks at {looks_at}, and {did}.{' Nearest misses:' * bool(reasons)}")
        yield from answers.of_reasons(reasons)

    def do_show(self, node: str) -> Lines:
        """A node, its neighbours, and what is proved of its tensors."""
        yield from answers.of_surroundings(self._debugger.show(node))

    def do_find(self, pattern: str) -> Lines:
        """Nodes by operator, by a part of a name, or by a glob."""
        yield from answers.of_nodes(self._debugger.find(pattern))

    def do_value(self, tensor: str, sample: int = 1) -> Lines:
        """A tensor on a sample: in the original, here and at the end."""
        yield from answers.of_readings(self._debugger.value(tensor, sample))

    def do_origin(self, node: str) -> Lines:
        """The steps and the original nodes that made a node."""
        yield from answers.of_origin(self._debugger.origin(node))

    def _verdict(self, comparison: Comparison) -> Lines:
        self.status = max(self.status, not comparison.ok)
        yield from summary.of_comparison(comparison)

    def do_verify(self) -> Lines:
        """Verify the steps up to here."""
        yield from self._verdict(self._debugger.verify())
        yield from self._ahead()

    def _ahead(self) -> Lines:
        if ahead := len(self._debugger.steps) - self._debugger.position:
            yield text(f"That is without the {counted(ahead, 'step')} ahead; `continue` takes them.", "yellow")

    def do_bisect(self) -> Lines:
        """Verify the whole run, and go to the first wrong step."""
        comparison, view = self._debugger.bisect()
        yield from self._verdict(comparison)
        yield from answers.of_step(view) if view else ()

    def do_findings(self) -> Lines:
        """The faults that the model has here."""
        findings = self._debugger.findings()
        yield from summary.of_findings(findings) if findings else [text("There are none.")]

    def do_stats(self) -> Lines:
        """Tries, hits and time by rule."""
        yield from answers.of_tallies(self._debugger.stats())

    def do_save(self, path: str = "") -> Lines:
        """Verify the model as it is here, and write it."""
        if not (target := path or self._output):
            raise UsageError("write it as `save PATH`, or start with -o")
        yield from summary.of_product(self._debugger.save(target, force=self._force), target)
        yield from self._ahead()

    def do_reload(self) -> Lines:
        """Read the rule files again, and replay to here."""
        before = Counter(step.rule for step in self._debugger.steps)
        self._debugger.reload()
        after = Counter(step.rule for step in self._debugger.steps)
        changes = [f"{rule} {before[rule]} -> {after[rule]}" for rule in after | before if before[rule] != after[rule]]
        yield text(
            f"Reloaded. Steps: {some(changes, 5)}." if changes else "Reloaded. Each rule fires as often as before."
        )

    def do_extract(self, n: int, folder: str = "") -> Lines:
        """Write a small model and samples that repeat step N."""
        made = self._debugger.extract(n, folder or f"step-{n}")
        contents = f"{counted(made.nodes, 'node')} and {counted(len(made.samples), 'sample')}"
        yield text(f"Wrote {made.model}, with {contents}. This repeats the step:")
        yield Indented(text(shlex.join(["surgery", *made.command])))

    def do_help(self, command: str = "") -> Lines:
        """List the commands. `;` joins several on a line."""
        methods = [command_named(command)] if command else COMMANDS.values()
        yield Table((text(usage_of(each), "cyan"), text(each.__doc__ or "")) for each in methods)

    def do_quit(self) -> Lines:
        """Leave, without saving."""
        self.is_done = True
        yield from ()


COMMANDS: dict[str, Command] = {name[3:]: each for name, each in vars(Commands).items() if name.startswith("do_")}


def command_named(name: str) -> Command:
    if (command := COMMANDS.get(_SHORT.get(name, name))) is None:
        hint = "".join(f"Did you mean `{close}`? " for close in difflib.get_close_matches(name, COMMANDS, n=1))
        raise UsageError(f"there is no command '{name}'. {hint}`help` lists them.")
    return command


def parameters_of(command: Command) -> list[inspect.Parameter]:
    return list(inspect.signature(command).parameters.values())[1:]


def usage_of(command: Command) -> str:
    words = ((each.name.upper().replace("_OR_", "|"), each.default is each.empty) for each in parameters_of(command))
    return " ".join([command.__name__[3:], *(word if is_needed else f"[{word}]" for word, is_needed in words)])
