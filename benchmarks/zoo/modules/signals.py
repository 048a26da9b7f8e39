"""Speech, music and time series."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import case
from ..parts import (
    ALL_MODES,
    FEATURES,
    WAVE,
    WITH_LENGTHS,
    D,
    layer,
    linear,
    seq,
    wave,
)


@case(WAVE, wave(1, 400), conv=layer(nn.Conv1d, 1, 4, 8, 4))
def rms_gain(m, x):
    rms = x.norm(dim=1, keepdim=True) / math.sqrt(x.shape[1])
    return m.conv((x / (rms + 1e-6))[:, None])


@case(WAVE, wave(2, 256), ALL_MODES)
def zero_crossing_rate(m, x):
    return (x[:, 1:] * x[:, :-1] < 0).float().sum(1) / (int(x.shape[1]) - 1)


@case(
    WAVE,
    wave(1, 160),
    invisible=dict.fromkeys(("dyn", "static"), "the feature is a plain 0.01"),
    conv=layer(nn.Conv1d, 1, 4, 5),
)
def duration_feature(m, x):
    seconds = torch.full((x.shape[0], 1), int(x.shape[1]) / 16000)
    return torch.cat([m.conv(x[:, None]).mean(2), seconds], 1)


@case(WAVE, wave(1, 200), ALL_MODES)
def fade_out(m, x):
    n = int(x.shape[1])
    return x * ((n - torch.arange(x.shape[1])) / 20).clamp(max=1)


@case(WAVE, wave(2, 100), conv=layer(nn.Conv1d, 1, 4, 8, 4), up=layer(nn.ConvTranspose1d, 4, 1, 8, 4))
def separator_restores_length(m, x):
    y = m.up(m.conv(x[:, None]).relu())
    return F.pad(y, (0, int(x.shape[1]) - int(y.shape[2])))


@case(WAVE, wave(1, 300))
def resample_by_length(m, x):
    return F.interpolate(x[:, None], size=int(int(x.shape[1]) * 16000 / 22050), mode="linear")


@case(WAVE, wave(1, 128), conv=layer(nn.Conv1d, 1, 4, 3))
def preemphasis(m, x):
    return m.conv(torch.cat([x[:, :1], x[:, 1:] - 0.97 * x[:, :-1]], 1)[:, None] * 128)


@case(WAVE, wave(1, 96), ALL_MODES, conv=layer(nn.Conv1d, 1, 4, 3, dilation=4))
def causal_dilated(m, x):
    y = m.conv(F.pad(x[:, None], (8, 0)))
    return y.tanh() * y.sigmoid()


@case(FEATURES, seq(2, 16), conv=layer(nn.Conv1d, D, D, 5, padding=4))
def tcn_chomp(m, x):
    return m.conv(x.transpose(1, 2))[:, :, :-4].relu()


@case(FEATURES, seq(2, 16), ALL_MODES, conv=layer(nn.Conv1d, D, D, 4, padding=3, groups=D))
def mamba_convolution(m, x):
    return F.silu(m.conv(x.transpose(1, 2))[..., : int(x.shape[1])])


@case(FEATURES, seq(4, 50), ALL_MODES)
def series_decomposition(m, x):
    ends = torch.cat([x[:, :1].repeat(1, 3, 1), x, x[:, -1:].repeat(1, 3, 1)], 1)
    trend = F.avg_pool1d(ends.transpose(1, 2), 7, 1).transpose(1, 2)
    return x - trend, trend


@case(FEATURES, seq(1, 24), ALL_MODES)
def linear_detrend(m, x):
    n = int(x.shape[1])
    t = (torch.arange(x.shape[1]).float() - (n - 1) / 2)[None, :, None]
    return (x * t).sum(1) / (n * (n * n - 1) / 12)


@case(FEATURES, seq(2, 50), linear=linear())
def standard_error(m, x):
    return m.linear(x).std(1) * 1.96 / math.sqrt(x.shape[1])


@case(FEATURES, seq(1, 15), ALL_MODES)
def median_by_sorting(m, x):
    return x.sort(1).values[:, int(x.shape[1]) // 2]


@case(FEATURES, seq(1, 20))
def trimmed_mean(m, x):
    k = int(0.1 * int(x.shape[1]))
    return x.sort(1).values[:, k:-k].mean(1)


@case(FEATURES, seq(2, 8), linear=linear())
def ema_bias_correction(m, x):
    weights = 0.9 ** torch.arange(x.shape[1]).flip(0)
    return (m.linear(x) * weights[:, None]).sum(1) * 0.1 / (1 - 0.9 ** int(x.shape[1]))


@case(WITH_LENGTHS, seq(2, 16), ALL_MODES, conv=layer(nn.Conv1d, D, 8, 3, 2))
def lengths_by_ratio(m, x, lengths):
    y = m.conv(x.transpose(1, 2))
    return y, (lengths * (int(y.shape[2]) / int(x.shape[1])) + 0.01).long()


@case(WITH_LENGTHS, seq(2, 8), conv=layer(nn.Conv1d, D, 8, 8, 4, 4))
def lengths_by_stride(m, x, lengths):
    return m.conv(x.transpose(1, 2)), (lengths + 8 - 7 - 1) // 4 + 1


@case(FEATURES, seq(1, 8), linear=linear(D + 2))
def cyclic_time_features(m, x):
    angle = (torch.arange(x.shape[1]).float() * (2 * math.pi / 24))[None, :, None].expand(x.shape[0], -1, 1)
    return m.linear(torch.cat([x, angle.sin(), angle.cos()], -1))


@case(FEATURES, seq(1, 64), linear=linear())
def forecast_from_last_week(m, x):
    return m.linear(x[:, -7:] - x[:, -1:]) + x[:, -1:]


@case(FEATURES, seq(2, 12), linear=linear(D, 1))
def normalised_entropy(m, x):
    p = m.linear(x).squeeze(-1).softmax(1)
    return 1 + (p * p.log()).sum(1) / math.log(x.shape[1])
