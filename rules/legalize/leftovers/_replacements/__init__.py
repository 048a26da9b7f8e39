"""Each leftover operator's signature and replacement. See `docs/internals/extending.md`."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from ....lowering.gradient_parts import is_finite
from ....lowering.operators.arithmetic import log1p
from . import elementwise, indexing, losses, norms, sampling, scripts
from .elementwise import standard
from .losses import reduced
from .scripts import converted

Replacement = Callable[..., ir.Value | Sequence[ir.Value]]
Table = dict[str, tuple[str, Replacement]]

_ALPHA = "number self, number other, like alpha=1"
_LOSS = "self, target, int reduction=1"
_LABELS = "target, like weight=None, int reduction=1, index ignore_index=-100"
_AFFINE = "like weight=None, like bias=None"
_RUNNING = f"input, {_AFFINE}, like running_mean=None, like running_var=None"
_LAYER_NORM = f"input, length normalized_shape, {_AFFINE}, float eps=1e-5"
_RMS_NORM = "input, length normalized_shape, like weight=None, float eps=None"
_BATCH_NORM = f"{_RUNNING}, bool training, unused momentum, float eps"
_BAG = (
    "weight, index indices, index offsets, unused scale_grad_by_freq, int mode=0, unused sparse, "
    "like per_sample_weights=None, bool include_last_offset=False"
)
_OVER = "list dim=None, bool keepdim=False, int dtype=None"
_RRELU = "float lower=0.125, float upper=0.3333333333333333, bool training=False, unused generator"
_FILL = "tensor input=None, list shape=None, list extra_shape=None, bool input_as_shape=False"
GRID_SAMPLER = ("input, grid, int interpolation_mode, int padding_mode, bool align_corners", sampling.grid_sample)

ATEN: Table = {
    # Losses
    "mse_loss": (_LOSS, reduced(scripts.squared_difference)),
    "l1_loss": (_LOSS, reduced(scripts.absolute_difference)),
    "smooth_l1_loss": (f"{_LOSS}, like beta=1", reduced(scripts.smooth_l1)),
    "huber_loss": (f"{_LOSS}, like delta=1", reduced(scripts.huber)),
    "soft_margin_loss": (_LOSS, reduced(scripts.soft_margin)),
    "kl_div": (f"{_LOSS}, bool log_target=False", losses.kl_div),
    "binary_cross_entropy": ("self, target, like weight=1, int reduction=1", reduced(scripts.binary_cross_entropy)),
    "binary_cross_entropy_with_logits": (
        "self, target, like weight=1, like pos_weight=1, int reduction=1",
        reduced(scripts.binary_cross_entropy_with_logits),
    ),
    "hinge_embedding_loss": ("self, like target, like margin=1, int reduction=1", reduced(scripts.hinge_embedding)),
    "margin_ranking_loss": ("input1, input2, target, like margin=0, int reduction=1", reduced(scripts.margin_ranking)),
    "cross_entropy_loss": (f"self, tensor {_LABELS}, float label_smoothing=0", losses.cross_entropy),
    "nll_loss": (f"self, index {_LABELS}", losses.nll_loss),
    "nll_loss2d": (f"self, index {_LABELS}", losses.nll_loss),
    "nll_loss_nd": (f"self, index {_LABELS}", losses.nll_loss),
    # Norms
    "layer_norm": (f"{_LAYER_NORM}, unused cudnn_enable", norms.layer_norm),
    "native_layer_norm": (_LAYER_NORM, norms.native_layer_norm),
    "rms_norm": (_RMS_NORM, norms.rms_norm),
    "_fused_rms_norm": (_RMS_NORM, norms.rms_norm),
    "group_norm": (f"input, int num_groups, {_AFFINE}, float eps=1e-5, unused cudnn_enabled", norms.group_norm),
    "native_group_norm": (
        f"input, {_AFFINE}, unused N, unused C, unused HxW, int group, float eps",
        norms.native_group_norm,
    ),
    "instance_norm": (
        f"{_RUNNING}, bool use_input_stats, unused momentum, float eps, unused cudnn_enabled",
        norms.instance_norm,
    ),
    "batch_norm": (f"{_BATCH_NORM}, unused cudnn_enabled", norms.batch_norm),
    "native_batch_norm": (_BATCH_NORM, norms.batch_norm),
    "_native_batch_norm_legit_no_training": (f"{_RUNNING}, unused momentum, float eps", norms.batch_norm),
    "norm": (f"self, float p=2, {_OVER}", norms.norm),
    "linalg_vector_norm": (f"self, float ord=2, {_OVER}", norms.vector_norm),
    # Activations
    "celu": ("self, like alpha=1", scripts.celu),
    "elu": ("self, float alpha=1, float scale=1, float input_scale=1", elementwise.elu),
    "gelu": ("self, str approximate='none'", elementwise.gelu),
    "glu": ("self, int dim=-1", scripts.glu),
    "hardshrink": ("self, like lambd=0.5", scripts.hardshrink),
    "hardsigmoid": ("self", converted("HardSigmoid", alpha=1 / 6, beta=0.5)),
    "hardswish": ("self", converted("HardSwish")),
    "hardtanh": ("number self, like min_val=-1, like max_val=1", converted("Clip")),
    "leaky_relu": ("self, float negative_slope=0.01", elementwise.leaky_relu),
    "log_sigmoid": ("self", scripts.log_sigmoid),
    "log_softmax": ("tensor self, int dim, int dtype=None", elementwise.along_axis("LogSoftmax")),
    "mish": ("self", converted("Mish")),
    "prelu": ("self, like weight", elementwise.prelu),
    "relu": ("number self", standard("Relu")),
    "relu6": ("number self", scripts.relu6),
    "rrelu": (f"self, {_RRELU}", elementwise.rrelu),
    "rrelu_with_noise": (f"self, unused noise, {_RRELU}", elementwise.rrelu),
    "selu": ("self", standard("Selu")),
    "sigmoid": ("self", standard("Sigmoid")),
    "silu": ("self", scripts.silu),
    "softmax": ("tensor self, int dim, int dtype=None", elementwise.along_axis("Softmax")),
    "softplus": ("self, like beta=1, like threshold=20", scripts.softplus),
    "softshrink": ("self, like lambd=0.5", scripts.softshrink),
    "softsign": ("self", standard("Softsign")),
    "tanh": ("self", standard("Tanh")),
    "threshold": ("number self, like threshold, like value", scripts.threshold),
    # Indexing
    "cumsum": ("tensor self, index dim, int dtype=None", indexing.cumsum),
    "embedding": (
        "tensor weight, index indices, unused padding_idx, unused scale_grad_by_freq, unused sparse",
        standard("Gather"),
    ),
    "embedding_bag": (f"{_BAG}, int padding_idx=None", indexing.embedding_bag),
    "_embedding_bag": (f"{_BAG}, int padding_idx=-1", indexing.inner_embedding_bag),
    "grid_sampler": GRID_SAMPLER,
    "size": ("tensor self, int dim", indexing.size),
    "tril": ("tensor self, index diagonal=0", converted("Trilu", upper=0)),
    "triu": ("tensor self, index diagonal=0", converted("Trilu", upper=1)),
    # Arithmetic
    "abs": ("number self", standard("Abs")),
    "add": (_ALPHA, scripts.add),
    "atan2": ("self, other", scripts.atan2),
    "clamp": ("number self, number min=None, number max=None", elementwise.clamp),
    "div": ("self, other, str rounding_mode=None", elementwise.div),
    "dropout": ("tensor input, unused p, bool train", elementwise.dropout),
    "erf": ("self", standard("Erf")),
    "erfc": ("self", elementwise.erfc),
    "exp": ("self", standard("Exp")),
    "expm1": ("self", scripts.expm1),
    "isfinite": ("self", is_finite),
    "linear": ("number input, like weight, like bias=None", elementwise.linear),
    "log": ("self", standard("Log")),
    "log1p": ("self", log1p),
    "matmul": ("number self, number other", standard("MatMul")),
    "mul": ("number self, number other", standard("Mul")),
    "neg": ("number self", standard("Neg")),
    "rsqrt": ("self", scripts.rsqrt),
    "rsub": (_ALPHA, scripts.rsub),
    "sqrt": ("self", standard("Sqrt")),
    "square": ("number self", scripts.square),
    "sub": (_ALPHA, scripts.sub),
}

TENSORFLOW: Table = {
    "AddV2": ("number x, number y", standard("Add")),
    "Atan2": ("y, x", scripts.atan2),
    "DivNoNan": ("x, y", scripts.divide_or_zero),
    "Erfc": ("x", elementwise.erfc),
    "Expm1": ("x", scripts.expm1),
    "IsFinite": ("x", is_finite),
    "IsNan": ("x", standard("IsNaN")),
    "Log1p": ("x", log1p),
    "Maximum": ("number x, number y", standard("Max")),
    "Minimum": ("number x, number y", standard("Min")),
    "RealDiv": ("x, y", standard("Div")),
    "Relu6": ("number features", scripts.relu6),
    "Rint": ("x", standard("Round")),
    "Rsqrt": ("x", scripts.rsqrt),
    "Square": ("number x", scripts.square),
    "SquaredDifference": ("number x, number y", scripts.squared_difference),
    "StopGradient": ("tensor input", standard("Identity")),
}

RETIRED: Table = {
    "Affine": ("X, like alpha=1, like beta=0", scripts.affine),
    "ConstantFill": (f"{_FILL}, float value=0, int dtype=1", indexing.constant_fill),
    "Crop": ("tensor input, list border, list scale=None", indexing.crop),
    "DynamicSlice": ("tensor data, index starts, index ends, index axes=None", converted("Slice")),
    "GivenTensorFill": (f"{_FILL}, list values", indexing.given_tensor_fill),
    "ImageScaler": ("input, like scale=1, list bias=[]", elementwise.image_scaler),
    "ParametricSoftplus": ("X, like alpha, like beta", scripts.parametric_softplus),
    "Scale": ("input, like scale=1", standard("Mul")),
    "ScaledTanh": ("input, like alpha, like beta", scripts.scaled_tanh),
}
