"""Resizing, padding, pooling, patches and detection heads."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import case
from ..parts import (
    ALL_MODES,
    IMAGE,
    OBLONG,
    SEQ,
    SQUARE,
    UNEVEN,
    conv,
    layer,
    linear,
    sizes,
)


@case(IMAGE, OBLONG, ALL_MODES, conv=conv(stride=2))
def interpolate_to_input(m, x):
    return F.interpolate(m.conv(x), size=x.shape[2:], mode="bilinear")


@case(IMAGE, UNEVEN, conv=conv(stride=2))
def interpolate_to_input_odd(m, x):
    return F.interpolate(m.conv(x), size=[int(v) for v in x.shape[2:]], mode="bilinear", align_corners=True)


@case(IMAGE, SQUARE, conv=conv())
def interpolate_to_fixed(m, x):
    return m.conv(F.interpolate(x, size=(16, 16), mode="bilinear"))


@case(IMAGE, UNEVEN, conv=conv(kernel=8, stride=8, padding=0), up=layer(nn.ConvTranspose2d, 6, 3, 8, 8))
def pad_multiple_crop(m, x):
    h, w = map(int, x.shape[2:])
    return m.up(m.conv(F.pad(x, (0, -w % 8, 0, -h % 8))))[..., :h, :w]


@case(
    IMAGE,
    sizes("batch height width", (1, 32, 32), (2, 17, 27), (1, 33, 21), (1, 40, 48)),
    invisible=dict.fromkeys(("dyn", "static"), "people also write this padding as a constant"),
    conv=conv(stride=2, padding=0),
)
def tf_same_padding(m, x):
    ph, pw = (max((math.ceil(int(n) / 2) - 1) * 2 + 3 - int(n), 0) for n in x.shape[2:])
    return m.conv(F.pad(x, (pw // 2, pw - pw // 2, ph // 2, ph - ph // 2)))


@case(IMAGE, OBLONG, "dynamo", linear=linear(12, 12))
def unfold_fold(m, x):
    return F.fold(m.linear(F.unfold(x, 2, stride=2).transpose(1, 2)).transpose(1, 2), x.shape[2:], 2, stride=2)


@case(IMAGE, SQUARE, ALL_MODES, linear=linear(48, 6))
def rearrange_patches(m, x):
    b, c, h, w = map(int, x.shape)
    t = x.reshape(b, c, h // 4, 4, w // 4, 4).permute(0, 2, 4, 3, 5, 1).reshape(b, -1, 48)
    return m.linear(t).transpose(1, 2).reshape(b, 6, h // 4, w // 4)


@case(IMAGE, SQUARE, conv=conv(outputs=8))
def channel_shuffle(m, x):
    x = m.conv(x)
    b, c, h, w = x.shape
    return x.view(b, 2, 4, h, w).transpose(1, 2).reshape(b, c, h, w)


@case(IMAGE, SQUARE, conv=conv(kernel=4, stride=4, padding=0), conv2=conv(6, 6, stride=2))
def yolo8_anchors(m, x):
    a = m.conv(x)
    fs = [a, m.conv2(a)]
    pts, st = ([], [])
    for f, k in zip(fs, (4, 8), strict=True):
        h, w = map(int, f.shape[2:])
        gy, gx = torch.meshgrid(torch.arange(h) + 0.5, torch.arange(w) + 0.5, indexing="ij")
        pts.append(torch.stack((gx, gy), -1).view(-1, 2))
        st.append(torch.full((h * w, 1), float(k)))
    y = torch.cat([f.view(f.shape[0], 6, -1) for f in fs], 2)
    return (torch.cat(pts).t() + y[:, :2]) * torch.cat(st).t()


@case(
    IMAGE,
    OBLONG,
    invisible={"dyn": "no size in the file relates to the four numbers"},
    conv=conv(outputs=4, kernel=8, stride=8, padding=0),
)
def boxes_to_pixels(m, x):
    h, w = map(int, x.shape[2:])
    return m.conv(x).flatten(2).transpose(1, 2).sigmoid() * torch.tensor([w, h, w, h])


@case(IMAGE, OBLONG, ALL_MODES, conv=conv(outputs=4, stride=2))
def heatmap_argmax(m, x):
    y = m.conv(x)
    w = y.shape[3]
    i = y.flatten(2).argmax(2)
    return torch.stack([i % w, i // w], -1)


@case(
    IMAGE,
    sizes("batch height width", (1, 32, 32), (2, 17, 27), (1, 33, 21), (1, 40, 48)),
    conv=conv(),
    conv2=conv(6, 6),
)
def unet_pad_skip(m, x):
    a = m.conv(x)
    u = F.interpolate(m.conv2(F.max_pool2d(a, 2)), scale_factor=2.0)
    dy, dx = (a.size(2) - u.size(2), a.size(3) - u.size(3))
    return torch.cat([a, F.pad(u, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])], 1)


@case(IMAGE, OBLONG, conv=conv())
def center_crop(m, x):
    h, w = x.shape[2:]
    t, left = ((h - 12) // 2, (w - 12) // 2)
    return m.conv(x[:, :, t : t + 12, left : left + 12])


@case(IMAGE, SQUARE, ALL_MODES, conv=conv(), linear=linear(6, 6))
def squeeze_excite(m, x):
    x = m.conv(x)
    b, c = x.shape[:2]
    return x * m.linear(F.adaptive_avg_pool2d(x, 1).view(b, c)).sigmoid().view(b, c, 1, 1).expand_as(x)


@case(IMAGE, SQUARE, "static", conv=conv())
def adaptive_pool_2x2(m, x):
    return F.adaptive_avg_pool2d(m.conv(x), 2)


@case(IMAGE, SQUARE, "static", conv=conv(), linear=linear(24, 3))
def adaptive_pool_dense(m, x):
    return m.linear(F.adaptive_avg_pool2d(m.conv(x), 2).flatten(1))


@case(IMAGE, OBLONG, conv=conv())
def gem_pool(m, x):
    x = m.conv(x).clamp(min=1e-06).pow(3)
    return F.avg_pool2d(x, (int(x.size(-2)), int(x.size(-1)))).pow(1 / 3).flatten(1)


@case(IMAGE, OBLONG, ALL_MODES, conv=conv(outputs=2))
def flow_warp(m, x):
    h, w = x.shape[2:]
    f = m.conv(x)
    gy, gx = torch.meshgrid(torch.arange(h), torch.arange(w), indexing="ij")
    return F.grid_sample(
        x, torch.stack([2 * (gx + f[:, 0]) / (w - 1) - 1, 2 * (gy + f[:, 1]) / (h - 1) - 1], -1), align_corners=True
    )


class NMS(torch.autograd.Function):
    """What torchvision's does, without needing it."""

    @staticmethod
    def forward(ctx, boxes, scores):
        chosen = []
        for row in range(len(boxes)):
            kept = []
            for index in scores[row, 0].argsort(descending=True).tolist():
                if len(kept) < 4 and all(overlap(boxes[row, index], boxes[row, other]) <= 0.5 for other in kept):
                    kept.append(index)
            chosen += [[row, 0, index] for index in kept]
        return torch.tensor(chosen)

    @staticmethod
    def symbolic(graph, boxes, scores):
        settings = (graph.op("Constant", value_t=torch.tensor([value])) for value in (4, 0.5))
        return graph.op("NonMaxSuppression", boxes, scores, *settings)


