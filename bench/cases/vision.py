"""Convolutions of less usual shapes, and the blocks of vision models."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from cases.case import (
    EAGER,
    Case,
    by_fan_in,
    by_filter_size,
    channels_first,
    channels_last,
    near_one,
    uniform,
    with_gradients,
)


def patches(image: Tensor, w: Tensor, bias: Tensor, cls: Tensor, position: Tensor) -> Tensor:
    x = functional.conv2d(image, w, bias, stride=w.shape[2]).flatten(2).mT
    return torch.cat([cls.expand(len(x), 1, -1), x], 1) + position


def convnext(
    x: Tensor,
    dw: Tensor,
    db: Tensor,
    nw: Tensor,
    nb: Tensor,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    b2: Tensor,
    gamma: Tensor,
) -> Tensor:
    h = functional.layer_norm(
        channels_last(functional.conv2d(channels_first(x), dw[:, None], db, padding=3, groups=len(dw))),
        nw.shape,
        nw,
        nb,
        1e-06,
    )
    return x + gamma * functional.linear(functional.gelu(functional.linear(h, w1, b1)), w2, b2)


def unet(
    x: Tensor,
    time: Tensor,
    g1: Tensor,
    b1: Tensor,
    g2: Tensor,
    b2: Tensor,
    k1: Tensor,
    k2: Tensor,
    k3: Tensor,
) -> Tensor:

    def conv(x: Tensor, k: Tensor) -> Tensor:
        return functional.conv2d(x, channels_first(k), padding=1)

    h = (
        conv(functional.silu(functional.group_norm(channels_first(x), 32, g1, b1)), k1)
        + time[..., None, None]
    )
    h = channels_first(x) + conv(functional.silu(functional.group_norm(h, 32, g2, b2)), k2)
    return channels_last(conv(functional.interpolate(h, scale_factor=2.0), k3))


def conv_backward(stride: int, x: Tensor, k: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
    dx, dk, _ = torch.ops.aten.convolution_backward(
        *map(channels_first, (dy, x, k)),
        None,
        [stride] * 2,
        [1, 1],
        [1, 1],
        False,
        [0, 0],
        1,
        [True, True, False],
    )
    return channels_last(dx), channels_last(dk)


def batch_norm(
    x: Tensor, dy: Tensor, gain: Tensor, bias: Tensor, running_mean: Tensor, running_var: Tensor
) -> tuple[Tensor, ...]:
    y, mean, rstd = torch.native_batch_norm(
        channels_first(x), gain, bias, running_mean, running_var, True, 0.1, 1e-05
    )
    y = y.relu()
    dx, dgain, dbias = torch.ops.aten.native_batch_norm_backward(
        torch.ops.aten.threshold_backward(channels_first(dy), y, 0),
        channels_first(x),
        gain,
        running_mean,
        running_var,
        mean,
        rstd,
        True,
        1e-05,
        [True] * 3,
    )
    return (channels_last(y), channels_last(dx), dgain, dbias)


def flow(x: Tensor, _: object) -> Tensor:
    identity = functional.affine_grid(
        torch.eye(2, 3, device=x.device).expand(len(x), 2, 3), [len(x), 1, *x.shape[1:3]], align_corners=False
    )
    return identity + 4 * x / x.shape[1]


CASES = (
    Case(
        "ml_vit_patches",
        "others",
        patches,
        tiny={"B": 2, "P": 4, "N": 3, "D": 8},
        recipes={"w": by_filter_size},
    ),
    Case(
        "ml_convnext_block",
        "dense",
        convnext,
        tiny={"B": 2, "S": 6, "C": 8},
        target=1.3,
        recipes={"dw": by_filter_size, "nw": near_one, "w1": by_fan_in, "w2": by_fan_in},
    ),
    Case(
        "ml_unet_block",
        "others",
        unet,
        tiny={"B": 1, "S": 3, "C": 64},
        recipes={
            "g1": near_one,
            "g2": near_one,
            "k1": by_filter_size,
            "k2": by_filter_size,
            "k3": by_filter_size,
        },
    ),
    *(
        Case(
            name,
            "dense",
            functools.partial(conv_backward, stride),
            tiny={"B": 2, "S": 6, "C": 8},
            target=1.0,
            recipes={"k": by_filter_size},
            peers=EAGER,
        )
        for name, stride in (("ml_conv_backward", 1), ("ml_conv_backward_strided", 2))
    ),
    Case(
        "ml_batch_norm_train",
        "others",
        batch_norm,
        tiny={"B": 2, "S": 4, "C": 8},
        recipes={"gain": near_one, "running_var": uniform},
    ),
    Case(
        "ml_grid_sample_train",
        "others",
        lambda x, dy, grid: with_gradients(
            lambda x, grid: functional.grid_sample(x, grid, align_corners=False), dy, x, grid
        ),
        tiny={"B": 2, "C": 3, "S": 8},
        recipes={"grid": flow},
        tolerance=0.01,
    ),
    Case(
        "dense_upsample",
        "dense",
        lambda x, k: channels_last(
            functional.conv_transpose2d(channels_first(x), channels_first(k), stride=2, padding=1)
        ),
        tiny={"B": 2, "S": 3, "C": 8, "O": 8},
        target=1.0,
        recipes={"k": by_filter_size},
        peers=EAGER,
    ),
    Case(
        "dense_upsample_scatter",
        "dense",
        lambda x, k: channels_last(
            functional.conv_transpose2d(channels_first(x), channels_first(k), stride=2, padding=1)
        ),
        tiny={"B": 2, "S": 3, "C": 8, "O": 8},
        target=0.9,
        recipes={"k": by_filter_size},
        peers=EAGER,
    ),
    Case(
        "dense_upsample_3d",
        "dense",
        lambda x, k: functional.conv_transpose3d(x, k, stride=2, padding=1, output_padding=1, groups=2),
        tiny={"B": 1, "S": 3, "C": 4, "O": 6},
        target=1.0,
        recipes={"k": by_filter_size},
        peers=EAGER,
    ),
    Case(
        "dense_grouped",
        "dense",
        lambda x, k: channels_last(
            functional.conv2d(channels_first(x), channels_first(k), padding=1, groups=32)
        ),
        tiny={"B": 1, "S": 4, "C": 64},
        target=1.2,
        recipes={"k": by_filter_size},
        peers=EAGER,
    ),
    Case(
        "dense_depthwise",
        "dense",
        lambda x, k: channels_last(
            functional.conv2d(channels_first(x), k[:, None], padding=3, groups=len(k))
        ),
        tiny={"B": 1, "S": 5, "C": 8},
        target=1.5,
        recipes={"k": by_filter_size},
        peers=EAGER,
    ),
    Case(
        "dense_few_channels",
        "dense",
        lambda x, k: functional.conv3d(x, k, padding=1),
        tiny={"B": 1, "S": 4, "O": 5},
        target=1.5,
        recipes={"k": by_filter_size},
        peers=EAGER,
    ),
    Case(
        "dense_few_filters",
        "others",
        lambda x, k: functional.conv2d(x, k, padding=1),
        tiny={"B": 1, "S": 5, "C": 8},
        recipes={"k": by_filter_size},
        peers=EAGER,
    ),
)
