"""The algebra of sizes against sympy, on the arithmetic that shape propagation does.

python benchmarks/algebra.py
"""

import time

import sympy

from surgery.facts.symbolic.order import minimum
from surgery.facts.symbolic.sizes import axis

ROUNDS = 200


def workloads(canonical, least):
    """Sizes are compared with `==`, so each result is brought into canonical form."""
    return {
        "reshape": lambda a, b, n: canonical(a * b * 64 * n // (a * 64)),
        "cache length": lambda a, b, n: canonical((a + b + n) * a),
        "convolution": lambda a, b, n: canonical(((a + n - 3) // 2 + 1 - 3) // 2 + 1),
        "slice": lambda a, b, n: least(b + 1, n),
    }


def seconds(work, a, b, numbers):
    start = time.process_time()
    for number in numbers:
        work(a, b, number)
    return time.process_time() - start


def main():
    ours, theirs = workloads(lambda size: size, minimum), workloads(sympy.expand, sympy.Min)
    axes, symbols = (axis("x", 0), axis("x", 1)), sympy.symbols("a b", integer=True, nonnegative=True)
    print("sympy's time over ours: new expressions, repeated ones")
    for name in ours:
        ratios = [
            seconds(theirs[name], *symbols, numbers) / seconds(ours[name], *axes, numbers)
            for numbers in (range(2, 2 + ROUNDS), [8] * ROUNDS)
        ]
        print(f"{name:14}{ratios[0]:6.1f}{ratios[1]:6.1f}")


if __name__ == "__main__":
    main()