def overlap(a, b):
    shared = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp(min=0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


@case(IMAGE, OBLONG, conv=conv(outputs=5, kernel=8, stride=8, padding=0))
def nms_head(m, x):
    y = m.conv(x).flatten(2).transpose(1, 2)
    b = torch.cat([y[..., :2], y[..., :2] + y[..., 2:4].exp()], -1)
    k = NMS.apply(b, y[..., 4].sigmoid()[:, None])
    return torch.cat([k[:, :1].float(), b[k[:, 0], k[:, 2]]], 1)


@case(IMAGE, SQUARE, conv=conv())
def resize_to_traced_size(m, x):
    return m.conv(F.interpolate(x, size=(32, 32), mode="bilinear"))


@case(IMAGE, OBLONG, conv=conv(stride=2), conv2=conv(6, 6, 1))
def aspp_image_pool(m, x):
    y = m.conv(x)
    return torch.cat([y, F.interpolate(m.conv2(F.adaptive_avg_pool2d(y, 1)), size=y.shape[2:], mode="bilinear")], 1)


@case(IMAGE, OBLONG, conv=conv())
def simam(m, x):
    x = m.conv(x)
    n = x.shape[2] * x.shape[3] - 1
    d = (x - x.mean((2, 3), True)) ** 2
    return x * (d / (4 * (d.sum((2, 3), True) / n + 0.0001)) + 0.5).sigmoid()


@case(IMAGE, OBLONG, conv=conv(12))
def focus_slices(m, x):
    return m.conv(torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1))


@case(IMAGE, SQUARE, ALL_MODES, linear=linear(3, 3))
def window_attention(m, x):
    b, c, h, w = x.shape
    t = x.view(b, c, h // 4, 4, w // 4, 4).permute(0, 2, 4, 3, 5, 1).reshape(-1, 16, c)
    t = (m.linear(t) @ t.transpose(1, 2)).softmax(-1) @ t
    return t.view(b, h // 4, w // 4, 4, 4, c).permute(0, 5, 1, 3, 2, 4).reshape(b, c, h, w)


@case(IMAGE, SQUARE, conv=conv(outputs=6, kernel=4, stride=4, padding=0), linear=linear(6, 6))
def tokens_to_square(m, x):
    y = m.conv(x)
    b, c, h, w = y.shape
    return F.avg_pool2d(m.linear(y.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(b, c, h, w), 3, 1, 1)


@case({"x": ("float", "batch", 3, 16, 16)}, SEQ, conv=conv(), linear=linear(6 * 64, 4))
def lenet_view_batch_one(m, x):
    return m.linear(F.max_pool2d(m.conv(x), 2).view(1 if torch.jit.is_tracing() else -1, 384))
