from collections import Counter

import numpy as np
import pytest
from harness import parse
from random_graphs import Maker, Unfit, fault_of


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_unverified_rules_keep_the_outputs_of_random_graphs(first):
    faults = {}
    for seed in range(first, first + 40):
        maker = Maker(seed)
        try:
            faults[seed] = fault_of(maker.model(), maker.feeds, Counter())
        except Unfit:
            continue
    assert len(faults) > 32
    assert {seed: fault for seed, fault in faults.items() if fault} == {}


def test_three_outputs_with_one_size_settle():
    text = "g (float[N] x) => (int64[1] a, int64[1] b, int64[1] c) { a = Shape(x) b = Shape(x) c = Shape(x) }"
    assert fault_of(parse(text), [{"x": np.ones(3, np.float32)}], Counter()) is None
