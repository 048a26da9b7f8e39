"""Free the sizes of ordinary PyTorch exports, and hold each result and its verdict against PyTorch at unseen sizes.

    python -m benchmarks.zoo FOLDER [--samples | --reference] [-v] [WORD ...]

FOLDER keeps the exports between runs. NAME.static is TorchScript at one size, NAME.dyn is TorchScript with dynamic
axes, and NAME.dynamo is dynamo at one size. It needs torch 2.13 and onnxscript.
The words `sequences/ images/` choose the everyday modules, and the other
topics hold rarer ways to bake a size in, of which many can be doubted but not repaired.

    right      right at every size
    limited    right wherever it runs, and a `limit` finding explains the errors
    refused    no model was written
    doubted    wrong, and the verdict is not `passed`
    needless   the original was right, and the fix doubted or refused it
    invisible  wrong and `passed`, but the case says why nothing in the file could show it
    WRONG      wrong and `passed`, or the fix raised an exception
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from .declaration import all_cases
from .exporting import exported
from .judging import judge

LEAST_GOOD = {"alone": 0.78, "samples": 0.9, "reference": 0.95}
MOST_NEEDLESS = 0.04


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="*", help="parts of the names TOPIC/NAME.MODE, of which a case needs one")
    given = parser.add_mutually_exclusive_group()
    for name, what in {"samples": "its outputs at the traced size and at one more", "reference": "the module"}.items():
        given.add_argument(f"--{name}", dest="evidence", action="store_const", const=name, help=f"give the fix {what}")
    parser.add_argument("-v", action="count", default=0, help="name every case that is not right; twice, with findings")
    parser.set_defaults(evidence="alone")
    return parser.parse_intermixed_args()


def main():
    args, counts = arguments(), Counter()
    for case in all_cases():
        for mode in case.modes:
            name = f"{case.topic}/{case.name}.{mode}"
            if any(word in name for word in args.words or [""]):
                outcome, remarks = judge(case, mode, exported(case, mode, args.folder), args.evidence)
                counts[outcome] += 1
                if outcome in ("WRONG", "needless") or (args.v and outcome != "right"):
                    print(f"{outcome} {name}", *remarks[: 8 * (args.v > 1)], sep="\n    ", flush=True)
    if not (total := counts.total()):
        return "No case has one of those words in its name."
    good = (counts["right"] + counts["limited"] + counts["needless"]) / total
    print(f"{total} exports: {', '.join(f'{count} {name}' for name, count in counts.most_common())}.")
    print(f"{good:.1%} of the results are right wherever they run.")
    return bool(counts["WRONG"] or counts["needless"] > MOST_NEEDLESS * total or good < LEAST_GOOD[args.evidence])


if __name__ == "__main__":
    sys.exit(main())
