"""Dense prediction, style, keypoints and boxes."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import case
from ..parts import (
    ALL_MODES,
    IMAGE,
    conv,
    image,
    layer,
)


@case(IMAGE, image(1, 16, 16), ALL_MODES, conv=conv(3, 8))
def gram_matrix(m, x):
    y = m.conv(x)
    c, h, w = map(int, y.shape[1:])
    return y.flatten(2) @ y.flatten(2).transpose(1, 2) / (c * h * w)


@case(IMAGE, image(2, 17, 23), conv=conv())
def total_variation(m, x):
    y = m.conv(x)
    return (y[..., 1:] - y[..., :-1]).abs().sum((1, 2, 3)) * 0.1 / int(y[0].numel())


@case(IMAGE, image(1, 20, 28), ALL_MODES, conv=conv(3, 2))
def soft_argmax(m, x):
    h, w = map(int, x.shape[2:])
    p = m.conv(x).flatten(2).softmax(2).view(x.shape[0], 2, x.shape[2], x.shape[3])
    return (p.sum(2) * torch.arange(x.shape[3])).sum(2) / w - 0.5, (p.sum(3) * torch.arange(x.shape[2])).sum(2) / h


@case(IMAGE, image(1, 32, 32, 4), ALL_MODES, conv=conv(3, 4, 4, 4, 0))
def clip_boxes(m, x):
    boxes = m.conv(x).flatten(2) * 100
    return boxes[:, 0::2].clamp(0, int(x.shape[3])), boxes[:, 1::2].clamp(0, int(x.shape[2]))


@case(
    IMAGE,
    image(1, 24, 40, 4),
    invisible={"dyn": "a divisor of 1.6 meets nothing that follows the size"},
    conv=conv(3, 4, 4, 4, 0),
)
def undo_letterbox(m, x):
    gain = min(64 / int(x.shape[2]), 64 / int(x.shape[3]))
    return m.conv(x).flatten(2) / gain


@case(IMAGE, image(1, 21, 33), conv=conv(3, 2))
def distance_over_diagonal(m, x):
    return m.conv(x).norm(dim=1) / math.hypot(*map(int, x.shape[2:]))


@case(IMAGE, image(1, 20, 30), conv=conv(3, 2))
def flip_keypoints(m, x):
    return int(x.shape[3]) - 1 - m.conv(x).mean((2, 3)) * 10


@case(IMAGE, image(2, 16, 24), conv=conv(3, 1))
def mask_area_filter(m, x):
    area = (m.conv(x) > 0).sum((2, 3))
    return (area - 0.25 * int(x.shape[2]) * int(x.shape[3])).relu()


@case(IMAGE, image(1, 24, 24), conv=conv())
def resize_short_side(m, x):
    h, w = map(int, x.shape[2:])
    scale = 12 / min(h, w)
    return m.conv(F.interpolate(x, size=(round(h * scale), round(w * scale)), mode="bilinear"))


@case(IMAGE, image(1, 24, 8, 2), ALL_MODES, conv=conv())
def part_stripes(m, x):
    y, half = m.conv(x), int(x.shape[2]) // 2
    return torch.cat([y[:, :, :half].mean((2, 3)), y[:, :, half:].mean((2, 3))], 1)


@case(IMAGE, image(1, 16, 20), conv=conv())
def strip_pooling(m, x):
    y = m.conv(x)
    return y * (F.avg_pool2d(y, (int(y.shape[2]), 1)) + F.avg_pool2d(y, (1, int(y.shape[3])))).sigmoid()


@case(IMAGE, image(2, 12, 16), conv=conv(), mix=conv(6, 6, 1))
def coordinate_attention(m, x):
    y = m.conv(x)
    joined = m.mix(torch.cat([y.mean(3, True), y.mean(2, True).transpose(2, 3)], 2))
    rows, columns = joined.split([int(y.shape[2]), int(y.shape[3])], 2)
    return y * rows.sigmoid() * columns.transpose(2, 3).sigmoid()


@case(IMAGE, image(1, 16, 16, 2), ALL_MODES, conv=conv(3, 16), shuffle=layer(nn.PixelShuffle, 2))
def super_resolution(m, x):
    return (m.shuffle(F.hardswish(m.conv(x / 255))) * 255 + 16).clamp(16, 235)


@case(IMAGE, image(1, 32, 32, 8), conv=conv(3, 8, 8, 8, 0))
def decode_with_stride(m, x):
    y = m.conv(x)
    columns = torch.arange(y.shape[3])
    return (y[:, 0].sigmoid() * 2 - 0.5 + columns) * 8, y[:, 2].exp() * 32


@case(IMAGE, image(4, 16, 16, 4), conv=conv(3, 16), norm=layer(nn.GroupNorm, 4, 16))
def group_norm_residual(m, x):
    y = m.conv(F.pad(x, (3, 3, 3, 3), mode="reflect"))
    return (m.norm(y) + y)[..., 3:-3, 3:-3] / math.sqrt(2)


@case(IMAGE, image(1, 15, 19), conv=conv(3, 2))
def peaks_top_k(m, x):
    y = m.conv(x)
    scores, index = (y * (F.max_pool2d(y, 3, 1, 1) == y)).flatten(2).topk(3)
    return scores, (index / int(y.shape[3])).floor(), (index % int(y.shape[3])).float()


@case(IMAGE, image(2, 14, 14), conv=conv())
def test_time_flip(m, x):
    y = m.conv(torch.cat([x, x.flip(3)]))
    return (y[: len(x)] + y[len(x) :].flip(3)) / 2


@case(IMAGE, image(1, 18, 26), conv=conv())
def centre_pixel(m, x):
    y = m.conv(x)
    return y - y[:, :, int(y.shape[2]) // 2, int(y.shape[3]) // 2, None, None]
