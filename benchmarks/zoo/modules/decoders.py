"""Blocks of language, state-space, expert, music, reinforcement learning, tabular and anomaly models."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import VOCABULARY, case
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
    parameter,
    seq,
    sizes,
    wave,
)

ROWS = {"x": ("float", "batch", D)}
CACHED = FEATURES | {"past": ("float", "batch", "cached", D)}
CODES = {"ids": ("ids", "batch", 4, "seq")}
WITH_CACHE = sizes("batch seq cached", (1, 4, 12), (3, 2, 7), (2, 7, 19), (1, 1, 30))


def rows(batch):
    return sizes("batch", (batch,), (batch - 3,), (batch + 5,), (2 * batch + 3,))


@case(FEATURES, seq(1, 32), query=linear())
def retnet_parallel_retention(m, x):
    steps = np.arange(int(x.size(1)))
    decay = np.tril(0.96875 ** (steps[:, None] - steps[None]).astype(np.float32))
    decay = torch.from_numpy(decay / np.sqrt(decay.sum(1, keepdims=True))).float()
    return (m.query(x) @ x.transpose(1, 2) * decay) @ x


@case(CACHED, WITH_CACHE, query=linear())
def heavy_hitter_cache_budget(m, x, past):
    keys = torch.cat([past, x], 1)
    weights = (m.query(x) @ keys.transpose(1, 2) / 4).softmax(-1)
    index = weights.sum(1).topk(max(1, int(keys.size(1) * 0.4)), 1).indices.sort(1).values
    return weights @ keys, keys.gather(1, index[..., None].expand(-1, -1, D))


@case(CACHED, WITH_CACHE, query=linear())
def xpos_scale_about_the_middle(m, x, past):
    total = int(past.size(1)) + int(x.size(1))
    start = -total // 2
    base = (torch.arange(D) + 0.4 * D) / (1.4 * D)
    scale = base ** (torch.arange(start, start + total)[:, None] / 32)
    return (m.query(x) * scale[-x.size(1) :]) @ (torch.cat([past, x], 1) / scale).transpose(1, 2)


@case(FEATURES, seq(2, 32, 4), query=linear())
def longlora_shifted_groups(m, x):
    batch, length, _ = x.shape
    group = int(length * 0.25)
    y = x.roll(-(group // 2), 1).reshape(batch * 4, group, D)
    y = (m.query(y) @ y.transpose(1, 2) / 4).softmax(-1) @ y
    return y.reshape(batch, length, D).roll(group // 2, 1)


@case(IDS, seq(1, 30), table=embedding(), merge=linear(4 * D, D))
def megabyte_padded_patches(m, ids):
    count = math.ceil(ids.size(1) / 4)
    y = m.table(F.pad(ids, (0, count * 4 - int(ids.size(1)))))
    return m.merge(y.view(-1, count, 4 * D))


@case(IDS, seq(1, 12), table=embedding(), head=linear(D, VOCABULARY))
def frequency_penalty_by_loop(m, ids):
    logits = m.head(m.table(ids)[:, -1])
    for step in range(ids.size(1)):
        logits = logits - 0.3 * F.one_hot(ids[:, step], VOCABULARY)
    return logits.log_softmax(-1)


@case(IDS, seq(2, 16), ALL_MODES, table=embedding(), head=linear(D, VOCABULARY))
def bits_per_predicted_token(m, ids):
    scores = m.head(m.table(ids[:, :-1])).log_softmax(-1).gather(2, ids[:, 1:, None])
    return -scores.sum((1, 2)) / ((int(ids.size(1)) - 1) * math.log(2))


@case(FEATURES, seq(1, 8), steps=linear(), write=linear(D, 4), read=linear(D, 4), rates=parameter(D, 4))
def selective_scan_reference(m, x):
    steps = F.softplus(m.steps(x))[..., None]
    decay, drive = torch.exp(-steps * m.rates.exp()), steps * m.write(x)[:, :, None] * x[..., None]
    state, read, ys = x.new_zeros(x.size(0), D, 4), m.read(x), []
    for step in range(x.size(1)):
        state = decay[:, step] * state + drive[:, step]
        ys.append((state * read[:, step, None]).sum(-1))
    return torch.stack(ys, 1) + x


@case(FEATURES, seq(2, 64), rates=parameter(D, 4, 1), gains=parameter(D, 4, 1))
def s4d_vandermonde_kernel(m, x):
    length = int(x.size(1))
    kernel = (m.gains * torch.exp(-0.05 * m.rates.exp() * torch.arange(length))).sum(1)
    return F.conv1d(F.pad(x.transpose(1, 2), (length - 1, 0)), kernel.flip(1)[:, None], groups=D)


@case(FEATURES, seq(1, 16), gate=linear())
def doubling_prefix_scan(m, x):
    decay = (m.gate(x) + 3).sigmoid()
    state = (1 - decay) * x
    for level in range(math.ceil(math.log2(x.size(1)))):
        shift = 2**level
        state = state + decay * F.pad(state[:, :-shift], (0, 0, shift, 0))
        decay = decay * F.pad(decay[:, :-shift], (0, 0, shift, 0), value=1.0)
    return state


@case(FEATURES, seq(1, 32, 8), rate=linear(D, 1), query=linear())
def ssd_diagonal_chunks(m, x):
    chunks = int(x.size(1)) // 8
    y = x.view(-1, chunks, 8, D)
    total = -F.softplus(m.rate(y)).cumsum(2)
    decay = (total - total.transpose(2, 3)).masked_fill(torch.ones(8, 8).tril() == 0, -math.inf).exp()
    return ((m.query(y) @ y.transpose(2, 3) * decay) @ y).flatten(1, 2)


@case(FEATURES, seq(1, 48), implicit=linear(3, D), gate=linear())
def hyena_implicit_filter(m, x):
    length = int(x.size(1))
    times, angles = torch.linspace(0, 1, length), 2 * math.pi * torch.arange(length) / length
    taps = m.implicit(torch.stack([times, angles.cos(), angles.sin()], 1)).sin() * torch.exp(-3 * times)[:, None]
    return m.gate(x[:, -1]) * (x.flip(1) * taps).sum(1)


@case(FEATURES, seq(2, 16), router=linear(D, 4), expert=linear())
def switch_capacity_drop(m, x):
    tokens = x.flatten(0, 1)
    capacity = math.ceil(1.1 * len(tokens) / 4)
    weight, choice = m.router(tokens).softmax(-1).max(-1)
    chosen = F.one_hot(choice, 4)
    kept = (chosen.cumsum(0) * chosen).sum(1) <= capacity
    return x + (m.expert(tokens) * (weight * kept)[:, None]).view_as(x)


@case(FEATURES, seq(1, 24), router=linear(D, 4), experts=parameter(4, D, D))
def experts_choose_tokens(m, x):
    length = int(x.size(1))
    weights, index = m.router(x).softmax(-1).transpose(1, 2).topk(length * 2 // 4, -1)
    dispatch = F.one_hot(index, length).float()
    outputs = (dispatch @ x[:, None] @ m.experts).tanh() * weights[..., None]
    return (dispatch.transpose(2, 3) @ outputs).sum(1)


@case(FEATURES, seq(2, 40), invisible={"dyn": "people also write `topk(5)`"}, router=linear(D, 1), block=linear())
def mixture_of_depths_scatter(m, x):
    weights, index = m.router(x).topk(int(0.125 * x.size(1)), 1)
    index = index.expand(-1, -1, D)
    return x.scatter_add(1, index, weights.sigmoid() * F.gelu(m.block(x.gather(1, index))))


@case(CODES, seq(1, 20), table=embedding(VOCABULARY + 1))
def musicgen_delay_pattern(m, ids):
    length = int(ids.size(2))
    delayed = torch.full((ids.size(0), 4, length + 3), VOCABULARY)
    for book in range(4):
        delayed[:, book, book : book + length] = ids[:, book]
    return m.table(delayed).sum(1)


@case(FEATURES, seq(1, 64), onset=linear(D, 1))
def tempogram_autocorrelation(m, x):
    envelope = m.onset(x)[..., 0].relu()
    length = int(envelope.size(1))
    lags = [(envelope[:, lag:] * envelope[:, : length - lag]).sum(1) / (length - lag) for lag in (4, 6, 8, 12)]
    return torch.stack(lags, 1)


@case(IDS, seq(1, 64, 16), notes=embedding(), beats=embedding(16), bars=embedding())
def piano_roll_bars_and_beats(m, ids):
    bars = int(ids.size(1)) // 16
    beats = torch.arange(16).repeat(bars)
    return m.notes(ids) + m.beats(beats) + m.bars(torch.arange(bars).repeat_interleave(16))


@case(FEATURES, seq(1, 25), pitch=linear(D, 1), amplitudes=linear(D, 3))
def ddsp_harmonic_oscillator(m, x):
    samples = int(x.size(1)) * 8
    controls = torch.cat([m.pitch(x).sigmoid() * 0.02, m.amplitudes(x).softmax(-1)], 2).transpose(1, 2)
    controls = F.interpolate(controls, samples, mode="linear")
    phases = controls[:, :1].cumsum(2) * torch.arange(1, 4)[:, None]
    return (controls[:, 1:] * phases.sin()).sum(1)


@case(FEATURES, seq(1, 20), returns=linear(), states=linear(), actions=linear(), head=linear(D, 3))
def decision_transformer_triples(m, x):
    batch, length = x.size(0), int(x.size(1))
    tokens = torch.stack([m.returns(x), m.states(x), m.actions(x)], 2).reshape(batch, 3 * length, D)
    tokens = F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)
    return m.head(tokens.reshape(batch, length, 3, D)[:, :, 1]).tanh()


@case(FEATURES, seq(4, 10), critic=linear(D, 2))
def generalised_advantages(m, x):
    rewards, values = m.critic(x).unbind(2)
    running, advantages = 0, []
    for step in reversed(range(x.size(1) - 1)):
        running = rewards[:, step] + 0.99 * values[:, step + 1] - values[:, step] + 0.99 * 0.95 * running
        advantages.insert(0, running)
    return torch.stack(advantages, 1)


@case(FEATURES, seq(1, 12), heads=linear(D, 2))
def puct_over_candidate_moves(m, x):
    prior, value = m.heads(x).unbind(2)
    moves = int(x.size(1))
    return value.tanh() + 1.25 * (0.75 * prior.softmax(1) + 0.25 / moves) * math.sqrt(moves + 1)


@case(ROWS, rows(32), gate=linear())
def tabnet_ghost_batches(m, x):
    chunks = m.gate(x).split(8)
    centred = [chunk - chunk.sum(0) / len(chunk) for chunk in chunks]
    return F.glu(torch.cat(centred))


@case(ROWS, rows(20), embed=linear(), label=linear(D, 3))
def tabpfn_context_and_queries(m, x):
    split = int(0.8 * len(x))
    y = m.embed(x)
    return (y[split:] @ y[:split].T / 4).softmax(-1) @ m.label(x[:split])


@case(FEATURES, seq(1, 100), width=linear(D, 1), query=linear())
def anomaly_association_discrepancy(m, x):
    length = int(x.size(1))
    distances = torch.tensor([[abs(i - j) for j in range(length)] for i in range(length)]).float()
    width = m.width(x).sigmoid() * 5 + 0.5
    prior = torch.exp(-(distances**2) / (2 * width**2)) / (math.sqrt(2 * math.pi) * width)
    series = (m.query(x) @ x.transpose(1, 2) / 4).softmax(-1)
    return (prior * ((prior + 1e-4).log() - (series + 1e-4).log())).sum(2)


@case(IMAGE, image(1, 64, 64, 4), ALL_MODES, stem=conv(3, 8, 3, 4), bank=parameter(20, 8))
def patchcore_nearest_memory(m, x):
    y = F.avg_pool2d(m.stem(x), 3, 1, 1)
    batch, (height, width) = len(y), map(int, y.shape[2:])
    patches = y.permute(0, 2, 3, 1).reshape(-1, 1, 8)
    scores = (patches - m.bank).pow(2).sum(2).amin(1).sqrt().reshape(batch, 1, height, width)
    return F.interpolate(scores, scale_factor=4.0), scores.flatten(1).amax(1)


@case(CACHED, WITH_CACHE, query=linear(), shared=linear(D, 8))
def grouped_query_with_cache(m, x, past):
    batch, length, _ = x.shape
    keys = m.shared(torch.cat([past, x], 1)).view(batch, -1, 2, 4).transpose(1, 2)
    total = keys.size(2)
    keys = keys[:, :, None].expand(batch, 2, 2, total, 4).reshape(batch, 4, total, 4)
    scores = m.query(x).view(batch, length, 4, 4).transpose(1, 2) @ keys.transpose(2, 3) / 2
    future = torch.arange(total) > torch.arange(length)[:, None] + past.size(1)
    return (scores.masked_fill(future, -1e9).softmax(-1) @ keys).transpose(1, 2).reshape(batch, length, D)


@case(FEATURES, seq(1, 16), ALL_MODES, project=linear(D, 2 * D))
def differential_attention_maps(m, x):
    batch, length, _ = x.shape
    queries, keys = m.project(x).view(batch, length, 2, 2, 8).permute(2, 0, 3, 1, 4)
    maps = (queries @ keys.transpose(2, 3) / math.sqrt(8)).softmax(-1)
    return (maps[:, 0] - (0.8 - 0.6 * math.exp(-0.9)) * maps[:, 1]) @ x * 0.5


@case(FEATURES, seq(2, 8), ALL_MODES, weight=parameter(D, D))
def bitnet_ternary_projection(m, x):
    scale = m.weight.abs().mean()
    y = x * torch.rsqrt(x.pow(2).sum(-1, keepdim=True) / int(x.size(-1)) + 1e-6)
    return F.linear(y, (m.weight / scale).round().clamp(-1, 1)) * scale


@case(MASKED, seq(2, 12), forget=linear(D, 1), query=linear())
def forgetting_attention_gates(m, x, mask):
    total = F.logsigmoid(m.forget(x)).cumsum(1)
    scores = m.query(x) @ x.transpose(1, 2) / 4 + total - total.transpose(1, 2)
    allowed = torch.ones(x.size(1), x.size(1)).tril() * mask[:, None]
    return scores.masked_fill(allowed == 0, -1e4).softmax(-1) @ x


@case(FEATURES, seq(2, 10), ALL_MODES, gate=linear(), candidate=linear())
def min_gru_by_cumulative_sums(m, x):
    gate = (m.gate(x) - 2).sigmoid()
    total = torch.log1p(-gate).cumsum(1)
    return total.exp() * (gate * m.candidate(x) * (-total).exp()).cumsum(1)


@case(FEATURES, seq(1, 16), ALL_MODES, slots=parameter(D, 8), experts=parameter(4, D, D))
def soft_moe_slots(m, x):
    logits = F.normalize(x, dim=-1) @ m.slots
    slots = (logits.softmax(1).transpose(1, 2) @ x).view(x.size(0), 4, 2, D)
    return logits.softmax(2) @ F.gelu(slots @ m.experts).flatten(1, 2)


@case(FEATURES, seq(2, 8), router=linear(D, 8), experts=parameter(8, D, D), shared=linear())
def group_limited_routing(m, x):
    tokens = x.view(-1, D)
    scores = m.router(tokens).sigmoid()
    groups = scores.view(tokens.size(0), 4, 2).amax(2)
    allowed = torch.zeros_like(groups).scatter(1, groups.topk(2, 1).indices, 1.0)
    weights, index = (scores * allowed[..., None].expand(-1, -1, 2).flatten(1)).topk(2, 1)
    routed = (
        torch.einsum("nd,nkde->nke", tokens, m.experts[index]) * (weights / weights.sum(1, keepdim=True))[..., None]
    )
    return m.shared(x) + 2.5 * routed.sum(1).view(x.shape)


@case(FEATURES, seq(1, 32), relative=parameter(128, D), query=linear())
def music_transformer_skew(m, x):
    batch, length, _ = x.shape
    scores = (m.query(x) @ m.relative[128 - length :].T).flip(2).tril().flip(2)
    skewed = F.pad(scores, (1, 0)).reshape(batch, length + 1, length)[:, 1:]
    return (skewed / 4).softmax(-1) @ x


@case(WAVE, wave(1, 2048, 61), bank=layer(nn.Conv1d, 1, 36, 128, 64), keys=linear(12, 24))
def chroma_key_profile(m, x):
    power = m.bank(x[:, None]).pow(2)
    chroma = power.view(x.size(0), 3, 12, -1).sum(1)
    return m.keys((chroma / chroma.amax(1, keepdim=True).clamp(min=1e-6)).mean(2))


@case(ROWS, rows(8), ALL_MODES, value=linear(D, 11), advantage=linear(D, 44))
def rainbow_duelling_atoms(m, x):
    advantage = m.advantage(x).view(-1, 4, 11)
    atoms = (m.value(x)[:, None] + advantage - advantage.mean(1, keepdim=True)).softmax(2)
    return (atoms * torch.linspace(-10, 10, 11)).sum(2)


@case(FEATURES, seq(2, 5), utility=linear(D, 1), hyper=linear(D, 8), final=linear(D, 8))
def qmix_over_agents(m, x):
    state = x.mean(1)
    hidden = F.elu(torch.bmm(m.utility(x).view(-1, 1, x.size(1)), m.hyper(x).abs()))
    return torch.bmm(hidden, m.final(state).abs()[..., None]).view(-1, 1)


@case(ROWS, rows(16), weights=parameter(D, 8), token=parameter(1, 1, 8), query=linear(8, 8))
def ft_transformer_tokenizer(m, x):
    tokens = torch.cat([m.token.expand(x.size(0), -1, -1), x[..., None] * m.weights], 1)
    scores = m.query(tokens) @ tokens.transpose(1, 2) / math.sqrt(tokens.size(2))
    return (scores.softmax(-1) @ tokens)[:, 0]


@case(ROWS, rows(4), choices=parameter(D, 3), leaves=parameter(8, 2))
def oblivious_tree_leaves(m, x):
    right = (x @ m.choices.softmax(0)).sigmoid()
    reach = torch.ones_like(x[:, :1])
    for depth in range(right.size(1)):
        turn = right[:, depth : depth + 1]
        reach = torch.cat([reach * (1 - turn), reach * turn], 1)
    return reach @ m.leaves


@case(FEATURES, seq(1, 50), encode=linear(D, 4), decode=linear(4, D))
def reconstruction_control_chart(m, x):
    error = (m.decode(m.encode(x).tanh()) - x).pow(2).mean(2)
    smooth = F.avg_pool1d(F.pad(error[:, None], (4, 0), mode="replicate"), 5, 1)[:, 0]
    return (smooth - smooth.mean(1, keepdim=True)) / (3 * smooth.std(1, keepdim=True) + 1e-6)
