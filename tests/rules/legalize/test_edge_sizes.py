"""The replacements that the whole audit, `tests/support/edge_sizes.py`, has found wrong."""

import pytest
from edge_cases import CASES
from edge_sizes import audit, operator_of

from surgery.runtime import Runner

MENDED = "AffineGrid Compress DepthToSpace MaxUnpool ReduceSum ReverseSequence RotaryEmbedding SpaceToDepth"


@pytest.fixture(scope="module")
def runner():
    with Runner() as shared:
        yield shared


@pytest.mark.parametrize("case", [case for case in CASES if operator_of(case) in MENDED.split()], ids=operator_of)
def test_a_replacement_holds_at_sizes_0_and_1(case, runner):
    results = list(audit(case, runner))
    assert results and [each for each in results if each[2]] == []
