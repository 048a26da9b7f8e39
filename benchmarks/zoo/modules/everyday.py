"""Heads, gates, crops and encodings as small projects write them."""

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
    WITH_LENGTHS,
    D,
    conv,
    embedding,
    image,
    layer,
    linear,
    parameter,
    seq,
    wave,
)


@case(FEATURES, seq(1, 18), rnn=layer(nn.GRU, D, 6, batch_first=True, bidirectional=True))
def both_directions_end(m, x):
    y = m.rnn(x)[0]
    return torch.cat([y[:, int(y.size(1)) - 1, :6], y[:, 0, 6:]], 1)


@case(FEATURES, seq(2, 14), invisible={"dyn": "people also write `[2:]`"}, linear=linear())
def burn_in(m, x):
    return m.linear(x)[:, int(x.size(1) * 0.2) :].mean(1)


@case(FEATURES, seq(2, 12, 3), linear=linear())
def three_segments(m, x):
    return m.linear(x).view(x.size(0), 3, int(x.size(1)) // 3, D).mean(2)


@case(FEATURES, seq(1, 11), linear=linear())
def context_for_each_step(m, x):
    return m.linear(x.mean(1)).unsqueeze(1).repeat(1, int(x.size(1)), 1).cumsum(1)


@case(FEATURES, seq(2, 9), linear=linear())
def off_diagonal_mean(m, x):
    length = int(x.size(1))
    scores = m.linear(x) @ x.transpose(1, 2)
    return (scores.sum((1, 2)) - (m.linear(x) * x).sum((1, 2))) / (length * (length - 1))


@case(FEATURES, seq(1, 20), linear=linear())
def trend_slope(m, x):
    return (m.linear(x)[:, -1] - m.linear(x)[:, 0]) / (int(x.size(1)) - 1)


@case(FEATURES, seq(2, 25), invisible={"dyn": "people also write 0.2 as a constant"}, linear=linear())
def inverse_root_gain(m, x):
    return torch.tanh(m.linear(x) * int(x.size(1)) ** -0.5)


@case(FEATURES, seq(1, 13), linear=linear())
def padded_history(m, x):
    return F.pad(m.linear(x), (0, 0, max(48 - int(x.size(1)), 0), 0)).flatten(1)[:, ::2]


@case(FEATURES, seq(2, 10), linear=linear())
def gaussian_prior(m, x):
    centre = (int(x.size(1)) - 1) / 2
    return m.linear(x) * torch.exp(-((torch.arange(x.size(1)) - centre) ** 2) / 8)[None, :, None]


@case(FEATURES, seq(1, 12), linear=linear(D, 1))
def expected_position(m, x):
    weights = m.linear(x).squeeze(2).softmax(1)
    return (weights * torch.arange(x.size(1))).sum(1) / int(x.size(1))


@case(FEATURES, seq(2, 16), linear=linear(D, 1))
def upper_quartile(m, x):
    return m.linear(x).squeeze(2).sort(1).values[:, 3 * int(x.size(1)) // 4]


@case(FEATURES, seq(2, 8), linear=linear())
def reversed_by_index(m, x):
    return m.linear(x).index_select(1, torch.arange(int(x.size(1)) - 1, -1, -1))


@case(FEATURES, seq(1, 9), linear=linear())
def narrow_all_but_last(m, x):
    return m.linear(x).narrow(1, 0, int(x.size(1)) - 1)


@case(FEATURES, seq(4, 5), linear=linear())
def batch_halves(m, x):
    y = m.linear(x)
    half = len(y) // 2
    return y[:half].sum(0) - y[half:].sum(0)


@case(FEATURES, seq(2, 7), ALL_MODES, linear=linear(), scale=parameter(D))
def scaled_residual(m, x):
    return x + 0.1 * F.gelu(m.linear(x)) * m.scale / (x.pow(2).mean(-1, keepdim=True) + 1e-6).sqrt()


@case(MASKED, seq(2, 15), linear=linear())
def mostly_valid_gate(m, x, mask):
    return m.linear(x).mean(1) * (mask.sum(1, keepdim=True) > int(x.size(1)) // 2)


@case(MASKED, seq(2, 11), ALL_MODES, linear=linear())
def masked_mean_with_floor(m, x, mask):
    weights = mask.unsqueeze(2).float()
    return (m.linear(x) * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


@case(WITH_LENGTHS, seq(2, 13), linear=linear())
def is_truncated(m, x, lengths):
    return m.linear(x).amax(1) + (lengths == int(x.size(1))).float()[:, None]


@case(WITH_LENGTHS, seq(2, 10), linear=linear())
def mask_from_the_right(m, x, lengths):
    keep = torch.arange(x.size(1))[None] >= int(x.size(1)) - lengths[:, None]
    return (m.linear(x) * keep[..., None]).sum(1)


@case(IDS, seq(1, 14), table=embedding(), segments=embedding(2))
def two_segments(m, ids):
    length = int(ids.size(1))
    kinds = torch.cat([torch.zeros(length // 2), torch.ones(length - length // 2)]).long()
    return m.table(ids) + m.segments(kinds)


@case(
    IDS,
    seq(2, 9),
    invisible=dict.fromkeys(("dyn", "static"), "the exporter folds the row into a bias"),
    table=embedding(),
    lengths=embedding(64),
)
def length_embedding(m, ids):
    return m.table(ids).mean(1) + m.lengths(torch.tensor(int(ids.size(1))))


@case(
    IDS,
    seq(2, 12),
    invisible={"dyn": "the exporter folds the rows into weights"},
    table=embedding(),
    places=embedding(65),
)
def centred_relative_table(m, ids):
    length = int(ids.size(1))
    return m.table(ids) @ m.places.weight[32 - length + 1 : 32 + length].t()


@case(WAVE, wave(1, 200), conv=layer(nn.Conv1d, 1, 4, 9))
def trim_the_edges(m, x):
    cut = int(0.05 * int(x.size(1)))
    return m.conv(x[:, None, cut:-cut])


@case(WAVE, wave(2, 160), conv=layer(nn.Conv1d, 1, 4, 16, 8))
def onsets_per_second(m, x):
    return m.conv(x[:, None]).relu().sum(2) / (int(x.size(1)) / 16000)


@case(WAVE, wave(1, 120), conv=layer(nn.Conv1d, 1, 4, 3))
def stretch_by_a_tenth(m, x):
    return m.conv(F.interpolate(x[:, None], size=int(int(x.size(1)) * 1.1), mode="linear"))


@case(WAVE, wave(2, 128), conv=layer(nn.Conv1d, 1, 4, 3))
def norm_to_unit_power(m, x):
    return m.conv((x / x.norm(dim=1, keepdim=True) * math.sqrt(int(x.size(1))))[:, None])


@case(WAVE, wave(1, 96), ALL_MODES, conv=layer(nn.Conv1d, 1, 4, 5, padding=2))
def pooled_twice(m, x):
    return F.max_pool1d(F.max_pool1d(m.conv(x[:, None]).relu(), 2), 2).mean(2)


@case(IMAGE, image(1, 24, 32), conv=conv())
def lower_half(m, x):
    return m.conv(x[:, :, int(x.size(2)) // 2 :])


@case(IMAGE, image(2, 18, 22, 2), conv=conv())
def left_right_difference(m, x):
    y = m.conv(x)
    half = int(y.size(3)) // 2
    return (y[..., :half] - y[..., half:].flip(3)).abs()


@case(IMAGE, image(1, 16, 20), conv=conv(3, 2))
def flow_to_unit_range(m, x):
    flow = m.conv(x)
    return torch.cat([flow[:, :1] / ((int(x.size(3)) - 1) / 2), flow[:, 1:] / ((int(x.size(2)) - 1) / 2)], 1)


@case(IMAGE, image(1, 20, 20), conv=conv(3, 1))
def count_from_density(m, x):
    return m.conv(x).sigmoid().mean((1, 2, 3)) * (int(x.size(2)) * int(x.size(3)))


@case(IMAGE, image(2, 16, 24), conv=conv(3, 4), gate=conv(4, 4, 1))
def grid_of_gates(m, x):
    y = m.conv(x)
    small = F.interpolate(y, size=(int(y.size(2)) // 4, int(y.size(3)) // 4))
    return m.gate(small).sigmoid()


@case(IMAGE, image(1, 14, 18), conv=conv(4, 4))
def row_coordinate(m, x):
    rows = (torch.arange(x.size(2)) / (int(x.size(2)) - 1) * 2 - 1).view(1, 1, -1, 1)
    return m.conv(torch.cat([x, rows.expand(x.size(0), 1, -1, x.size(3))], 1))


@case(IMAGE, image(1, 22, 22), conv=conv(3, 4))
def ignore_the_border(m, x):
    height, width = int(x.size(2)), int(x.size(3))
    inside = torch.zeros(height, width)
    inside[3:-3, 3:-3] = 1
    return m.conv(x) * inside


@case(IMAGE, image(2, 12, 16), conv=conv(3, 4))
def spatial_softmax_gain(m, x):
    y = m.conv(x)
    return y * y.flatten(2).softmax(2).view_as(y) * int(y[0, 0].numel())


@case(IMAGE, image(1, 15, 21), conv=conv(3, 4, stride=2), up=layer(nn.ConvTranspose2d, 4, 3, 2, 2))
def crop_after_decoding(m, x):
    return m.up(m.conv(x))[:, :, : int(x.size(2)), : int(x.size(3))]


@case(IMAGE, image(1, 24, 24), conv=conv(3, 4))
def strongest_percent(m, x):
    y = m.conv(x).flatten(2)
    return y.topk(max(int(y.size(2)) // 100, 1), 2).values.mean(2)


@case(IMAGE, image(1, 16, 28), conv=conv(3, 4), rnn=layer(nn.LSTM, 4, 5, batch_first=True))
def columns_to_sequence(m, x):
    y = m.conv(x)
    return m.rnn(F.max_pool2d(y, (int(y.size(2)), 1)).squeeze(2).transpose(1, 2))[0]


@case(IMAGE, image(2, 16, 16), ALL_MODES, conv=conv(3, 8), norm=layer(nn.GroupNorm, 2, 8))
def normalised_stem(m, x):
    mean = torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1)
    return F.max_pool2d(F.relu6(m.norm(m.conv((x - mean) / 0.225))), 3, 2, 1)


@case(IMAGE, image(1, 18, 30), conv=conv(3, 4))
def tile_to_a_canvas(m, x):
    return m.conv(x).repeat(1, 1, math.ceil(64 / int(x.size(2))), 1)
