import pytest
from gradients import refusal
from single_nodes import check, graph

# The shapes of the weights choose among the forms of their gradient.
CONVOLUTIONS = [
    ("N,2,L", "3,2,3", "strides=[2], dilations=[2], pads=[1,2]"),
    ("N,8,L", "2,8,2", "strides=[3]"),
    ("N,8,L", "2,8,1", "strides=[2], pads=[2,3]"),
    ("N,2,L", "2,2,1", 'strides=[3], auto_pad="SAME_UPPER"'),
    ("N,8,H,W", "3,8,3,2", "pads=[1,0,2,1]"),
    ("N,16,H,W", "4,8,2,3", "group=2, strides=[2,3], dilations=[2,1], pads=[0,1,1,0]"),
    ("N,16,7,8", "4,8,3,3", "group=2, strides=[2,2], pads=[1,1,1,1]"),
    ("N,4,H,W", "6,2,3,2", 'group=2, strides=[2,2], auto_pad="SAME_UPPER"'),
    ("N,8,H,W", "2,8,2,3", 'strides=[1,3], auto_pad="SAME_LOWER"'),
    ("N,2,6,7", "2,2,3,3", 'strides=[2,3], auto_pad="VALID"'),
    ("N,3,H,W", "3,1,3,2", "group=3, strides=[2,1], dilations=[1,2], pads=[1,1,1,0]"),
    ("N,3,H,W", "6,1,2,2", "group=3"),
    ("N,3,4,5", "2,3,1,1", ""),
    ("N,8,H,W", "2,8,1,1", ""),
    ("N,2,H,W,4", "2,2,2,3,2", "strides=[2,1,2], pads=[0,1,1,1,0,0]"),
    ("N,8,H,W,3", "2,8,2,2,2", "strides=[3,2,1], dilations=[1,2,1]"),
]
TRANSPOSED = [
    ("N,2,L", "2,3,3", 3, "strides=[2], pads=[1,2], output_padding=[1]"),
    ("N,2,L", "2,8,2", 8, "dilations=[3]"),
    ("N,4,H,W", "4,8,3,2", 16, "group=2, strides=[2,3], dilations=[2,1], pads=[0,1,1,0]"),
    ("N,3,H,W", "3,1,2,2", 3, "group=3, strides=[2,2]"),
    ("N,2,H,W", "2,2,3,4", 2, 'strides=[2,1], auto_pad="SAME_UPPER"'),
    ("N,2,H,W", "2,2,3,1", 2, 'strides=[2,2], auto_pad="SAME_LOWER"'),
    ("N,2,3,3", "2,2,3,3", 2, "strides=[2,2], output_shape=[6,8]"),
    ("N,2,3,3", "2,2,3,3", 2, 'strides=[2,2], output_shape=[6,5], output_padding=[1,1], auto_pad="SAME_UPPER"'),
    ("N,2,H,W,2", "2,1,2,3,2", 1, "strides=[2,1,2], pads=[0,1,1,1,0,0]"),
]
SIZES = [(2, 6, 7), (1, 5, 9)]


def convolution(operator, x, w, filters, attributes):
    inputs = f"float[{x}] x, float[{w}] w, float[{filters}] b"
    return inputs, f"y = {operator}{f'<{attributes}>' if attributes else ''}(x, w, b)"


@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS)
def test_conv(x, w, attributes):
    check(*convolution("Conv", x, w, w[0], attributes), sizes=SIZES, opset=13, step=0.5)


@pytest.mark.parametrize(("x", "w", "filters", "attributes"), TRANSPOSED)
def test_conv_transpose(x, w, filters, attributes):
    check(*convolution("ConvTranspose", x, w, filters, attributes), sizes=[(2, 3, 4), (1, 2, 3)], opset=22, step=0.5)


def test_channels_from_run_time():
    check("float[N,C,L] x, float[M,C,2] w", "y = Conv(x, w)", sizes=[(2, 3, 5, 4)])


def test_a_kernel_from_run_time_is_refused():
    assert "size of its kernel is unknown" in refusal(graph("float[N,2,L] x, float[2,2,K] w", "y = Conv(x, w)"))


@pytest.mark.parametrize(
    ("x", "attributes"), [("N,8,12", ""), ("N,8,6", "<strides=[2,2], dilations=[1,2], pads=[1,0,0,2]>")]
)
def test_col2im(x, attributes):
    check(f"float[{x}] x", f"y = Col2Im{attributes}(x, image, block)", "image=4,5 block=2,2")
