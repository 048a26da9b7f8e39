"""Blocks of published architectures, in small."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import case
from ..parts import (
    ALL_MODES,
    FEATURES,
    IMAGE,
    MASKED,
    D,
    conv,
    image,
    layer,
    linear,
    parameter,
    seq,
)

POINTS = {"x": ("float", "batch", "seq", 3)}


@case(FEATURES, seq(1, 16), linear=linear())
def linear_attention(m, x):
    q, n = F.elu(m.linear(x)) + 1, int(x.shape[1])
    context = torch.einsum("bnd,bne->bde", q, x / n)
    return torch.einsum("bnd,bde->bne", q, context) * n


@case(IMAGE, image(1, 8, 8), ALL_MODES, conv=conv())
def non_local_dot_product(m, x):
    y = m.conv(x).flatten(2)
    affinity = y.transpose(1, 2) @ y
    return (affinity / int(affinity.size(-1))) @ y.transpose(1, 2)


@case(IMAGE, image(2, 8, 12), conv=conv())
def covariance_pooling(m, x):
    y = m.conv(x).flatten(2)
    y = y - y.mean(2, True)
    return torch.baddbmm(torch.eye(6), y, y.transpose(1, 2), beta=1e-3, alpha=1 / int(y.shape[2]))


@case(FEATURES, seq(1, 20), linear=linear())
def informer_top_queries(m, x):
    count = 2 * math.ceil(math.log(x.shape[1]))
    return m.linear(x).amax(2).topk(count, 1).values


@case(FEATURES, seq(1, 8, 4), ALL_MODES, linear=linear())
def landmark_means(m, x):
    per_landmark = int(x.shape[1]) // 4
    return m.linear(x).reshape(x.shape[0], 4, -1, D).sum(2) / per_landmark


@case(FEATURES, seq(2, 8), linear=linear())
def relative_shift(m, x):
    scores = F.pad(m.linear(x) @ x.transpose(1, 2), (1, 0))
    return scores.view(x.shape[0], -1, int(x.shape[1]))[:, 1:]


@case(FEATURES, seq(1, 8), slopes=lambda: 0.5 ** torch.arange(1.0, 3)[:, None, None])
def alibi_from_the_end(m, x):
    return (x @ x.transpose(1, 2))[:, None] + m.slopes * torch.arange(
        1 - int(x.shape[1]), x.shape[1] - int(x.shape[1]) + 1
    )


@case(FEATURES, seq(1, 12), table=parameter(1, D, 8))
def stretched_positions(m, x):
    return x + F.interpolate(m.table, scale_factor=int(x.shape[1]) / 8, mode="linear").transpose(1, 2)


@case(FEATURES, seq(1, 24), invisible={"dyn": "people also write this half as a constant"}, linear=linear())
def rope_interpolation(m, x):
    angle = torch.outer(torch.arange(x.shape[1]).float() * (12 / int(x.shape[1])), 0.7 ** torch.arange(D))
    return m.linear(x) * angle.cos()


@case(FEATURES, seq(2, 8), ALL_MODES, gate=linear(D, 4))
def expert_load(m, x):
    chosen = F.one_hot(m.gate(x).argmax(-1), 4)
    capacity = int(1.25 * int(x.shape[1]) / 4)
    return (chosen * (chosen.cumsum(1) <= capacity)).float()


@case(FEATURES, seq(1, 10), linear=linear())
def masked_prefix(m, x):
    return m.linear(x) * (torch.arange(x.shape[1]) >= int(x.shape[1]) // 4)[:, None]


@case(FEATURES, seq(1, 9), linear=linear())
def zero_the_last(m, x):
    y = m.linear(x)
    y[:, int(x.shape[1]) - 1] = 0
    return y


@case(FEATURES, seq(1, 8), ALL_MODES, linear=linear())
def narrow_to_half(m, x):
    return m.linear(x).narrow(1, 0, int(x.shape[1]) // 2)


@case(FEATURES, seq(2, 8), linear=linear())
def diagonal_scores(m, x):
    return (m.linear(x) @ x.transpose(1, 2)).flatten(1)[:, :: int(x.shape[1]) + 1]


@case(
    FEATURES,
    seq(1, 12),
    invisible=dict.fromkeys(("dyn", "static"), "people also write a window as a constant"),
    linear=linear(),
)
def band_of_a_third(m, x):
    return (m.linear(x) @ x.transpose(1, 2)).tril(int(x.shape[1]) // 3)


@case(FEATURES, seq(1, 6), linear=linear(D, 1))
def one_hot_choice(m, x):
    return F.one_hot(m.linear(x).squeeze(-1).argmax(1), int(x.shape[1])).float()


@case(FEATURES, seq(1, 10), linear=linear())
def pad_with_zeros(m, x):
    return torch.cat([m.linear(x), x.new_zeros(x.shape[0], 32 - int(x.shape[1]), D)], 1)


@case(FEATURES, seq(1, 10), linear=linear())
def loop_to_length(m, x):
    return m.linear(x).repeat(1, math.ceil(32 / int(x.shape[1])), 1)[:, :32]


@case(POINTS, seq(2, 16), ALL_MODES, linear=linear(3, 8))
def flat_neighbour_lookup(m, x):
    index = (x @ x.transpose(1, 2)).argmax(2) + torch.arange(x.shape[0])[:, None] * int(x.shape[1])
    return m.linear(x).flatten(0, 1)[index]


@case(POINTS, seq(1, 8), linear=linear(3, 8))
def sinkhorn_step(m, x):
    scores = m.linear(x) @ m.linear(x.flip(1)).transpose(1, 2)
    return scores - scores.logsumexp(2, True) - math.log(2 * int(x.shape[1]))


@case(IMAGE, image(1, 16, 16), conv=conv(3, 2))
def instance_norm_by_hand(m, x):
    y = m.conv(x)
    return (y - y.mean((2, 3), True)) / y.std((2, 3), keepdim=True).clamp(min=1 / math.sqrt(y[0].numel()))


@case(IMAGE, image(1, 16, 24), conv=conv(3, 2))
def centre_offsets(m, x):
    h, w = map(int, x.shape[2:])
    y = m.conv(x)
    return y[:, 0] + w / 2, y[:, 1] + h / 2


@case(IMAGE, image(1, 12, 12), ALL_MODES, conv=conv(3, 2))
def coordinate_channels(m, x):
    columns = torch.arange(x.shape[3]).float() / (int(x.shape[3]) - 1) * 2 - 1
    return m.conv(x) + columns


@case(IMAGE, image(1, 16, 16, 4), conv=conv(3, 4, 3, 2), side=conv(4, 4, 3, 2))
def feature_pyramid(m, x):
    fine = m.conv(x)
    return fine + F.interpolate(m.side(fine), size=fine.shape[2:]) / math.sqrt(2)


@case(IMAGE, image(2, 16, 16), conv=conv(3, 8))
def spatial_pyramid(m, x):
    y = F.silu(m.conv(x))
    return torch.cat([y, *(F.max_pool2d(y, size, 1, size // 2) for size in (5, 9))], 1)


@case(IMAGE, image(1, 16, 16), ALL_MODES, conv=conv(3, 16))
def distribution_focal_box(m, x):
    bins = m.conv(x).flatten(2).softmax(1)
    return (bins * torch.arange(16.0)[:, None]).sum(1) * 16


@case(IMAGE, image(1, 16, 20), conv=conv(3, 1))
def depth_from_disparity(m, x):
    return 1 / (0.01 + 9.99 * m.conv(x).sigmoid())


@case(IMAGE, image(1, 16, 16), ALL_MODES, conv=conv(3, 3))
def poolformer_mixer(m, x):
    y = m.conv(x)
    return F.leaky_relu(F.avg_pool2d(y, 3, 1, 1, count_include_pad=False) - y, 0.0625)


@case(MASKED, seq(2, 16), ALL_MODES, linear=linear())
def masked_mean(m, x, mask):
    return (m.linear(x) * mask[..., None]).sum(1) / mask.sum(1, True).float().clamp(min=1e-9) * 20


@case(FEATURES, seq(1, 16), linear=linear(D, 2 * D), conv=layer(nn.Conv1d, D, D, 15, padding=7, groups=D))
def conformer_convolution(m, x):
    return 0.5 * m.conv(F.glu(m.linear(x * math.sqrt(D))).transpose(1, 2))[..., ::2]
