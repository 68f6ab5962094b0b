"""Histograms, sparse rows, sorting, selection and sampling."""

import torch
from torch import Tensor
from torch.nn import functional

from cases.case import EAGER, Case, Tensors, constant, pixels, scaled, steps, uniform


def equalise(image: Tensor) -> Tensor:
    cdf = torch.bincount(image.flatten(), minlength=256).cumsum(0)
    return (cdf * 255 // image.numel()).to(torch.uint8)[image.int()]


def row_starts(x: Tensor, _: object) -> Tensor:
    starts = torch.arange(len(x), device=x.device) * 16
    starts[1:-1] += torch.randint(-7, 8, (len(x) - 2,), device=x.device)
    return starts


def banded(x: Tensor, earlier: Tensors) -> Tensor:
    """Rising and distinct within a row, and near the diagonal, as a mesh gives."""
    ptr = earlier["ptr"].long()
    n = len(ptr) - 1
    row = torch.repeat_interleave(ptr.diff())
    gap = max(1, min(200, n // 64))
    first = (row - 16 * gap).clamp(0, n - 32 * gap)
    return (
        first
        + (torch.arange(len(x), device=x.device) - ptr[row]) * gap
        + torch.randint(gap, x.shape, device=x.device)
    )


def spmv(ptr: Tensor, col: Tensor, val: Tensor, x: Tensor) -> Tensor:
    return torch.sparse_csr_tensor(ptr, col, val, (len(x), len(x)), check_invariants=False) @ x


def one_long_row(x: Tensor, _: object) -> Tensor:
    """The middle one has half the entries."""
    rows = torch.arange(len(x), device=x.device)
    return 8 * rows + 8 * (len(x) - 1) * (rows > len(x) // 2)


def near_the_diagonal(x: Tensor, _: object) -> Tensor:
    """As far from it as `banded` goes, for rows of any length."""
    offsets = torch.randint(-3200, 3200, x.shape, device=x.device)
    return (torch.arange(len(x), device=x.device) // 16 + offsets) % (len(x) // 16)


def compact(x: Tensor) -> tuple[Tensor, ...]:
    kept = x[x > 0.5]
    return (functional.pad(kept, (0, len(x) - len(kept))), torch.full((), len(kept), device=x.device))


def median5(image: Tensor) -> Tensor:
    p = functional.pad(image[None, None], (2,) * 4, mode="replicate")[0, 0]
    return p.unfold(0, 5, 1).unfold(1, 5, 1).flatten(2).median(-1).values


def kmeans(points: Tensor, centres: Tensor) -> Tensor:
    label = torch.addmm((centres * centres).sum(1), points, centres.T, alpha=-2).argmin(1)
    count = torch.zeros_like(centres[:, 0]).index_add_(0, label, torch.ones_like(points[:, 0]))
    return torch.zeros_like(centres).index_add_(0, label, points) / count.clamp_min(1)[:, None]


def top_k(logits: Tensor, u: Tensor) -> Tensor:
    value, index = logits.topk(50)
    pick = ((value / 0.8).softmax(-1).cumsum(-1) < u[:, None]).sum(-1).clamp_max(49)
    return index.gather(1, pick[:, None])[:, 0]


def top_p(logits: Tensor, noise: Tensor) -> Tensor:
    p, index = logits.softmax(-1).sort(descending=True)
    p = p.masked_fill(p.cumsum(-1) - p >= 0.9, 0)
    return index.gather(1, (p / noise.gather(1, index)).argmax(-1, keepdim=True))[:, 0]


HISTOGRAM = Case(
    "sci_histogram256",
    "irregular",
    lambda x: torch.histc(x, 256, -8, 8),
    tiny={"N": 1000},
    target=3,
    peers=EAGER,
)
SPARSE_PRODUCT = Case(
    "sci_spmv_csr",
    "irregular",
    spmv,
    tiny={"N": 70},
    target=1.0,
    recipes={"ptr": row_starts, "col": banded},
    peers=EAGER,
)
SORT = Case("sci_sort", "irregular", lambda x: x.sort().values, tiny={"N": 100}, target=1.1, peers=EAGER)
CASES = (
    HISTOGRAM,
    HISTOGRAM.skewed(x=constant(1)),
    SPARSE_PRODUCT,
    SPARSE_PRODUCT.skewed(ptr=one_long_row, col=near_the_diagonal),
    SORT,
    SORT.skewed(x=constant(1)),
    Case(
        "sci_equalise",
        "irregular",
        equalise,
        tiny={"H": 20, "W": 30},
        target=8,
        recipes={"image": pixels},
        peers=EAGER,
    ),
    Case(
        "sci_segment_sum",
        "irregular",
        lambda x, segment: torch.segment_reduce(
            x, "sum", offsets=torch.searchsorted(segment, steps(len(x) // 500 + 1, segment)), unsafe=True
        ),
        tiny={"N": 3000},
        target=1.1,
        recipes={
            "segment": lambda x, _: torch.randint(len(x) // 500, x.shape, device=x.device).sort().values
        },
        peers=EAGER,
    ),
    Case("sci_compact", "irregular", compact, tiny={"N": 100}, target=2.5, peers=EAGER),
    Case("sci_kmeans", "irregular", kmeans, tiny={"N": 200, "D": 5, "K": 7}, target=1.3, tolerance=0.01),
    Case(
        "sci_quantile",
        "irregular",
        lambda x: x.kthvalue(x.shape[1] * 99 // 100, 1).values,
        tiny={"B": 4, "N": 300},
        target=3,
        peers=EAGER,
    ),
    Case("sci_median5", "irregular", median5, tiny={"H": 9, "W": 11}, target=10, peers=EAGER),
    Case(
        "sci_knn",
        "irregular",
        lambda query, points: torch.cdist(query, points).topk(8, largest=False).indices,
        tiny={"Q": 9, "N": 50, "D": 5},
        target=3,
        peers=EAGER,
    ),
    Case(
        "ml_sample_top_k",
        "irregular",
        top_k,
        tiny={"B": 3, "V": 200},
        target=2,
        recipes={"logits": scaled(3), "u": uniform},
    ),
    Case(
        "ml_sample_top_p",
        "irregular",
        top_p,
        tiny={"B": 4, "V": 200},
        target=1.5,
        recipes={"logits": scaled(3), "noise": lambda x, _: x.exponential_()},
    ),
)
