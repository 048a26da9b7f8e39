"""Whether a limit may be due to a guess, so that another reading would do without it."""

from __future__ import annotations

from dataclasses import replace

from ...engine import Engine, Question
from .points import DynamicAxes


def may_lift_a_limit(engine: Engine) -> bool:
    """Nobody designs for a remainder. And a rival that differs only outside the limits gives up nothing."""
    sizing, guesses = engine.sizing, engine.guesses
    multiples = [limit for limit in sizing.limits if limit.multiple_of > 1]
    if not multiples or any(0 not in limit.remainders for limit in multiples):
        return bool(multiples)
    inside, anywhere = (DynamicAxes(engine.model, each).points() for each in (sizing, replace(sizing, limits=())))

    def differs_only_outside(question: Question, rival: str) -> bool:
        taken = guesses.taken(question)
        differs = [any(question.tells_apart(taken, rival, at) for at in points) for points in (inside, anywhere)]
        return differs == [False, True]

    return any(differs_only_outside(each, rival) for each in guesses.doubts for rival in guesses.rivals(each))
