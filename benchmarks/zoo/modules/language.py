"""Text models, and networks on graphs and sets."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import case
from ..parts import (
    ALL_MODES,
    FEATURES,
    IDS,
    MASKED,
    D,
    embedding,
    encoder,
    linear,
    seq,
    sizes,
)

NODES = {"x": ("float", "nodes", D)}
GRAPH = NODES | {"adjacency": ("float", "nodes", "nodes")}
PAIR = FEATURES | {"memory": ("float", "batch", "source", D)}


def nodes(count):
    return sizes("nodes", (count,), (count - 3,), (count + 5,), (2 * count + 1,))


@case(IDS, seq(1, 8), ALL_MODES, tokens=embedding(), linear=linear(D, 50))
def length_penalty(m, ids):
    scores = m.linear(m.tokens(ids)).log_softmax(-1).gather(2, ids[..., None]).sum((1, 2))
    return scores / ((5 + int(ids.shape[1])) / 6) ** 0.6


@case(FEATURES, seq(2, 16), ALL_MODES, linear=linear())
def log_length_attention(m, x):
    scores = m.linear(x) @ x.transpose(1, 2) * (math.log(x.shape[1], 512) / 4)
    return scores.softmax(-1) @ x


@case(FEATURES, seq(1, 16), linear=linear())
def scaled_by_width(m, x):
    return (m.linear(x) @ x.transpose(1, 2) / math.sqrt(x.shape[-1])).softmax(-1) @ x


@case(FEATURES, seq(1, 64), linear=linear())
def relu_squared_attention(m, x):
    return (m.linear(x) @ x.transpose(1, 2) / int(x.shape[1])).relu().square() @ x


@case(FEATURES, seq(2, 8), ALL_MODES, linear=linear())
def sigmoid_attention(m, x):
    return (m.linear(x) @ x.transpose(1, 2) / 4 - math.log(x.shape[1])).sigmoid() @ x


@case(FEATURES, seq(1, 8), linear=linear())
def sliding_window_mask(m, x):
    i = torch.arange(x.shape[1])
    return (m.linear(x) @ x.transpose(1, 2)).masked_fill((i[:, None] - i).abs() > 3, -1e9).softmax(-1) @ x


@case(PAIR, sizes("batch seq source", (1, 6, 9), (2, 4, 11), (3, 8, 13), (1, 5, 6)), ALL_MODES)
def offset_causal_mask(m, x, memory):
    scores = x @ memory.transpose(1, 2)
    visible = torch.ones(x.shape[1], memory.shape[1]).tril(int(memory.shape[1]) - int(x.shape[1]))
    return scores.masked_fill(visible == 0, -1e9).softmax(-1) @ memory


@case(PAIR, sizes("batch seq source", (2, 5, 8), (3, 4, 11), (4, 8, 13), (1, 7, 6)), positions=embedding(64))
def positions_after_prefix(m, x, memory):
    return x + m.positions(torch.arange(x.shape[1]) + int(memory.shape[1])) + memory.mean(1, True)


@case(PAIR, sizes("batch seq source", (1, 5, 8), (3, 4, 11), (2, 8, 13), (1, 7, 6)), encoder=encoder)
def joint_then_split(m, x, memory):
    return m.encoder(torch.cat([memory, x], 1))[:, int(memory.shape[1]) :]


@case(MASKED, seq(4, 8), ALL_MODES, linear=linear())
def flat_last_token(m, x, mask):
    index = torch.arange(x.shape[0]) * int(x.shape[1]) + mask.sum(1) - 1
    return m.linear(x).flatten(0, 1)[index]


@case(MASKED, seq(2, 16), linear=linear())
def padding_fraction(m, x, mask):
    return m.linear(x).mean(1) * (1 - mask.float().mean(1, True) * 0.5) + (int(x.shape[1]) - mask.sum(1, True))


@case(IDS, seq(2, 8), positions=embedding(64), tokens=embedding())
def clamp_next_index(m, ids):
    following = (torch.arange(ids.shape[1]) + 1).clamp(max=int(ids.shape[1]) - 1)
    return m.tokens(ids)[:, following] + m.positions(torch.arange(ids.shape[1]))


@case(IDS, seq(1, 50), ALL_MODES, linear=linear(50, 4))
def bag_of_words(m, ids):
    return m.linear(F.one_hot(ids, 50).float().mean(1))


@case(IDS, seq(1, 8), tokens=embedding())
def special_token_mask(m, ids):
    return (m.tokens(ids) * ((ids != 8) & (ids != 7))[..., None] * math.sqrt(D)).sum(1)


@case(IDS, seq(4, 16), tokens=embedding(), convs=lambda: nn.ModuleList(nn.Conv1d(D, 4, k) for k in (2, 3)))
def text_cnn(m, ids):
    maps = [each(m.tokens(ids).transpose(1, 2)).relu() for each in m.convs]
    return torch.cat([F.max_pool1d(each, int(each.size(2))).squeeze(2) for each in maps], 1)


@case(IDS, seq(2, 12), tokens=embedding(), linear=linear(D, 1))
def first_hit_or_length(m, ids):
    places = torch.arange(ids.shape[1]).expand_as(ids)
    return torch.where(ids > 47, places, int(ids.shape[1])).min(1).values


@case(FEATURES, seq(4, 8), linear=linear())
def contrastive_loss(m, x):
    logits = F.normalize(m.linear(x).mean(1), dim=1) @ F.normalize(x[:, 0], dim=1).t() / 0.07
    return -(logits.log_softmax(1) * torch.eye(x.shape[0])).sum().reshape(1) / len(x)


@case(GRAPH, nodes(8), ALL_MODES, linear=linear())
def graph_convolution(m, x, adjacency):
    edges = (adjacency > 0).float() + torch.eye(len(x))
    scale = edges.sum(1).rsqrt()
    return (scale[:, None] * edges * scale) @ m.linear(x)


@case(GRAPH, nodes(16))
def page_rank(m, x, adjacency):
    rank = x.softmax(0)
    for _ in range(2):
        rank = 0.85 * adjacency.softmax(0) @ rank + 0.15 / len(x)
    return rank


@case(GRAPH, nodes(10), linear=linear())
def degree_centrality(m, x, adjacency):
    return m.linear(x) * ((adjacency > 0).sum(1, True) / (len(x) - 1))


@case(NODES, nodes(9), ALL_MODES, {"dyn": "a factor of 1 / 3 meets nothing that follows the size"}, linear=linear())
def graph_size_norm(m, x):
    return m.linear(x) * len(x) ** -0.5


@case(NODES, nodes(12), linear=linear())
def nearest_neighbours(m, x):
    distances = (x[:, None] - x).square().sum(-1)
    return m.linear(x)[distances.topk(4, largest=False).indices].amax(1)


@case(NODES, nodes(8), linear=linear())
def ring_neighbours(m, x):
    return m.linear(x) + x[(torch.arange(x.shape[0]) + 1) % len(x)]
