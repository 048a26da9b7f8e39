import pytest
from gradients import refusal
from single_nodes import check, graph


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_with_repeated_and_negative_indices(axis):
    rows = [{"i": [[0, 2, -1], [2, 2, -3]]}, {"i": [[1]]}]
    check("float[N,M,K] x, int32[A,B] i", f"y = Gather<axis={axis}>(x, i)", given=rows)


@pytest.mark.parametrize("index", ["i:0", "i:-1", "i:1", "i=-2", "i=1,1,0"])
def test_gather_with_constant_indices(index):
    check("float[N,M,2] x", "y = Gather<axis=1>(x, i)", index, sizes=[(2, 4), (1, 2)])


def test_gather_of_one_element_needs_no_reduction():
    check("float[N] x, int64 i", "y = Gather(x, i)", given=[{"i": -1}, {"i": 2}], opset=13)


ROWS = [[0, -1], [0, 2], [1, 2]]
DISTINCT = [[0, -1], [2, 0], [1, 2]]
CASES = [
    ("float[N,M] x, int64[A,B] i", "y = GatherElements(x, i)", ROWS),
    ("float[N,M] x, int32[A,B] i", "y = GatherElements<axis=-1>(x, i)", [[0, 0, 2, -1]]),
    ("float[N,M,K] x, int64[A,2] i", "y = GatherND(x, i)", [*ROWS, [0, 2]]),
    ("float[N,M] x, int64[A,B] i", "y = GatherND(x, i)", [*ROWS, [0, 2]]),
    ("float[2,N,M] x, int64[2,A,1] i", "y = GatherND<batch_dims=1>(x, i)", [[[0], [0]], [[-1], [1]]]),
    ("float[N,M] x, int64[3,2] i, float[3,2] u", "y = ScatterElements<axis=1>(x, i, u)", DISTINCT),
    ("float[N,M] x, int64[3,2] i, float[3,2] u", 'y = ScatterElements<reduction="add">(x, i, u)', ROWS),
    ("float[N,M] x, int64[3,2] i, float[3,2] u", 'y = ScatterElements<reduction="max">(x, i, u)', ROWS),
    ("float[N,M] x, int64[3,2] i, float[3,2] u", 'y = ScatterElements<reduction="min">(x, i, u)', ROWS),
    ("float[N,M,K] x, int64[3,2] i, float[3,K] u", "y = ScatterND(x, i, u)", DISTINCT),
    ("float[N,M] x, int64[3,1] i, float[3,M] u", 'y = ScatterND<reduction="add">(x, i, u)', [[1], [1], [-1]]),
    ("float[N,M] x, int64[1] i", "y, at = TopK(x, i)", [2]),
    ("float[N,M] x, int64[1] i", "y, at = TopK<axis=0, largest=0>(x, i)", [3]),
    ("float[N,M] x, bool[A] i", "y = Compress<axis=-1>(x, i)", [0, 1]),
    ("float[N,M] x, bool[A] i", "y = Compress(x, i)", [1, 0, 0, 1, 1]),
    ("float[2] x, int64[A,B] i", "depth = Constant<value_int=3>()\n y = OneHot<axis=1>(i, depth, x)", ROWS),
]


@pytest.mark.parametrize(("inputs", "body", "indices"), CASES)
def test_indexed(inputs, body, indices):
    check(inputs, body, given=[{"i": indices}])


@pytest.mark.parametrize("body", ["y = Gather<axis=-1>(t, i)", "y = Slice(t, a, b)"])
def test_an_unknown_rank(body):
    check("float[N,M] x", f"t = Squeeze(x)\n {body}", "i=1,1 a=1 b=3", sizes=[(1, 3), (4, 2)])


@pytest.mark.parametrize(("operator", "reduction"), [("ScatterND", "max"), ("ScatterElements", "mul")])
def test_other_reductions_are_refused(operator, reduction):
    text = graph("float[4,1] x, int64[2,1] i, float[2,1] u", f'y = {operator}<reduction="{reduction}">(x, i, u)')
    assert f"its reduction is {reduction}" in refusal(text)


def test_repeated_indices_need_opset_16():
    assert "--opset 16" in refusal(graph("float[N] x, int64[M] i", "y = Gather(x, i)"), opset=13)
