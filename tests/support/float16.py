"""Float16 graphs in ONNX text, and their results in true float16 and in float32."""

import re

import numpy as np
from harness import parse
from onnx.reference import ReferenceEvaluator


def half(text, opset=17):
    """ONNX text spells a float16 by its bits. Here `half name = {1.5}` spells it by its value."""

    def bits(match):
        values = np.float16([float(each) for each in match[2].split(",")]).view(np.uint16)
        return f"float16{match[1]}{{{','.join(map(str, values))}}}"

    return parse(
        re.sub(r"\bhalf\b", "float16", re.sub(r"\bhalf((?:\[[\d,]*\])? (?:\w+ = )?)\{(.*?)\}", bits, text)), opset
    )


def in_half(model, feed):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feed)[0]


def in_float32(text, feed, opset=17):
    wide = {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in feed.items()}
    return in_half(parse(re.sub(r"\bhalf\b", "float", text).replace("to = 10", "to = 1"), opset), wide)
