"""Each toolbox's operator against its definition, written as loops in numpy."""

import itertools
import math

import numpy as np
import onnx
import pytest
from harness import parse, run
from surgery_rules.legalize.leftovers._replacements.plugins import PLUGINS

import surgery

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def at(image, y, x):
    """The channels at a place between pixels, with zeros outside."""
    rows, columns = (
        np.maximum(0, 1 - abs(np.arange(size) - to)) for size, to in zip(image.shape[1:], (y, x), strict=True)
    )
    return np.einsum("chw,h,w->c", image, rows, columns)


def sampled(x, grid):
    height, width = x.shape[2:]
    places = (grid + 1) * [width / 2, height / 2] - 0.5
    return np.moveaxis([[[at(x[n], v, u) for u, v in row] for row in places[n]] for n in range(len(x))], -1, 1)


def deformed(x, offset, mask, weight, bias):
    """Strides of 2 and 1, and padding of 1 and 0."""
    y = np.zeros((len(x), len(weight), *offset.shape[2:])) + np.reshape(bias, (-1, 1, 1))
    for n, row, column, i, j in np.ndindex(len(x), *offset.shape[2:], 2, 2):
        down, across = offset[n, 4 * i + 2 * j :, row, column][:2]
        pixel = at(x[n], 2 * row - 1 + i + down, column + j + across)
        y[n, :, row, column] += weight[:, :, i, j] @ pixel * mask[n, 2 * i + j, row, column]
    return y


def pooled(x, rois, scale=0.5, shift=0.5):
    """Two by two cells, each with one sample at its centre."""
    boxes = rois[:, 1:] * scale - shift
    cells = [
        [[at(x[int(n)], y0 + (y1 - y0) * v, x0 + (x1 - x0) * u) for u in (0.25, 0.75)] for v in (0.25, 0.75)]
        for n, (x0, y0, x1, y1) in zip(rois[:, 0], boxes, strict=True)
    ]
    return np.moveaxis(cells, -1, 1)


def standardized(x, groups):
    rows = x.reshape(len(x), groups, -1)
    return ((rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 0.5)).reshape(x.shape)


def overlap(a, b, offset=0):
    common = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + offset).clip(0))
    return common / (np.prod(a[2:] - a[:2] + offset) + np.prod(b[2:] - b[:2] + offset) - common)


def kept(boxes, scores, classes, offset=0):
    found = []
    for index in np.argsort(-scores):
        if all(classes[index] != classes[each] or overlap(boxes[index], boxes[each], offset) < 0.2 for each in found):
            found.append(index)
    return found


def detections(boxes, scores, least, background=-1, is_agnostic=False):
    counts, places, best, labels = np.zeros((2, 1)), np.zeros((2, 9, 4)), np.zeros((2, 9)), np.zeros((2, 9))
    for n in range(2):
        rows, classes = np.nonzero((scores[n] >= least) & (np.arange(3) != background))
        order = kept(boxes[n, rows], scores[n, rows, classes], classes * (not is_agnostic))[:9]
        rows, classes, counts[n] = rows[order], classes[order], len(order)
        places[n, : len(order)], best[n, : len(order)] = boxes[n, rows], scores[n, rows, classes]
        labels[n, : len(order)] = classes
    return [counts, places, best, labels]


def attended(value, places, weights):
    y = np.zeros((2, 3, 2, 2))
    for n, query, head, level, point in np.ndindex(weights.shape):
        (height, width), (u, v) = LEVELS[level], places[n, query, head, level, point]
        image = value[n, STARTS[level] :][: height * width, head].T.reshape(2, height, width)
        y[n, query, head] += at(image, v * height - 0.5, u * width - 0.5) * weights[n, query, head, level, point]
    return y


def cubic(size):
    """The matrix that doubles an axis."""
    matrix = np.zeros((2 * size, size))
    for row, step in itertools.product(range(2 * size), range(-1, 3)):
        place = (row + 0.5) / 2 - 0.5
        d = abs(math.floor(place) + step - place)
        share = 1.25 * d**3 - 2.25 * d**2 + 1 if d <= 1 else -0.75 * (d**3 - 5 * d**2 + 8 * d - 4)
        matrix[row, np.clip(math.floor(place) + step, 0, size - 1)] += share
    return matrix


