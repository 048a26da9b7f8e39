"""Agreement says nothing of a rewritten branch that no sample took. Check it in another way, or say so."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ...files import Sample
from ...runtime import Backend
from ...words import some
from ..baseline import Baseline, Terms
from ..difference import arrays_in, is_telling
from ..sample_set import SampleSet
from ..snapshot import Snapshot
from ..verdict import Verification
from .forcing import Force, ForcedBaseline, alone, with_sides
from .sameness import rewritten
from .tree import Branch

Judge = Callable[[Baseline, str], str | None]
"""Holds the later model to a forced baseline, whose forcing the words describe. Gives a doubt, if there is one."""
_MOST_FORCED = 64


def has_new_conditions(before: Snapshot, after: Snapshot) -> bool:
    """Without any, a sample takes the same branches in both."""
    if not after.has_branches:
        return False
    old, new = before.watch.tree, after.watch.tree
    twins = ((branch, old.twin(branch, new)) for branch in new.branches)
    return any(not twin or (twin.place, twin.node.input) != (own.place, own.node.input) for own, twin in twins)


def untaken_in(baseline: Baseline) -> list[str]:
    """The branches of its model that may run, and did not."""
    snapshot = baseline.snapshot
    if not snapshot.has_branches:
        return []
    taken = snapshot.watch.taken(baseline.samples, baseline.backend)
    return _named(each for each in snapshot.watch.tree.branches if each not in taken and not snapshot.never_takes(each))


def _named(branches: Iterable[Branch]) -> list[str]:
    return list(dict.fromkeys(map(str, branches)))


def by_comparison(after: Snapshot, terms: Terms) -> Judge:
    def judge(forced: Baseline, _: str) -> str | None:
        ruling = forced.rule_on(after, terms)
        return ruling.objection or ruling.doubt

    return judge


@dataclass
class Reach:
    baseline: Baseline
    """Of the earlier model, with the samples on which the later one was held to it."""
    after: Snapshot
    sample_set: SampleSet
    judge: Judge | None
    """Without one, the earlier model is no reference for a forced run."""
    unproved: Callable[[], tuple[Snapshot, Snapshot] | None]
    """The states before and after all the changes that are not known to be right without a run, if there are any."""
    may_vanish: Callable[[Branch], bool] = lambda _: False
    """Whether a branch that the later model lacks was proved to have no effect."""
    final: Snapshot | None = None
    """The state that is held to the expected outputs, if that is not `after`."""

    def account(self, verification: Verification) -> None:
        before = self.baseline.snapshot
        if not before.has_branches and not self.after.has_branches:
            return
        self._old, self._new = before.watch.tree, self.after.watch.tree
        untaken = self._untaken()
        changed = [each for each in rewritten(self._old, self._new, untaken) if not self.after.never_takes(each)]
        agreed, unseen = [], []
        for count, branch in enumerate([*changed, *self._vanished()]):
            doubt = self._force(branch) if count < _MOST_FORCED else ""
            if doubt is None:
                agreed.append(branch)
            elif doubt:
                verification.cannot_check(f"no input was found that takes {branch}. When it is forced, {doubt}.")
            else:
                unseen.append(branch)
        if agreed:
            verification.checked.append(
                f"No input was found that takes {some(_named(agreed))}. "
                f"So {'each' if agreed[1:] else 'it'} was forced in both models, and they agree."
            )
            unseen += self._unproved(agreed, untaken)
        if names := _named(unseen):
            remedy = f"take {'them' if names[1:] else 'it'}{', with expected outputs' * (not self.judge)}"
            verification.cannot_check(
                f"no input was found that takes {some(names)}, which changed. Give --samples that {remedy}."
            )
        if self._new.branches and not untaken and self.baseline.telling and self.final in (None, self.after):
            verification.checked.append("The inputs took both branches of every If.")

    def _unproved(self, agreed: Sequence[Branch], untaken: Sequence[Branch]) -> list[Branch]:
        """A forced branch never sees the values that it is there for, such as an overflow. So that can only refute."""
        if not (states := self.unproved()):
            return []
        first, last = (state.watch.tree for state in states)
        twins = {branch: last.twin(branch, self._new) for branch in untaken}
        changed = rewritten(first, last, [*filter(None, twins.values())])
        return [branch for branch in agreed if twins.get(branch) in (None, *changed)]

    @functools.cached_property
    def _taken_before(self) -> set[Branch]:
        return self.baseline.snapshot.watch.taken(_showing(self.baseline), self.baseline.backend)

    def _untaken(self) -> list[Branch]:
        """Of the later model."""
        baseline, branches = self.baseline, self._new.branches
        if has_new_conditions(baseline.snapshot, self.after):
            backend = Backend.EVALUATOR if baseline.samples and self.after.load_failure else Backend.PLAIN
            taken = self.after.watch.taken(_showing(baseline), backend)
        else:
            taken = {branch for branch in branches if self._old.twin(branch, self._new) in self._taken_before}
        return self._without_expected([branch for branch in branches if branch not in taken], self.after)

    def _without_expected(self, branches: Sequence[Branch], its: Snapshot) -> list[Branch]:
        if not branches or not self.sample_set.expecting:
            return list(branches)
        watch = (self.final or self.after).watch
        taken = watch.taken(self.sample_set.expecting, Backend.PLAIN)
        # A branch that a later step removes is that step's to account for.
        twins = ((branch, watch.tree.twin(branch, its.watch.tree)) for branch in branches)
        return [branch for branch, twin in twins if twin and twin not in taken]

    def _vanished(self) -> list[Branch]:
        """The untaken branches of the earlier model whose If is gone, and not just with the branch around it."""
        before, old = self.baseline.snapshot, self._old
        gone = [branch for branch in old.branches if not self._new.twin(branch, old) and not self.may_vanish(branch)]
        return [branch for branch in gone if branch not in self._taken_before and not before.never_takes(branch)]

    def _force(self, branch: Branch) -> str | None:
        """`None` if the models then agree; else the doubt, which is empty if they could not be compared."""
        before, baseline = self.baseline.snapshot, self.baseline
        is_gone = branch not in self._new.branches
        twin = branch if is_gone else self._old.twin(branch, self._new)
        if not self.judge or not twin or not baseline.samples:
            return ""
        force = self._by_condition(twin) if is_gone else self._by_side(twin, branch)
        if not (source := force(before)):
            return ""
        tried = set(map(id, baseline.samples))

        def untried(samples: list[Sample]) -> list[Sample]:
            return [sample for sample in samples if id(sample) not in tried]

        rounds = itertools.chain([baseline.samples], map(untried, self.sample_set.rounds()))
        forced = ForcedBaseline(source, force, rounds, baseline.backend, baseline.tolerance)
        if not _showing(forced) or not self._runs(twin, forced):
            return ""
        # A difference proves nothing there: the branch may have gone because it cannot run.
        judge = by_comparison(self.after, Terms()) if is_gone else self.judge
        return judge(forced, f"with {branch} forced")

    def _runs(self, twin: Branch, forced: Baseline) -> bool:
        """A loop around it may make no trip."""
        if twin.is_under_ifs_only:
            return True
        watch = forced.snapshot.watch
        return watch.tree.twin(twin, self._old) in watch.taken(_showing(forced), forced.backend)

    def _by_side(self, twin: Branch, branch: Branch) -> Force:
        outputs = [name for name in twin.node.output if name and name in branch.node.output]
        if not (twin.is_under_ifs_only and branch.is_under_ifs_only and len(outputs) == len(branch.node.output)):
            return lambda snapshot: with_sides(snapshot, dict(twin.place))

        def force(snapshot: Snapshot) -> Snapshot | None:
            tree = snapshot.watch.tree
            own = {id(self._old): twin, id(self._new): branch}.get(id(tree)) or tree.twin(twin, self._old)
            fits = own and own.is_under_ifs_only and set(outputs) <= set(own.node.output)
            return alone(snapshot, own, outputs) if own and fits else None

        return force

    def _by_condition(self, branch: Branch) -> Force:
        """The later model may still read the conditions, as a Where does."""
        conditions = {hop.node.input[0]: hop.side for hop in branch.path if hop.side}
        return lambda snapshot: with_sides(snapshot, dict(branch.place), conditions)


def _showing(baseline: Baseline) -> list[Sample]:
    """The samples that do not end in NaN alone. An empty result is all that some branches are for."""
    pairs = zip(baseline.samples, baseline.outputs, strict=True)
    return [
        sample
        for sample, outputs in pairs
        if any(map(is_telling, outputs.values())) or not any(array.size for array in arrays_in(outputs))
    ]
