"""The operators of mmdeploy, mmcv, torchvision and TensorRT's plugins, by name."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, require

from ....lowering.parts import merge_axes
from . import GRID_SAMPLER, Table, detection, elementwise, norms, sampling
from .elementwise import standard
from .scripts import converted


def _layer_norm(
    op: Builder, x: ir.Value, weight: ir.Value, bias: ir.Value, *, affine: bool, epsilon: float
) -> ir.Value:
    require(affine, "it does not say over which axes it works")
    return norms.layer_norm(op, x, weight, bias, normalized_shape=op.rank(weight), eps=epsilon)


def _instance_norm(
    op: Builder, x: ir.Value, scales: ir.Value, bias: ir.Value, *, epsilon: float, relu: bool = False, alpha: float = 0
) -> ir.Value:
    y = op.InstanceNormalization(x, scales, bias, epsilon=epsilon)
    return op.LeakyRelu(y, alpha=alpha) if relu else y


def _group_norm(op: Builder, *tensors: ir.Value, num_groups: int, eps: float) -> ir.Value:
    return norms.group_norm(op, *tensors, num_groups=num_groups, eps=eps)[0]


def _linear(op: Builder, *tensors: ir.Value, alpha: float, beta: float, transA: bool, transB: bool) -> ir.Value:
    require((alpha, beta, transA, transB) == (1, 1, False, True), "it is not the linear layer that mmdeploy writes")
    return elementwise.linear(op, *tensors)


def _attention(op: Builder, query: ir.Value, key: ir.Value, value: ir.Value, mask: ir.Value | None) -> list[ir.Value]:
    require(op.rank(query) == 3, "its query does not have three axes")
    scaled = op.Div(query, op.Sqrt(op.scalar(op.dim(query, 2), op.dtype(query))))
    scores = op.MatMul(scaled, op.Transpose(key, perm=[0, 2, 1]))
    weights = op.Softmax(op.Add(scores, mask) if mask else scores, axis=2)
    return [op.MatMul(weights, value), weights]


def _torchvision_deform_conv(
    op: Builder, x: ir.Value, weight: ir.Value, offset: ir.Value, mask: ir.Value, bias: ir.Value, **given: Any
) -> ir.Value:
    names = {"stride": "stride", "padding": "pad", "dilation": "dilation"}
    pairs: dict[str, Any] = {name: [given[f"{stem}_h"], given[f"{stem}_w"]] for name, stem in names.items()}
    groups = {"groups": given["groups"], "deform_groups": given["offset_groups"]}
    return sampling.modulated_deform_conv(
        op, x, offset, mask if given["use_mask"] else None, weight, bias, **pairs, **groups
    )


def _torchvision_roi_align(
    op: Builder,
    x: ir.Value,
    rois: ir.Value,
    *,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    **settings: Any,
) -> ir.Value:
    settings |= {"output_height": pooled_height, "output_width": pooled_width, "sampling_ratio": max(sampling_ratio, 0)}
    return sampling.roi_align(op, x, rois, mode="avg", **settings)


def _to_float8(op: Builder, x: ir.Value, scale: ir.Value) -> ir.Value:
    require(op.opset >= 19, "float8 needs opset 19")
    require(op.array(scale).size == 1, "it has several scales")
    zero = op.constant(np.zeros(op.array(scale).shape), dtype=DataType.FLOAT8E4M3FN)
    return op.QuantizeLinear(x, op.cast(scale, op.dtype(x)), zero)


def _from_float8(op: Builder, x: ir.Value, scale: ir.Value) -> ir.Value:
    require(op.dtype(x) == DataType.FLOAT8E4M3FN, "its input is not float8")
    require(op.array(scale).size == 1, "it has several scales")
    return op.DequantizeLinear(x, scale)


_CONVOLUTION = "list stride, list padding, list dilation, int groups=1, int deform_groups=1, unused im2col_step"
_REGIONS = "int output_height, int output_width, int sampling_ratio=0"
_LEVELS = ", ".join(f"level{index}=None" for index in range(8))
_INSTANCE_NORM = ("input, like scale, like B, float epsilon=1e-5", _instance_norm)
_DEFORMABLE = "value, index spatial_shapes, index level_start_index, sampling_locations, attention_weights"
_ROI_ALIGN = (f"input, rois, {_REGIONS}, float spatial_scale=1, str mode='avg', bool aligned=True", sampling.roi_align)

PLUGINS: Table = {
    # mmdeploy and mmcv
    "AdaptiveAvgPool2d": ("input, list output_size", sampling.adaptive_average_pool),
    "GatherTopk": ("tensor data, index indices", detection.gather_rows),
    "Gelu": ("input", converted("Gelu")),
    "Gemm": ("A, like B, like C=None, float alpha=1, float beta=1, bool transA=False, bool transB=False", _linear),
    "grid_sampler": GRID_SAMPLER,
    "GridPriorsTRT": ("anchors, tensor rows, tensor columns, int stride_h, int stride_w", detection.grid_priors),
    "LayerNorm": ("input, like weight, like bias, bool affine, float epsilon", _layer_norm),
    "MMCVCornerPool": ("input, int mode", sampling.corner_pool),
    "MMCVDeformConv2d": (f"input, offset, weight, like B=None, bool bias=False, {_CONVOLUTION}", sampling.deform_conv),
    "MMCVInstanceNormalization": _INSTANCE_NORM,
    "MMCVModulatedDeformConv2d": (
        f"input, offset, mask, weight, like B=None, {_CONVOLUTION}",
        sampling.modulated_deform_conv,
    ),
    "MMCVMultiLevelRoiAlign": (
        f"rois, {_LEVELS}, {_REGIONS}, list featmap_strides, int finest_scale=56, float roi_scale_factor=-1, "
        "int pool_mode=1, bool aligned=True",
        sampling.pyramid_roi_align,
    ),
    "MMCVMultiScaleDeformableAttention": (
        f"{_DEFORMABLE}, unused im2col_step",
        lambda op, *tensors: merge_axes(op, sampling.deformable_attention(op, *tensors), 2),
    ),
    "MMCVRoiAlign": _ROI_ALIGN,
    "NonMaxSuppression": ("boxes, scores, float iou_threshold, int offset=0", detection.kept_boxes),
    "ScaledDotProductAttentionTRT": ("query, key, value, mask=None", _attention),
    "ScatterND": ("tensor data, index indices, tensor updates", standard("ScatterND")),
    "TRTBicubicInterpolate": ("input, list scale_factor, bool align_corners", sampling.bicubic),
    "TRTInstanceNormalization": _INSTANCE_NORM,
    # torchvision
    "deform_conv2d": (
        "input, weight, offset, like mask, like bias, int stride_h, int stride_w, int pad_h, int pad_w, "
        "int dilation_h, int dilation_w, int groups, int offset_groups, bool use_mask",
        _torchvision_deform_conv,
    ),
    "nms": ("dets, scores, float iou_threshold", detection.kept_boxes),
    "roi_align": (
        "input, rois, float spatial_scale, int pooled_height, int pooled_width, int sampling_ratio, bool aligned",
        _torchvision_roi_align,
    ),
    # TensorRT
    "EfficientNMS_TRT": (
        "boxes, scores, float score_threshold, float iou_threshold, int max_output_boxes, int background_class=-1, "
        "bool score_activation=False, bool class_agnostic=False, int box_coding=0",
        detection.efficient_nms,
    ),
    "GroupNormalizationPlugin": ("input, like scale, like bias, int num_groups, float eps=1e-5", _group_norm),
    "InstanceNormalization_TRT": (
        "input, like scales, like bias, float epsilon, bool relu=False, float alpha=0",
        _instance_norm,
    ),
    "MultiscaleDeformableAttnPlugin_TRT": (_DEFORMABLE, sampling.deformable_attention),
    "ROIAlign_TRT": (
        "X, rois, index batch_indices, int output_height=1, int output_width=1, int sampling_ratio=0, "
        "float spatial_scale=1, int mode=1, bool coordinate_transformation_mode=True",
        sampling.tensorrt_roi_align,
    ),
    "TRT_FP8DequantizeLinear": ("tensor input, tensor scale", _from_float8),
    "TRT_FP8QuantizeLinear": ("tensor input, tensor scale", _to_float8),
}
