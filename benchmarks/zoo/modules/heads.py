"""What follows a backbone: scores, losses, masks and post-processing."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import case
from ..parts import (
    ALL_MODES,
    FEATURES,
    IDS,
    IMAGE,
    MASKED,
    WAVE,
    D,
    conv,
    embedding,
    image,
    layer,
    linear,
    seq,
    sizes,
    wave,
)

VOLUME = {"x": ("float", "batch", 2, "frames", "height", "width")}
CLIPS = sizes("batch frames height width", (1, 8, 6, 6), (2, 5, 7, 9), (3, 11, 4, 8), (1, 16, 9, 5))


@case(FEATURES, seq(2, 14), ALL_MODES, linear=linear())
def output_lengths(m, x):
    return m.linear(x), torch.full((x.shape[0],), int(x.shape[1]), dtype=torch.long)


@case(FEATURES, seq(1, 16), linear=linear())
def uniform_weights(m, x):
    weights = x.new_ones(x.shape[0], 1, x.shape[1]) / int(x.shape[1])
    return weights @ m.linear(x)


@case(FEATURES, seq(1, 8), linear=linear(D, 1))
def smoothed_attention(m, x):
    return ((0.8 * m.linear(x).softmax(1) + 0.2 / int(x.shape[1])) * x).sum(1)


@case(FEATURES, seq(1, 8), ALL_MODES, linear=linear(D, 1))
def above_uniform(m, x):
    return x * (m.linear(x).softmax(1) > 1 / int(x.shape[1]))


@case(FEATURES, seq(2, 4), linear=linear(D, 1))
def rescaled_softmax(m, x):
    return x * m.linear(x).softmax(1) * int(x.shape[1])


@case(FEATURES, seq(1, 16), linear=linear())
def mean_times_length(m, x):
    return m.linear(x).mean(1) * int(x.shape[1])


@case(FEATURES, seq(2, 8), ALL_MODES, linear=linear())
def log_mean_exp(m, x):
    return m.linear(x).logsumexp(1) - math.log(x.shape[1])


@case(FEATURES, seq(1, 5), linear=linear())
def geometric_mean(m, x):
    return m.linear(x).sigmoid().prod(1) ** (1 / int(x.shape[1]))


@case(FEATURES, seq(1, 5), linear=linear())
def bessel_correction(m, x):
    n = int(x.shape[1])
    return m.linear(x).var(1, unbiased=False) * (n / (n - 1))


@case(MASKED, seq(2, 6), linear=linear())
def is_unpadded(m, x, mask):
    return m.linear(x).mean(1) * (mask.sum(1, True) == int(x.shape[1]))


@case(MASKED, seq(2, 16), ALL_MODES, linear=linear())
def last_valid_by_flip(m, x, mask):
    last = int(x.shape[1]) - 1 - mask.flip(1).argmax(1)
    return m.linear(x).gather(1, last[:, None, None].expand(-1, 1, D))


@case(FEATURES, seq(1, 20), linear=linear(D, 1))
def rank_percentile(m, x):
    return m.linear(x).squeeze(-1).argsort(1).argsort(1) / (int(x.shape[1]) - 1)


@case(FEATURES, seq(1, 12), linear=linear())
def distance_prior(m, x):
    i = torch.arange(x.shape[1]).float()
    return (m.linear(x) @ x.transpose(1, 2) - ((i[:, None] - i) / int(x.shape[1])) ** 2).softmax(-1)


@case(FEATURES, seq(1, 8), bias=layer(nn.Embedding, 127, 1))
def relative_table_offset(m, x):
    i = torch.arange(x.shape[1])
    return (x @ x.transpose(1, 2) + m.bias(i[:, None] - i + int(x.shape[1]) - 1)[..., 0]).softmax(-1)


@case(FEATURES, seq(1, 9), linear=linear())
def cosine_reweighting(m, x):
    return m.linear(x) * (torch.arange(x.shape[1]).float() * math.pi / 2 / int(x.shape[1])).cos()[:, None]


@case(FEATURES, seq(2, 12), ALL_MODES, invisible={"dyn": "people also write this bound as a constant"}, linear=linear())
def drop_last_quarter(m, x):
    return m.linear(x)[:, : -(int(x.shape[1]) // 4)].mean(1)


@case(FEATURES, seq(1, 16), invisible={"dyn": "people also write this step as a constant"}, linear=linear())
def strided_summary(m, x):
    return m.linear(x)[:, :: int(x.shape[1]) // 4].amax(1)


@case(FEATURES, seq(1, 8), invisible={"dyn": "people also write this shift as a constant"}, linear=linear())
def roll_by_half(m, x):
    return m.linear(x) + x.roll(int(x.shape[1]) // 2, 1)


@case(FEATURES, seq(1, 6), invisible={"dyn": "people also write this count as a constant"}, linear=linear())
def repeat_summary(m, x):
    return m.linear(x.amax(1, True)).repeat(1, int(x.shape[1]), 1).cumsum(1)


@case(FEATURES, seq(4, 8), linear=linear())
def shifted_negatives(m, x):
    h = m.linear(x).mean(1)
    return (h @ h.t()).softmax(1) * len(h)


@case(FEATURES, seq(2, 8), linear=linear())
def batch_of_pairs(m, x):
    h = m.linear(x).amax(1)
    return h - h.sum(0, True) * (1 / len(h))


@case(VOLUME, CLIPS, conv=layer(nn.Conv3d, 2, 4, 3, padding=1))
def video_pool(m, x):
    y = m.conv(x)
    return F.avg_pool3d(y, (int(y.shape[2]), 1, 1), 1)


@case(IMAGE, image(1, 4, 4), conv=conv())
def small_global_pool(m, x):
    y = m.conv(x)
    return y * F.max_pool2d(y, [int(n) for n in y.shape[2:]]).sigmoid()


@case(IMAGE, image(1, 16, 24), ALL_MODES, conv=conv(3, 2))
def flow_to_unit(m, x):
    return m.conv(x) / torch.tensor([int(x.shape[3]), int(x.shape[2])]).view(1, 2, 1, 1)


@case(IMAGE, image(1, 16, 16), conv=conv(3, 2))
def keypoints_to_pixels(m, x):
    return (m.conv(x).mean((2, 3)).tanh() + 1) * int(x.shape[3]) / 2


@case(IMAGE, image(1, 13, 13), conv=conv(3, 4))
def yolo_grid_fraction(m, x):
    y = m.conv(x)
    return (y[:, 0].sigmoid() + torch.arange(y.shape[3])) / int(y.shape[3])


@case(IMAGE, image(1, 12, 20), conv=conv())
def pad_to_square(m, x):
    h, w = map(int, x.shape[2:])
    return m.conv(F.pad(x, (0, max(h - w, 0), 0, max(w - h, 0))))


@case(
    IMAGE,
    image(1, 16, 16),
    ALL_MODES,
    invisible=dict.fromkeys(ALL_MODES.split(), "people also write this margin as a constant"),
    conv=conv(),
)
def crop_border_share(m, x):
    h, w = (int(n) // 8 for n in x.shape[2:])
    return m.conv(x)[..., h:-h, w:-w]


@case(FEATURES, seq(1, 16), ALL_MODES, linear=linear(), scale=lambda: nn.Parameter(torch.tensor(2.6592601)))
def learned_temperature(m, x):
    h = m.linear(x)
    return F.normalize(h * (1.702 * h).sigmoid(), dim=-1) * m.scale.exp()


@case(FEATURES, seq(2, 8), linear=linear())
def soft_capped_logits(m, x):
    return (m.linear(F.gelu(x, approximate="tanh")) / 30).tanh() * 30


@case(WAVE, wave(1, 80), ALL_MODES, conv=layer(nn.Conv1d, 1, 4, 9, 4))
def decibels(m, x):
    level = 20 * m.conv(x[:, None] * 32768).abs().clamp(min=1e-5).log10()
    return (torch.maximum(level, level.amax((1, 2), True) - 80) + 4) / 4


@case(IMAGE, image(2, 16, 16), conv=conv(), mean=lambda: torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
def normalise_pixels(m, x):
    return F.relu6(m.conv((x / 127.5 - m.mean) / 0.226) + 3) / 6 * 0.18215


@case(MASKED, seq(2, 8), ALL_MODES, linear=linear())
def masked_attention_residual(m, x, mask):
    scores = m.linear(x) @ x.transpose(1, 2) * 0.25 + (1 - mask[:, None]) * -10000.0
    return x + 0.1 * (scores.softmax(-1) @ x)


@case(IDS, seq(4, 8), tokens=embedding(), positions=embedding(64))
def positions_skip_padding(m, ids):
    valid = (ids != 1).long()
    return m.tokens(ids.clamp(max=47)) + m.positions(valid.cumsum(1) * valid + 1)


@case(IMAGE, image(1, 16, 32, 4), ALL_MODES, conv=conv(3, 4, 3, 2))
def upsample_twice(m, x):
    return F.interpolate(F.avg_pool2d(m.conv(x), 2), scale_factor=4.0, mode="bilinear")[:, :3] + x
