"""Blocks of image and audio backbones, mobile nets, trackers, and face, document and super-resolution models."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import case
from ..parts import ALL_MODES, IMAGE, WAVE, D, conv, image, layer, linear, parameter, sizes, wave

MEL = {"x": ("float", "batch", "frames", 32)}
PAIR = IMAGE | {"other": ("float", "batch", 3, "height", "width")}
TEMPLATE = IMAGE | {"template": ("float", "batch", 3, 16, 16)}


def mel(batch, frames):
    return sizes("batch frames", (batch, frames), (3, frames - 27), (batch + 1, frames + 41), (1, 2 * frames + 13))


def depthwise(channels, kernel=3, stride=1):
    return layer(nn.Conv2d, channels, channels, kernel, stride, kernel // 2, groups=channels)


@case(IMAGE, image(1, 64, 64, 4), stem=conv(3, D, 3, 4), mix=linear())
def mobilevit_resized_patches(m, x):
    y = m.stem(x)
    batch, _, height, width = y.shape
    rows, columns = math.ceil(height / 2), math.ceil(width / 2)
    y = F.interpolate(y, (rows * 2, columns * 2), mode="bilinear")
    patches = y.reshape(batch, D, rows, 2, columns, 2).permute(0, 3, 5, 2, 4, 1).reshape(-1, rows * columns, D)
    mixed = (m.mix(patches) @ patches.transpose(1, 2) / 4).softmax(-1) @ patches
    return mixed.reshape(batch, 2, 2, rows, columns, D).permute(0, 5, 3, 1, 4, 2).reshape(batch, D, rows * 2, -1)


@case(IMAGE, image(1, 64, 96, 8), stem=conv(3, D, 3, 4), reduce=conv(D, D, 2, 2, 0), query=linear())
def pvt_spatial_reduction(m, x):
    y = m.stem(x)
    height, width = (int(side) for side in y.shape[2:])
    tokens = y.flatten(2).transpose(1, 2)
    keys = m.reduce(F.layer_norm(tokens, (D,)).transpose(1, 2).reshape(-1, D, height, width)).flatten(2)
    return tokens + (m.query(tokens) @ keys * D**-0.5).softmax(-1) @ keys.transpose(1, 2)


@case(IMAGE, image(2, 56, 56, 8), stem=conv(3, D, 3, 2), mix=linear())
def maxvit_grid_attention(m, x):
    y = m.stem(x).permute(0, 2, 3, 1)
    height, width = int(y.size(1)), int(y.size(2))
    grids = y.reshape(-1, 4, height // 4, 4, width // 4, D).permute(0, 2, 4, 1, 3, 5).reshape(-1, 16, D)
    grids = (m.mix(grids) @ grids.transpose(1, 2)).softmax(-1) @ grids
    return grids.view(-1, height // 4, width // 4, 4, 4, D).permute(0, 3, 1, 4, 2, 5).reshape(-1, height, width, D)


@case(IMAGE, image(1, 48, 64, 4), stem=conv(3, D, 3, 4), positions=linear(4, D))
def edgenext_fourier_positions(m, x):
    y = m.stem(x)
    height, width = int(y.size(2)), int(y.size(3))
    rows, columns = np.meshgrid(np.arange(1, height + 1) / height, np.arange(1, width + 1) / width, indexing="ij")
    angles = torch.from_numpy(np.stack([rows, columns], -1) * 2 * np.pi).float()
    return y + m.positions(torch.cat([angles.sin(), angles.cos()], -1)).permute(2, 0, 1)


@case(IMAGE, image(1, 56, 56, 4), stem=conv(3, D, 3, 4), biases=parameter(40, 40), query=linear())
def levit_offset_biases(m, x):
    y = m.stem(x)
    points = np.indices((int(y.size(2)), int(y.size(3)))).reshape(2, -1)
    offsets = torch.from_numpy(np.abs(points[:, :, None] - points[:, None]))
    tokens = y.flatten(2).transpose(1, 2)
    return (m.query(tokens) @ y.flatten(2) + m.biases[offsets[0], offsets[1]]).softmax(-1) @ tokens


@case(IMAGE, image(1, 56, 56, 4), stem=conv(3, 8, 3, 4), squeeze=linear(8, 8))
def fcanet_frequency_gate(m, x):
    y = m.stem(x)
    height, width = int(y.size(2)), int(y.size(3))
    rows = torch.tensor([math.cos(math.pi * (i + 0.5) / height) / math.sqrt(height) for i in range(height)])
    columns = torch.tensor([math.cos(2 * math.pi * (i + 0.5) / width) / math.sqrt(width) for i in range(width)])
    return y * m.squeeze((y * rows[:, None] * columns).sum((2, 3))).sigmoid()[..., None, None]


@case(IMAGE, image(1, 32, 48, 4), stem=conv(3, 8, 3, 2), merge=conv(16, 8, 1))
def vision_gnn_max_relative(m, x):
    y = m.stem(x)
    strongest = torch.zeros_like(y)
    for shift in range(2, y.size(2), 2):
        strongest = torch.maximum(strongest, y.roll(shift, 2) - y)
    return m.merge(torch.cat([y, strongest], 1))


@case(IMAGE, image(1, 64, 64, 4), stem=conv(3, D, 3, 4), score=linear(D, 1))
def evit_fused_inattentive_tokens(m, x):
    tokens = m.stem(x).flatten(2).transpose(1, 2)
    keep = math.ceil(0.7 * tokens.size(1))
    weights = m.score(tokens).softmax(1)
    chosen, index = weights.topk(keep, 1)
    kept = (tokens.gather(1, index.expand(-1, -1, D)) * chosen).sum(1)
    return torch.stack([kept, (tokens * weights).sum(1) - kept], 1)


@case(IMAGE, image(2, 48, 48, 4), ALL_MODES, stem=conv(3, 8, 3, 4), head=linear(8, 5))
def mnasnet_pool_by_numpy_area(m, x):
    y = F.relu6(m.stem(x))
    area = int(np.prod([int(side) for side in y.shape[2:]]))
    return m.head(y.flatten(2).sum(2) / area)


@case(TEMPLATE, image(1, 64, 64, 4), stem=conv(3, 4, 3, 2))
def siamrpn_depthwise_correlation(m, x, template):
    search, kernel = m.stem(x), m.stem(template)
    batch = len(kernel)
    search = search.view(1, batch * 4, search.size(2), search.size(3))
    response = F.conv2d(search, kernel.view(batch * 4, 1, 8, 8), groups=batch * 4)
    return response.view(batch, 4, response.size(2), response.size(3))


@case(IMAGE, image(1, 68, 68, 4), score=conv(3, 1, 3, 4))
def tracker_hanning_penalty(m, x):
    score = m.score(x)[:, 0].sigmoid()
    window = np.outer(np.hanning(int(score.size(1))), np.hanning(int(score.size(2))))
    return (score * 0.56 + torch.from_numpy(window).float() * 0.44).flatten(1)


@case(IMAGE, image(1, 64, 64, 4), ALL_MODES, head=conv(3, 5, 3, 4))
def ostrack_centre_box(m, x):
    y = m.head(x).sigmoid()
    height, width = int(y.size(2)), int(y.size(3))
    index = y[:, 0].flatten(1).argmax(1, keepdim=True)
    found = y[:, 1:].flatten(2).gather(2, index[:, None].expand(-1, 4, -1))[..., 0]
    centre = [(index % width + found[:, :1]) / width, (index // width + found[:, 1:2]) / height]
    return torch.cat([*centre, found[:, 2:]], 1)


@case(TEMPLATE, image(1, 48, 48, 8), patches=conv(3, D, 8, 8, 0), query=linear())
def one_stream_search_tokens(m, x, template):
    search = m.patches(x)
    count = int(search.size(2) * search.size(3))
    tokens = torch.cat([m.patches(template).flatten(2), search.flatten(2)], 2).transpose(1, 2)
    tokens = tokens + (m.query(tokens) @ tokens.transpose(1, 2) / 4).softmax(-1) @ tokens
    return tokens[:, -count:].amax(1)


@case(IMAGE, image(1, 64, 80, 8), head=conv(3, 10, 3, 8))
def scrfd_landmarks_from_centres(m, x):
    offsets = m.head(x).permute(0, 2, 3, 1).reshape(x.size(0), -1, 5, 2)
    centres = np.stack(np.mgrid[: int(x.size(2)) // 8, : int(x.size(3)) // 8][::-1], -1).reshape(-1, 1, 2)
    return torch.from_numpy(centres.astype(np.float32) * 8) + offsets * 8


@case(IMAGE, image(1, 112, 112, 4), stem=conv(3, 6, 3, 2), head=linear(12, 4))
def face_eye_and_mouth_regions(m, x):
    y = m.stem(x).relu()
    height, width = int(y.size(2)), int(y.size(3))
    eyes = y[:, :, int(0.25 * height) : int(0.5 * height)]
    mouth = y[:, :, int(0.65 * height) :, int(0.3 * width) : int(0.7 * width)]
    return m.head(torch.cat([eyes.mean((2, 3)), mouth.mean((2, 3))], 1))


@case(IMAGE, image(1, 96, 96, 4), head=conv(3, 4, 3, 4))
def landmark_error_by_face_size(m, x):
    spread = F.softplus(m.head(x)).mean((2, 3))
    return spread * 100 / math.sqrt(x.size(2) * x.size(3))


@case(IMAGE, image(1, 64, 48, 4), stem=conv(3, 4, 3, 2), rows=conv(4, 1, 1))
def table_separator_projections(m, x):
    y = m.stem(x).relu()
    height, width = int(y.size(2)), int(y.size(3))
    across, down = y.mean(3, keepdim=True).repeat(1, 1, 1, width), y.mean(2, keepdim=True).repeat(1, 1, height, 1)
    return m.rows(across + down).sigmoid()


@case(
    IMAGE,
    image(1, 64, 48, 8),
    patches=conv(3, D, 8, 8, 0),
    rows=layer(nn.Embedding, 32, D),
    columns=layer(nn.Embedding, 32, D),
)
def pix2struct_row_column_ids(m, x):
    y = m.patches(x)
    rows, columns = int(y.size(2)), int(y.size(3))
    places = torch.arange(rows * columns)
    return y.flatten(2).transpose(1, 2) + m.rows(places // columns + 1) + m.columns(places % columns + 1)


@case(IMAGE, image(1, 72, 56, 4), flow=conv(3, 2, 3, 4))
def dewarp_backward_map(m, x):
    height, width = int(x.size(2)), int(x.size(3))
    field = F.interpolate(m.flow(x), (height, width), mode="bilinear", align_corners=True)
    rows, columns = torch.meshgrid(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width), indexing="ij")
    grid = torch.stack([columns, rows], -1) + 0.05 * field.permute(0, 2, 3, 1).tanh()
    return F.grid_sample(x, grid, align_corners=True)


@case(IMAGE, image(1, 48, 48, 2), body=conv(3, 3), weights=linear(2, 3))
def meta_sr_fractional_offsets(m, x):
    y = m.body(x)
    rows, columns = torch.arange(int(x.size(2) * 2.5)) / 2.5, torch.arange(int(x.size(3) * 2.5)) / 2.5
    offsets = torch.stack(torch.meshgrid(rows - rows.floor(), columns - columns.floor(), indexing="ij"), -1)
    return y[:, :, rows.long()][:, :, :, columns.long()] * m.weights(offsets).permute(2, 0, 1)


@case(IMAGE, image(1, 64, 64, 4), stem=conv(3, 4), coarse=depthwise(4))
def safmn_coarse_modulation(m, x):
    y = m.stem(x)
    height, width = map(int, y.shape[2:])
    return y * F.gelu(F.interpolate(m.coarse(F.max_pool2d(y, 4)), (height, width), mode="nearest"))


@case(PAIR, image(1, 24, 64, 2), features=conv(3, 6))
def stereo_sr_parallax_attention(m, x, other):
    left, right = m.features(x), m.features(other)
    batch, channels, height, width = map(int, left.shape)
    queries = left.permute(0, 2, 3, 1).reshape(batch * height, width, channels)
    keys = right.permute(0, 2, 1, 3).reshape(batch * height, channels, width)
    moved = (queries @ keys).softmax(-1) @ keys.transpose(1, 2)
    return left + moved.view(batch, height, width, channels).permute(0, 3, 1, 2)


@case(MEL, mel(1, 101), stem=conv(1, 4), events=linear(4, 5))
def panns_framewise_padding(m, x):
    y = F.avg_pool2d(m.stem(x[:, None]).relu(), (8, 1)).mean(3).transpose(1, 2)
    frames = m.events(y).sigmoid().repeat_interleave(8, 1)
    return torch.cat([frames, frames[:, -1:].repeat(1, int(x.size(1)) - int(frames.size(1)), 1)], 1)


@case(MEL, mel(1, 100), patches=conv(1, D, 16, 10, 0), times=parameter(1, D, 1, 40))
def ast_centred_time_positions(m, x):
    y = m.patches(x.transpose(1, 2)[:, None])
    steps = int(y.size(3))
    start = 20 - steps // 2
    return (y + m.times[..., start : start + steps]).flatten(2).transpose(1, 2)


@case(MEL, mel(2, 96), stem=conv(1, 4, 3, 2), head=linear(4, 6))
def yamnet_patch_scores(m, x):
    count = 1 + (int(x.size(1)) - 32) // 16
    patches = torch.stack([x[:, 16 * i : 16 * i + 32] for i in range(count)], 1)
    scores = m.head(m.stem(patches.reshape(-1, 1, 32, 32)).relu().mean((2, 3)))
    return scores.view(-1, count, 6).sigmoid().mean(1)


@case(WAVE, wave(1, 1600, 37), bank=layer(nn.Conv1d, 1, 6, 32, 16))
def clap_repeat_then_pad(m, x):
    repeats = int(4000 / x.size(1))
    y = x.repeat(1, repeats)
    return m.bank(F.pad(y, (0, 4000 - int(y.size(1))))[:, None]).abs().mean(2)


@case(IMAGE, image(1, 56, 56), ALL_MODES, primary=conv(3, 4, 1), cheap=depthwise(4), gate=conv(3, 8, 5))
def ghostnet_decoupled_attention(m, x):
    y = m.primary(x).relu()
    y = torch.cat([y, m.cheap(y).relu()], 1)
    return y * F.interpolate(m.gate(F.avg_pool2d(x, 2)).sigmoid(), y.shape[2:], mode="nearest")


@case(
    IMAGE,
    image(1, 56, 56),
    ALL_MODES,
    stem=conv(3, 8, 4, 4, 0),
    spatial=depthwise(8, 7),
    up=linear(8, D),
    down=linear(D, 8),
)
def convnext_global_response_norm(m, x):
    x = m.stem(x)
    y = F.gelu(m.up(F.layer_norm(m.spatial(x).permute(0, 2, 3, 1), (8,))))
    response = y.norm(p=2, dim=(1, 2), keepdim=True)
    return x + m.down(y + y * response / (response.mean(-1, keepdim=True) + 1e-6)).permute(0, 3, 1, 2)


@case(IMAGE, image(2, 32, 32), ALL_MODES, branches=conv(3, 12), weights=conv(6, 12, 1))
def resnest_split_attention(m, x):
    y = m.branches(x).relu()
    batch, channels, height, width = y.shape
    y = y.view(batch, 2, channels // 2, height, width)
    weights = m.weights(y.sum(1).mean((2, 3), keepdim=True)).view(batch, 2, -1, 1, 1).softmax(1)
    return (y * weights).sum(1)


@case(IMAGE, image(1, 32, 32), stem=conv(3, 8, 3, 2), kernels=conv(8, 18, 1))
def involution_kernels(m, x):
    y = m.stem(x)
    batch, _, height, width = y.shape
    kernels = m.kernels(y).view(batch, 2, 1, 9, height, width)
    around = F.unfold(y, 3, padding=1).view(batch, 2, 4, 9, height, width)
    return (kernels * around).sum(3).view(batch, 8, height, width)


@case(IMAGE, image(1, 28, 28), stem=conv(3, 12, 3, 2), mix=conv(12, 6, 1))
def shift_mlp_axial_groups(m, x):
    y = m.stem(x)
    groups = F.pad(y, (1, 1, 1, 1)).chunk(3, 1)
    shifted = torch.cat([group.roll(shift, 2) for group, shift in zip(groups, range(-1, 2), strict=True)], 1)
    return m.mix(shifted.narrow(2, 1, y.size(2)).narrow(3, 1, y.size(3)))


@case(IMAGE, image(1, 64, 64), ALL_MODES, stem=conv(3, 4), taps=lambda: torch.tensor([1.0, 2.0, 1.0]))
def antialiased_blur_pool(m, x):
    y = F.max_pool2d(m.stem(x).relu(), 2, 1)
    kernel = (m.taps[:, None] * m.taps / 16).expand(4, 1, 3, 3)
    return F.conv2d(F.pad(y, (1, 1, 1, 1), mode="reflect"), kernel, stride=2, groups=4)


@case(TEMPLATE, image(1, 40, 40), stem=conv(3, 6, 3, 4))
def lighttrack_pixel_correlation(m, x, template):
    search, kernel = m.stem(x), m.stem(template)
    response = kernel.flatten(2).transpose(1, 2) @ search.flatten(2) / math.sqrt(kernel.size(1))
    return response.view(search.size(0), -1, *search.shape[2:])


@case(IMAGE, image(1, 64, 64), ALL_MODES, stem=conv(3, 8, 3, 2), centres=parameter(10, 8))
def lightcnn_cosine_logits(m, x):
    y = m.stem(x)
    first, second = y.chunk(2, 1)
    features = torch.cat([torch.maximum(first, second), torch.minimum(first, second)], 1).mean((2, 3))
    return 64 * F.linear(F.normalize(features), F.normalize(m.centres))


@case(IMAGE, image(1, 64, 64, 2), spatial=conv(3, 3, 5, 2), point=conv(3, 8, 1), boxes=conv(8, 32, 1))
def blazeface_strided_block(m, x):
    shortcut = F.pad(F.max_pool2d(x, 2), (0, 0, 0, 0, 0, 5))
    y = (m.point(m.spatial(x)) + shortcut).relu()
    return m.boxes(y).permute(0, 2, 3, 1).reshape(x.size(0), -1, 16)


@case(IMAGE, image(1, 48, 64), ALL_MODES, tone=conv(3, 1))
def sauvola_learned_threshold(m, x):
    grey = m.tone(x).sigmoid()
    mean = F.avg_pool2d(grey, 15, 1, 7, count_include_pad=False)
    spread = (F.avg_pool2d(grey * grey, 15, 1, 7, count_include_pad=False) - mean * mean).clamp(min=1e-6).sqrt()
    return torch.sigmoid(16 * (grey - mean * (1 + 0.2 * (spread / 0.5 - 1))))


@case(IMAGE, image(1, 48, 48), stem=conv(3, 8), gate=conv(8, 8, 1), tail=conv(8, 27))
def imdn_contrast_attention(m, x):
    y = F.leaky_relu(m.stem(x), 0.05)
    area = y.size(2) * y.size(3)
    mean = y.sum((2, 3), keepdim=True) / area
    contrast = ((y - mean).pow(2).sum((2, 3), keepdim=True) / area).sqrt()
    return F.pixel_shuffle(m.tail(y * m.gate(mean + contrast).sigmoid()), 3)


@case(IMAGE, image(1, 32, 32), up=layer(nn.ConvTranspose2d, 3, 4, 6, 2, 2), down=conv(4, 3, 6, 2, 2))
def dbpn_up_projection(m, x):
    high = F.leaky_relu(m.up(x), 0.25)
    return high + m.up(F.leaky_relu(m.down(high), 0.25) - x)


@case(MEL, mel(1, 98), stem=conv(1, 4), norm=layer(nn.BatchNorm2d, 16), temporal=conv(4, 4))
def bcresnet_subspectral_norm(m, x):
    y = m.stem(x.transpose(1, 2)[:, None])
    batch, channels, bands, frames = y.shape
    y = m.norm(y.reshape(batch, channels * 4, bands // 4, frames)).reshape(batch, channels, bands, frames)
    return (y + F.silu(m.temporal(y.mean(2, keepdim=True)))).relu()


@case(WAVE, wave(1, 4000, 53), cutoffs=parameter(6, 1))
def sincnet_low_pass_bank(m, x):
    times = torch.arange(50) - 24.5
    filters = torch.sin(math.pi * m.cutoffs.sigmoid() * times) / (math.pi * times)
    filters = filters * (0.54 + 0.46 * torch.cos(2 * math.pi * times / 49))
    return F.instance_norm(F.max_pool1d(F.conv1d(x[:, None], filters[:, None], stride=10).abs(), 3))
