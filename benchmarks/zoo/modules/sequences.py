"""Pooling heads, positions, recurrent loops, attention and sound."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import case
from ..parts import (
    ALL_MODES,
    BATCHED,
    FEATURES,
    IDS,
    IN_FOURS,
    MASKED,
    SEQ,
    SOUND,
    WAVE,
    WITH_LENGTHS,
    D,
    embedding,
    encoder,
    layer,
    linear,
    parameter,
)


@case(FEATURES, SEQ, ALL_MODES, linear=linear())
def sum_div_len(m, x):
    return m.linear(x).sum(1) / int(x.shape[1])


@case(MASKED, SEQ, ALL_MODES, linear=linear())
def sum_div_sqrt_len(m, x, mask):
    return (m.linear(x) * mask[..., None]).sum(1) / math.sqrt(x.shape[1])


@case(FEATURES, SEQ, ALL_MODES, linear=linear())
def last_step_int(m, x):
    return m.linear(x)[:, int(x.shape[1]) - 1]


@case(FEATURES, SEQ, ALL_MODES, linear=linear())
def middle_frame(m, x):
    return m.linear(x)[:, x.shape[1] // 2]


@case(MASKED, BATCHED, ALL_MODES, linear=linear())
def last_token_pool(m, x, mask):
    return m.linear(x)[torch.arange(len(x)), mask.sum(1) - 1]


@case(MASKED, SEQ, ALL_MODES, linear=linear())
def last_token_pool_b1(m, x, mask):
    return m.linear(x)[torch.arange(x.shape[0]), mask.sum(1) - 1]


@case(MASKED, SEQ, ALL_MODES, linear=linear())
def weighted_mean_pool(m, x, mask):
    w = torch.arange(1, x.shape[1] + 1).float()[None, :, None] * mask[..., None]
    return (m.linear(x) * w).sum(1) / w.sum(1)


@case(FEATURES, SEQ, ALL_MODES, linear=linear())
def stats_pool_std(m, x):
    h = m.linear(x)
    return torch.cat([h.mean(1), h.std(1)], -1)


@case(FEATURES, BATCHED, ALL_MODES, linear=linear(D, 4))
def len_view(m, x):
    return m.linear(x).view(len(x), -1).softmax(-1)


@case(WITH_LENGTHS, BATCHED, ALL_MODES, linear=linear())
def item_length_mask(m, x, lengths):
    valid = torch.arange(lengths.max().item())[None] < lengths[:, None]
    return (m.linear(x) * valid[..., None]).sum(1) / lengths[:, None]


@case(FEATURES, SEQ, ALL_MODES, linear=linear())
def sinusoid_positions(m, x):
    n = int(x.shape[1])
    a = torch.arange(n)[:, None] * torch.exp(torch.arange(0, D, 2) * -0.3)
    pe = torch.zeros(n, D)
    pe[:, 0::2] = a.sin()
    pe[:, 1::2] = a.cos()
    return m.linear(x + pe)


@case(FEATURES, SEQ, ALL_MODES, linear=linear(D + 1))
def linspace_time(m, x):
    b, n, _ = x.shape
    return m.linear(torch.cat([x, torch.linspace(0, 1, int(n)).view(1, -1, 1).expand(b, -1, 1)], -1))


@case(FEATURES, SEQ, ALL_MODES, linear=linear())
def recency_decay(m, x):
    n = int(x.shape[1])
    return (m.linear(x) * (0.9 ** torch.arange(n - 1, -1, -1))[None, :, None]).sum(1)


@case(FEATURES, SEQ, ALL_MODES, linear=linear())
def running_mean(m, x):
    return m.linear(x).cumsum(1) / torch.arange(1, x.shape[1] + 1).view(1, -1, 1)


@case(FEATURES, SEQ, linear=linear())
def token_shift(m, x):
    return m.linear(x + torch.cat([torch.zeros_like(x[:, :1]), x[:, : x.shape[1] - 1]], 1) + torch.roll(x, 2, 1))


@case(FEATURES, SEQ, linear=linear())
def last_k_steps(m, x):
    return m.linear(x)[:, x.shape[1] - 3 :].mean(1)


@case(FEATURES, IN_FOURS, linear=linear())
def halves_slice(m, x):
    h = m.linear(x)
    n = x.shape[1] // 2
    return h[:, :n].mean(1) - h[:, n:].mean(1)


@case(FEATURES, IN_FOURS, linear=linear())
def split_loop(m, x):
    return torch.cat([m.linear(c).softmax(1) for c in x.split(4, 1)], 1)


@case(FEATURES, SEQ, cell=layer(nn.GRUCell, D, 6))
def unbind_cell(m, x):
    h = x.new_zeros(x.size(0), 6)
    o = []
    for t in x.unbind(1):
        h = m.cell(t, h)
        o.append(h)
    return torch.stack(o, 1)


@case(FEATURES, SEQ, linear=linear())
def range_ema(m, x):
    h = x[:, 0]
    for t in range(1, x.shape[1]):
        h = 0.8 * h + 0.2 * x[:, t]
    return m.linear(h)


@case(FEATURES, BATCHED, linear=linear())
def per_sample_loop(m, x):
    return torch.stack([m.linear(x[i]).max(0).values for i in range(len(x))])


@case(FEATURES, SEQ, linear=linear(4 * D))
def frame_stack_pad(m, x):
    b, n, d = x.shape
    x = F.pad(x, (0, 0, 0, (4 - int(n) % 4) % 4))
    return m.linear(x.reshape(b, -1, 4 * d))


@case(FEATURES, SEQ, linear=linear())
def pad_to_fixed(m, x):
    return m.linear(F.pad(x, (0, 0, 0, 32 - x.shape[1])))


@case(FEATURES, SEQ, linear=linear(D, 1))
def topk_ratio_pool(m, x):
    return m.linear(x).squeeze(-1).topk(int(x.shape[1]) // 2, 1).values.mean(1)


@case(
    FEATURES,
    SEQ,
    ALL_MODES,
    lstm=layer(nn.LSTM, D, 6, batch_first=True, bidirectional=True),
    learned=parameter(2, 1, 6),
)
def bilstm_learned_state(m, x):
    h = m.learned.repeat(1, x.size(0), 1)
    o, (n, _) = m.lstm(x, (h, h))
    return (o, n.transpose(0, 1).reshape(x.size(0), -1))


@case(
    dict(FEATURES, h=("float", 1, "batch", 6), c=("float", 1, "batch", 6)),
    SEQ,
    lstm=layer(nn.LSTM, D, 6, batch_first=True),
)
def lstm_state_input(m, x, h, c):
    o, (h, c) = m.lstm(x, (h, c))
    return (o, h, c)


@case(MASKED, SEQ, ALL_MODES, encoder=encoder)
def encoder_padding_mask(m, x, mask):
    return m.encoder(x, src_key_padding_mask=mask == 0)


@case(IDS, SEQ, encoder=encoder, tokens=embedding(), positions=embedding(64))
def encoder_causal(m, ids):
    n = ids.size(1)
    return m.encoder(m.tokens(ids) + m.positions(torch.arange(n)), mask=torch.triu(torch.full((n, n), -math.inf), 1))[
        :, -1
    ]


@case(FEATURES, SEQ, ALL_MODES, linear=linear(D, 3 * D))
def rope_attention(m, x):
    b, n, _ = x.shape
    q, k, v = m.linear(x).view(b, n, 3, 2, 8).permute(2, 0, 3, 1, 4)
    a = torch.outer(torch.arange(n).float(), 0.5 ** torch.arange(4.0)).repeat(1, 2)

    def r(t):
        return t * a.cos() + torch.cat([-t[..., 4:], t[..., :4]], -1) * a.sin()

    return F.scaled_dot_product_attention(r(q), r(k), v, is_causal=True).transpose(1, 2).reshape(b, n, D)


@case(FEATURES, SEQ, linear=linear(D, 3), experts=lambda: nn.ModuleList(nn.Linear(D, D) for _ in range(3)))
def moe_routing(m, x):
    b, n, d = x.shape
    h = x.view(-1, d)
    w, i = m.linear(h).softmax(-1).topk(2, -1)
    o = torch.zeros_like(h)
    for k, e in enumerate(m.experts):
        r, c = torch.where(i == k)
        o = o.index_put((r,), o[r] + e(h[r]) * w[r, c, None])
    return o.view(b, n, d)


@case(FEATURES, BATCHED, linear=linear())
def batch_similarity(m, x):
    h = F.normalize(m.linear(x).mean(1), dim=-1)
    return h @ h.t() - 9 * torch.eye(len(h))


@case(FEATURES, SEQ, linear=linear(D, 2))
def span_head(m, x):
    a, b = m.linear(x).unbind(-1)
    n = x.shape[1]
    i = (a[:, :, None] + b[:, None]).exp().triu().flatten(1).argmax(1)
    return (i // n, i % n)


@case(WAVE, SOUND, ALL_MODES, window=lambda: torch.hann_window(32), linear=linear(17, 6))
def stft_front(m, x):
    z = torch.stft(x, 32, 16, window=m.window, return_complex=False)
    return m.linear((z.pow(2).sum(-1) + 1).log().transpose(1, 2))


@case(WAVE, SOUND, ALL_MODES, conv=layer(nn.Conv1d, 1, 6, 16, 8))
def wave_normalise(m, x):
    return m.conv(((x - x.mean(1, True)) / (x.var(1, keepdim=True) + 1e-05).sqrt())[:, None])


@case(FEATURES, SEQ, linear=linear())
def first_ten(m, x):
    return m.linear(x)[:, :10].mean(1)


@case(FEATURES, SEQ, linear=linear())
def temperature_ten(m, x):
    return (m.linear(x) / 10).softmax(1)


@case(FEATURES, SEQ, encoder=encoder)
def encoder_temperature_ten(m, x):
    return (m.encoder(x) / 10).softmax(1)


@case(FEATURES, SEQ, encoder=encoder, learned=parameter(1, 1, D))
def encoder_class_token(m, x):
    return m.encoder(torch.cat([m.learned.expand(x.shape[0], -1, -1), x], 1))[:, 0]


@case(FEATURES, SEQ, linear=linear())
def forecast_repeat_ten(m, x):
    return m.linear(x[:, -1:]).repeat(1, 10, 1).cumsum(1)


@case(FEATURES, SEQ, linear=linear())
def unbiased_variance(m, x):
    h = m.linear(x)
    h = h - h.mean(1, True)
    return h.transpose(1, 2) @ h / (x.shape[1] - 1)


@case(WITH_LENGTHS, SEQ, linear=linear())
def relative_lengths(m, x, lengths):
    return m.linear(x).mean(1) * (x.shape[1] - lengths + 1)[:, None]


@case(IDS, SEQ, tokens=embedding(), bias=layer(nn.Embedding, 9, 1))
def relative_position_bias(m, ids):
    h = m.tokens(ids)
    p = torch.arange(ids.shape[1])
    return (h @ h.transpose(1, 2) / 4 + m.bias((p[None] - p[:, None]).clamp(-4, 4) + 4)[..., 0]).softmax(-1) @ h


@case(WITH_LENGTHS, BATCHED, lstm=layer(nn.LSTM, D, 6, batch_first=True))
def packed_lstm(m, x, lengths):
    return nn.utils.rnn.pad_packed_sequence(
        m.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))[0], batch_first=True
    )[0]


@case(FEATURES, SEQ, linear=linear(D, 1))
def squeeze_all(m, x):
    return m.linear(x).mean(1).squeeze().sigmoid().reshape(-1)


@case(FEATURES, SEQ, linear=linear())
def first_of_batch(m, x):
    return m.linear(x[0]).softmax(0)[None] * x