X, GRID, SCALE, SHIFT = normal(2, 4, 5, 6), normal(2, 3, 2, 2), normal(4), normal(4)
OFFSET, MASK, WEIGHT, BIAS = normal(2, 8, 3, 5), normal(2, 4, 3, 5), normal(3, 4, 2, 2), normal(3)
ROIS, FINE = np.float32([[1, 2, 1, 9, 7], [0, 3, 2, 6, 5]]), normal(2, 4, 10, 12)
CENTRES, HALVES = normal(2, 6, 2), abs(normal(2, 6, 2)) + 1
BOXES, SCORES = np.concatenate([CENTRES - HALVES, CENTRES + HALVES], 2), normal(2, 6, 3)
LEVELS, STARTS = np.array([[2, 3], [1, 2]]), np.array([0, 6])
DEFORMABLE = [normal(2, 8, 2, 2), LEVELS, STARTS, normal(2, 3, 2, 2, 2, 2) / 3 + 0.5, normal(2, 3, 2, 2, 2)]
ATTENDED = attended(DEFORMABLE[0], *DEFORMABLE[3:])
WEIGHTS = np.exp(BOXES @ BOXES.swapaxes(1, 2) / 2) / np.exp(BOXES @ BOXES.swapaxes(1, 2) / 2).sum(2, keepdims=True)
NORMED = standardized(X, 4) * SCALE[:, None, None] + SHIFT[:, None, None]
CONVOLUTION = "stride=[2,1], dilation=[1,1], groups=1, deform_groups=1"
REGIONS, SAMPLER = "output_height=2, output_width=2, sampling_ratio=1", "interpolation_mode=0, padding_mode=0"
NMS = 'iou_threshold=0.2, max_output_boxes=9, plugin_version="1"'

# The operator, its inputs, and its results.
CALLS = [
    (f"mmdeploy.grid_sampler<{SAMPLER}, align_corners=0>", [X, GRID], sampled(X, GRID)),
    (f"aten.grid_sampler<{SAMPLER}, align_corners=0>", [X, GRID], sampled(X, GRID)),
    (
        f"mmdeploy.MMCVDeformConv2d<{CONVOLUTION}, padding=[1,1,0,0]>",
        [X, OFFSET, WEIGHT],
        deformed(X, OFFSET, MASK**0, WEIGHT, 0),
    ),
    (
        f"mmcv.MMCVModulatedDeformConv2d<{CONVOLUTION}, padding=[1,0]>",
        [X, OFFSET, MASK, WEIGHT, BIAS],
        deformed(X, OFFSET, MASK, WEIGHT, BIAS),
    ),
    (
        "torchvision.deform_conv2d<stride_h=2, stride_w=1, pad_h=1, pad_w=0, dilation_h=1, dilation_w=1, groups=1, "
        "offset_groups=1, use_mask=1>",
        [X, WEIGHT, OFFSET, MASK, BIAS],
        deformed(X, OFFSET, MASK, WEIGHT, BIAS),
    ),
    (f'mmcv.MMCVRoiAlign<{REGIONS}, spatial_scale=0.5, mode="avg", aligned=1>', [X, ROIS], pooled(X, ROIS)),
    (
        "torchvision.roi_align<pooled_height=2, pooled_width=2, sampling_ratio=1, spatial_scale=0.5, aligned=0>",
        [X, ROIS],
        pooled(X, ROIS, shift=0),
    ),
    (f"ROIAlign_TRT<{REGIONS}, spatial_scale=0.5>", [X, ROIS[:, 1:], np.int32([1, 0])], pooled(X, ROIS)),
    (
        f"mmdeploy.MMCVMultiLevelRoiAlign<{REGIONS}, featmap_strides=[1.0,2.0], finest_scale=2, roi_scale_factor=1.0>",
        [ROIS, FINE, X],
        np.concatenate([pooled(X, ROIS[:1]), pooled(FINE, ROIS[1:], 1)]),
    ),
    ("mmcv.MMCVCornerPool<mode=0>", [X], np.maximum.accumulate(X[:, :, ::-1], 2)[:, :, ::-1]),
    ("mmcv.MMCVCornerPool<mode=3>", [X], np.maximum.accumulate(X, 3)),
    (
        "mmdeploy.AdaptiveAvgPool2d<output_size=[2,1]>",
        [X],
        np.stack([X[:, :, :3].mean((2, 3)), X[:, :, 2:].mean((2, 3))], 2)[..., None],
    ),
    ("mmdeploy.TRTBicubicInterpolate<scale_factor=[2.0,2.0], align_corners=0>", [X], cubic(5) @ X @ cubic(6).T),
    ("mmdeploy.MMCVMultiScaleDeformableAttention<im2col_step=64>", DEFORMABLE, ATTENDED.reshape(2, 3, 4)),
    ("MultiscaleDeformableAttnPlugin_TRT", DEFORMABLE, ATTENDED),
    ("mmdeploy.ScaledDotProductAttentionTRT", [BOXES] * 3, [WEIGHTS @ BOXES, WEIGHTS]),
    ("mmdeploy.TRTInstanceNormalization<epsilon=0.5>", [X, SCALE, SHIFT], NORMED),
    ("mmcv.MMCVInstanceNormalization<epsilon=0.5>", [X, SCALE, SHIFT], NORMED),
    (
        f"InstanceNormalization_TRT<epsilon=0.5, relu=1, scales={SCALE.tolist()}, bias={SHIFT.tolist()}>",
        [X],
        NORMED.clip(0),
    ),
    ("GroupNormalizationPlugin<eps=0.5, num_groups=2>", [X, SCALE**0, SHIFT * 0], standardized(X, 2)),
    ("mmdeploy.LayerNorm<affine=1, epsilon=0.5>", [BOXES, SCALE, SHIFT], standardized(BOXES, 6) * SCALE + SHIFT),
    ("mmdeploy.Gelu", [BIAS], BIAS * [(1 + math.erf(x / 2**0.5)) / 2 for x in BIAS]),
    ("mmdeploy.Gemm<transB=1>", [BOXES, BOXES[0, :3], BIAS], BOXES @ BOXES[0, :3].T + BIAS),
    ('mmdeploy.Mark<name="scores", id=0>', [BIAS], BIAS),
    ("mmdeploy.ScatterND", [BIAS, np.int32([[1]]), SCALE[:1]], np.array([BIAS[0], SCALE[0], BIAS[2]])),
    ("mmdeploy.GatherTopk", [BOXES, np.int32([[5], [2]])], BOXES[[0, 1], [5, 2]][:, None]),
    (
        "mmdeploy.GridPriorsTRT<stride_h=8, stride_w=4>",
        [BOXES[0], BIAS, SCALE],
        np.concatenate([BOXES[0] + [4 * x, 8 * y] * 2 for y, x in np.ndindex(3, 4)]),
    ),
    (
        "mmcv.NonMaxSuppression<iou_threshold=0.2, offset=1>",
        [BOXES[0], SCORES[0, :, 0]],
        np.array(kept(BOXES[0], SCORES[0, :, 0], [0] * 6, 1)),
    ),
    (
        "torchvision.nms<iou_threshold=0.2>",
        [BOXES[1], SCORES[1, :, 0]],
        np.array(kept(BOXES[1], SCORES[1, :, 0], [0] * 6)),
    ),
    (f"TRT.EfficientNMS_TRT<{NMS}, score_threshold=-9.0>", [BOXES, SCORES], detections(BOXES, SCORES, -9)),
    (f"TRT.EfficientNMS_TRT<{NMS}, score_threshold=9.0>", [BOXES, SCORES], detections(BOXES, SCORES, 9)),
    (
        f"EfficientNMS_TRT<{NMS}, score_threshold=0.4, box_coding=1, score_activation=1, background_class=1>",
        [np.concatenate([CENTRES, 2 * HALVES], 2), SCORES],
        detections(BOXES, 1 / (1 + np.exp(-SCORES)), 0.4, background=1),
    ),
    (
        f"TRT.EfficientNMS_TRT<{NMS}, score_threshold=0.0, class_agnostic=1>",
        [BOXES[:, :, None], SCORES],
        detections(BOXES, SCORES, 0, is_agnostic=True),
    ),
]


