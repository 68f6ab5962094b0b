"""The workloads at other shapes: softmax and layer norm over several row lengths, and products.

The products are in bf16, TF32 and f64. A layout's two letters say whether the left and the right operand are
stored transposed.
"""

from dataclasses import replace

import torch
from torch import Tensor

from cases import workloads
from cases.case import Case
from suite import ROW_LENGTHS, ROW_WORKLOADS

ROW_ELEMENTS = 1 << 26
TYPES = {"bf16": "shapes", "tf32": "shapes_tf32", "f64": "shapes_f64"}  # and their topics
LAYOUTS = ("nn", "nt", "tn", "tt")
SHAPES = (  # batch, M, N, K, layout
    *(
        (1, size, size, size, LAYOUTS[k % 2])
        for k, size in enumerate((256, 512, 1024, 1536, 2048, 3072, 8192))
    ),
    *((1, 4096, 4096, 4096, layout) for layout in LAYOUTS),
    (1, 2048, 2048, 2048, "tn"),
    (1, 1024, 1024, 1024, "tt"),
    (64, 512, 512, 512, "nn"),
    (128, 1024, 1024, 128, "nt"),
    (32, 256, 256, 2048, "tn"),
    (1, 8192, 256, 1024, "nn"),
    (1, 8192, 1024, 256, "nt"),
    (1, 256, 8192, 4096, "nt"),
    (1, 256, 256, 8192, "nt"),
    (1, 1024, 1024, 8192, "tn"),
    (1, 3000, 5000, 2008, "nn"),
    (1, 4097, 4097, 4097, "nt"),
    (1, 1023, 2047, 777, "nn"),
    (1, 1000, 1000, 1000, "tt"),
)


def over_rows(name: str, length: int) -> Case:
    sizes = {"M": round(ROW_ELEMENTS / length), "N": length}
    return replace(workloads.BY_NAME[name], name=f"{name}_{length}", topic="rows", sizes=sizes, peers=())


def product(dtype: str, batch: int, m: int, n: int, k: int, layout: str) -> Case:
    def reference(a: Tensor, b: Tensor) -> Tensor:
        torch.backends.cuda.matmul.allow_tf32 = dtype == "tf32"
        c = (a.mT if left else a).squeeze(0) @ (b.mT if right else b).squeeze(0)
        torch.backends.cuda.matmul.allow_tf32 = False
        return c.view(len(a), *c.shape[-2:])

    left, right = (letter == "t" for letter in layout)
    a = ("K, M", "transpose(a)") if left else ("M, K", "a")
    b = ("N, K", "transpose(b)") if right else ("K, N", "b")
    element, suffix = dtype.replace("tf32", "f32"), f"_{dtype}" * (dtype != "bf16")
    source = f"input a: {element}[B, {a[0]}]; input b: {element}[B, {b[0]}]; output c = {a[1]} @ {b[1]}"
    return Case(
        f"product_{f'{batch}_of_' * (batch > 1)}{m}x{n}x{k}_{layout}{suffix}",
        TYPES[dtype],
        reference,
        tiny={"B": min(batch, 2), "M": 9, "N": 16, "K": 24},
        source=source,
        sizes={"B": batch, "M": m, "N": n, "K": k},
        peers=("cublas",),
        strict=dtype == "bf16",
        tf32=dtype == "tf32",
    )


CASES = (
    *(over_rows(name, length) for name in ROW_WORKLOADS for length in ROW_LENGTHS),
    *(product(dtype, *shape) for dtype in TYPES for shape in SHAPES),
)
