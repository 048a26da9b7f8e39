import pytest
from single_nodes import check

END = 2**63 - 1


@pytest.mark.parametrize("shape", ["N,M", "5,4"])
@pytest.mark.parametrize(
    "bounds",
    [
        f"a=1,-2 b={END},-1 axes=0,-1 steps=1,1",
        "a=-9,7 b=3,9 axes=1,0 steps=1,1",
        "a=0,1 b=9,9 axes=0,1 steps=2,1",
        f"a=-1,3 b={-END},0 axes=1,0 steps=-1,-2",
    ],
)
def test_slice(shape, bounds):
    check(f"float[{shape}] x", "y = Slice(x, a, b, axes, steps)", bounds, opset=13)


def test_slice_with_bounds_from_run_time():
    rows = [{"a": [1, -2], "b": [3, 9]}, {"a": [7, -9], "b": [2, 1]}]
    check("float[N,M] x, int32[2] a, int32[2] b", "y = Slice(x, a, b)", given=rows)


def test_slice_with_steps_or_axes_from_run_time():
    rows = [{"v": [1]}, {"v": [-2]}]
    check("float[N,M] x, int64[1] v", "y = Slice(x, a, b, axes, v)", "a=2 b=-4 axes=0", given=rows)
    check("float[N,M] x, int64[1] v", "y = Slice(x, a, b, v)", "a=1 b=3", given=rows)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize(("operands", "constants"), [("", "pads=1,2,0,1"), (", axes", "pads=-1,2 axes=-1")])
def test_pad(mode, operands, constants):
    body = f'y = Pad<mode="{mode}">(x, pads, value{operands})'
    check("float[N,M] x, float value", body, constants, sizes=[(2, 4), (3, 5)])


def test_pad_by_amounts_from_run_time():
    rows = [{"pads": [1, -1, 0, 2]}, {"pads": [0, 0, -4, 0]}]
    check("float[N,M] x, int64[4] pads", "y = Pad(x, pads)", given=rows, opset=13)
