"""How many sizes of a model Facts derives, how fast, and whether real runs contradict any claim.

python benchmarks/facts_coverage.py MODEL...
"""

import sys
import time
from pathlib import Path

import onnx

from surgery.facts import Facts

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from claims import Analysis, ones

RUNS = ((1, 1), (1, 6), (2, 9), (3, 4))
"""The sizes of first axes, and of all other dynamic ones."""


def seconds(model):
    start = time.process_time()
    Facts(model)
    return time.process_time() - start


def report(path):
    analysis = Analysis(onnx.load(path))
    axes = [(value.name, axis) for value in analysis.model.graph.inputs for axis in range(len(value.shape))]
    run, wrong, successes = analysis.runner(), [], 0
    for batch, length in RUNS:
        try:
            values = run(ones(analysis.model, {key: length if key[1] else batch for key in axes}))
        except Exception as error:  # onnxruntime's errors share no other base.
            print(f"  does not run at {batch} by {length}: {str(error)[:100]}")
            continue
        successes += 1
        wrong += analysis.refuted(values)
    facts = [analysis[name] for name in analysis.computed]
    print(
        f"{path}\n  {len(analysis.model.graph)} nodes in {min(seconds(analysis.model) for _ in range(3)):.3f} s;",
        f"type {sum(fact.dtype is not None for fact in facts) / len(facts):.1%},",
        f"rank {sum(fact.shape is not None for fact in facts) / len(facts):.1%},",
        f"derived {analysis.coverage():.1%}; {len(wrong)} claims refuted in {successes} runs",
    )
    for line in wrong[:10]:
        print(f"  {line}")
    return successes and not wrong


if __name__ == "__main__":
    results = [report(path) for path in sys.argv[1:]]
    sys.exit(not all(results))
