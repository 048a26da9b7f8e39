"""Replacements for toolboxes' operators that make and select boxes."""

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, require

from ....lowering.parts import axis_positions, filled, merge_axes
from .scripts import converted


def _just_below(threshold: float) -> np.float32:
    """ONNX tests whether a threshold is exceeded, and the plugins whether it is reached."""
    return np.float32(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def _suppress(
    op: Builder, boxes: ir.Value, scores: ir.Value, most: ir.Value, overlap: np.float32, least: np.float32 | None = None
) -> ir.Value:
    require(op.opset >= 11, "its replacement needs opset 11")
    operands = (op.cast(each, DataType.FLOAT) for each in (boxes, scores))
    return op.NonMaxSuppression(*operands, most, max(overlap, np.float32(0)), least)


def kept_boxes(op: Builder, boxes: ir.Value, scores: ir.Value, *, iou_threshold: float, offset: int = 0) -> ir.Value:
    """The positions of the boxes of one image and class that are kept, the best first."""
    require((op.rank(boxes), op.rank(scores)) == (2, 1), "its boxes are not one list")
    boxes = op.Add(boxes, [0, 0, offset, offset]) if offset else boxes
    batched = op.Unsqueeze(boxes, axes=[0]), op.Unsqueeze(scores, axes=[0, 1])
    return op.Gather(_suppress(op, *batched, op.dims(op.dim(scores, 0)), np.float32(iou_threshold)), 2, axis=1)


def efficient_nms(
    op: Builder,
    boxes: ir.Value,
    scores: ir.Value,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_output_boxes: int,
    background_class: int,
    score_activation: bool,
    class_agnostic: bool,
    box_coding: int,
) -> list[ir.Value]:
    """For each image, the number of detections and the best boxes, scores and classes, padded with zeros."""
    if op.rank(boxes) == 4:
        require(op.shape(boxes)[2] == 1, "it has boxes for each class")
        boxes = op.Squeeze(boxes, axes=[2])
    if box_coding:
        centre, half = op.Gather(boxes, [0, 1], axis=2), op.Mul(op.Gather(boxes, [2, 3], axis=2), 0.5)
        boxes = op.Concat(op.Sub(centre, half), op.Add(centre, half), axis=2)
    scores = op.Transpose(op.Sigmoid(scores) if score_activation else scores, perm=[0, 2, 1])
    if background_class >= 0:
        classes = op.Unsqueeze(axis_positions(op, scores, 1), axes=[1])
        scores = op.Where(op.Equal(classes, background_class), -np.inf, scores)
    # Without regard to classes, a box's best class suppresses its others.
    rivals = op.ReduceMax(scores, axes=[1]) if class_agnostic else scores
    most = op.dims(max_output_boxes)
    kept = _suppress(op, boxes, rivals, most, _just_below(iou_threshold), _just_below(score_threshold))

    survivors = op.ScatterND(filled(op, op.Shape(rivals), -np.inf, rivals), kept, op.GatherND(rivals, kept))
    padded = op.Pad(merge_axes(op, survivors, 1), [0, 0, 0, max_output_boxes], -np.inf)
    best, places = op.node("TopK", padded, most, outputs=2).outputs
    is_found, count = op.Greater(best, -np.inf), op.dims(op.dim(boxes, 1))
    places = op.Where(is_found, places, 0)
    rows = op.Mod(places, count)
    labels = gather_rows(op, op.ArgMax(scores, axis=1, keepdims=0), rows) if class_agnostic else op.Div(places, count)
    return [
        op.ReduceSum(op.Cast(is_found, to=DataType.INT32), axes=[1]),
        op.Where(op.Unsqueeze(is_found, axes=[2]), gather_rows(op, boxes, rows), 0),
        op.Where(is_found, best, 0),
        op.Cast(op.Where(is_found, labels, 0), to=DataType.INT32),
    ]


def gather_rows(op: Builder, x: ir.Value, rows: ir.Value) -> ir.Value:
    """The last axis of `rows` selects along that axis of `x`, and those before it are batch axes."""
    rank = op.rank(rows)
    if rank == 1:
        return op.Gather(x, rows)
    require(op.opset >= 12, "its replacement needs opset 12")
    return converted("GatherND", batch_dims=rank - 1)(op, x, op.Unsqueeze(rows, axes=[rank]))


def grid_priors(
    op: Builder, anchors: ir.Value, rows: ir.Value, columns: ir.Value, *, stride_h: int, stride_w: int
) -> ir.Value:
    """The anchors at each place of a feature map, whose sizes are the lengths of `rows` and `columns`."""
    down, across = (op.cast(axis_positions(op, each, 0), op.dtype(anchors)) for each in (rows, columns))
    down = op.Mul(op.Unsqueeze(down, axes=[1, 2, 3]), [0, stride_h, 0, stride_h])
    across = op.Mul(op.Unsqueeze(across, axes=[1, 2]), [stride_w, 0, stride_w, 0])
    return op.Reshape(op.Add(op.Add(down, across), anchors), shape=[-1, 4])
