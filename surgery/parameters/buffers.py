"""Why a stored tensor is no parameter: by its role first, then by the exporter's record, its name and its numbers."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

from . import contents, roles
from .exports import PARAMETER
from .weights import Weight

UNUSED = "not used"
SCALAR = "a scalar"
CONSTANT = "a constant"
BUFFER = "a buffer"
SINUSOIDAL = "a sinusoidal table"
NORMALIZATION = "normalization constants"
QUANTIZED = "quantized"

# The last word of the names that buffers commonly have.
_BUFFER_NAMES = {
    roles.STATISTICS: r"(running|moving)_(mean|var|variance)",
    NORMALIZATION: r"((pixel|image|img|input|data|rgb|norm)_)?(mean|std|stddev|variance)",
    roles.QUANTIZATION: r".*zero_point|(weight|input|output)_scale",
    BUFFER: r".*inv_freq|(cos|sin)_cached|freqs_(cis|cos|sin)|(.*_)?mask|masked_bias|final_logits_bias|eps|epsilon"
    r"|(.*_)?window|mel_(filters|basis)|fb|(forward|inverse)_basis|anchors?(_grid)?|relative_coords_table",
}
_CONSTANT_NAMES = re.compile(r"(.*/)?Constant(OfShape)?(_\d+)?_output_0|(new_)?(ones|zeros|full)(_like)?(_\d+)?")
_NEUTRAL = {"Mul": 1, "Add": 0}
_CONVERTERS_NAMES = re.compile(r"[/:]|helper\.|tmp_\d")  # TensorFlow's and Paddle's
_LAYER_NAMES = re.compile(r".*(weight|bias|gamma|beta|kernel)")


def reason_of(weight: Weight) -> str:
    """Empty for a parameter. Training never makes a parameter look like anything else, so the verdict lasts."""
    if reason := _by_role(weight):
        return reason
    if weight.kind == PARAMETER:
        return SINUSOIDAL if _is_sinusoidal(weight) else ""  # Whisper's is a parameter that asks for no gradient
    if weight.kind:
        return BUFFER
    if weight.origins == [] or _is_written_in_code(weight):
        return SCALAR if weight.tensor.size == 1 else CONSTANT
    return _by_name(weight) or next((reason for reason, test in _TESTS if test(weight)), "")


def _by_role(weight: Weight) -> str:
    if not weight.reads or not weight.tensor.size:
        return CONSTANT if weight.value.is_graph_output() else UNUSED
    if weight.tensor.dtype.bitwidth < 16:
        return QUANTIZED
    reasons = [roles.fixed_role(read) for read in weight.reads]
    if all(reasons):
        return reasons[0]
    if weight.uniform and all(map(roles.is_filler, weight.reads)):
        return CONSTANT
    return roles.SETTING if not _is_chosen(weight) and all(map(roles.is_setting, weight.reads)) else ""


def _by_name(weight: Weight) -> str:
    names = [weight.name] if weight.named else weight.origins or [weight.name]
    return _by_words(*(name.removesuffix(":0").replace("/", ".").rpartition(".")[2] for name in names))


@functools.lru_cache(maxsize=1024)
def _by_words(*words: str) -> str:
    return next((why for why, form in _BUFFER_NAMES.items() if all(re.fullmatch(form, word) for word in words)), "")


def _is_written_in_code(weight: Weight) -> bool:
    """PyTorch stores every parameter, and all that it computes from one, as an initializer."""
    node = weight.value.producer()
    if weight.export.torch and not weight.named and node is not None and node.op_type == "Constant":
        return not (weight.name.startswith("onnx::") and _in_layer(weight) and not weight.uniform)
    return bool(weight.export.torch and _CONSTANT_NAMES.fullmatch(weight.name))


def _is_chosen(weight: Weight) -> bool:
    """The user named it. Converters from other frameworks name their own constants just as plausibly."""
    if weight.origins:
        return True
    return weight.named and bool(weight.export.torch or _LAYER_NAMES.fullmatch(weight.name) or _is_dotted(weight.name))


def _is_dotted(name: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*\.[A-Za-z]\w*", name))


def _is_folded(weight: Weight) -> bool:
    """TorchScript computed it from a tensor of the user's."""
    return weight.export.keeps_constants and weight.name.startswith("onnx::")


def _in_layer(weight: Weight) -> bool:
    return any(map(roles.slot_of, weight.reads))


def _is_scalar(weight: Weight) -> bool:
    if weight.tensor.size > 1 or _is_chosen(weight):
        return False
    return not (_is_folded(weight) or (weight.shape and _in_layer(weight)))


def _is_filler(weight: Weight) -> bool:
    """The ones and zeros of a norm that has no parameters, the value in a masked place, or an averaging kernel."""
    if _is_chosen(weight) or weight.tensor.size == 1 or not weight.uniform:
        return False
    consumers = {read.node.op_type for read in weight.reads}
    if consumers <= roles.NORMS:
        return not weight.named
    if consumers <= roles.PRODUCTS:
        return not weight.named and bool(weight.head[0])
    if consumers == {"Add"} and _in_layer(weight):
        return not weight.named and len(weight.shape) == 2  # BART's `final_logits_bias`; a Linear's is a vector
    return not _in_layer(weight) and not (_is_folded(weight) or weight.named or _is_channelwise(weight))


def _is_channelwise(weight: Weight) -> bool:
    """A fresh scale or shift that was reshaped to broadcast over an image."""
    is_vector = len(weight.shape) > 2 and max(weight.shape) == weight.tensor.size
    return is_vector and all(weight.head[0] == _NEUTRAL.get(read.node.op_type) for read in weight.reads)


def _is_mask(weight: Weight) -> bool:
    # A layer may start as the identity, and an LSTM's bias as ones among zeros.
    layers = (roles.slot_of(read) and (weight.named or read.node.op_type in roles.RECURRENT) for read in weight.reads)
    return not any(layers) and contents.is_mask(weight.tensor) and not any(map(roles.bias_beside, weight.reads))


def _is_frequencies(weight: Weight) -> bool:
    is_vector = max(weight.shape, default=1) == weight.tensor.size
    if not is_vector or _LAYER_NAMES.fullmatch(weight.name) or (weight.named and weight.tensor.size < 4):
        return False
    return contents.is_frequencies(weight.head)


def _is_sinusoidal(weight: Weight) -> bool:
    return contents.is_sinusoidal(weight.tensor)


def _is_counted(weight: Weight) -> bool:
    if weight.origins or (weight.named and not _CONVERTERS_NAMES.search(weight.name)) or _in_layer(weight):
        return False
    return weight.head.min() < weight.head.max() and contents.is_counted(weight.head)


def _normalizes_input(weight: Weight) -> bool:
    return not _LAYER_NAMES.fullmatch(weight.name) and all(map(roles.normalizes_input, weight.reads))


_TESTS: list[tuple[str, Callable[[Weight], bool]]] = [
    (SCALAR, _is_scalar),
    (CONSTANT, _is_filler),
    ("a mask", _is_mask),
    ("fixed frequencies", _is_frequencies),
    (SINUSOIDAL, _is_sinusoidal),
    (CONSTANT, _is_counted),
    (NORMALIZATION, _normalizes_input),
]