def name_of(call):
    return call.partition("<")[0].rpartition(".")[2]


def model_of(text, opset):
    domains = "".join(f', "{each}": 1' for each in ("aten", "mmcv", "mmdeploy", "torchvision", "TRT", "trt"))
    return parse(f'<ir_version: 7, opset_import: ["": {opset}{domains}]> {text}')


@pytest.mark.parametrize(("call", "inputs", "right"), CALLS, ids=[name_of(each[0]) for each in CALLS])
def test_an_old_model_with_a_dynamic_batch_gets_the_right_results(call, inputs, right):
    feed = {f"x{index}": np.ascontiguousarray(each) for index, each in enumerate(inputs)}
    right = right if isinstance(right, list) else [right]
    outputs = ", ".join(f"y{index}" for index in range(len(right)))
    model = model_of(f"g () => ({outputs}) {{ {outputs} = {call}({', '.join(feed)}) }}", 11)
    for name, each in feed.items():
        kind, shape = onnx.helper.np_dtype_to_tensor_dtype(each.dtype), [None, *each.shape[1:]]
        shape = each.shape if "Norm" in call and each.ndim == 1 else shape
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    result = surgery.fix(model, verify=False)
    assert [finding for finding in result.findings if finding.rule != "verify"] == []
    for got, wanted in zip(run(result.model, feed, optimize=True), right, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, atol=2e-5)


def test_float8_rounds_to_three_bits_and_saturates():
    text = """g (float[3] x) => (float[3] y) <float s = {2}, uint8[3] q> {
      q = trt.TRT_FP8QuantizeLinear(x, s)  y = trt.TRT_FP8DequantizeLinear(q, s) }"""
    fixed = surgery.fix(model_of(text, 17), verify=False).model
    assert run(fixed, {"x": np.float32([2.3, -7, 5000])})[0].tolist() == [2.25, -7, 896]


def test_every_entry_is_compared():
    float8 = {"TRT_FP8QuantizeLinear", "TRT_FP8DequantizeLinear"}
    assert {name_of(each[0]) for each in CALLS} | float8 == {*PLUGINS, "Mark"}
