"""Runs the rules: group by group, from a worklist, until none applies."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from ..errors import Refusal, WriteError
from ..facts import Facts
from ..graph import is_node, label_of, nested, origin_of
from ..runtime import Runner
from ..signals import Stopped
from ..targets import Target
from .dispatch import Dispatch
from .drafting.builder import Builder
from .drafting.guesses import Guesses, Reading
from .drafting.plan import Plan
from .editor import Editor, made_by
from .groups import BUILT_IN, in_phase_order
from .limits import Limit
from .rehearsal import rehearse
from .rule import MODEL, Effect, Rule, Severity, require
from .rule import rule as declare
from .rule_errors import Meddled, call_watched, crash, is_stranger, once_per_cause, original_watched
from .sizing import Sizing, declared_shapes, stated_limits
from .trace import Finding, Step, Subject, Trace

logger = logging.getLogger(__name__)

BARRIER = "optimizer-barrier"
"""The rule whose nodes do nothing on purpose, so that tidying must leave them."""
DETOUR = "runtime-detour"
# A rule that matches its own output either deepens one line of descent, or multiplies.
_DEEPEST_DESCENT = 100
_DEEPEST_CALLS = 6
_STEPS_PER_NODE, _SPARE_STEPS = 20, 1000


class _Banned(Exception):
    """A rule was taken out, so the phases start again without it."""


class Engine:
    def __init__(
        self,
        model: ir.Model,
        rules: Sequence[Rule],
        target: Target,
        runner: Runner,
        kept: Collection[ir.Value] = (),
        sizing: Sizing | None = None,
        nesting: int = 0,
        explains: bool = False,
        parameters: Mapping[str, str] | None = None,
        peaks: Callable[[], Mapping[str, float]] = dict,
    ) -> None:
        """With `explains`, every rule sees every node of its operators, and the trace keeps the refusals.

        `parameters` has the answers of `op.parameter_of`, and `peaks` measures those of `op.peak`, by the names of
        values.
        """
        self._parameters, self._peaks = parameters or {}, peaks
        self.sizing, self.guesses = sizing or Sizing(), Guesses()
        self.sizing.declared_outputs = declared_shapes(model.graph.outputs)
        self.sizing.limits = stated_limits(model)
        self.model, self.rules, self._explains = model, list(rules), explains
        self.target, self._runner, self.kept, self._nesting = target, runner, kept, nesting
        self._editor = Editor(model, kept)
        self._live = self._editor.journal.live
        self.trace = Trace(self._editor.journal)
        self._faults: dict[tuple[str, Subject], Finding] = {}
        self.is_skipped: Callable[[str, Subject], bool] = lambda rule_id, subject: False
        self._bans: list[Finding] = []
        self._descent: dict[ir.Node, tuple[str, ...]] = {}
        self._touched: list[ir.Node] = []
        self._budget = 0
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.facts = Facts(self.model, self.kept)
        self._op = Builder(self.model, self.facts, self.target, self._runner, self._legalize, self.sizing)
        self._op._rehearse = self._calls_hiding_faults
        self._op._is_flat = lambda: not (self.model.functions or self._editor.journal.owners)
        self._sees_all_faults = False
        self._op._parameters, self._op._peaks = self._parameters, self._peaks
        self._faults.clear()
        self._spent: set[str] = set()

    def _legalize(self, body: ir.Model, opset: int, without: Collection[str]) -> None:
        """Take a function's body to an opset, with the rules that would take a model there."""
        require(self._nesting < _DEEPEST_CALLS, "its function bodies lead back to each other")
        rules = [rule for rule in self.rules if rule.group == "legalize" and rule.effect is not Effect.NARROWING]
        target = replace(self.target, opset=opset, is_interim=True, trained=None).without(without)
        inner = Engine(body, rules, target, self._runner, nesting=self._nesting + 1)
        for _ in inner.run():
            pass
        if body.opset_imports.get("", opset) != opset:
            causes = " ".join(finding.message for finding in inner.findings[:1])
            why = f" ({causes.rstrip('.')})" if causes else ""
            raise Refusal(f"its function body does not convert to opset {opset}{why}")

    def _calls_hiding_faults(self) -> list[ir.Node]:
        """Faults that inlining would not mend become findings at their calls. After that, no call is looked into."""

        def engine_for(model: ir.Model, rules: Sequence[Rule], kept: Collection[ir.Value]) -> Engine:
            return Engine(model, rules, replace(self.target, trained=None), self._runner, kept, replace(self.sizing))

        if self._sees_all_faults:
            return []
        hidden = rehearse(self.model, self.rules, self.kept, engine_for)
        self._sees_all_faults = not hidden.calls
        shown = {(rule_id, origin_of(place)) for rule_id, place in self._faults if isinstance(place, ir.Node)}
        for (rule_id, origin), (call, finding) in hidden.faults.items():
            if (rule_id, origin) not in shown:
                self._faults[rule_id, call] = replace(finding, node=label_of(call))
        return hidden.calls

    @property
    def findings(self) -> list[Finding]:
        """Faults that no step repaired, rules that were taken out, guesses and limits."""
        standing: dict[tuple[object, Subject], Finding] = {}
        users = {rule.id for rule in self.rules if rule.group == "user"}  # their bugs outlive the node
        for (rule_id, subject), finding in self._faults.items():
            if self._exists(subject) or (finding.traceback and rule_id in users):
                # Of several errors at one node, the first is the most specific.
                standing.setdefault((finding.severity is Severity.ERROR or rule_id, subject), finding)
        guesses = [Finding("guess", Severity.WARNING, node, sentence) for node, sentence in self.guesses.in_words()]
        # Nearly every convolution has a least size, so that is no news.
        limits = [
            Finding("limit", Severity.INFO if limit.least else Severity.WARNING, limit.axis[0], str(limit))
            for limit in self.sizing.limits
            if self.sizing.wants_dynamic or not limit.is_inherited
        ]
        return [*self._bans, *once_per_cause(standing.values()), *guesses, *limits]

    def read_as(self, reading: Reading) -> None:
        """Take back every step, and run again with other answers to the rules' guesses."""
        self.guesses.adopt(reading)
        self.start_over()

    def start_over(self) -> None:
        self.trace.cut(0)
        self._start_afresh()
        for _ in self.run():
            pass

    def state_limits(self, limits: Sequence[Limit]) -> None:
        """Take a last step for limits that verification has found."""

        @declare("found-limit", root=MODEL, effect=Effect.EXACT, group="dynamic")
        def found_limit(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
            """The model fails at some sizes of a dynamic axis.

            The condition that the runs show is stated as a limit, in the report and in the model's metadata.
            """
            op._state(limits)
            yield model

        self.apply(found_limit)

    def apply(self, rule: Rule) -> list[Step]:
        """After the others, run a pass that acts on what runs of the model have shown."""
        self._budget = max(self._budget, len(self.trace.steps) + _SPARE_STEPS + len(self._live))
        return list(self._run_pass(rule))

    @contextlib.contextmanager
    def attempt(self, rule: Rule) -> Iterator[list[Step]]:
        """Like `apply`, but only for a while."""
        start = len(self.trace.steps)
        yield self.apply(rule)
        self.take_back_to(start)

    def take_back_to(self, position: int) -> None:
        """Forget the later steps, and keep what the rules have found."""
        self.trace.cut(position)
        self.facts = self._op._facts = Facts(self.model, self.kept)
        self._op._screening.clear()
        self._op._move_on()

    @contextlib.contextmanager
    def asking(self) -> Iterator[Builder]:
        """A rule's `op`, for questions about the model after the last step, and about drafts that are dropped again."""
        with self._op.trial():
            self._op.graph = self.model.graph
            yield self._op

    def _exists(self, subject: Subject) -> bool:
        if isinstance(subject, ir.Model):
            return True
        if isinstance(subject, ir.Value):
            return subject.graph is not None and self._exists(subject.graph)
        owner = self._editor.journal.owners.get(subject) if isinstance(subject, ir.Graph) else subject
        return owner is None or owner in self._live

    def ban(self, rule_id: str, node: str, why: str, severity: Severity = Severity.WARNING) -> None:
        """Go back to before the rule's first step, and never try it again. `run` then redoes the rest."""
        steps = self.trace.steps
        self.trace.cut(next((step.number - 1 for step in steps if step.rule == rule_id), len(steps)))
        self.rules = [rule for rule in self.rules if rule.id != rule_id]
        self._bans.append(Finding(rule_id, severity, node, why))
        self._start_afresh()

    @contextlib.contextmanager
    def without(self, rule_id: str) -> Iterator[None]:
        """Meanwhile the model is as the other rules would leave it."""
        rules, start = self.rules, next(step.number - 1 for step in self.trace.steps if step.rule == rule_id)

        def run_with(chosen: list[Rule]) -> None:
            self.trace.cut(start)
            self.rules = chosen
            self._start_afresh()
            deque(self.run(), maxlen=0)

        run_with([rule for rule in rules if rule.id != rule_id])
        yield
        run_with(rules)

    def run(self) -> Iterator[Step]:
        """Take steps until no rule applies. Earlier groups stay active, so a second run has nothing to do."""
        with original_watched(self.model, self.trace, self.rules):
            yield from self._run_phases()

    def _run_phases(self) -> Iterator[Step]:
        while True:
            rules = [rule for rule in self.rules if self._serves_target(rule)]
            try:
                reached: list[Rule] = []
                for group in in_phase_order(rule._phase for rule in rules):
                    reached += [rule for rule in rules if rule.group == group.name]
                    yield from self._phase(group.name, reached)
                # What only reports need not follow each change; it has its say again on the result.
                yield from self._sweep([rule for rule in rules if not rule.default and self.trace.steps])
            except _Banned:
                continue
            return

    def _serves_target(self, rule: Rule) -> bool:
        if not rule._phase.needs_target or rule.group in self.target.spec.groups:
            return True
        # The built-in rules of such a group refuse by themselves, and others may have been put there for its phase.
        return rule.group in BUILT_IN and (self._explains or is_stranger(rule))

    def _phase(self, group: str, rules: list[Rule]) -> Iterator[Step]:
        """A rule looks further than its root's inputs, so only a quiet sweep proves that nothing is left."""
        steps = self.trace.steps
        self._budget = len(steps) + _SPARE_STEPS + _STEPS_PER_NODE * len(self._live)
        active = [rule for rule in rules if rule.default]
        due = [rule for rule in rules if rule.group == group]
        busy = {group}
        while due:
            # The groups that have just fired are the likely ones to fire again; the last resorts wait for all others.
            usual = [rule for rule in due if not rule.last]
            turn, start = [rule for rule in usual if rule.group in busy] or usual or due, len(steps)
            quiet = yield from self._sweep(turn)
            if len(steps) > start:  # most steps leave something to tidy
                due, busy = active, {group, "clean", *(step._rule.group for step in steps[start:])}
            due = [rule for rule in due if rule not in quiet]

    def _sweep(self, rules: list[Rule]) -> Generator[Step, None, set[Rule]]:
        """Returns the rules that have gone over the whole model since the last step."""
        steps, quiet = self.trace.steps, set[Rule]()
        passes, others = ([rule for rule in rules if rule.is_pass is kind] for kind in (True, False))
        for turn in filter(None, [*([rule] for rule in passes), others]):
            start, first = len(steps), turn[0]
            if not first.is_pass:
                yield from self._work_through(turn)
            elif not (first.once and self._has_had_its_turn(first)):
                yield from self._run_pass(first)
            quiet = quiet.union(turn) if len(steps) == start else set()
        return quiet

    def _has_had_its_turn(self, rule: Rule) -> bool:
        was_tried = rule.id in self._spent
        self._spent.add(rule.id)
        return was_tried or any(step.rule == rule.id for step in self.trace.steps)

    def _work_through(self, rules: list[Rule]) -> Iterator[Step]:
        dispatch = Dispatch(rules, self._op._screening, asks_screens=not self._explains)
        worklist = deque(self._op._nodes)
        waiting, faulted = set(worklist), {subject for _, subject in self._faults}
        while worklist:
            node = worklist.popleft()
            waiting.discard(node)
            if node not in self._live:
                continue
            offered = dispatch.rules_for(node)
            if node in faulted and node.op_identifier() not in self.model.functions:
                for rule in set(rules).difference(offered):  # a screen's no stands for the rule's refusal
                    self._faults.pop((rule.id, node), None)
            for rule in offered:
                if step := self._try(rule, node):
                    # What a last resort has made waits for the next sweep, in which the usual rules see it first.
                    later = set(nested(step._edit.added)) if rule.last else ()
                    touched = [x for x in dict.fromkeys(self._touched) if x not in waiting and x not in later]
                    worklist.extendleft(reversed(touched))
                    waiting.update(touched)
                    faulted.update(touched if self._faults else ())
                    yield step
                    break

    def _begin(self, rule: Rule, graph: ir.Graph, node: ir.Node | None = None) -> None:
        op = self._op
        op.graph, op._node, op._fault, op._severity = graph, node, None, None
        op._guesses = self.guesses if rule.default else None  # a rule that only reports takes the first answer

    def _try(self, rule: Rule, node: ir.Node) -> Step | None:
        op, tally, start = self._op, self.trace.tallies[rule.id], time.perf_counter()
        assert node.graph is not None
        self._begin(rule, node.graph, node)
        tally.tries += 1
        try:
            if rule.group in ("clean", "fold") and made_by(node) == BARRIER:
                raise Refusal("it keeps a faulty pass of onnxruntime's optimizer off the nodes around it")
            if rule.group in ("clean", "fast") and self._shields_a_detour(node):
                raise Refusal("it is part of a way around a fault of the target's runtime")
            self._plan_replacement(node, call_watched(rule, node, op))
            return self._commit(rule, node)
        except Refusal as refusal:
            self._refused(rule, node, refusal)
        except (_Banned, Meddled, WriteError, Stopped):
            raise
        except (Exception, SystemExit) as error:
            self._crashed(rule, node, error)
        finally:
            tally.seconds += time.perf_counter() - start
        return None

    def _shields_a_detour(self, node: ir.Node) -> bool:
        """Without it, a node that the runtime takes would be in the form again in which it failed."""
        if not self.target.observed or made_by(node) != DETOUR or self.facts[node.outputs[0]].items is not None:
            return False
        return node.op_type in ("Cast", "Expand", "Reshape") and any(
            map(self.target.observed.concern, node.successors())
        )

    def _plan_replacement(self, node: ir.Node, returned: Any) -> None:
        if isinstance(returned, ir.Node):
            returned = returned.outputs
        values = [returned] if isinstance(returned, ir.Value) else list(returned or ())
        for old, new in zip(node.outputs, values, strict=False):
            if new is not None:
                self._op.replace(old, new)

    def _run_pass(self, rule: Rule) -> Iterator[Step]:
        """A pass plans edits, and yields their subject to make them one step."""
        tally = self.trace.tallies[rule.id]
        wholes: list[Any] = [self.model] if MODEL in rule.roots else self._op._graphs
        for whole in filter(self._exists, wholes):
            op, steps, start = self._op, [], time.perf_counter()
            self._begin(rule, self.model.graph if whole is self.model else whole)
            self._faults.pop((rule.id, whole), None)
            tally.tries += 1
            try:
                for subject in rule.function(whole, op):
                    try:
                        steps.append(self._commit(rule, subject))
                    except Refusal as refusal:
                        self._refused(rule, subject, refusal)
                    op._fault = None
                op._discard()
            except Refusal as refusal:
                self._refused(rule, whole, refusal)
            except (_Banned, WriteError, Stopped):
                raise
            except (Exception, SystemExit) as error:
                self._crashed(rule, whole, error)
            tally.seconds += time.perf_counter() - start
            yield from steps

    def _commit(self, rule: Rule, subject: Subject) -> Step:
        op, label = self._op, label_of(subject)
        plans = list(require(op._plans, "the rule has no replacement").values())
        fault = op._fault or rule.summary
        if not rule.default:
            op.found(fault, op._severity)
            raise Refusal(f"that needs `{rule.switch}`")
        require(not self.is_skipped(rule.id, subject), "that step was skipped")
        root = subject if is_node(subject) else None
        drafts = [node for plan in plans for node in plan.nodes]
        if self.target.observed and not rule._phase.repairs:
            fault_there = next(filter(None, (self.target.observed.fault_of(each, self.facts) for each in drafts)), None)
            stored = (value.const_value for plan in plans for value in plan.constants)
            require(not any(map(self.target.observed.is_lost, stored)), "the target's runtime loses empty constants")
            require(not fault_there, f"it would make a node that fails: {fault_there}")
        self.facts.forget(drafts)
        edit = self._editor.carry_out(plans, root, rule.id)
        op._move_on()
        self._faults.pop((rule.id, subject), None)
        if edit.changes_inputs or any(plan.opsets for plan in plans):  # every node may mean something else now
            self.facts = op._facts = Facts(self.model, self.kept)
            op._screening.clear()
            op._as_declared = None
        elif any(target is self.sizing for plan in plans for target, _, _ in plan.assignments):
            op._screening.clear()
        self.facts.forget(edit.removed)
        added = list(nested(edit.added))
        changed = [node for node in (*added, *edit.rewired) if node in self._live]
        self._touched = [*changed, *self.facts.refresh(changed)]
        op._screening.forget([*self._touched, *edit.removed, *_with_further_outputs_read(plans)])
        step = self.trace.record(rule, subject, label, fault, op._severity or rule.severity, edit, self.facts)
        if step.makes_dynamic:
            self.guesses.forget(root, nested(edit.removed), added)
        descent = (*(self._descent.get(root, ()) if root else ()), rule.id)
        survivors = [root] if root and root in self._live else []  # the rule may match it again
        self._descent.update(dict.fromkeys((*added, *survivors), descent))
        if len(descent) > _DEEPEST_DESCENT or step.number > self._budget:
            self._stop_unsettled(descent, label)
        return step

    def _stop_unsettled(self, descent: tuple[str, ...], node: str) -> None:
        """Of rules that undo each other, a user's goes first, then the one that came to the fight last."""
        recent = descent[len(descent) // 2 :]
        suspects = [rule for rule in self.rules if rule.id in recent]
        culprit = next((rule for rule in suspects if rule.group == "user"), suspects[-1])
        others = ", ".join(rule.id for rule in suspects if rule is not culprit)
        why = f"it and {others} keep undoing each other" if others else "it keeps matching its own output"
        self.ban(culprit.id, node, f"The rule never settles: {why}. Its steps were taken back.")
        raise _Banned

    def _refused(self, rule: Rule, subject: Subject, refusal: Refusal) -> None:
        op = self._op
        op._discard()
        if self._explains:
            self.trace.record_refusal(rule, subject, str(refusal), refusal)
        if op._fault:
            reason = str(refusal)
            was_asked_for = rule.group == "dynamic" and rule.default
            severity = Severity.ERROR if was_asked_for else op._severity or rule.severity
            hint = f", and it would need `{rule.switch}`" if not rule.default and rule.switch not in reason else ""
            message = f"{op._fault} Not repaired: {reason}{hint}."
            self._faults[rule.id, subject] = Finding(rule.id, severity, label_of(subject), message)
        elif self._faults:
            self._faults.pop((rule.id, subject), None)

    def _crashed(self, rule: Rule, subject: Subject, error: BaseException) -> None:
        """A plan is not part of the model, so the model is still whole."""
        self.trace.record_refusal(rule, subject, f"it raised {error!r}", error)
        logger.debug("rule %s raised at %s", rule.id, label_of(subject), exc_info=error)
        self._op._discard()
        self._faults[rule.id, subject] = crash(rule, label_of(subject), error)


def _with_further_outputs_read(plans: Sequence[Plan]) -> Iterator[ir.Node]:
    """A screen may have cleared such a node because nothing read that output, as with a Dropout's mask."""
    for plan in plans:
        for value in (*plan.replacements.values(), *(value for node in plan.nodes for value in node.inputs)):
            if value is not None and value.index() and (producer := value.producer()):
                yield producer
