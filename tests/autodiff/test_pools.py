import pytest
from gradients import refusal
from single_nodes import check, graph

WINDOWS = [
    ("N,2,H,W", "kernel_shape=[3,2], strides=[2,1], pads=[1,0,1,1]"),
    ("N,2,6,7", "kernel_shape=[2,2], strides=[2,2]"),
    ("N,2,H,W", "kernel_shape=[3,2], strides=[2,3], pads=[1,1,0,1], ceil_mode=1"),
    ("N,C,L", "kernel_shape=[2], strides=[2], dilations=[3], pads=[1,0]"),
    ("N,1,H,W", 'kernel_shape=[3,2], strides=[2,1], auto_pad="SAME_LOWER"'),
    ("N,1,H,W", 'kernel_shape=[2,4], strides=[2,3], auto_pad="SAME_UPPER"'),
    ("N,1,H,W,3", "kernel_shape=[2,2,2], strides=[3,2,1]"),
]
SIZES = [(2, 6, 7), (1, 5, 8)]


@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,", "LpPool<p=3,"])
@pytest.mark.parametrize(("x", "attributes"), WINDOWS)
def test_pool(pool, x, attributes):
    check(f"float[{x}] x", f"y = {pool} {attributes}>(x)", sizes=SIZES)


def test_max_pool_with_indices_in_column_order():
    check("float[N,2,H,W] x", "y, at = MaxPool<kernel_shape=[2,3], storage_order=1>(x)", sizes=SIZES)


@pytest.mark.parametrize("pool", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "GlobalLpPool<p=1>"])
@pytest.mark.parametrize("x", ["N,C,L", "N,2,H,3"])
def test_global_pool(pool, x):
    check(f"float[{x}] x", f"y = {pool}(x)", sizes=[(2, 3, 4), (1, 1, 1)])


def test_windows_that_the_runtime_may_shift_are_refused():
    body = 'y = AveragePool<kernel_shape=[1], strides=[4], auto_pad="SAME_UPPER">(x)'
    assert "runtimes disagree" in refusal(graph("float[N,1,L] x", body))
