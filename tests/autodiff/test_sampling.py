import pytest
from gradients import refusal
from single_nodes import check, graph

PLANE = "float[N,2,H,W] x, float[N,P,3,2] grid"


def off_the_pixels(values):
    """The slope jumps at each pixel's centre."""
    return values * 2 + 0.011


@pytest.mark.parametrize(
    ("inputs", "attributes", "opset"),
    [
        (PLANE, 'mode="bilinear"', 16),
        (PLANE, "align_corners=1", 22),
        (PLANE, 'padding_mode="border"', 20),
        (PLANE, 'mode="nearest"', 20),
        ("float[N,2,H,W,2] x, float[N,P,1,2,3] grid", 'padding_mode="border", align_corners=1', 20),
    ],
)
def test_grid_sample(inputs, attributes, opset):
    body, sizes = f"y = GridSample<{attributes}>(x, grid)", [(2, 3, 4, 3), (1, 5, 1, 2)]
    check(inputs, body, sizes=sizes, opset=opset, prepare=off_the_pixels)


@pytest.mark.parametrize(("name", "setting"), [("mode", "cubic"), ("padding_mode", "reflection")])
def test_refusals(name, setting):
    assert f"its {name} is {setting}" in refusal(graph(PLANE, f'y = GridSample<{name}="{setting}">(x, grid)'))
