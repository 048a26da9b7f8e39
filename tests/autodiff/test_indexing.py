import pytest
from single_nodes import check


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_with_repeated_and_negative_indices(axis):
    rows = [{"i": [[0, 2, -1], [2, 2, -3]]}, {"i": [[1]]}]
    check("float[N,M,K] x, int32[A,B] i", f"y = Gather<axis={axis}>(x, i)", given=rows)


@pytest.mark.parametrize("index", ["i:0", "i:-1", "i:1", "i=-2", "i=1,1,0"])
def test_gather_with_constant_indices(index):
    check("float[N,M,2] x", "y = Gather<axis=1>(x, i)", index, sizes=[(2, 4), (1, 2)])


def test_gather_of_one_element_needs_no_reduction():
    check("float[N] x, int64 i", "y = Gather(x, i)", given=[{"i": -1}, {"i": 2}], opset=13)
