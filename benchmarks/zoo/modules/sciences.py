"""Pieces of models for point clouds, graphs, video, medicine, remote sensing, physics, robotics and retrieval."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import case
from ..parts import ALL_MODES, FEATURES, MASKED, D, conv, image, layer, linear, parameter, seq, sizes, wave

CLOUD = {"x": ("float", "batch", "points", 3)}
GRAPH = {"x": ("float", "nodes", D), "adjacency": ("float", "nodes", "nodes")}
CLIP = {"x": ("float", "batch", 3, "frames", "height", "width")}
VOLUME = {"x": ("float", "batch", 1, "depth", "height", "width")}
LEADS = {"x": ("float", "batch", 8, "samples")}
BANDS = {"x": ("float", "batch", 4, "height", "width")}
FIELD = {"x": ("float", "batch", 2, "height", "width")}
LINE = {"x": ("float", "batch", 2, "samples")}


def cloud(batch, points):
    others = (3, points // 2 + 11), (batch + 1, points + 37), (1, 2 * points + 6)
    return sizes("batch points", (batch, points), *others)


def graph(nodes):
    return sizes("nodes", (nodes,), (nodes - 7,), (nodes + 13,), (2 * nodes + 3,))


def clip(batch, frames, side, axis="frames"):
    others = (2, frames + 4, side - 8, side + 8), (3, frames - 4, side + 4, side - 4), (1, 2 * frames, side + 16, side)
    return sizes(f"batch {axis} height width", (batch, frames, side, side), *others)


def volume(batch, depth, side):
    return clip(batch, depth, side, "depth")


def conv1d(inputs, outputs, kernel=1, stride=1):
    return layer(nn.Conv1d, inputs, outputs, kernel, stride, kernel // 2)


def conv3d(inputs, outputs, stride=1):
    return layer(nn.Conv3d, inputs, outputs, 3, stride, 1)


def _rows(table, index):
    return table.gather(1, index[..., None].expand(-1, -1, table.size(2)))


@case(CLOUD, cloud(2, 1024), local=conv1d(3, 8), head=conv1d(16, 4))
def pointnet_part_labels(m, x):
    points = int(x.size(1))
    local = F.relu(m.local(x.transpose(1, 2)))
    whole = local.max(2, keepdim=True).values.repeat(1, 1, points)
    scores = m.head(torch.cat([whole, local], 1)).transpose(1, 2).contiguous()
    return F.log_softmax(scores.view(-1, 4), -1).view(-1, points, 4)


@case(CLOUD, cloud(2, 512), ALL_MODES, local=conv1d(3, 8), matrix=linear(8, 9))
def pointnet_input_transform(m, x):
    whole = F.relu(m.local(x.transpose(1, 2))).max(2).values
    identity = torch.eye(3).view(1, 9).repeat(x.size(0), 1)
    return torch.bmm(x, (m.matrix(whole) + identity).view(-1, 3, 3))


@case(CLOUD, cloud(1, 128), linear=linear(3, 8))
def farthest_point_centroids(m, x):
    distance = torch.full_like(x[..., 0], 1e10)
    farthest = x.pow(2).sum(2).argmax(1, keepdim=True)
    chosen = []
    for _ in range(int(x.size(1)) // 16):
        chosen.append(_rows(x, farthest))
        distance = torch.minimum(distance, (x - chosen[-1]).pow(2).sum(2))
        farthest = distance.argmax(1, keepdim=True)
    return m.linear(torch.cat(chosen, 1)).amax(1)


@case(CLOUD, cloud(1, 256), linear=linear(3, 8))
def ball_radius_from_density(m, x):
    radius = 2 * math.sqrt(math.log(x.size(1)) / int(x.size(1))) + 0.3
    inside = torch.sigmoid(20 * (radius**2 - (x[:, :, None] - x[:, None]).pow(2).sum(3)))
    return inside @ m.linear(x) / inside.sum(2, keepdim=True)


@case(CLOUD | {"target": ("float", "batch", 64, 3)}, cloud(2, 200), offset=linear(3, 3))
def chamfer_both_ways(m, x, target):
    moved = x + 0.1 * m.offset(x)
    squared = (moved[:, :, None] - target[:, None]).pow(2).sum(3)
    return squared.min(2).values.mean(1) + squared.min(1).values.mean(1)


@case(CLOUD, cloud(1, 500), weight=linear(3, 1))
def cloud_inertia_tensor(m, x):
    centred = (x - x.mean(1, keepdim=True)) * m.weight(x).sigmoid()
    second = centred.transpose(1, 2) @ centred / len(x[0])
    return centred.pow(2).sum(2).mean(1)[:, None, None] * torch.eye(3) - second


@case(CLOUD, cloud(2, 100), ALL_MODES, linear=linear(3, 8))
def cloud_into_unit_sphere(m, x):
    centred = x - x.sum(1, keepdim=True) / x.size(1)
    return m.linear(centred / centred.norm(dim=2, keepdim=True).amax(1, keepdim=True))


@case(GRAPH, graph(34), linear=linear())
def chebyshev_graph_filter(m, x, adjacency):
    edges = (adjacency + adjacency.T > 1).float()
    scale = edges.sum(1).clamp(min=1).pow(-0.5)
    laplacian = torch.eye(len(adjacency)) - scale[:, None] * edges * scale[None]
    first = laplacian @ x
    return m.linear(x + first + 2 * laplacian @ first)


@case(GRAPH, graph(20), linear=linear(D, 8), attend=linear(D, 1))
def graph_attention_pairs(m, x, adjacency):
    h = m.linear(x)
    count = h.size(0)
    pairs = torch.cat([h.repeat(1, count).view(count * count, -1), h.repeat(count, 1)], 1).view(count, -1, D)
    scores = F.leaky_relu(m.attend(pairs).squeeze(2), 0.2)
    return F.elu(torch.where(adjacency > 0, scores, -9e15 * torch.ones_like(scores)).softmax(1) @ h)


@case(GRAPH, graph(30), assign=linear(D, 4))
def diffpool_link_error(m, x, adjacency):
    edges = (adjacency > 0.5).float()
    assignment = m.assign(x).softmax(1)
    error = (edges - assignment @ assignment.T).pow(2).sum().sqrt() / float(np.prod(edges.shape))
    return assignment.T @ x, 100 * error.view(1)


@case(GRAPH, graph(25), score=linear(D, 1))
def graph_unet_coarsening(m, x, adjacency):
    scores = m.score(x).squeeze(1).sigmoid()
    values, kept = scores.topk(max(2, math.ceil(0.8 * len(x))))
    return adjacency[kept][:, kept] @ (x[kept] * values[:, None])


@case(
    FEATURES,
    seq(2, 20),
    ALL_MODES,
    inducing=parameter(1, 4, D),
    first=layer(nn.MultiheadAttention, D, 2, batch_first=True),
    second=layer(nn.MultiheadAttention, D, 2, batch_first=True),
)
def induced_set_attention(m, x):
    summary = m.first(m.inducing.repeat(x.size(0), 1, 1), x, x)[0]
    return x + m.second(x, summary, summary)[0]


@case(CLOUD, cloud(1, 50), message=linear(1, 1))
def equivariant_coordinate_update(m, x):
    differences = x[:, :, None] - x[:, None]
    strength = m.message(differences.pow(2).sum(3, keepdim=True)).tanh()
    return x + (differences * strength).sum(2) * (1.0 / (len(x[0]) - 1))


@case(CLIP, clip(1, 32, 16), slow=conv3d(3, 4), fast=conv3d(3, 2))
def slowfast_pathways(m, x):
    frames = int(x.shape[2])
    slow = x.index_select(2, torch.linspace(0, frames - 1, frames // 4).long())
    return torch.cat([m.slow(slow).amax((2, 3, 4)), m.fast(x).amax((2, 3, 4))], 1)


@case(CLIP, clip(1, 16, 24), conv=conv3d(3, 4))
def uniform_temporal_subsample(m, x):
    index = np.linspace(0, int(x.shape[2]) - 1, 8).round().astype(np.int64)
    return m.conv(x[:, :, torch.from_numpy(index)]).mean((3, 4))


@case(CLIP, clip(2, 8, 16), conv=conv(3, 8), mix=conv(8, 4))
def temporal_shift_module(m, x):
    batch, channels, frames, height, width = x.shape
    y = m.conv(x.transpose(1, 2).reshape(-1, channels, height, width)).view(batch, frames, 8, height, width)
    shifted = torch.zeros_like(y)
    shifted[:, :-1, :2] = y[:, 1:, :2]
    shifted[:, 1:, 2:4] = y[:, :-1, 2:4]
    shifted[:, :, 4:] = y[:, :, 4:]
    return m.mix(shifted.flatten(0, 1)).mean((2, 3)).view(batch, frames, 4)


@case(CLIP, clip(1, 8, 32), conv=conv3d(3, 6, (1, 2, 2)), head=linear(6, 5))
def i3d_pooled_logits(m, x):
    y = F.relu(m.conv(x))
    kernel = [2, math.ceil(int(x.size(3)) / 2), math.ceil(int(x.size(4)) / 2)]
    return m.head(F.avg_pool3d(y, kernel, stride=1).permute(0, 2, 3, 4, 1)).mean((1, 2, 3))


@case(CLIP, clip(1, 12, 16), conv=conv())
def frame_difference_motion(m, x):
    steps = [m.conv(x[:, :, t + 1] - x[:, :, t]).abs() for t in range(x.size(2) - 1)]
    return torch.stack(steps).mean(0)


@case(
    CLIP,
    clip(1, 8, 32),
    ALL_MODES,
    tubelets=layer(nn.Conv3d, 3, D, (2, 4, 4), (2, 4, 4)),
    token=parameter(1, 1, D),
    norm=layer(nn.LayerNorm, D),
)
def tubelet_embedding(m, x):
    tokens = m.tubelets(x).flatten(2).transpose(1, 2)
    return m.norm(torch.cat([m.token.expand(x.shape[0], -1, -1), tokens], 1))


@case(VOLUME, volume(1, 16, 32), conv=conv3d(1, 2))
def sliding_slab_inference(m, x):
    total, count = torch.zeros_like(x).repeat(1, 2, 1, 1, 1), torch.zeros_like(x)
    for start in range(0, int(x.size(2)) - 8 + 1, 4):
        total = total + F.pad(m.conv(x[:, :, start : start + 8]), (0, 0, 0, 0, start, x.size(2) - start - 8))
        count = count + F.pad(torch.ones_like(x[:, :, :8]), (0, 0, 0, 0, start, x.size(2) - start - 8))
    return total / count.clamp(min=1)


@case(VOLUME, volume(1, 16, 16), down=conv3d(1, 4, 2), gate=conv3d(4, 1), norm=layer(nn.InstanceNorm3d, 4, affine=True))
def volumetric_attention_gate(m, x):
    coarse = m.gate(F.leaky_relu(m.norm(m.down(x)))).sigmoid()
    return x * F.interpolate(coarse, size=x.shape[2:], mode="trilinear", align_corners=False)


@case(VOLUME, volume(1, 24, 24), conv=conv3d(1, 1))
def organ_volume_in_millilitres(m, x):
    spacing = np.array([160.0, 240.0, 240.0]) / np.array([int(side) for side in x.shape[2:]])
    return m.conv(x).sigmoid().sum((2, 3, 4)) * float(spacing.prod() / 1000)


@case(VOLUME, volume(1, 12, 20), conv=conv3d(1, 2))
def axial_slab_projection(m, x):
    centre = len(x[0, 0]) // 2
    return m.conv(x)[:, :, centre - 2 : centre + 3].amax(2)


@case(LEADS, wave(1, 1000), temporal=conv1d(8, 6, 25), head=linear(6, 4))
def shallow_convnet_log_power(m, x):
    power = F.avg_pool1d(m.temporal(x).square(), 75, 15)
    return m.head(power.clamp(min=1e-6).log().transpose(1, 2)).log_softmax(2)


@case(LEADS, wave(1, 2500), conv=conv1d(8, 1, 7))
def heart_rate_per_minute(m, x):
    minutes = int(x.shape[-1]) / 250 / 60
    beats = torch.sigmoid(8 * (m.conv(x) - 1))
    return F.relu(beats[..., 1:] - beats[..., :-1]).sum(2) / minutes


@case(LEADS, wave(2, 256), spatial=conv1d(8, 4))
def eeg_alpha_band_power(m, x):
    samples = int(x.size(2))
    tapered = m.spatial(x) * torch.from_numpy(np.hanning(samples)).float()
    phase = 2 * math.pi * torch.arange(x.size(2))[:, None] * torch.arange(8.0, 13.0) / 128
    return ((tapered @ phase.cos()).square() + (tapered @ phase.sin()).square()).mean(2)


@case(LEADS, wave(2, 500), ALL_MODES, spatial=conv1d(8, 4), head=linear(8, 3))
def hjorth_parameters(m, x):
    y = m.spatial(x - x.mean(1, keepdim=True))
    activity = y.var(2)
    mobility = ((y[..., 1:] - y[..., :-1]).var(2) / activity).sqrt()
    return m.head(torch.cat([activity.log(), mobility], 1))


@case(LEADS, wave(1, 600, 100), conv=conv1d(8, 6, 5), head=linear(6, 5))
def sleep_epochs_staged(m, x):
    epochs = math.floor(int(x.size(2)) / 100)
    windows = x[..., : epochs * 100].reshape(-1, 8, epochs, 100).transpose(1, 2).reshape(-1, 8, 100)
    return m.head(F.relu(m.conv(windows)).amax(2)).view(-1, epochs, 5)


@case(BANDS, image(1, 64, 64, 4), ALL_MODES, conv=conv(6, 3))
def appended_spectral_indices(m, x):
    x = x.abs()
    green, red, infrared = x[:, 1], x[:, 2], x[:, 3]
    vegetation = (infrared - red) / (infrared + red + 1e-3)
    water = (green - infrared) / (green + infrared + 1e-3)
    return m.conv(torch.cat([x, vegetation.unsqueeze(1), water.unsqueeze(1)], 1))


@case(BANDS, image(1, 64, 64, 16), conv=conv(4, 3))
def scene_tiled_into_chips(m, x):
    rows = []
    for top in range(0, x.size(2), 32):
        chips = [m.conv(x[:, :, top : top + 32, left : left + 32]) for left in range(0, x.size(3), 32)]
        rows.append(torch.cat(chips, 3))
    return torch.cat(rows, 2)


@case(BANDS | {"after": BANDS["x"]}, image(2, 32, 32, 2), conv=conv(4, 6), head=conv(6, 1, 1))
def bitemporal_change_map(m, x, after):
    both = F.relu(m.conv(torch.cat([x, after])))
    before, later = both.split(len(x))
    return m.head((before - later).abs()).sigmoid()


@case(FIELD, image(1, 32, 64, 2), conv=conv(2, 2))
def latitude_weighted_anomaly(m, x):
    weights = np.cos(np.deg2rad(np.linspace(-90, 90, int(x.shape[2]))))
    weights = torch.tensor(weights / weights.mean(), dtype=torch.float32)
    return ((m.conv(x) - x).square() * weights[:, None]).mean((2, 3)).sqrt()


@case(FIELD, image(1, 64, 64, 3), lift=conv(2, 6, 1), mix=conv(6, 6, 5), project=conv(6, 1, 1))
def operator_domain_padding(m, x):
    rows, columns = (round(0.15 * int(side)) for side in x.shape[2:])
    y = F.gelu(m.mix(F.pad(m.lift(x), (0, columns, 0, rows))))
    return m.project((y - y.mean((2, 3), keepdim=True))[..., :-rows, :-columns])


@case(LINE, wave(2, 128), flux=conv1d(2, 2))
def burgers_viscous_step(m, x):
    dx = 2 * math.pi / int(x.size(-1))
    left, right = x.roll(1, 2), x.roll(-1, 2)
    return x + 0.01 * (0.05 * (left - 2 * x + right) / dx**2 - m.flux(x) * (right - left) / (2 * dx))


@case(FIELD, image(2, 32, 32, 3), ALL_MODES, conv=layer(nn.Conv2d, 2, 2, 3, padding=1, padding_mode="circular"))
def periodic_reaction_diffusion(m, x):
    for _ in range(3):
        x = x + 0.1 * (m.conv(x) + x - x.clamp(-2, 2) ** 3)
    return x


@case(FEATURES, seq(1, 50), action=linear(D, 7))
def action_chunk_ensemble(m, x):
    weights = np.exp(-0.01 * np.arange(len(x[0])))
    weights = torch.from_numpy(weights / weights.sum()).float()
    return (m.action(x) * weights[:, None]).sum(1)


@case(FEATURES, seq(1, 30), control=linear(D, 2))
def unicycle_rollout(m, x):
    dt = 3.5 / int(x.size(1))
    speed, turn = m.control(x).unbind(2)
    heading = (turn * dt).cumsum(1)
    return (torch.stack([heading.cos(), heading.sin()], 2) * speed[..., None]).cumsum(1) * dt


@case({"x": ("float", "batch", "samples")}, wave(1, 360), linear=linear(2, 8))
def laser_scan_to_points(m, x):
    increment = 2 * math.pi / len(x[0])
    angles = torch.arange(x.size(1)) * increment - math.pi
    return m.linear(x.abs()[..., None] * torch.stack([angles.cos(), angles.sin()], 1))


@case(MASKED | {"query": ("float", "batch", 6, D)}, seq(2, 24), ALL_MODES, project=linear(D, 8))
def late_interaction_score(m, x, mask, query):
    scores = F.normalize(m.project(query), dim=2) @ F.normalize(m.project(x), dim=2).transpose(1, 2)
    return scores.masked_fill(mask[:, None] == 0, -9999).max(2).values.sum(1)


@case(BANDS, image(1, 28, 28, 2), conv=conv(4, 8), assign=conv(8, 4, 1), centroids=parameter(4, 8))
def netvlad_descriptor(m, x):
    y = F.normalize(m.conv(x), dim=1)
    soft = m.assign(y).view(x.size(0), 4, -1).softmax(1)
    residuals = y.view(x.size(0), 1, 8, -1) - m.centroids[None, :, :, None]
    return F.normalize(F.normalize((residuals * soft[:, :, None]).sum(3), dim=2).flatten(1), dim=1)
