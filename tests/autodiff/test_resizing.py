import pytest
from gradients import refusal
from single_nodes import check, graph

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
SIZES = [(2, 4, 5), (1, 7, 2)]


def floats(name, numbers):
    return f"{name} = Constant<value = float[{len(numbers)}] {{{', '.join(map(str, numbers))}}}>()\n"


def scaled(scales, attributes):
    return f"{floats('scales', scales)} y = Resize<{attributes}>(x, , scales)"


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_scales(mode, coordinates):
    body = scaled([1, 1, 0.6, 2.5], f'mode="{mode}", coordinate_transformation_mode="{coordinates}"')
    check("float[N,2,H,W] x", body, sizes=SIZES)


@pytest.mark.parametrize(
    ("x", "scales", "attributes"),
    [
        ("N,2,H,W", [1, 1, 2, 2], 'nearest_mode="floor", coordinate_transformation_mode="asymmetric"'),
        ("N,2,H,W", [1, 1, 1.2, 1.4], 'mode="linear"'),
        ("N,2,H,W", [1, 1, 1.1, 1.1], 'mode="linear"'),
        ("N,2,H,W", [1.5, 0.5], 'mode="linear", antialias=1, axes=[3,2]'),
        ("N,2,H,W", [1, 1, 2, 1.5], 'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1'),
        ("N,H,W,2", [1, 2, 1.5, 1], 'mode="linear"'),
        ("N,1,H,W,2", [1, 1, 2, 0.5, 1.5], 'mode="linear"'),
        ("N,C,L", [1, 1, 2.5], 'nearest_mode="ceil"'),
        ("N,C,L", [1, 1, 2.5], 'mode="linear"'),
        ("H,W", [2.5, 0.6], 'mode="cubic"'),
    ],
)
def test_attributes(x, scales, attributes):
    check(f"float[{x}] x", scaled(scales, attributes), sizes=SIZES)


def test_sizes_and_scales_from_run_time():
    rows = [{"v": [4, 2, 7, 2]}, {"v": [4, 2, 1, 5]}]
    check("float[N,2,H,W] x, int64[4] v", 'y = Resize<mode="linear">(x, , , v)', given=rows, opset=13)
    check("float[N,2,H,W] x, float[4] v", "y = Resize(x, , v)", given=[{"v": [1, 1, 2, 0.5]}], wrt=["x"])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_region_that_leaves_the_image(mode):
    attributes = f'mode="{mode}", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=2.0'
    body = f"{floats('roi', [0, 0, 0.2, -0.3, 1, 1, 1.3, 0.8])} y = Resize<{attributes}>(x, roi, , to)"
    check("float[1,2,H,W] x", body, "to=1,2,4,6", sizes=[(4, 5), (3, 3)])


def test_refusals():
    body = 'y = Resize<axes=[2,3], keep_aspect_ratio_policy="not_larger">(x, , , to)'
    assert "keep_aspect_ratio_policy" in refusal(graph("float[1,1,H,W] x", body, "to=4,4"))
    assert "its input scales" in refusal(graph("float[1,1,H,W] x, float[4] v", "y = Resize(x, , v)"))
