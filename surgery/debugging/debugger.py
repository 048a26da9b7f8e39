"""The commands of `surgery debug`, as methods."""

from __future__ import annotations

import contextlib
import fnmatch
import linecache
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import onnx_ir as ir

from ..commands import page_at
from ..engine import (
    Engine,
    Finding,
    NodeView,
    Rule,
    Severity,
    Step,
    StepView,
    Subject,
    Tally,
    installed_rules,
    named,
    view_node,
    view_steps,
)
from ..errors import UsageError
from ..facts import Facts
from ..files import ModelLike, Places, Sample, load
from ..graph import by_name, defined_in, label_of, nodes_of, origin_of
from ..pipeline.job import Job, for_report
from ..pipeline.options import Options
from ..pipeline.results import Comparison, Product, Report
from ..verify import Verification, WrongStep
from . import extracts, lookup, nodes, reasons, values


def debug(model: ModelLike, **options: Any) -> Debugger:
    """Apply the rules, and stand before the first step. Use it in a `with` block.

    It takes the keywords of `fix`. The page of `report` is written anew whenever the rules have run again.
    """
    return Debugger(model, **options)


class Debugger:
    """All steps are taken at the start, so moving among them is only undo and redo. Nothing is dropped unasked."""

    def __init__(self, model: ModelLike, **options: Any) -> None:
        self.position = 0
        """How many steps have been taken."""
        self.breakpoints: list[str] = []
        self._source, self._given = model, Options(**options)
        self._places = Places(vars(self._given), model=model)
        self._page = page_at(self._given.report, [model], self._given.progress, self._places)
        self._facts: tuple[Job, int, Facts] | None = None
        with contextlib.ExitStack() as stack:
            self._runner = stack.enter_context(self._given.runner())
            self._start(self._given, frozenset())
            self._given = self._options
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    def _start(self, options: Options, skipped: frozenset[tuple[str, object]]) -> None:
        """From a fresh copy of the model, so that a failure leaves the debugger as it was."""
        job = Job(load(self._source, self._places), options, self._runner, explains=True)
        numbers: dict[object, int] = {node: number for number, node in enumerate(nodes_of(job.engine.model))}

        def place(subject: Subject) -> object:
            """The same in each copy of the model. A name may change, or be that of several nodes."""
            return numbers.get(origin_of(subject)) if isinstance(subject, ir.Node) else label_of(subject)

        job.engine.is_skipped = lambda rule, subject: (rule, place(subject)) in skipped
        job.apply_rules()
        if options.verify:
            job.weigh_evidence()
        job.settle()
        self._findings, self._place = job.findings, place
        if self._page:
            self._page.of_debug(Report(findings=for_report(job.findings), _strict=options.strict), job)
        files = (str(Path(each).absolute()) for each in options.rule_files)
        self._code = {file: linecache.getlines(file) for file in files}  # the user goes on editing them
        self._job, self._skipped, self._is_whole = job, skipped, True
        self._options = replace(options, samples=job.given, reference=None)  # read once, as their files may change
        self.position = min(self.position, len(self.steps))

    @contextlib.contextmanager
    def _at(self, position: int | None = None) -> Iterator[Engine]:
        if not self._is_whole:
            self._start(self._options, self._skipped)
        try:
            self._job.engine.trace.go_to(self.position if position is None else position)
            yield self._job.engine
        except KeyboardInterrupt:  # it may have come in the middle of an undo
            self._is_whole = False
            raise

    @property
    def steps(self) -> list[Step]:
        """All of the run, also those still ahead."""
        return self._job.engine.trace.steps

    @property
    def rules(self) -> list[Rule]:
        return self._job.engine.rules

    @property
    def model(self) -> Any:
        """As it is here, unverified, of the kind that `fix` returns."""
        with self._at():
            return self._job.document.export()

    def goto(self, number: int) -> StepView | None:
        """Stand after this step, and return it. 0 is the original."""
        if not 0 <= number <= len(self.steps):
            raise UsageError(f"there is no step {number}: the run has {len(self.steps)}")
        with self._at(max(number - 1, 0)) as engine:
            self.position = number
            return view_steps(engine.trace, number, number)[0] if number else None

    def step(self, count: int = 1) -> list[StepView]:
        first, last = self.position + 1, min(self.position + count, len(self.steps))
        with self._at() as engine:
            views = view_steps(engine.trace, first, last)
            self.position += len(views)
        return views

    def back(self, count: int = 1) -> StepView | None:
        return self.goto(max(self.position - count, 0))

    def resume(self) -> StepView | None:
        """Take steps up to the first that meets a breakpoint, and return it; or all of them, and return `None`."""
        with self._at():
            stop = next((step for step in self.steps[self.position :] if self._stops_at(step)), None)
        self.position = len(self.steps)
        return self.goto(stop.number) if stop else None

    def _stops_at(self, step: Step) -> bool:
        return any(_meets(step, each) for each in self.breakpoints)

    def break_at(self, name: str) -> list[Step]:
        """Stop at a rule, a group, a node or a glob of nodes. Returns the steps that meet it."""
        with self._at() as engine:
            met = [step for step in self.steps if _meets(step, name)]
            is_rule = any(name in (rule.id, rule.group) for rule in (*self.rules, *installed_rules()))
            if not (met or is_rule or lookup.bearers(name, nodes_of(engine.model))):
                raise UsageError(f"'{name}' is no rule or group, and {lookup.absent(name, engine)}")
        self.breakpoints += [name] * (name not in self.breakpoints)
        return met

    def skip(self, rule: str | None = None) -> None:
        """Run again without a rule or group, or else without the step that was taken last."""
        if rule is not None:
            ids = [each.id for each in self._named(rule)]
            self._start(replace(self._options, skip=[*self._options.skip, *ids]), self._skipped)
        elif self.position:
            step = self.steps[self.position - 1]
            self._start(self._options, self._skipped | {(step.rule, self._place(step._subject))})
            self.position = min(step.number - 1, len(self.steps))
        else:
            raise UsageError("no step has been taken: `skip` takes back the last one, and `skip RULE` all of a rule")

    def reload(self) -> None:
        """Read the rule files and the model again, and come back to the same step, or to the end. Skips end."""
        was_at_end = self.position and self.position == len(self.steps)
        self._start(self._given, frozenset())
        self.position = len(self.steps) if was_at_end else self.position

    def _named(self, name: str) -> list[Rule]:
        if name not in (rule.id for rule in self.rules):
            if causes := [finding.message for finding in self._findings if finding.rule == name]:
                raise UsageError(f"{name} is not running. {causes[0]}")
            if name in (*self._options.skip, *(rule.id for rule in installed_rules())):
                raise UsageError(f"{name} is not running, since it was skipped")
        return named(name, self.rules)

    def steps_of(self, rule: str) -> list[Step]:
        """Those of a rule or a group."""
        ids = {each.id for each in self._named(rule)}
        return [step for step in self.steps if step.rule in ids]

    def why(self, rule: str, node: str | None = None) -> list[reasons.Reason]:
        """What became of the rule at a node, anywhere in the run. Without a node, its misses, the nearest first."""
        found = [each for each in self._named(rule) if each.id == rule]
        if not found:
            raise UsageError(f"{rule} is a group; name one of its rules")
        with self._at() as engine:
            asked = reasons.Inquiry(found[0], engine, self._code)
            return asked.at(node) if node else asked.nearest_misses()

    def find(self, pattern: str) -> list[NodeView]:
        """The nodes with this operator, with this in a name, or with a name that fits this glob."""
        with self._at() as engine:
            return [view_node(node) for node in lookup.search(pattern, engine.model)]

    def show(self, node: str) -> nodes.Surroundings:
        with self._at() as engine:
            found = lookup.node_named(node, engine)
            if self._facts is None or self._facts[:2] != (self._job, self.position):
                self._facts = self._job, self.position, Facts(engine.model, engine.kept)
            return nodes.surroundings(found, engine.model, self._facts[2])

    def origin(self, node: str) -> nodes.Origin:
        """Of a node, or of a constant that a step computed."""
        with self._at() as engine:
            stored = lookup.sources_named(node, engine.model)
            return nodes.origin(stored[0] if stored else lookup.node_named(node, engine), engine.trace)

    def value(self, tensor: str, sample: int = 1) -> list[values.Reading]:
        """In the original, here and at the end. Samples count from 1, the given ones before the generated."""
        samples = self._samples(0)
        if not 1 <= sample <= len(samples):
            raise UsageError(f"there is no sample {sample}: there are {len(samples)}")
        name, chosen, readings = self._tensor_name(tensor), samples[sample - 1], list[values.Reading]()
        for position in sorted({0, self.position, len(self.steps)}):
            self._options.progress(f"Running the model after step {position}")
            with self._at(position) as engine:
                found, remark = values.read(engine.model, name, chosen, self._runner)
            first = next((each.value for each in readings if each.value is not None), None)
            if found is not None and first is not None:
                remark = values.compared(found, first, self._options.tolerance)
            readings.append(values.Reading(position, chosen.label, found, remark))
        return readings

    def _tensor_name(self, name: str) -> str:
        """A node stands for its first output."""
        for position in (self.position, 0, len(self.steps)):
            with self._at(position) as engine:
                if name in by_name(defined_in(engine.model.graph)):
                    return name
                if found := lookup.bearers(name, engine.model.graph):
                    return found[0].outputs[0].name or ""
        with self._at() as engine:
            lookup.node_named(name, engine)
        raise UsageError(f"{name} is inside a subgraph or a function; only tensors of the main graph can be fetched")

    def _samples(self, position: int) -> list[Sample]:
        with self._at(position) as engine:
            return values.samples_for(engine.model, self._job.given)

    def findings(self) -> list[Finding]:
        """The faults that no rule repairs, and those that a step still ahead does."""
        ahead = [
            Finding(step.rule, step.severity, step.node, f"{step.fault} A later step repairs it.")
            for step in self.steps[self.position :]
            if step.severity is not Severity.INFO
        ]
        return for_report([*self._findings, *ahead])

    def stats(self) -> dict[str, Tally]:
        """Tries, hits and seconds by rule, the slowest first."""
        tallies = self._job.engine.trace.tallies
        return dict(sorted(tallies.items(), key=lambda pair: pair[1].seconds, reverse=True))

    def _examine(self, position: int, verify: bool = True) -> tuple[Verification, Step | None]:
        with self._at(position) as engine, engine.trace.up_to(position):
            try:
                return self._job.examine() if verify else self._job.unverified(), None
            except WrongStep as wrong:
                verification, step = Verification(), wrong.step
                verification.fail(f"Step {step.number} ({step.rule}) is wrong: {wrong.objection}.", step.node)
                return verification, step

    def verify(self) -> Comparison:
        """The steps up to here."""
        verification, _ = self._examine(self.position)
        return Comparison(**self._verdict(verification, []))

    def bisect(self) -> tuple[Comparison, StepView | None]:
        """Verify the whole run. If a step is wrong, go to the first such, and return it with the verdict."""
        verification, wrong = self._examine(len(self.steps))
        return Comparison(**self._verdict(verification, [])), self.goto(wrong.number) if wrong else None

    def _verdict(self, verification: Verification, findings: list[Finding]) -> dict[str, Any]:
        every = for_report([*verification.findings, *findings])
        return {
            "findings": every,
            "verdict": verification.verdict,
            "checked": verification.checked,
            "_strict": self._options.strict,
        }

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Comparison:
        """Verify the model as it is here, and write it. One that is not `ok` needs `force`."""
        self._places.require_model(path, in_place=False)  # The steps may be taken again, from the model's file.
        verdict = self._verdict(self._examine(self.position, self._options.verify)[0], self.findings())
        with self._at():
            Product(**verdict, _document=self._job.document).save(path, force=force)
        return Comparison(**verdict)

    def extract(self, number: int, folder: str | os.PathLike[str]) -> extracts.Extract:
        """Write a small model on which this step happens again, with samples from the whole model."""
        if not 1 <= number <= len(self.steps):
            raise UsageError(f"there is no step {number}: the run has {len(self.steps)}")
        self._places.require_folder(folder)
        samples = self._samples(number - 1)
        with self._at(number - 1):
            step = self.steps[number - 1]
            return extracts.extract(step, self._job, samples, Path(folder))


def _meets(step: Step, name: str) -> bool:
    names = (step.node, *(each for node in lookup.touched_by(step) for each in lookup.names_of(node)))
    return name in (step.rule, step._rule.group, *names) or any(fnmatch.fnmatchcase(each, name) for each in names)
