"""Stencils, particles, differential equations and dynamic programming.

Where the peer is an eager loop, a win flatters: a hand-written kernel is the real rival.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from cases.case import EAGER, Case, below, constant, steps, uniform

CX, CY = [0, 1, 0, -1, 0, 1, -1, -1, 1], [0, 0, 1, 0, -1, 1, 1, -1, -1]
WEIGHT = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4


def stencil7(u: Tensor) -> Tensor:
    v, m = (u.clone(), slice(1, -1))
    v[m, m, m] = 0.4 * u[m, m, m] + 0.1 * (
        u[:-2, m, m] + u[2:, m, m] + u[m, :-2, m] + u[m, 2:, m] + u[m, m, :-2] + u[m, m, 2:]
    )
    return v


def wave25(u: Tensor, old: Tensor, vel: Tensor) -> Tensor:
    n, p, lap = (len(u), functional.pad(u, (4,) * 6), 3 * -205 / 72 * u)
    m = slice(4, n + 4)
    for r, c in enumerate([8 / 5, -1 / 5, 8 / 315, -1 / 560], 1):
        lo, hi = (slice(4 - r, n + 4 - r), slice(4 + r, n + 4 + r))
        lap = lap + c * (p[lo, m, m] + p[hi, m, m] + p[m, lo, m] + p[m, hi, m] + p[m, m, lo] + p[m, m, hi])
    return 2 * u - old + vel * lap


def jacobi(u: Tensor) -> Tensor:
    u = u.clone()
    for _ in range(100):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def fdtd(ex: Tensor, ey: Tensor, hz: Tensor) -> tuple[Tensor, ...]:
    for _ in range(20):
        ey = ey - 0.5 * (hz - functional.pad(hz[:-1], (0, 0, 1, 0)))
        ex = ex - 0.5 * (hz - functional.pad(hz[:, :-1], (1, 0)))
        hz = hz - 0.7 * (functional.pad(ex[:, 1:], (0, 1)) - ex + functional.pad(ey[1:], (0, 0, 0, 1)) - ey)
    return (ex, ey, hz)


def lbm(f: Tensor) -> Tensor:
    g = [f[q].roll((CY[q], CX[q]), (0, 1)) for q in range(9)]
    rho = sum(g)
    ux, uy = (sum((c * x for c, x in zip(cs, g, strict=True) if c)) / rho for cs in (CX, CY))
    rest, out = (1 - 1.5 * (ux * ux + uy * uy), [])
    for q in range(9):
        cu = CX[q] * ux + CY[q] * uy
        out.append(g[q] + 1.7 * (WEIGHT[q] * rho * (rest + 3 * cu + 4.5 * cu * cu) - g[q]))
    return torch.stack(out)


def mandelbrot(re: Tensor, im: Tensor) -> Tensor:
    c = torch.complex(*torch.broadcast_tensors(re, im[:, None]))
    z, count = (torch.zeros_like(c), torch.zeros(c.shape, dtype=torch.int32, device=c.device))
    for _ in range(256):
        z = torch.addcmul(c, z, z)
        count += z.abs() <= 2
    return count


def asian(spot: Tensor) -> Tensor:
    z = torch.randn(1 << 20 if spot.is_cuda else 1 << 14, 252, device=spot.device)
    path = spot * ((0.05 - 0.02) / 252 + 0.2 / math.sqrt(252) * z).cumsum(1).exp()
    return math.exp(-0.05) * (path.mean(1) - 100).relu().mean()


def rk4(x: Tensor, v: Tensor) -> tuple[Tensor, ...]:

    def f(s: Tensor) -> Tensor:
        return torch.stack([s[1], torch.addcmul(s[1] - s[0], s[0] * s[0], s[1], value=-1)])

    s, h = (torch.stack([x, v]), 0.005)
    for _ in range(1000):
        a = f(s)
        b = f(s.add(a, alpha=h / 2))
        c = f(s.add(b, alpha=h / 2))
        d = f(s.add(c, alpha=h))
        s = s.add((a + d).add_(b + c, alpha=2), alpha=h / 6)
    return (s[0], s[1])


def lennard_jones(x: Tensor) -> Tensor:
    d = [c[:, None] - c for c in x.T]
    d = [c - 32 * (c / 32).round() for c in d]
    r2 = sum(c * c for c in d)
    s = 1 / r2**3
    f = torch.where((r2 > 0) & (r2 < 6.25), 24 * s * (2 * s - 1) / r2, 0)
    return torch.stack([(f * c).sum(1) for c in d], 1)


def lattice(x: Tensor, _: object) -> Tensor:
    i = torch.arange(len(x), device=x.device)
    return torch.stack([i % 26, i // 26 % 26, i // 676], 1) * (32 / 26) + 0.05 * x


def floyd(d: Tensor) -> Tensor:
    for k in range(len(d)):
        d = torch.minimum(d, d[:, k, None] + d[k])
    return d


def smith_waterman(a: Tensor, b: Tensor) -> Tensor:
    gaps = steps(b.shape[1], b.new_empty(0, dtype=torch.int32))
    h = best = torch.zeros_like(b, dtype=torch.int32)
    for i in range(a.shape[1]):
        t = torch.maximum(
            functional.pad(h[:, :-1], (1, 0)) + ((a[:, i, None] == b).int() * 3 - 1), h - 1
        ).clamp_min(0)
        h = (t + gaps).cummax(1).values - gaps
        best = torch.maximum(best, h)
    return best.amax(1)


CASES = (
    Case("sci_stencil7", "others", stencil7, tiny={"N": 9}),
    Case("sci_wave25", "others", wave25, tiny={"N": 11}),
    Case("sci_jacobi100", "others", jacobi, tiny={"N": 12}),
    Case("sci_fdtd20", "others", fdtd, tiny={"N": 10}),
    Case(
        "sci_lattice_boltzmann",
        "science",
        lbm,
        tiny={"H": 6, "W": 7},
        target=0.95,
        recipes={"f": lambda x, _: 0.1 + 0.02 * torch.rand_like(x)},
    ),
    Case(
        "sci_mandelbrot",
        "others",
        mandelbrot,
        tiny={"N": 24},
        recipes={
            "re": lambda x, _: torch.linspace(-1.99, 0.7, len(x)),
            "im": lambda x, _: torch.linspace(-1.2, 1.2, len(x)),
        },
        peers=EAGER,
    ),
    Case(
        "sci_monte_carlo",
        "loops",
        asian,
        tiny={"P": 1 << 14},
        target=2.5,
        recipes={"spot": constant(110)},
        tolerance=0.04,  # the two sides draw different numbers
    ),
    Case("sci_rk4", "others", rk4, tiny={"B": 8}, peers=EAGER),
    Case("sci_lennard_jones", "others", lennard_jones, tiny={"N": 60}, recipes={"x": lattice}),
    Case("sci_floyd", "others", floyd, tiny={"N": 14}, recipes={"d": uniform}, peers=EAGER),
    Case(
        "sci_smith_waterman",
        "others",
        smith_waterman,
        tiny={"B": 4, "M": 9, "N": 13},
        recipes={"a": below(lambda _: 4), "b": below(lambda _: 4)},
        peers=EAGER,
    ),
)
