"""Write `reference/rules.md` from the rules' docstrings: python docs/make_rule_reference.py"""

import itertools
from pathlib import Path

import surgery

INTRODUCTION = """# Rules

`python docs/make_rule_reference.py` writes this page from the rules' docstrings, which `surgery rules ID` also shows.
Groups run in the order below. [The guide](../guide/README.md#two-commands) explains the effects."""


def reference():
    parts = [INTRODUCTION]
    for group, rules in itertools.groupby(surgery.rules(), lambda rule: rule.group):
        parts.append(f"## {group}")
        for rule in rules:
            use = "" if rule.default else f" Off unless `{rule.switch}`."
            facts = f"*Effect: {rule.effect}. Severity: {rule.severity}. Looks at {rule.looks_at}.{use}*"
            parts += [f"### {rule.id}", rule.doc, facts]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    (Path(__file__).parent / "reference" / "rules.md").write_text(reference(), encoding="utf-8")
