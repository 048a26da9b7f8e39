"""Pieces of detection, segmentation, restoration, depth, pose, OCR and generative image models."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from ..declaration import case
from ..parts import ALL_MODES, IMAGE, D, conv, image, layer, linear, parameter, sizes

PAIR = IMAGE | {"other": ("float", "batch", 3, "height", "width")}
PROMPTED = IMAGE | {"text": ("float", "batch", "seq", D)}
TEXT_LINE = {"x": ("float", "batch", 1, 32, "width")}
LINES = sizes("batch width", (1, 96), (3, 64), (2, 120), (1, 200))


# These bake a size in.


@case(IMAGE, image(1, 64, 96, 8), stem=conv(3, 8, 8, 8, 0), deltas=conv(8, 12, 1))
def retina_anchor_shifts(m, x):
    y = m.deltas(m.stem(x).relu())
    rows, columns = (int(side) for side in y.shape[2:])
    across, down = np.meshgrid((np.arange(columns) + 0.5) * 8, (np.arange(rows) + 0.5) * 8)
    shifts = np.stack([across.ravel(), down.ravel()] * 2, 1)
    base = np.array([[-22, -11, 22, 11], [-16, -16, 16, 16], [-11, -22, 11, 22]])
    anchors = torch.from_numpy((shifts[:, None] + base).reshape(-1, 4)).float()
    return anchors + 32 * y.permute(0, 2, 3, 1).reshape(x.size(0), -1, 4)


@case(IMAGE, image(1, 80, 80, 8), stem=conv(3, 4, 8, 8, 0))
def ssd_prior_loop(m, x):
    y = m.stem(x)
    rows, columns = int(y.size(2)), int(y.size(3))
    priors = torch.tensor([[(j + 0.5) / columns, (i + 0.5) / rows] for i in range(rows) for j in range(columns)])
    offsets = y.flatten(2).transpose(1, 2)
    return torch.cat([priors + 0.02 * offsets[..., :2], 0.2 * (0.2 * offsets[..., 2:]).exp()], 2)


@case(IMAGE, image(1, 56, 72, 4), head=conv(3, 2, 4, 4, 0))
def roi_level_by_image_area(m, x):
    sides = F.softplus(m.head(x)).flatten(2) * 30
    canonical = math.sqrt(int(x.size(2)) * int(x.size(3)))
    return (4 + torch.log2(sides.prod(1).sqrt() / canonical + 1e-6)).clamp(2, 5)


@case(IMAGE, image(1, 48, 64, 4), stem=conv(3, D, 4, 4, 0))
def detr_sine_by_size(m, x):
    y = m.stem(x)
    ones = torch.ones_like(y[:, 0])
    down = ones.cumsum(1) * (2 * math.pi / (int(y.size(2)) + 1e-6))
    across = ones.cumsum(2) * (2 * math.pi / (int(y.size(3)) + 1e-6))
    periods = (10000 ** (torch.arange(4) / 4)).view(1, 4, 1, 1)
    angles = torch.cat([down[:, None] / periods, across[:, None] / periods], 1)
    return y + torch.cat([angles.sin(), angles.cos()], 1)


@case(IMAGE, image(1, 64, 48, 8), fine=conv(3, 8, 4, 4, 0), coarse=conv(8, 8, 3, 2), mix=linear(8, 8))
def deformable_level_split(m, x):
    fine = m.fine(x)
    levels = [fine, m.coarse(fine)]
    shapes = [(int(level.size(2)), int(level.size(3))) for level in levels]
    memory = m.mix(torch.cat([level.flatten(2) for level in levels], 2).transpose(1, 2))
    pieces = memory.split([rows * columns for rows, columns in shapes], 1)
    return tuple(piece.transpose(1, 2).reshape(-1, 8, *shape) for piece, shape in zip(pieces, shapes, strict=True))


@case(IMAGE, image(1, 64, 64, 4), prototypes=conv(3, 4, 4, 4, 0), queries=linear(4, 12), boxes=linear(4, 12))
def prototype_masks_in_boxes(m, x):
    prototypes = m.prototypes(x)
    pooled = prototypes.amax((2, 3))
    masks = torch.einsum("bqc,bchw->bqhw", m.queries(pooled).view(-1, 3, 4), prototypes).sigmoid()
    left, top, right, bottom = m.boxes(pooled).view(-1, 3, 4, 1, 1).sigmoid().unbind(2)
    rows, columns = int(masks.size(2)), int(masks.size(3))
    across, down = torch.arange(masks.size(3)).view(1, 1, 1, -1), torch.arange(masks.size(2)).view(1, 1, -1, 1)
    inside = (across >= left * 0.5 * columns) & (across < (1 + right) * 0.5 * columns)
    return masks * (inside & (down >= top * 0.5 * rows) & (down < (1 + bottom) * 0.5 * rows))


@case(IMAGE, image(1, 24, 36), conv=conv(3, 4))
def corner_pool_doubling(m, x):
    y = m.conv(x)
    height, reach = int(y.size(2)), 1
    while reach < height:
        y = torch.cat([torch.maximum(y[:, :, :-reach], y[:, :, reach:]), y[:, :, -reach:]], 2)
        reach *= 2
    return y


@case(IMAGE, image(1, 36, 48, 4), stem=conv(3, 4, 4, 4, 0), message=layer(nn.Conv1d, 4, 4, 5, padding=2))
def lane_message_passing(m, x):
    y = m.stem(x)
    rows = [y[:, :, 0]]
    for index in range(1, y.size(2)):
        rows.append(y[:, :, index] + m.message(rows[-1]).relu())
    return torch.stack(rows, 2)


@case(IMAGE, image(1, 24, 32, 2), query=conv(3, 4, 3, 2), key=conv(3, 4, 3, 2))
def criss_cross_without_self(m, x):
    query, key = m.query(x), m.key(x)
    height = int(query.size(2))
    vertical = torch.einsum("bchw,bckw->bwhk", query, key) - 1e4 * torch.eye(height)
    horizontal = torch.einsum("bchw,bchk->bhwk", query, key)
    weights = torch.cat([vertical.transpose(1, 2), horizontal], 3).softmax(3)
    down = torch.einsum("bhwk,bckw->bchw", weights[..., :height], key)
    return down + torch.einsum("bhwk,bchk->bchw", weights[..., height:], key)


@case(IMAGE, image(1, 64, 64, 8), head=conv(3, 2))
def slide_inference(m, x):
    height, width = int(x.size(2)), int(x.size(3))
    total, count = 0, 0
    for row in range(math.ceil((height - 40) / 24) + 1):
        for column in range(math.ceil((width - 40) / 24) + 1):
            top, left = min(row * 24, height - 40), min(column * 24, width - 40)
            logits = m.head(x[:, :, top : top + 40, left : left + 40])
            margins = (left, width - left - 40, top, height - top - 40)
            total, count = total + F.pad(logits, margins), count + F.pad(torch.ones_like(logits), margins)
    return total / count


@case(IMAGE, image(1, 65, 65, 8), stem=conv(3, 6, 3, 8), classify=conv(6, 3, 1))
def psp_zoom_factor(m, x):
    size = [int((int(side) - 1) / 8 * 4 + 1) for side in x.shape[2:]]
    return F.interpolate(m.classify(m.stem(x).relu()), size, mode="bilinear", align_corners=True)


@case(IMAGE, image(1, 40, 56, 4), stem=conv(3, 4, 4, 4, 0), classify=conv(4, 2, 1))
def point_rend_coordinates(m, x):
    logits = m.classify(m.stem(x))
    rows, columns = int(logits.size(2)), int(logits.size(3))
    index = (-(logits[:, 0] - logits[:, 1]).abs()).flatten(1).topk(6).indices
    across = 0.5 / columns + (index % columns).float() / columns
    down = 0.5 / rows + (index // columns).float() / rows
    return F.grid_sample(x, 2 * torch.stack([across, down], 2)[:, None] - 1, align_corners=False)


@case(IMAGE, image(1, 30, 44), body=conv(3, 12))
def swinir_mirror_padding(m, x):
    height, width = int(x.size(2)), int(x.size(3))
    x = torch.cat([x, x.flip(2)], 2)[:, :, : (height // 8 + 1) * 8]
    x = torch.cat([x, x.flip(3)], 3)[..., : (width // 8 + 1) * 8]
    return F.pixel_shuffle(m.body(x), 2)[:, :, : 2 * height, : 2 * width]


@case(IMAGE, image(1, 48, 40, 2), body=conv(3, 3))
def forward_chop(m, x):
    rows, columns = int(x.size(2)) // 2, int(x.size(3)) // 2
    bands = x[:, :, : rows + 5], x[:, :, rows - 5 :]
    halves = [
        torch.cat([m.body(band[..., : columns + 5])[..., :-5], m.body(band[..., columns - 5 :])[..., 5:]], 3)
        for band in bands
    ]
    return torch.cat([halves[0][:, :, :-5], halves[1][:, :, 5:]], 2)


@case(IMAGE, image(1, 24, 28), encode=conv(3, 4), decode=linear(6, 3))
def liif_cell_decoding(m, x):
    y = F.interpolate(m.encode(x), scale_factor=2.0).permute(0, 2, 3, 1)
    cell = torch.ones_like(y[..., :2]) * torch.tensor([2 / int(y.size(1)), 2 / int(y.size(2))])
    return m.decode(torch.cat([y, cell], 3))


@case(IMAGE, image(1, 50, 70, 3), refine=conv(3, 1))
def haze_airlight(m, x):
    dark = -F.max_pool2d(-x.amin(1, keepdim=True), 5, 1, 2)
    count = max(int(np.prod([int(side) for side in x.shape[2:]])) // 100, 1)
    airlight = dark.flatten(1).topk(count).values.mean(1).view(-1, 1, 1, 1)
    return (x - airlight) / m.refine(x).sigmoid().clamp(min=0.1) + airlight


@case(
    IMAGE,
    image(1, 42, 60, 5),
    invisible=dict.fromkeys(("dyn", "static"), "people also write a 9 by 9 box blur"),
    conv=conv(3, 3),
)
def blur_kernel_by_side(m, x):
    kernel = int(min(int(x.size(2)), int(x.size(3))) * 0.1) * 2 + 1
    illumination = F.avg_pool2d(x, kernel, 1, kernel // 2)
    return m.conv(x - illumination)


@case(PAIR, image(1, 24, 48, 4), features=conv(3, 4, 4, 4, 0))
def stereo_cost_volume(m, x, other):
    left, right = m.features(x), m.features(other)
    width = int(left.size(3))
    costs = [F.pad((left[..., shift:] * right[..., : width - shift]).mean(1), (shift, 0)) for shift in range(4)]
    return (torch.stack(costs, 1).softmax(1) * torch.arange(4.0).view(1, 4, 1, 1)).sum(1)


@case(IMAGE, image(1, 36, 52), depth=conv(3, 1))
def backproject_by_field_of_view(m, x):
    depth = F.softplus(m.depth(x))[:, 0]
    height, width = int(x.size(2)), int(x.size(3))
    focal = 0.5 * width / math.tan(math.radians(55) / 2)
    across = (torch.arange(x.size(3)) - width / 2)[None, None] / focal
    down = (torch.arange(x.size(2)) - height / 2)[None, :, None] / focal
    return torch.stack([across * depth, down * depth, depth], 1)


@case(IMAGE, image(1, 56, 84, 14), patches=conv(3, 8, 14, 14, 0), places=parameter(1, 8, 5, 5), depth=conv(8, 1))
def dino_position_resampling(m, x):
    scales = [(int(side) // 14 + 0.1) / 5 for side in x.shape[2:]]
    return m.depth(m.patches(x) + F.interpolate(m.places, scale_factor=scales, mode="bicubic"))


@case(IMAGE, image(1, 64, 48, 4), heatmaps=conv(3, 5, 4, 4, 0))
def unbiased_pose_decoding(m, x):
    maps = m.heatmaps(x)
    across, down = maps.amax(2).argmax(2), maps.amax(3).argmax(2)
    scale = (np.array([int(x.size(3)), int(x.size(2))]) - 1) / (np.array([int(maps.size(3)), int(maps.size(2))]) - 1)
    return torch.stack([across, down], 2) * torch.from_numpy(scale).float()


@case(IMAGE, image(2, 32, 40, 4), stem=conv(3, 4, 4, 4, 0), kernel=linear(4, 4))
def dynamic_head_for_each_image(m, x):
    y = m.stem(x)
    kernels = m.kernel(y.mean((2, 3)))
    return torch.stack([(y[index] * kernels[index, :, None, None]).sum(0) for index in range(len(y))]).sigmoid()


@case(TEXT_LINE, LINES, stem=layer(nn.Conv2d, 1, 8, (32, 4), (32, 4)), score=linear(8, 1))
def sar_valid_ratio(m, x):
    y = m.stem(x).squeeze(2).transpose(1, 2)
    valid = min(int(y.size(1)), math.ceil(int(y.size(1)) * 0.85))
    scores = m.score(y).squeeze(2).masked_fill(torch.arange(y.size(1)) >= valid, -math.inf)
    return (scores.softmax(1)[..., None] * y).sum(1)


@case(IMAGE, image(1, 44, 76, 4), conv=conv(3, 4))
def text_to_fixed_height(m, x):
    width = math.ceil(32 * int(x.size(3)) / int(x.size(2)))
    return m.conv(F.interpolate(x, (32, width), mode="bilinear")).mean(2)


@case(
    IMAGE,
    image(1, 48, 64, 8),
    invisible=dict.fromkeys(("dyn", "static"), "people also write a fixed Euler step"),
    patches=conv(3, 4, 8, 8, 0),
    velocity=conv(4, 4),
)
def flux_schedule_shift(m, x):
    latents = m.patches(x)
    tokens = torch.tensor(latents.shape[2:]).prod().item()
    shift = math.exp(0.5 + (tokens - 16) * (1.15 - 0.5) / (256 - 16))
    now, then = (shift / (shift + 1 / time - 1) for time in (0.75, 0.5))
    return latents + (then - now) * m.velocity(latents)


@case(IMAGE, image(1, 72, 56, 8), stem=conv(3, 8, 8, 8, 0), condition=linear(16, 8))
def sdxl_size_conditioning(m, x):
    size = x.new_tensor([int(x.size(2)), int(x.size(3))]).repeat(x.size(0), 1)
    angles = size[..., None] * torch.exp(-math.log(10000) * torch.arange(4) / 4)
    return m.stem(x) + m.condition(torch.cat([angles.cos(), angles.sin()], 2).flatten(1))[..., None, None]


# These are sound.


@case(IMAGE, image(1, 64, 64, 4), ALL_MODES, reduce=conv(3, 4, 3, 2), fuse=conv(16, 6, 1))
def fast_pyramid_pooling(m, x):
    maps = [F.silu(m.reduce(x))]
    for _ in range(3):
        maps.append(F.max_pool2d(maps[-1], 5, 1, 2))
    return m.fuse(torch.cat(maps, 1))


@case(IMAGE, image(1, 32, 48, 3), ALL_MODES, fine=conv(3, 4), coarse=conv(4, 4, 3, 2), weights=parameter(2))
def bifpn_weighted_fusion(m, x):
    fine = m.fine(x)
    weights = m.weights.abs() / (m.weights.abs().sum() + 1e-4)
    return F.silu(weights[0] * fine + weights[1] * F.interpolate(m.coarse(fine), fine.shape[2:], mode="nearest"))


@case(IMAGE, image(1, 64, 80, 8), head=conv(3, 5, 8, 8, 0))
def fcos_points_and_centerness(m, x):
    y = m.head(x)
    down, across = torch.meshgrid(torch.arange(y.size(2)), torch.arange(y.size(3)), indexing="ij")
    points = torch.stack([across, down], 2).view(1, -1, 2) * 8 + 4
    y = y.flatten(2).transpose(1, 2)
    distances = y[..., :4].exp() * 8
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], 2), y[..., 4].sigmoid()


@case(IMAGE, image(1, 32, 32, 2), pixels=conv(3, 8, 3, 2), regions=conv(8, 4, 1))
def object_context(m, x):
    y = m.pixels(x)
    batch, channels, height, width = y.shape
    pixels = y.view(batch, channels, -1).transpose(1, 2)
    regions = m.regions(y).view(batch, 4, -1).softmax(2) @ pixels
    context = (pixels @ regions.transpose(1, 2) * 8**-0.5).softmax(2) @ regions
    return context.transpose(1, 2).reshape(batch, channels, height, width)


@case(IMAGE, image(1, 32, 32), ALL_MODES, qkv=conv(3, 24), temperature=parameter(2, 1, 1))
def restormer_channel_attention(m, x):
    batch, _, height, width = x.shape
    query, key, value = (part.reshape(batch, 2, 4, height * width) for part in m.qkv(x).chunk(3, 1))
    scores = F.normalize(query, dim=3) @ F.normalize(key, dim=3).transpose(2, 3) * m.temperature
    return (scores.softmax(3) @ value).reshape(batch, 8, height, width)


@case(IMAGE, image(1, 48, 48, 2), ALL_MODES, first=conv(12, 6), second=conv(18, 12))
def esrgan_unshuffled_dense(m, x):
    y = F.pixel_unshuffle(x, 2)
    grown = F.leaky_relu(m.first(y), 0.2)
    return F.pixel_shuffle(y + 0.2 * m.second(torch.cat([y, grown], 1)), 2)


@case(IMAGE, image(1, 25, 49), estimate=conv(3, 1))
def guided_filter(m, x):
    def box(y):
        return F.avg_pool2d(y, 5, 1, 2, count_include_pad=False)

    guide, source = x.mean(1, keepdim=True), m.estimate(x)
    slope = (box(guide * source) - box(guide) * box(source)) / (box(guide * guide) - box(guide) ** 2 + 0.04)
    return box(slope) * guide + box(box(source) - slope * box(guide))


@case(IMAGE, image(1, 32, 48, 4), flow=conv(3, 2, 4, 4, 0), mask=conv(3, 144, 4, 4, 0))
def raft_convex_upsampling(m, x):
    flow = m.flow(x)
    batch, _, height, width = flow.shape
    mask = m.mask(x).view(batch, 1, 9, 4, 4, height, width).softmax(2)
    neighbours = F.unfold(4 * flow, 3, padding=1).view(batch, 2, 9, 1, 1, height, width)
    return (mask * neighbours).sum(2).permute(0, 1, 4, 2, 5, 3).reshape(batch, 2, 4 * height, 4 * width)


@case(IMAGE, image(2, 24, 80), ALL_MODES, logits=conv(3, 12), widths=linear(12, 12))
def adaptive_depth_bins(m, x):
    logits = m.logits(x)
    widths = m.widths(logits.mean((2, 3))).relu() + 0.1
    widths = (80 - 1e-3) * widths / widths.sum(1, keepdim=True)
    centres = widths.cumsum(1) - 0.5 * widths + 1e-3
    return (logits.softmax(1) * centres[..., None, None]).sum(1, keepdim=True)


@case(IMAGE, image(1, 64, 64, 8), ALL_MODES, detector=conv(3, 65, 8, 8, 0))
def superpoint_scores(m, x):
    cells = m.detector(x).softmax(1)[:, :-1]
    batch, _, height, width = cells.shape
    cells = cells.permute(0, 2, 3, 1).reshape(batch, height, width, 8, 8)
    return cells.permute(0, 1, 3, 2, 4).reshape(batch, height * 8, width * 8)


@case(IMAGE, image(1, 50, 50, 2), ALL_MODES, stem=conv(3, 4, 3, 2), maps=layer(nn.ConvTranspose2d, 4, 2, 2, 2))
def differentiable_binarization(m, x):
    shrunk, threshold = m.maps(m.stem(x).relu()).sigmoid().chunk(2, 1)
    return torch.reciprocal(1 + torch.exp(-50 * (shrunk - threshold)))


@case(TEXT_LINE, LINES, stem=layer(nn.Conv2d, 1, 8, (32, 4), (32, 4)), classify=linear(8, 24))
def ctc_collapse_repeats(m, x):
    best = m.classify(m.stem(x).squeeze(2).transpose(1, 2)).argmax(2)
    previous = torch.cat([torch.zeros_like(best[:, :1]), best[:, :-1]], 1)
    kept = (best != previous) & (best != 0)
    return best * kept, kept.sum(1)


@case(
    PROMPTED,
    sizes("batch height width seq", (2, 32, 32, 8), (4, 24, 40, 5), (2, 48, 28, 11), (6, 64, 72, 16)),
    ALL_MODES,
    stem=conv(3, D, 4, 4, 0),
    norm=layer(nn.GroupNorm, 4, D),
    key=linear(),
    value=linear(),
)
def guided_cross_attention(m, x, text):
    y = m.stem(x)
    tokens = m.norm(y).flatten(2).transpose(1, 2)
    attended = (tokens @ m.key(text).transpose(1, 2) / math.sqrt(D)).softmax(2) @ m.value(text)
    free, prompted = (y + attended.transpose(1, 2).reshape(y.shape)).chunk(2)
    return free + 7.5 * (prompted - free)


@case(IMAGE, image(1, 32, 32, 4), encode=conv(3, 4, 4, 4, 0), codebook=layer(nn.Embedding, 32, 4))
def vector_quantizer(m, x):
    latents = m.encode(x).permute(0, 2, 3, 1)
    flat, codes = latents.reshape(-1, 4), m.codebook.weight
    distances = flat.pow(2).sum(1, keepdim=True) + codes.pow(2).sum(1) - 2 * flat @ codes.t()
    return m.codebook(distances.argmin(1)).view(latents.shape).permute(0, 3, 1, 2)
