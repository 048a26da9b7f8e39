"""Medical images, documents, recommenders and control."""

import torch

from ..declaration import case
from ..parts import (
    ALL_MODES,
    FEATURES,
    IDS,
    IMAGE,
    D,
    conv,
    embedding,
    image,
    linear,
    seq,
)


@case(IMAGE, image(2, 16, 16), conv=conv(3, 1))
def dice_score(m, x):
    p, t = m.conv(x).sigmoid().flatten(1), (x[:, :1] > 0).float().flatten(1)
    return (2 * (p * t).sum(1) + 1) / (p.sum(1) + t.sum(1) + 1)


@case(IMAGE, image(1, 12, 18), ALL_MODES, conv=conv(3, 1))
def lesion_percentage(m, x):
    return 100 * (m.conv(x) > 0).float().sum((1, 2, 3)) / (int(x.shape[2]) * int(x.shape[3]))


@case(IMAGE, image(1, 16, 16), conv=conv(3, 3))
def peak_signal_to_noise(m, x):
    error = (m.conv(x) - x).square().flatten(1).sum(1)
    return 10 * torch.log10(int(x.shape[2]) * int(x.shape[3]) * 3 / error)


@case(IMAGE, image(1, 16, 32), ALL_MODES, conv=conv(3, 4))
def layout_boxes_in_thousandths(m, x):
    return m.conv(x).amax((2, 3))[:, 0::2] * (1000 / int(x.shape[3]))


@case(IMAGE, image(1, 14, 21), invisible={"dyn": "people also write this factor as a constant"}, conv=conv(3, 2))
def aspect_correction(m, x):
    return m.conv(x)[:, 0] * (int(x.shape[3]) / int(x.shape[2]))


@case(IMAGE, image(1, 16, 16), conv=conv(3, 2))
def border_mask(m, x):
    columns = torch.arange(x.shape[3])
    return m.conv(x) * ((columns >= 4) & (columns < int(x.shape[3]) - 4))


@case(IMAGE, image(1, 8, 32), ALL_MODES, conv=conv(3, 5))
def text_line_confidence(m, x):
    return (m.conv(x).mean(2).log_softmax(1).amax(1).sum(1) / int(x.shape[3])).exp()


@case(IMAGE, image(1, 24, 24), conv=conv())
def five_crop_corner(m, x):
    return m.conv(x[..., int(x.shape[2]) - 16 :, int(x.shape[3]) - 16 :])


@case(IDS, seq(4, 8), ALL_MODES, tokens=embedding(), positions=embedding(64))
def reversed_history_positions(m, ids):
    return m.tokens(ids) + m.positions(int(ids.shape[1]) - 1 - torch.arange(ids.shape[1]))


@case(IDS, seq(2, 5), tokens=embedding())
def factorization_machine(m, ids):
    e = m.tokens(ids)
    return 0.5 * (e.sum(1).square() - e.square().sum(1)).sum(1)


@case(IDS, seq(2, 5), tokens=embedding())
def mean_pair_interaction(m, ids):
    e, n = m.tokens(ids), int(ids.shape[1])
    return (e.sum(1).square() - e.square().sum(1)).sum(1) / (n * (n - 1))


@case(FEATURES, seq(1, 10), linear=linear(D, 1))
def bootstrapped_return(m, x):
    rewards = m.linear(x).squeeze(-1)
    return (rewards * 0.99 ** torch.arange(x.shape[1]).float()).sum(1) + 0.99 ** int(x.shape[1]) * rewards[:, -1]


@case(FEATURES, seq(1, 20), ALL_MODES, linear=linear(D, 2))
def integrate_unit_interval(m, x):
    return (m.linear(x) * (1 / int(x.shape[1]))).cumsum(1)


@case(FEATURES, seq(2, 6), invisible={"dyn": "people also write this factor as a constant"}, linear=linear(D, 2))
def finite_difference(m, x):
    y = m.linear(x)
    return (y[:, 1:] - y[:, :-1]) * (int(x.shape[1]) - 1)


@case(FEATURES, seq(1, 8), ALL_MODES, linear=linear(D, 2))
def clipped_action(m, x):
    y = m.linear(x)
    return y[..., 0].tanh() * 3, y[..., 1].clamp(-20, 2).exp()
