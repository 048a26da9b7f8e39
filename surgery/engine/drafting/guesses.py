"""Questions that the file does not settle. Each is a doubt until a run at the right sizes tells its readings apart."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ...graph import origin_of
from ...words import some
from ..sizing import Axis, InputSizes

Reading = dict[str, str]
"""For each question whose first answer is passed over, the answer that is taken."""


@dataclass(frozen=True, eq=False)
class Question:
    text: str
    node: str
    origin: ir.Node | None
    """The node of the original that it is about."""
    options: Sequence[str]
    """The likeliest first. One alone has no rival that a rule could draft, and may be wrong all the same."""
    along: frozenset[Axis] | None = None
    """The input axes that the truth may follow in ways that no option lists. `None` stands for all."""
    outcome: Callable[[str, InputSizes], Hashable] | None = None
    """What an option amounts to at some sizes of the inputs."""
    is_doubt: bool = True
    """Without it the rivals are too unlikely to mention, and are tried only against expected outputs."""
    beyond: int = 0
    """Up to this size a wrong answer may give the right outputs, as a kernel that is too short does."""

    def tells_apart(self, one: str, other: str, sizes: InputSizes) -> bool:
        """Where nothing is known of the outcomes, they may differ anywhere."""
        return self.outcome is None or self.outcome(one, sizes) != self.outcome(other, sizes)


class Guesses:
    def __init__(self) -> None:
        self.reading: Reading = {}
        self.settled: set[Question] = set()
        self.is_final = False
        """No other reading is worth a try."""
        self._asked: dict[tuple[str, str], Question] = {}
        self._vouched: set[ir.Node | None] = set()

    def answer(self, question: Question) -> str:
        """A rule may ask again once others have repaired what lies before its node. The latest options count."""
        if question.origin not in self._vouched:
            self._asked[question.text, question.node] = question
        return self.taken(question)

    def vouch(self, nodes: Iterable[ir.Node]) -> None:
        self._vouched.update(map(origin_of, nodes))
        self._asked = {key: each for key, each in self._asked.items() if each.origin not in self._vouched}

    def forget(self, root: ir.Node | None, removed: Iterable[ir.Node], added: Iterable[ir.Node]) -> None:
        """Where a repair does away with nodes, as rolling a loop does, those that it did not copy leave no doubt."""
        gone = {node for node in removed if node is not root}
        gone -= {origin_of(node) for node in added if node.op_type == origin_of(node).op_type}
        self._asked = {key: each for key, each in self._asked.items() if each.origin not in gone}

    def taken(self, question: Question) -> str:
        wanted = self.reading.get(question.text)
        return wanted if wanted is not None and wanted in question.options else question.options[0]

    def rivals(self, question: Question) -> list[str]:
        return [option for option in question.options if option != self.taken(question)]

    def adopt(self, reading: Reading) -> None:
        self.reading, self._asked, self.settled, self._vouched = reading, {}, set(), set()

    @property
    def asked(self) -> list[Question]:
        return list(self._asked.values())

    @property
    def doubts(self) -> list[Question]:
        return [question for question in self._asked.values() if question.is_doubt]

    def neighbours(self, questions: Sequence[Question]) -> Iterator[tuple[Question, str, Reading]]:
        """The readings that answer one more of these questions otherwise, the likelier answers first."""
        free = [question for question in questions if question.text not in self.reading]
        rivals = [(place, each, option) for each in free for place, option in enumerate(self.rivals(each))]
        for _, question, option in sorted(rivals, key=lambda rival: (not rival[1].is_doubt, rival[0])):
            yield question, option, self.reading | {question.text: option}

    def in_words(self) -> Iterator[tuple[str, str]]:
        """The first node and a sentence for each doubt that is open. One question may stand for many nodes."""
        alike: dict[str, list[Question]] = {}
        for question in self.doubts:
            if question not in self.settled:
                alike.setdefault(question.text, []).append(question)
        for first, *others in alike.values():
            rivals = f" It could also be: {some(self.rivals(first))}." if self.rivals(first) else ""
            more = f" The same holds at {some([each.node for each in others])}." if others else ""
            yield first.node, f"{first.text} Guessed: {self.taken(first)}.{rivals}{more}"
