"""What a release offered stays, and so does the layout.

`public_names.txt` has a line for each released name, parameter and rule. A release adds lines, and removes none.
"""

import dataclasses
import importlib
import inspect
from collections import Counter

from paths import ROOT

import surgery
import surgery.rulekit
import surgery.testing

MOST_MODULES = 20


def signature_lines(name, function):
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        place = "" if each.kind is each.KEYWORD_ONLY else f"{index}: "
        default = f"={each.default!r}" if isinstance(each.default, bool | int | float | str | None) else ""
        yield f"{name}({place}{each.name}{default})"


def lines_of(name, thing, enters=True):
    yield name
    if inspect.isfunction(thing):
        yield from signature_lines(name, thing)
    elif inspect.isclass(thing) and enters:
        fields = [each.name for each in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        for member in {*fields, *(key for base in thing.__mro__ for key in vars(base))}:
            if not member.startswith("_"):
                yield from lines_of(f"{name}.{member}", getattr(thing, member, None), enters=False)


def test_every_released_name_is_still_offered():
    offered = {f"rule {rule.id} in {rule.group}" for rule in surgery.rules()}
    offered.update(signature_lines("surgery.Trainer", surgery.Trainer))
    for module in (surgery, surgery.rulekit, surgery.testing):
        for name in module.__all__:
            offered.update(lines_of(f"{module.__name__}.{name}", getattr(module, name)))
    assert set((ROOT / "tests/public_names.txt").read_text().splitlines()) - offered == set()


def test_each_group_lists_its_rules_in_the_order_in_which_they_run():
    for group in {rule.group for rule in surgery.rules()}:
        package = "dynamic.limits" if group == "limits" else group
        listed = importlib.import_module(f"surgery_rules.{package}").ORDER.split()
        assert [rule.id for rule in surgery.rules(group) if rule.id in listed] == listed


def test_no_folder_is_a_heap():
    modules = (path for top in ("surgery", "rules") for path in (ROOT / top).rglob("*.py") if path.stem != "__init__")
    assert [folder for folder, count in Counter(path.parent for path in modules).items() if count > MOST_MODULES] == []
