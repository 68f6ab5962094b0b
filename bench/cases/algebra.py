"""Dense linear algebra, and products of less usual shapes."""

import torch
from torch import Tensor
from torch.nn import functional

from cases.case import EAGER, Case, uniform


def gemver(
    a: Tensor, u1: Tensor, v1: Tensor, u2: Tensor, v2: Tensor, y: Tensor, z: Tensor
) -> tuple[Tensor, ...]:
    b = a + u1[:, None] * v1 + u2[:, None] * v2
    x = 1.2 * (y @ b) + z
    return (b, x, 1.5 * (b @ x))


def covariance(x: Tensor) -> Tensor:
    d = x - x.mean(0)
    return d.T @ d / (len(x) - 1)


def dmrg(left: Tensor, psi: Tensor, w: Tensor, right: Tensor) -> Tensor:
    t = torch.einsum("awb,bsc->awsc", left, psi)
    t = torch.einsum("awsc,wtsv->atvc", t, w)
    return torch.einsum("atvc,dvc->atd", t, right)


def spd(x: Tensor, _: object) -> Tensor:
    return x @ x.mT / x.shape[-1] + torch.eye(x.shape[-1], device=x.device)


def thomas(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    cp, dp = ([c[0] / b[0]], [d[0] / b[0]])
    for i in range(1, len(a)):
        m = torch.addcmul(b[i], a[i], cp[-1], value=-1)
        cp.append(c[i] / m)
        dp.append(torch.addcmul(d[i], a[i], dp[-1], value=-1) / m)
    for i in reversed(range(len(a) - 1)):
        dp[i] = torch.addcmul(dp[i], cp[i], dp[i + 1], value=-1)
    return torch.stack(dp)


def cg(b: Tensor) -> Tensor:
    x, r, p, rr = (torch.zeros_like(b), b, b, (b * b).sum())
    for _ in range(10):
        q = functional.pad(p, (1, 1, 1, 1))
        ap = 4 * p - q[:-2, 1:-1] - q[2:, 1:-1] - q[1:-1, :-2] - q[1:-1, 2:]
        alpha = rr / (p * ap).sum()
        x, r = (x + alpha * p, r - alpha * ap)
        rr, before = ((r * r).sum(), rr)
        p = r + rr / before * p
    return x


CASES = (
    Case(
        "sci_dgemm",
        "dense",
        lambda a, b, c: torch.addmm(c, a, b, beta=1.2, alpha=1.5),
        tiny={"N": 33},
        target=0.95,
        peers=EAGER,
    ),
    Case("sci_gemver", "others", gemver, tiny={"N": 37}),
    Case("sci_atax", "others", lambda a, x: a @ x @ a, tiny={"M": 40, "N": 23}, peers=EAGER),
    Case("sci_bicg", "others", lambda a, p, r: (a @ p, r @ a), tiny={"M": 40, "N": 23}, peers=EAGER),
    Case("sci_covariance", "dense", covariance, tiny={"N": 50, "M": 9}, target=1.0, peers=EAGER),
    Case(
        "sci_syrk",
        "dense",
        lambda a, c: torch.addmm(c, a, a.T, beta=1.2, alpha=1.5).tril_(),
        tiny={"N": 21, "K": 13},
        target=1.5,
        peers=EAGER,
    ),
    Case("sci_tensor_network", "dense", dmrg, tiny={"X": 6, "S": 2, "W": 3}, target=1.0, peers=EAGER),
    Case("sci_tensor_network_trick", "others", dmrg, tiny={"X": 6, "S": 2, "W": 3}, peers=EAGER),
    Case(
        "sci_cholesky",
        "loops",
        lambda a: torch.linalg.cholesky(a),
        tiny={"B": 5},
        target=2,
        recipes={"a": spd},
        peers=EAGER,
    ),
    Case(
        "sci_thomas",
        "loops",
        thomas,
        tiny={"N": 16, "B": 7},
        target=8,
        recipes={"a": uniform, "c": uniform, "b": lambda x, _: 3 + x.abs()},
        peers=EAGER,
    ),
    Case("sci_cg10", "others", cg, tiny={"N": 12}),
    Case("dense_gram", "dense", lambda a, b: a.T @ b, tiny={"N": 50, "D": 8}, target=1.4, peers=EAGER),
    Case("dense_batched_short", "others", lambda a, b: a @ b.mT, tiny={"B": 2, "M": 9, "K": 8}, peers=EAGER),
    Case(
        "dense_ragged_tiles",
        "dense",
        lambda a, b: a @ b,
        tiny={"M": 9, "N": 10, "K": 8},
        target=0.98,
        peers=EAGER,
    ),
    Case(
        "dense_permuted_output",
        "others",
        lambda x, w: torch.einsum("ged,btd->gbet", w, x).contiguous(),
        tiny={"B": 2, "T": 9, "D": 8, "G": 3, "E": 4},
    ),
    Case(
        "sci_fft",
        "science",
        lambda z: torch.view_as_real(torch.fft.fft(torch.view_as_complex(z))),
        tiny={"B": 3, "LOG": 5},
        target=0.85,
        peers=EAGER,
    ),
)
