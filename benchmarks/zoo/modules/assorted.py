"""Mixing along an axis, spectra, pyramids, samplers and losses."""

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


@case(FEATURES, seq(2, 12), dense=linear())
def half_turn(self, x):
    return self.dense(x) + torch.roll(x, int(x.shape[1]) // 2, 1)


@case(FEATURES, seq(1, 16), dense=linear())
def every_quarter(self, x):
    return self.dense(x)[:, :: int(x.shape[1]) // 4].mean(1)


@case(FEATURES, seq(2, 9), ALL_MODES, dense=linear())
def drop_both_ends(self, x):
    return self.dense(x)[:, 1 : int(x.shape[1]) - 1].amax(1)


@case(FEATURES, seq(1, 20), dense=linear())
def last_third_weight(self, x):
    length = int(x.shape[1])
    return (self.dense(x) * (torch.arange(x.shape[1]) >= 2 * length // 3)[None, :, None]).sum(1)


@case(FEATURES, seq(2, 10), dense=linear())
def cube_root_scale(self, x):
    return self.dense(x) * int(x.shape[1]) ** (-1 / 3)


@case(FEATURES, seq(1, 13), dense=linear())
def unless_short(self, x):
    y = self.dense(x)
    return y.mean(1) + y[:, min(int(x.shape[1]) - 1, 15)]


@case(FEATURES, seq(2, 10), dense=linear())
def upper_triangle(self, x):
    rows, columns = torch.triu_indices(int(x.shape[1]), int(x.shape[1]), 1)
    return (self.dense(x) @ x.transpose(1, 2))[:, rows, columns].mean(1)


@case(FEATURES, seq(2, 7), dense=linear())
def flat_diagonal(self, x):
    return (self.dense(x) @ x.transpose(1, 2)).flatten(1)[:, :: int(x.shape[1]) + 1]


@case(FEATURES, seq(1, 12), dense=linear())
def cosine_transform(self, x):
    length = int(x.shape[1])
    basis = torch.cos(math.pi / length * (torch.arange(length) + 0.5) * torch.arange(4)[:, None])
    return basis @ self.dense(x)


@case(FEATURES, seq(2, 12), ALL_MODES, dense=linear())
def shifted_relative_scores(self, x):
    batch, length, _ = x.shape
    scores = F.pad(self.dense(x) @ x.transpose(1, 2), (1, 0))
    return scores.view(batch, length + 1, length)[:, 1:]


@case(FEATURES, seq(1, 10), dense=linear(), memory=parameter(1, 5, D))
def memory_then_drop(self, x):
    joined = torch.cat([self.memory.expand(x.shape[0], -1, -1), x], 1)
    return self.dense(joined).cumsum(1)[:, -int(x.shape[1]) :]


@case(FEATURES, seq(2, 15), dense=linear())
def repeat_to_length(self, x):
    return self.dense(x).repeat(1, math.ceil(40 / int(x.shape[1])), 1)[:, :40].mean(1)


@case(FEATURES, seq(4, 6), dense=linear())
def mix_with_neighbour(self, x):
    return self.dense(x) + x[(torch.arange(len(x)) + 1) % len(x)]


@case(FEATURES, seq(4, 6), dense=linear())
def summed_loss_per_example(self, x):
    return (self.dense(x) - x).pow(2).sum() / len(x)


@case(FEATURES, seq(1, 9), dense=linear())
def loss_per_element(self, x):
    return (self.dense(x) - x).abs().sum()[None] / int(x.numel())


@case(MASKED, seq(2, 12), dense=linear())
def left_padded_start(self, x, mask):
    return self.dense(x).mean(1) * (int(x.shape[1]) - mask.sum(1, keepdim=True)).float()


@case(WITH_LENGTHS, seq(2, 12), dense=linear())
def relative_duration(self, x, lengths):
    return self.dense(x).amax(1) * (lengths / float(x.shape[1]))[:, None]


@case(IDS, seq(2, 10), table=embedding(), places=embedding(64))
def positions_from_the_end(self, ids):
    return self.table(ids) + self.places(int(ids.shape[1]) - 1 - torch.arange(ids.shape[1]))


@case(IDS, seq(1, 16), table=embedding(), buckets=embedding(4))
def position_buckets(self, ids):
    return self.table(ids) + self.buckets((torch.arange(ids.shape[1]) * 4 // int(ids.shape[1])).clamp(max=3))


@case(IDS, seq(2, 9), table=embedding())
def end_marker(self, ids):
    marked = ids.clone()
    marked[:, int(ids.shape[1]) - 1] = 2
    return self.table(marked)


@case(WAVE, wave(1, 100), front=layer(nn.Conv1d, 1, 4, 5))
def power_of_two(self, x):
    length = int(x.shape[1])
    return self.front(F.pad(x, (0, 2 ** math.ceil(math.log2(length)) - length))[:, None])


@case(WAVE, wave(2, 120), front=layer(nn.Conv1d, 1, 4, 5))
def mirrored_tenth(self, x):
    margin = int(x.shape[1]) // 10
    return self.front(F.pad(x[:, None], (margin, margin), mode="reflect"))


@case(WAVE, wave(1, 96), front=layer(nn.Conv1d, 1, 4, 5, padding=2))
def smoothing_by_length(self, x):
    return F.avg_pool1d(self.front(x[:, None]), int(x.shape[1]) // 16, 1)


@case(WAVE, wave(2, 80), ALL_MODES, front=layer(nn.Conv1d, 1, 4, 8, 4))
def frames_then_decibels(self, x):
    return 10 * torch.log10(self.front(x[:, None]).pow(2).mean(2) + 1e-6)


@case(WAVE, wave(1, 90, 3), down=layer(nn.Conv1d, 1, 4, 4, 4), up=layer(nn.ConvTranspose1d, 4, 1, 4, 4))
def restore_the_length(self, x):
    y = self.up(self.down(x[:, None]))
    return F.pad(y, (0, int(x.shape[1]) - int(y.shape[2])))


@case(IMAGE, image(1, 24, 36, 2), stem=conv())
def pyramid_bins(self, x):
    y = self.stem(x)
    height, width = int(y.shape[2]), int(y.shape[3])
    kernels = ((math.ceil(height / bins), math.ceil(width / bins)) for bins in (1, 2))
    return torch.cat([F.max_pool2d(y, kernel, ceil_mode=True).flatten(1) for kernel in kernels], 1)


@case(IMAGE, image(2, 20, 20), stem=conv())
def four_corners(self, x):
    y = self.stem(x)
    top, left = int(y.shape[2]) - 6, int(y.shape[3]) - 6
    return y[:, :, :6, :6] + y[:, :, top:, left:]


@case(IMAGE, image(1, 18, 26), stem=conv())
def radial_falloff(self, x):
    height, width = int(x.shape[2]), int(x.shape[3])
    rows, columns = torch.arange(x.shape[2]) - height / 2, torch.arange(x.shape[3]) - width / 2
    return self.stem(x) * torch.exp(-(rows[:, None] ** 2 + columns**2) / 200)


@case(
    IMAGE, image(1, 16, 24), invisible={"dyn": "people also write 1.5 as a constant"}, stem=conv(), dense=linear(6, 6)
)
def aspect_ratio_gate(self, x):
    return self.dense(self.stem(x).mean((2, 3)) * (int(x.shape[3]) / int(x.shape[2])))


@case(
    IMAGE,
    image(2, 17, 23),
    invisible={"dyn": "the file equals that of the module without `output_size`"},
    down=conv(stride=2),
    up=layer(nn.ConvTranspose2d, 6, 3, 3, 2, 1),
)
def transposed_to_size(self, x):
    return self.up(self.down(x), output_size=[int(size) for size in x.shape[2:]])


@case(IMAGE, image(1, 20, 28), "dynamo", stem=conv(), head=linear(6, 6))
def spatial_transformer(self, x):
    theta = self.head(self.stem(x).mean((2, 3))).view(-1, 2, 3)
    grid = F.affine_grid(theta, [x.shape[0], 3, int(x.shape[2]), int(x.shape[3])], align_corners=False)
    return F.grid_sample(x, grid, align_corners=False)


@case(IMAGE, image(1, 16, 16), stem=conv())
def cut_out(self, x):
    y = self.stem(x).clone()
    y[:, :, : int(x.shape[2]) // 4] = 0
    return y


@case(IMAGE, image(2, 16, 20), stem=conv(outputs=4))
def non_local_mean(self, x):
    y = self.stem(x).flatten(2)
    return y @ (y.transpose(1, 2) @ y / int(y.shape[2]))


@case(IMAGE, image(1, 16, 24), ALL_MODES, stem=conv(), norm=layer(nn.InstanceNorm2d, 6))
def reflect_and_normalize(self, x):
    return F.hardswish(self.norm(self.stem(F.pad(x * 255 - 127.5, (3, 3, 3, 3), mode="reflect")))) / 6


@case(IMAGE, image(2, 16, 24, 2), stem=conv(outputs=12))
def shuffle_and_pool(self, x):
    return F.avg_pool2d(F.pixel_shuffle(self.stem(x), 2), 2) + x


@case(IMAGE, image(1, 18, 18), stem=conv(outputs=1))
def foreground_share(self, x):
    return (self.stem(x) > 0).flatten(1).sum(1).float() * (100 / (int(x.shape[2]) * int(x.shape[3])))


@case(IMAGE, image(1, 20, 30), stem=conv())
def upsample_half_again(self, x):
    return F.interpolate(self.stem(x), size=(int(int(x.shape[2]) * 1.5), int(int(x.shape[3]) * 1.5)))


@case(FEATURES, seq(2, 16), ALL_MODES, dense=linear(D, 2 * D))
def gated_halves(self, x):
    value, gate = self.dense(x).chunk(2, -1)
    return (value * gate.sigmoid() / math.sqrt(D)).flip(1)[:, 1:]


@case(FEATURES, seq(2, 12), dense=linear())
def warm_up_ramp(self, x):
    return self.dense(x) * (torch.arange(1, x.shape[1] + 1) / (int(x.shape[1]) // 3)).clamp(max=1)[None, :, None]


@case(FEATURES, seq(1, 9), dense=linear())
def pairs_to_classes(self, x):
    scores = (self.dense(x) @ x.transpose(1, 2)).argmax(2)
    return F.one_hot(scores, int(x.shape[1])).float().mean(1)


@case(IMAGE, image(1, 20, 24, 2), stem=conv())
def shift_by_a_quarter(self, x):
    return torch.roll(self.stem(x), (-(int(x.shape[2]) // 4), -(int(x.shape[3]) // 4)), (2, 3))


@case(WAVE, wave(2, 64), front=layer(nn.Conv1d, 1, 4, 3))
def energy_threshold(self, x):
    energy = self.front(x[:, None]).pow(2).sum(2)
    return torch.where(energy > 0.3 * int(x.shape[1]), energy, -energy)
