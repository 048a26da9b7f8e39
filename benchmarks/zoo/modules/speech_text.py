"""Pieces of speech, text, forecasting and recommender models, as their libraries write them."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import case
from ..parts import (
    ALL_MODES,
    FEATURES,
    IDS,
    MASKED,
    WAVE,
    WITH_LENGTHS,
    D,
    embedding,
    layer,
    linear,
    parameter,
    seq,
    sizes,
    wave,
)

TEXT_AND_FRAMES = {"ids": ("ids", "batch", "tokens"), "x": ("float", "batch", "seq", D)}
ALIGNED = sizes("batch tokens seq", (1, 14, 60), (3, 9, 41), (2, 17, 75), (1, 30, 131))

# These bake a size in.


@case(WITH_LENGTHS, seq(2, 100), conv=layer(nn.Conv1d, D, D, 3, 2))
def subsampled_mask_from_lengths(m, x, lengths):
    valid = torch.arange(int(lengths.max()))[None] < lengths[:, None]
    return m.conv(x.transpose(1, 2)).relu() * valid[:, None, :-2:2]


@case(FEATURES, seq(1, 50), linear=linear())
def streaming_chunk_attention(m, x):
    length, chunk = len(x[0]), 8
    seen = np.zeros((length, length), dtype=bool)
    for row in range(length):
        seen[row, max((row // chunk - 2) * chunk, 0) : (row // chunk + 1) * chunk] = True
    scores = m.linear(x) @ x.transpose(1, 2) / math.sqrt(D)
    return scores.masked_fill(~torch.from_numpy(seen), -1e4).softmax(2) @ x


@case(FEATURES, seq(1, 100), linear=linear(7 * D, D))
def paraformer_low_frame_rate(m, x):
    padded = torch.cat([x[:, :1].repeat(1, 3, 1), x, x[:, -1:].repeat(1, 6, 1)], 1)
    count = int(np.ceil(int(x.size(1)) / 6))
    return m.linear(torch.stack([padded[:, 6 * i : 6 * i + 7].flatten(1) for i in range(count)], 1))


@case(FEATURES, seq(1, 150), gate=layer(nn.Conv1d, D, D, 1))
def campplus_segment_context(m, x):
    y = x.transpose(1, 2)
    segments = F.avg_pool1d(y, 20, 20, ceil_mode=True)
    batch, channels, count = (int(size) for size in segments.shape)
    spread = segments.unsqueeze(3).expand(batch, channels, count, 20).reshape(batch, channels, -1)
    return y * m.gate(y.mean(2, keepdim=True) + spread[..., : y.size(2)]).sigmoid()


@case(TEXT_AND_FRAMES, ALIGNED, table=embedding())
def guided_attention_penalty(m, ids, x):
    attention = (x @ m.table(ids).transpose(1, 2) / 4).softmax(2)
    frames = torch.arange(x.size(1))[:, None] / float(x.size(1))
    tokens = torch.arange(ids.size(1))[None] / float(ids.size(1))
    return (attention * (1 - torch.exp(-((tokens - frames) ** 2) / (2 * 0.4**2)))).sum(2)


@case(TEXT_AND_FRAMES, ALIGNED, table=embedding(), rate=linear(1, D))
def speaking_rate_conditioning(m, ids, x):
    frames_per_token = x.shape[1] / len(ids[0])
    return m.table(ids) + x.mean(1, keepdim=True) + m.rate(torch.ones(1) * frames_per_token)


@case(IDS, seq(1, 23), table=embedding(), linear=linear())
def phonemes_between_blanks(m, ids):
    spaced = ids.new_zeros(ids.size(0), 2 * len(ids[0]) + 1)
    spaced[:, 1::2] = ids
    return m.linear(m.table(spaced) * math.sqrt(D))


@case(WAVE, wave(1, 200), conv=layer(nn.Conv2d, 1, 4, (5, 1), (3, 1), (2, 0)))
def hifigan_period_branch(m, x):
    period = 7
    y = F.pad(x[:, None], (0, period - int(x.size(1)) % period), "reflect")
    return F.leaky_relu(m.conv(y.view(x.size(0), 1, -1, period)), 0.1).flatten(1)


@case(WAVE, wave(1, 190), conv=layer(nn.Conv1d, 1, 4, 16, 8))
def encodec_extra_padding(m, x):
    length, kernel, stride = int(x.size(1)), 16, 8
    frames = (length - kernel + (kernel - stride)) / stride + 1
    ideal = (math.ceil(frames) - 1) * stride + stride
    return F.elu(m.conv(F.pad(x[:, None], (kernel - stride, ideal - length))))


@case(WAVE, wave(2, 160), conv=layer(nn.Conv1d, 1, 4, 9, 4))
def hamming_tapered_utterance(m, x):
    taper = torch.from_numpy(np.hamming(int(x.size(1)))).float()
    return (m.conv((x * taper)[:, None]).pow(2).mean(2) + 1e-6).log()


@case(FEATURES, seq(1, 90), inner=layer(nn.GRU, D, D, batch_first=True), outer=linear())
def dual_path_root_chunks(m, x):
    chunk = int(math.sqrt(2 * x.size(1)))
    y = F.pad(x, (0, 0, 0, chunk - x.size(1) % chunk))
    y = m.inner(y.reshape(-1, chunk, D))[0].reshape(x.size(0), -1, chunk, D)
    return (y + m.outer(y.mean(1, keepdim=True))).flatten(1, 2)[:, : x.size(1)]


@case(FEATURES, seq(2, 80), linear=linear())
def adaptive_time_masking(m, x):
    width = max(1, round(0.07 * int(x.size(1))))
    loudest = x.pow(2).sum(2).argmax(1, keepdim=True)
    steps = torch.arange(x.size(1))[None]
    hidden = (steps >= loudest) & (steps < loudest + width)
    return m.linear(x.masked_fill(hidden[..., None], 0.0))


@case(FEATURES, seq(2, 12), emissions=linear(D, 5), transitions=parameter(5, 5))
def crf_log_partition(m, x):
    emissions = m.emissions(x)
    score = emissions[:, 0]
    for step in range(1, emissions.size(1)):
        score = torch.logsumexp(score[:, :, None] + m.transitions + emissions[:, step, None], 1)
    return torch.logsumexp(score, 1)


@case(IDS, seq(1, 40), table=embedding(), linear=linear())
def strided_document_windows(m, ids):
    y = m.table(ids)
    windows = [m.linear(y[:, start : start + 16].mean(1)).tanh() for start in range(0, ids.size(1), 12)]
    return torch.stack(windows, 1).amax(1)


@case(IDS, seq(2, 20), table=embedding(), linear=linear())
def memory_network_position_code(m, ids):
    words = len(ids[0])
    place = torch.arange(1, ids.size(1) + 1)[:, None] / words
    channel = torch.arange(1, D + 1)[None] / D
    return m.linear((m.table(ids) * ((1 - place) - channel * (1 - 2 * place))).sum(1))


@case(IDS, seq(2, 30), table=layer(nn.Embedding, 50, 1))
def bm25_term_saturation(m, ids):
    counts = (ids[:, :, None] == ids[:, None]).float().sum(2)
    damping = 1.2 * (1 - 0.75 + 0.75 * len(ids[0]) / 47.0)
    return (m.table(ids).squeeze(2).abs() * 2.2 / (counts + damping)).sum(1)


@case(IDS, seq(1, 48), table=embedding(), linear=linear())
def dynamic_ntk_rotary_base(m, ids):
    base = 10000 * (2 * max(int(ids.size(1)), 16) / 16 - 1) ** (D / (D - 2))
    angles = torch.arange(ids.size(1))[:, None] / base ** (torch.arange(0, D, 2) / D)
    first, second = m.linear(m.table(ids)).chunk(2, 2)
    return torch.cat([first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], 2)


@case(MASKED, seq(2, 32), linear=linear())
def unpadded_by_longest_row(m, x, mask):
    longest = mask.sum(1).max().item()
    return (m.linear(x[:, :longest]).tanh() * mask[:, :longest, None]).sum(1)


@case(FEATURES, seq(2, 96), linear=linear())
def autoformer_top_delays(m, x):
    correlation = (m.linear(x) * x[:, :1]).mean(2)
    weights, delays = correlation.topk(int(math.log(x.size(1))), 1)
    values = x.gather(1, delays[..., None].expand(-1, -1, D))
    return (values * weights.softmax(1)[..., None]).sum(1)


@case(FEATURES, seq(2, 96), linear=linear(16, 6))
def patchtst_newest_patches(m, x):
    length, patch, stride = int(x.size(1)), 16, 10
    count = (length - patch) // stride + 1
    y = x[:, length - (patch + stride * (count - 1)) :].transpose(1, 2)
    index = torch.arange(count)[:, None] * stride + torch.arange(patch)
    return m.linear(y[:, :, index]).mean(2)


@case(FEATURES, seq(1, 60), theta=linear(D, 3))
def nbeats_polynomial_backcast(m, x):
    length = int(x.size(1))
    basis = np.stack([(np.arange(length) / length) ** power for power in range(3)])
    return x[..., 0] - m.theta(x.mean(1)) @ torch.tensor(basis, dtype=torch.float32)


@case(FEATURES, seq(2, 72), linear=linear())
def deepar_lagged_subsequences(m, x):
    lags = (1, 2, 7, 24)
    context = int(x.size(1)) - max(lags)
    y = m.linear(x) / (x.abs().mean(1, keepdim=True) + 1e-5)
    return torch.cat([y[:, -lag - context : -lag] for lag in lags], 2)


@case(FEATURES, seq(4, 26), linear=linear())
def dlrm_lower_interactions(m, x):
    y = m.linear(x)
    fields = y.size(1)
    rows = torch.tensor([i for i in range(fields) for _ in range(i)])
    columns = torch.tensor([j for i in range(fields) for j in range(i)])
    return torch.cat([x[:, 0], torch.bmm(y, y.transpose(1, 2))[:, rows, columns]], 1)


@case(IDS, seq(2, 50), table=embedding(), user=linear())
def fism_history_discount(m, ids):
    history = m.table(ids[:, :-1]).sum(1) * math.pow(ids.size(1) - 1, -0.35)
    return (m.user(history) * m.table(ids[:, -1])).sum(1)


@case(FEATURES, seq(2, 20), score=linear(D, 1))
def neural_sort_relaxation(m, x):
    scores = m.score(x)
    count = len(scores[0])
    spread = (scores - scores.transpose(1, 2)).abs().sum(2, keepdim=True)
    scaling = count + 1 - 2 * (torch.arange(x.size(1)) + 1)
    return (scores * scaling.float() - spread).transpose(1, 2).softmax(2)


@case(IDS, seq(8, 10), table=embedding(), tower=linear())
def two_tower_uniformity(m, ids):
    users = F.normalize(m.tower(m.table(ids).mean(1)), dim=1)
    kernel = torch.exp(-2 * (2 - 2 * users @ users.t()))
    return kernel.sum(1).log() - np.log(len(users))


# These are sound.


@case(WITH_LENGTHS, seq(2, 100), ALL_MODES, attend=layer(nn.Conv1d, 3 * D, D, 1))
def ecapa_global_context_pooling(m, x, lengths):
    y = x.transpose(1, 2)
    valid = (torch.arange(y.size(2))[None] < lengths[:, None])[:, None]
    share = valid / valid.sum(2, keepdim=True)
    mean = (share * y).sum(2, keepdim=True)
    deviation = (share * (y - mean) ** 2).sum(2, keepdim=True).clamp(min=1e-12).sqrt()
    scores = m.attend(torch.cat([y, mean.expand_as(y), deviation.expand_as(y)], 1)).tanh()
    return (scores.masked_fill(~valid, float("-inf")).softmax(2) * y).sum(2)


@case(
    FEATURES,
    seq(1, 64),
    ALL_MODES,
    first=layer(nn.Conv2d, 1, 4, 3, 2),
    second=layer(nn.Conv2d, 4, 4, 3, 2),
    out=linear(12, D),
)
def espnet_conv2d_subsampling(m, x):
    y = m.second(m.first(x.unsqueeze(1)).relu()).relu()
    batch, channels, frames, bins = y.size()
    return m.out(y.transpose(1, 2).contiguous().view(batch, frames, channels * bins)) * math.sqrt(D)


@case(TEXT_AND_FRAMES, ALIGNED, ALL_MODES, table=embedding(), rnn=layer(nn.LSTM, D, D), joint=linear(D, 5))
def transducer_joint_lattice(m, ids, x):
    predicted = m.rnn(m.table(F.pad(ids, (1, 0))).transpose(0, 1))[0].transpose(0, 1)
    return m.joint((x.unsqueeze(2) + predicted.unsqueeze(1)).tanh()).log_softmax(3)


@case(TEXT_AND_FRAMES, ALIGNED, table=embedding(), duration=linear(D, 1))
def gaussian_duration_upsampling(m, ids, x):
    phonemes = m.table(ids)
    durations = 4 * F.softplus(m.duration(phonemes)).squeeze(2)
    centres = durations.cumsum(1) - durations / 2
    frames = torch.arange(x.size(1)).float()[None, :, None]
    return x + (-0.1 * (frames - centres[:, None]) ** 2).softmax(2) @ phonemes


@case(FEATURES, seq(1, 49), ALL_MODES, conv=layer(nn.Conv1d, D, D, 16, padding=8, groups=4))
def wav2vec_convolutional_positions(m, x):
    return x + F.gelu(m.conv(x.transpose(1, 2))[:, :, :-1]).transpose(1, 2)


@case(MASKED, seq(2, 75), mix=layer(nn.Conv1d, 2 * D, 2 * D, 1))
def glow_squeezed_frames(m, x, mask):
    y = x.transpose(1, 2)
    batch, channels, frames = y.size()
    frames = frames // 2 * 2
    y = y[:, :, :frames].reshape(batch, channels, frames // 2, 2).permute(0, 3, 1, 2)
    return m.mix(y.reshape(batch, 2 * channels, frames // 2)) * mask[:, None, 1::2]


@case(FEATURES, seq(1, 32), ALL_MODES, up=layer(nn.ConvTranspose1d, D, 4, 8, 4, 2), alpha=parameter(1, 4, 1))
def bigvgan_snake_upsampler(m, x):
    y = m.up(x.transpose(1, 2))
    alpha = m.alpha.exp()
    return y + torch.sin(y * alpha) ** 2 / (alpha + 1e-9)


@case(FEATURES, seq(2, 50), gain=parameter(D))
def tasnet_cumulative_norm(m, x):
    counts = torch.arange(D, D * (x.size(1) + 1), D).float()[None]
    mean = x.sum(2).cumsum(1) / counts
    variance = x.pow(2).sum(2).cumsum(1) / counts - mean**2
    return m.gain * (x - mean[..., None]) / (variance[..., None] + 1e-8).sqrt()


@case(FEATURES, seq(1, 40), head=linear(D, 6))
def ctc_collapsed_repeats(m, x):
    best = m.head(x).argmax(2)
    keep = (best != F.pad(best, (1, 0), value=-1)[:, :-1]) & (best != 0)
    return best * keep, keep.sum(1) / x.size(1)


@case(MASKED, seq(2, 16), ALL_MODES, head=linear(), dependent=linear(), weight=parameter(D + 1, D))
def biaffine_arc_scores(m, x, mask):
    dependents = m.dependent(x).relu()
    dependents = torch.cat([dependents, torch.ones_like(dependents[..., :1])], 2)
    scores = torch.einsum("bxi,ij,byj->bxy", dependents, m.weight, m.head(x).relu()) / D**0.5
    return scores.masked_fill(mask[:, None] == 0, -1e4).softmax(2)


@case(TEXT_AND_FRAMES, ALIGNED, table=embedding(), switch=linear(D, 1), words=linear(D, 50))
def pointer_generator_mixture(m, ids, x):
    attention = (x @ m.table(ids).transpose(1, 2) / 4).softmax(2)
    generate = m.switch(x).sigmoid()
    copied = attention @ F.one_hot(ids, 50).float()
    return generate * m.words(x).softmax(2) + (1 - generate) * copied


@case(FEATURES, seq(2, 96), ALL_MODES, horizon=linear(24, 12), gain=parameter(D))
def revin_highway_forecast(m, x):
    mean = x.mean(1, keepdim=True)
    deviation = (x.var(1, keepdim=True, unbiased=False) + 1e-5).sqrt()
    recent = ((x - mean) / deviation * m.gain)[:, -24:]
    return m.horizon(recent.transpose(1, 2)).transpose(1, 2) * deviation + mean


@case(FEATURES, seq(2, 48), level=linear(), smoothing=parameter(D))
def etsformer_smoothing_weights(m, x):
    alpha = m.smoothing.sigmoid()
    powers = torch.arange(x.size(1)).flip(0).float()[:, None]
    level = (m.level(x) * (1 - alpha) * alpha**powers).sum(1)
    return level + x[:, 0] * alpha ** x.size(1)


@case(IDS, seq(2, 50), ALL_MODES, table=embedding(), hidden=linear(4 * D, 8), score=linear(8, 1))
def din_candidate_attention(m, ids):
    history = m.table(ids[:, :-1])
    query = m.table(ids[:, -1:]).expand(-1, history.size(1), -1)
    scores = m.score(m.hidden(torch.cat([query, history, query - history, query * history], 2)).sigmoid())
    scores = scores.masked_fill(ids[:, :-1, None] == 0, -(2.0**32) + 1) / history.size(2) ** 0.5
    return (scores.softmax(1) * history).sum(1)
