"""What the benchmarks share: which workloads there are, and where the build is."""

import argparse
import json
import os
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent
WORKLOADS = TOP / "bench" / "workloads"
BUILD = Path(os.environ.get("TX_BUILD", TOP / "build"))

MEMORY_BOUND = (
    "bias_gelu",
    "black_scholes",
    "adamw",
    "transpose_add",
    "rope",
    "heat",
    "softmax",
    "softmax_long",
    "layer_norm",
    "add_rms_norm",
    "cross_entropy",
    "column_stats",
    "cosine",
    "cumsum",
)
PRODUCTS = (
    "matmul",
    "matmul_f32",
    "matmul_fp8",
    "matmul_int8",
    "lm_head",
    "linear_gelu",
    "swiglu",
    "skinny",
    "gemv_int4",
    "conv",
    "nbody",
    "nearest",
)
ATTENTIONS = ("attention", "attention_causal", "attention_window", "attention_decode")
GROUPS = {"memory": MEMORY_BOUND, "products": PRODUCTS, "attentions": ATTENTIONS}
NAMES = (*MEMORY_BOUND, *sorted({path.stem for path in WORKLOADS.glob("*.tx")} - set(MEMORY_BOUND)))


def named(word: str) -> tuple[str, ...]:
    """The workloads that a word on the command line stands for."""
    if word in GROUPS:
        return GROUPS[word]
    if word not in NAMES:
        raise argparse.ArgumentTypeError(f"no workload `{word}`; there are {', '.join((*GROUPS, *NAMES))}")
    return (word,)


def save(path: Path, report: object) -> None:
    """Replaces the file whole, so that a run that is cut short leaves all that it had measured."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(report, indent=1) + "\n")
    draft.replace(path)
