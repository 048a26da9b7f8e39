"""Find the installed rules, and choose among them."""

from __future__ import annotations

import difflib
import functools
import importlib
import os
import pkgutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from types import ModuleType

from ..errors import UsageError
from ..files import import_file
from .rule import GROUPS, Effect, Rule

EVERY_RULE = "all"
_FOR_TRAINING = ("traced-dropout",)  # opt-in only for inference


@functools.cache
def installed_rules() -> tuple[Rule, ...]:
    """The rules of every pack under the `surgery.rules` entry point, in the order in which they are tried."""
    packs = sorted({entry.module for entry in metadata.entry_points(group="surgery.rules")})
    modules = [module for pack in packs for module in _modules_of(pack)]
    return _ordered(value for module in modules for value in vars(module).values() if isinstance(value, Rule))


def read_rules(path: str | os.PathLike[str]) -> list[Rule]:
    """The rules among the top-level names of a Python file, which is run afresh."""
    found = [value for value in vars(import_file(Path(path))).values() if isinstance(value, Rule)]
    if not found:
        raise UsageError(f"{path} has no rules among its top-level names")
    return list(dict.fromkeys(found))


def _modules_of(name: str) -> Iterator[ModuleType]:
    module = importlib.import_module(name)
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not found.name.startswith("_"):  # left for a rule to import when it needs it, as onnxscript is slow to load
            yield from _modules_of(f"{name}.{found.name}")


def _ordered(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    by_id: dict[str, Rule] = {}
    for rule in rules:
        if by_id.setdefault(rule.id, rule) is not rule:
            raise UsageError(f"two rules have the id '{rule.id}'; rename one")
    # Where several rules offer a route, the one that changes least comes first.
    effects = list(Effect)
    return tuple(sorted(by_id.values(), key=lambda r: (GROUPS.index(r.group), r.last, effects.index(r.effect))))


def named(name: str, rules: Sequence[Rule]) -> list[Rule]:
    """The rules that an id, a group or `all` stands for."""
    found = [rule for rule in rules if name in (rule.id, rule.group, EVERY_RULE)]
    if not found and name not in GROUPS:
        close = difflib.get_close_matches(name, [*GROUPS, *(rule.id for rule in rules)], n=1)
        hint = f"Did you mean '{close[0]}'? " if close else ""
        raise UsageError(f"there is no rule or group '{name}'. {hint}`surgery rules` lists them.")
    return found


def select(
    wanted: Iterable[str | Rule] = (),
    skip: Iterable[str] = (),
    for_training: bool = False,
    files: Iterable[str | os.PathLike[str]] = (),
) -> list[Rule]:
    """The rules to try. One that is not `default` in the result only reports.

    The narrower choice wins: an id over its group, and a group over `all`.
    """
    read = [rule for path in files for rule in read_rules(path)]
    wanted, off = [*wanted, *(rule.id for rule in read if rule.default)], set(skip)
    own = [item for item in wanted if isinstance(item, Rule)]
    rules = _ordered([*own, *read, *installed_rules()])
    on = {item.id if isinstance(item, Rule) else item for item in wanted}
    for name in sorted(on | off):
        named(name, rules)
    chosen = []
    for rule in rules:
        choice = next((name for name in (rule.id, rule.group, EVERY_RULE) if name in on or name in off), None)
        if choice not in off:
            is_on = choice or (for_training and rule.id in _FOR_TRAINING)
            chosen.append(replace(rule, default=True) if is_on and not rule.default else rule)
    return chosen
