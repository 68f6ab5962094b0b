"""Filters, resampling and tomography."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from cases.case import Case, constant, pixels, steps


def taps(x: Tensor, radius: int, sigma: float) -> Tensor:
    """A separable Gaussian with replicated edges over the last two dimensions, as shifted sums."""
    g = [math.exp(-((r - radius) ** 2) / (2 * sigma**2)) for r in range(2 * radius + 1)]
    g, (h, w) = ([v / sum(g) for v in g], x.shape[-2:])
    p: Tensor = functional.pad(x[None], (radius,) * 4, mode="replicate")[0]
    p = sum((v * p[:, r : r + h] for r, v in enumerate(g)))
    return sum((v * p[:, :, r : r + w] for r, v in enumerate(g)))


def blur(image: Tensor) -> Tensor:
    g = (-((steps(25, image) - 12) ** 2) / 32).exp()
    g, p = (g / g.sum(), functional.pad(image[:, None], (12,) * 4, mode="replicate").transpose(0, 1))
    p = functional.conv2d(p, g.view(1, 1, 25, 1).expand(3, -1, -1, -1), groups=3)
    return functional.conv2d(p, g.view(1, 1, 1, 25).expand(3, -1, -1, -1), groups=3)[0]


def harris(g: Tensor) -> Tensor:
    across, down = (g[:, 2:] - g[:, :-2], g[2:] - g[:-2])
    ix, iy = (
        (across[:-2] + 2 * across[1:-1] + across[2:]) / 12,
        (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) / 12,
    )
    h, w = ix.shape
    xx, yy, xy = (
        sum(p[r : h - 2 + r, s : w - 2 + s] for r in range(3) for s in range(3))
        for p in (ix * ix, iy * iy, ix * iy)
    )
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def unsharp(image: Tensor) -> Tensor:
    x = image.float()
    grey = 0.299 * x[..., 0] + 0.587 * x[..., 1] + 0.114 * x[..., 2]
    ratio = (2 * grey - taps(grey[None], 3, 1.5)[0]) / (grey + 1)
    return (x * ratio[..., None]).round().clamp(0, 255).to(torch.uint8)


def rotate(image: Tensor, angle: Tensor) -> Tensor:
    t, c, s = (torch.linspace(-1, 1, image.shape[-1], device=image.device), angle.cos(), angle.sin())
    grid = torch.stack([c * t - s * t[:, None], s * t + c * t[:, None]], -1)
    return functional.grid_sample(image[None], grid[None], align_corners=True)[0]


def backproject(sino: Tensor) -> Tensor:
    views, n = (len(sino), sino.shape[1] * 2 // 3)
    t, angle = (steps(n, sino) - (n - 1) / 2, steps(views, sino) * (math.pi / views))
    total: Tensor = 0
    for part, a in zip(sino.split(180), angle.split(180), strict=True):
        u = a.cos()[:, None, None] * t + a.sin()[:, None, None] * t[:, None] + (sino.shape[1] - 1) / 2
        k = u.floor()
        at = k.long().flatten(1)
        total = total + torch.lerp(part.gather(1, at), part.gather(1, at + 1), (u - k).flatten(1)).sum(0)
    return total.view(n, n) * (math.pi / views)


CASES = (
    Case("sci_gaussian_blur", "science", blur, tiny={"H": 20, "W": 30}, target=12),
    Case("sci_harris", "science", harris, tiny={"H": 14, "W": 17}, target=2.5),
    Case(
        "sci_unsharp",
        "science",
        unsharp,
        tiny={"H": 14, "W": 17},
        target=12,
        recipes={"image": pixels},
        tolerance=0.01,
    ),
    Case(
        "sci_resize",
        "science",
        lambda image: functional.interpolate(
            image[None], [n * 3 // 2 for n in image.shape[1:]], mode="bilinear"
        )[0],
        tiny={"H": 8, "W": 10},
        target=1.2,
    ),
    Case("sci_rotate", "science", rotate, tiny={"N": 13}, target=1.1, recipes={"angle": constant(0.5)}),
    Case(
        "sci_integral_image",
        "others",
        lambda image: image.cumsum(1, dtype=torch.int32).cumsum(0, dtype=torch.int32),
        tiny={"H": 9, "W": 14},
        recipes={"image": pixels},
    ),
    Case("sci_backproject", "others", backproject, tiny={"A": 10, "D": 24}),
)
