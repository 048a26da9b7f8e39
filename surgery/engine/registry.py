"""Find the installed rules, and choose among them."""

from __future__ import annotations

import difflib
import functools
import importlib
import os
import pkgutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from types import ModuleType

from ..errors import UsageError, broken_entry_point
from ..files import import_file
from .adapters import RuleLike, rules_among, rules_of
from .groups import BUILT_IN, in_phase_order
from .rule import Effect, Rule

EVERY_RULE = "all"
_NO_RULES = (
    "it has no rules. A top-level name must hold a @rule, an onnxscript RewriteRule (of a class: its .rule()) or "
    "RewriteRuleSet, or a function with @adopt or with one parameter that is annotated gs.Graph"
)


@functools.cache
def installed_rules(idle: tuple[str, ...] = ()) -> tuple[Rule, ...]:
    """The rules of every pack under the `surgery.rules` entry point, in the order in which they are tried.

    The `idle` built-in groups are not even imported, unless there is another pack, whose ids must differ from theirs.
    """
    entries = sorted(metadata.entry_points(group="surgery.rules"), key=lambda entry: entry.module)
    left_out = [f"surgery_rules.{group}" for group in idle] if len(entries) == 1 else []
    names = [name for entry in entries for name in _names_in(entry, left_out)]
    # A pack's `ORDER` lists rule ids, so that moving a rule to another file does not change when it is tried.
    listed = [id for name, value in names if name == "ORDER" and isinstance(value, str) for id in value.split()]
    places = {id: place for place, id in enumerate(listed)}
    return _ordered(sorted(rules_among(names), key=lambda rule: places.get(rule.id, len(places))))


def _names_in(entry: metadata.EntryPoint, left_out: Collection[str]) -> list[tuple[str, object]]:
    """An entry point names a module or a package, or after a colon one object in it."""
    with broken_entry_point(entry):
        target = entry.load()
        modules = _modules_of(target.__name__, left_out) if isinstance(target, ModuleType) else None
        names = _top_level_names(modules) if modules else [(entry.attr, target)]
        if not any(isinstance(value, Rule) for _, value in names) and not rules_among(names):
            raise UsageError(_NO_RULES)
    return names


def _top_level_names(modules: Iterable[ModuleType]) -> list[tuple[str, object]]:
    """Each once, though most are imported by many modules."""
    names = {(name, id(value)): value for module in modules for name, value in vars(module).items()}
    return [(name, value) for (name, _), value in names.items() if not name.startswith("__")]


def read_rules(path: str | os.PathLike[str]) -> list[Rule]:
    """The rules among the top-level names of a Python file, which is run afresh."""
    found = rules_among(vars(import_file(Path(path))).items(), (rule.id for rule in installed_rules()))
    if not found:
        raise UsageError(f"{path}: {_NO_RULES}")
    return found


def _modules_of(name: str, left_out: Collection[str]) -> Iterator[ModuleType]:
    module = importlib.import_module(name)
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        is_private = found.name.startswith("_")  # left for a rule to import, as onnxscript is slow to load
        if not is_private and (inner := f"{name}.{found.name}") not in left_out:
            yield from _modules_of(inner, left_out)


def _ordered(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    by_id: dict[str, Rule] = {}
    for rule in rules:
        if by_id.setdefault(rule.id, rule) is not rule:
            raise UsageError(f"two rules have the id '{rule.id}'; rename one")
    # Where several rules offer a route, the one that changes least comes first.
    effects, phases = list(Effect), in_phase_order(rule._phase for rule in by_id.values())
    return tuple(sorted(by_id.values(), key=lambda r: (phases.index(r._phase), r.last, effects.index(r.effect))))


def named(name: str, rules: Sequence[Rule]) -> list[Rule]:
    """The rules that an id, a group or `all` stands for."""
    found = [rule for rule in rules if name in (rule.id, rule.group, EVERY_RULE)]
    if not found and name not in BUILT_IN:
        known = {*BUILT_IN, *(each for rule in rules for each in (rule.id, rule.group))}
        close = difflib.get_close_matches(name, sorted(known), n=1)
        hint = f"Did you mean '{close[0]}'? " if close else ""
        raise UsageError(f"there is no rule or group '{name}'. {hint}`surgery rules` lists them.")
    return found


def select(
    wanted: Iterable[str | RuleLike] = (),
    skip: Iterable[str] = (),
    for_training: bool = False,
    files: Iterable[str | os.PathLike[str]] = (),
    target_groups: Collection[str] = BUILT_IN,
) -> list[Rule]:
    """The rules to try. One that is not `default` in the result only reports.

    The narrower choice wins: an id over its group, and a group over `all`. Of the groups that need a target, those
    that `target_groups` does not name may be missing.
    """
    wanted, off = list(wanted), set(skip)
    read = [rule for path in dict.fromkeys(files) for rule in read_rules(path)]
    names_only_groups = not read and all(isinstance(name, str) and name in BUILT_IN for name in (*wanted, *off))
    others = [*read, *installed_rules(_idle_groups(wanted, target_groups) if names_only_groups else ())]
    own = rules_of((item for item in wanted if not isinstance(item, str)), (rule.id for rule in others))
    rules = _ordered([*own, *others])
    on = {item for item in wanted if isinstance(item, str)} | {rule.id for rule in own}
    on |= {rule.id for rule in read if rule.default and rule._phase.default}
    for name in sorted(on | off):
        named(name, rules)
    chosen = []
    for rule in rules:
        choice = next((name for name in (rule.id, rule.group, EVERY_RULE) if name in on or name in off), None)
        is_unwanted = (for_training and rule.for_training is False and choice != rule.id) or not (
            choice or rule._phase.default
        )
        if choice not in off and not is_unwanted:
            is_on = choice or (for_training and rule.for_training)
            chosen.append(replace(rule, default=True) if is_on and not rule.default else rule)
    return chosen


def _idle_groups(wanted: Sequence[object], target_groups: Collection[str]) -> tuple[str, ...]:
    unnamed = (group for group in BUILT_IN.values() if group.name not in wanted)
    return tuple(
        each.name for each in unnamed if not each.default or (each.needs_target and each.name not in target_groups)
    )
