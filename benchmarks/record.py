"""Records what `surgery` does to every fixture and rule case, to show that a change keeps behaviour as it was.

    python benchmarks/record.py before.json
    python benchmarks/record.py after.json --against before.json [WORD ...]

A record holds the steps, the findings and a hash of the output of each run. Words choose runs by a part of their name.
With `--reverse` the runs go in the opposite order, which must make no difference.
"""

import argparse
import hashlib
import json
import lzma
import re
import runpy
import shlex
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import onnx

import surgery
from surgery.testing import parse

ROOT = Path(__file__).parents[1]
OPTIONS = {
    "exports": [{}, {"target": "cuda"}, {"opset": 13}, {"opset": 23}],
    "aten": [{}],
    "deberta": [{}, {"target": "ort-training"}],
    "longformer": [{"dynamic": True}],
    "traced": [{"dynamic": True}],
    "train": [{}, {"target": "cuda"}, {"target": "ort-training"}],
}


def fix(model, **options):
    return surgery.fix(model() if callable(model) else model, verify=False, **options)


def unpacked(path):
    return onnx.load_from_string(lzma.decompress(path.read_bytes())) if path.suffix == ".xz" else path


def fixture_runs():
    for folder, choices in OPTIONS.items():
        for path in sorted((ROOT / "fixtures" / folder).glob("*.onnx*")):
            name = f"{folder}/{path.name}"
            for options in choices:
                yield f"{name} {options}", partial(fix, partial(unpacked, path), **options)
            if folder == "train":
                yield f"{name} grad", partial(surgery.grad, path, loss="mse", verify=False)


def rule_runs():
    sys.path.append(str(ROOT / "tests/support"))
    for case in runpy.run_path(ROOT / "tests/rules/test_cases.py")["cases"]("fires", "refuses", "reports"):
        _, _, text, options = case.values
        options = {name: value for name, value in options.items() if name != "like"}
        yield f"rule/{case.id}", partial(fix, partial(parse, text), **options)


def listed_runs(index):
    """The `fix` commands of a JSON list of cases, each with a `name` and a `run`. Their models are in `files/`."""
    grammar = argparse.ArgumentParser()
    grammar.add_argument("model")
    grammar.add_argument("--target", default="cpu")
    grammar.add_argument("--opset", type=int)
    grammar.add_argument("--dynamic", action="store_true")
    for flag, keyword in (("--shape", "shapes"), ("--rule", "rules"), ("--forbid", "forbid"), ("--train", "train")):
        grammar.add_argument(flag, dest=keyword, action="append", default=[])
    for case in json.loads(index.read_text()):
        command, *words = shlex.split(case["run"])
        known, unknown = grammar.parse_known_args(words)
        if command == "fix" and not unknown:
            options = vars(known)
            yield f"case/{case['name']}", partial(fix, index.parent / "files" / options.pop("model"), **options)


def outcome_of(run):
    try:
        result = run()
    except surgery.SurgeryError as error:
        return {"error": type(error).__name__}
    text = onnx.printer.to_text(result.model.graph)
    return {
        "steps": [f"{step.rule} at {step.node}" for step in getattr(result, "steps", [])],
        "findings": [f"{finding.severity} {finding.rule} at {finding.node}" for finding in result.findings],
        "operators": Counter(re.findall(r" = ([\w.]+) ?[(<]", text)),
        "bytes": hashlib.sha256(result.model.SerializeToString(deterministic=True)).hexdigest(),
    }


def differences(old, new):
    if "error" in old or "error" in new:
        return [f"{old.get('error')} -> {new.get('error')}"] if old != new else []
    found = []
    for field in ("operators", "findings", "steps"):
        before, after = (
            Counter(each.partition(" at ")[0] for each in Counter(side[field]).elements()) for side in (old, new)
        )
        if before != after:
            found.append(f"{field} -{dict(before - after)} +{dict(after - before)}")
    return found or [f"other {field}" for field in old if old[field] != new[field]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("record", type=Path)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--against", type=Path)
    parser.add_argument("--cases", type=Path, action="append", default=[], help="a further cases.json")
    parser.add_argument("--reverse", action="store_true")
    args = parser.parse_intermixed_args()
    runs = [*fixture_runs(), *rule_runs(), *(run for index in args.cases for run in listed_runs(index))]
    runs = [(name, run) for name, run in runs if not args.words or any(word in name for word in args.words)]
    record = {name: outcome_of(run) for name, run in (runs[::-1] if args.reverse else runs)}
    args.record.write_text(json.dumps({"order": [rule.id for rule in surgery.rules()], "runs": record}))
    if not args.against:
        return 0
    old = json.loads(args.against.read_text())
    changes = {name: differences(old["runs"][name], new) for name, new in record.items() if name in old["runs"]}
    changes["the rules"] = ["other order"] * (old["order"] != [rule.id for rule in surgery.rules()])
    for name, found in changes.items():
        if found:
            print(f"{name}: {'; '.join(found)}")
    print(f"{sum(map(bool, changes.values()))} of {len(changes)} differ")
    return any(changes.values())


if __name__ == "__main__":
    sys.exit(main())
