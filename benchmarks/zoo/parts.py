"""The inputs, sizes and layers that the modules share. A layer is a function, since each case makes its own."""

import torch
from torch import nn

from .declaration import VOCABULARY

D = 16
FEATURES = {"x": ("float", "batch", "seq", D)}
MASKED = FEATURES | {"mask": ("mask", "batch", "seq")}
WITH_LENGTHS = FEATURES | {"lengths": ("lengths", "batch")}
IDS = {"ids": ("ids", "batch", "seq")}
IMAGE = {"x": ("float", "batch", 3, "height", "width")}
WAVE = {"x": ("float", "batch", "samples")}
ALL_MODES = "dyn static dynamo"


def sizes(names, *rows):
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def seq(batch, length, step=1):
    """From the traced sizes. The other lengths differ from that one by multiples of the step."""
    shorter = length - step * max(length // (3 * step), 1)
    return sizes("batch seq", (batch, length), (3, shorter), (batch + 1, length + 3 * step), (1, 2 * length + step))


def image(batch, height, width, step=1):
    others = (3, height - step, width + 3 * step), (batch + 1, height + 5 * step, width - step)
    return sizes("batch height width", (batch, height, width), *others, (1, 2 * height + step, 2 * width + 2 * step))


def wave(batch, length, step=1):
    return [{"batch": each["batch"], "samples": each["seq"]} for each in seq(batch, length, step)]


# Batch 1 is what most people trace with.
SEQ = sizes("batch seq", (1, 10), (3, 7), (2, 13), (1, 21))
BATCHED = sizes("batch seq", (2, 10), (3, 7), (4, 13), (1, 21))
IN_FOURS = sizes("batch seq", (1, 12), (3, 8), (2, 20), (1, 28))
OBLONG = sizes("batch height width", (1, 24, 40), (2, 16, 24), (3, 32, 16), (1, 48, 56))
SQUARE = sizes("batch height width", (1, 32, 32), (2, 16, 24), (3, 40, 16), (1, 48, 48))
UNEVEN = sizes("batch height width", (1, 22, 30), (2, 17, 27), (1, 33, 21), (1, 40, 48))
SOUND = sizes("batch samples", (1, 400), (2, 333), (3, 512), (1, 777))


def layer(kind, *arguments, **keywords):
    return lambda: kind(*arguments, **keywords)


def linear(inputs=D, outputs=D):
    return layer(nn.Linear, inputs, outputs)


def conv(inputs=3, outputs=6, kernel=3, stride=1, padding=None):
    return layer(nn.Conv2d, inputs, outputs, kernel, stride, kernel // 2 if padding is None else padding)


def parameter(*shape):
    return lambda: nn.Parameter(torch.randn(*shape))


def embedding(rows=VOCABULARY):
    return layer(nn.Embedding, rows, D)


def encoder():
    block = nn.TransformerEncoderLayer(D, 2, 24, 0.0, batch_first=True)
    return nn.TransformerEncoder(block, 1, enable_nested_tensor=False)
