#!/usr/bin/env python3
"""Times attention of many sizes beside cuDNN, and compares their errors against f64.

Then it times decoding early in a long cache against the same position in a short one, and runs one very long
sequence.
"""

import argparse
import itertools
import statistics
import sys
from typing import Any

import suite
from suite import Record

TOKENS, MODEL_WIDTH = 16384, 2048  # of each case: batch times length, and heads times their size
SWEEP = tuple(itertools.product((64, 128), (1024, 2048, 4096, 8192, 16384), (False, True), ("bf16", "f16")))
CHECKED_ROWS = 256  # the last queries of one head
WORST_ERROR_RATIO = 2

PREFILL = """input q, k, v: {dtype}[B, H, S, D]
s[b, h, i, j] = where({mask}, sum[d](q[b, h, i, d] * k[b, h, j, d]) / sqrt(D), -inf)
output o = softmax(s) @ v"""
DECODE = """input q: bf16[B, H, D]; input k, v: bf16[B, G, S, D]; input pos: i32
s[b, h, j] = where(j <= pos, sum[d](q[b, h, d] * k[b, h // (H // G), j, d]) / sqrt(D), -inf)
output o[b, h, e] = sum[j](softmax(s)[b, h, j] * v[b, h // (H // G), j, e])"""


def error_of(result: Any, q: Any, k: Any, v: Any, causal: bool) -> float:
    scores = q[-1, -1, -CHECKED_ROWS:].double() @ k[-1, -1].double().T / q.shape[-1] ** 0.5
    if causal:
        hidden = scores.new_ones(scores.shape).triu(k.shape[2] - CHECKED_ROWS + 1).bool()
        scores = scores.masked_fill(hidden, -float("inf"))
    truth = scores.softmax(-1) @ v[-1, -1].double()
    return float((result[-1, -1, -CHECKED_ROWS:] - truth).norm() / truth.norm())


def measure_prefill(shape: tuple[int, ...], dtype: str, causal: bool, level: Any) -> Record:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    import measure
    import tx

    element = torch.float16 if dtype == "f16" else torch.bfloat16
    q, k, v = (torch.randn(shape, device=measure.DEVICE, dtype=element) for _ in range(3))

    def cudnn() -> Any:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    source = PREFILL.format(dtype=dtype, mask="j <= i" if causal else "true")
    with tx.compile(source, device=measure.DEVICE, tune=level, cache_directory="") as program:
        ours = measure.Entrant(program, {"q": q, "k": k, "v": v})
        ours.run()
        theirs = cudnn()
        wrong = measure.complaints("", {}, ours.results, (theirs,))
        ratio = error_of(ours.results["o"], q, k, v, causal) / error_of(theirs, q, k, v, causal)
        if not ratio <= WORST_ERROR_RATIO:
            wrong.append(f"its error is {ratio:.2f} times cuDNN's")
        times = measure.race({"ours": ours}, {"cudnn": cudnn})
    return {
        "shape": shape,
        "dtype": dtype,
        "causal": causal,
        "us": times,
        "error_ratio": ratio,
        "wrong": wrong,
    }


def measure_early_decoding(level: Any) -> dict[str, float]:
    import torch

    import measure
    import tx

    q, k, v = (
        torch.randn(shape, device=measure.DEVICE).bfloat16()
        for shape in ((4, 32, 128), (4, 8, 32768, 128), (4, 8, 32768, 128))
    )
    common = {"q": q, "pos": torch.tensor(500, dtype=torch.int32, device=measure.DEVICE)}
    short_cache = {"k": k[:, :, :512].contiguous(), "v": v[:, :, :512].contiguous()}
    with (
        tx.compile(DECODE, device=measure.DEVICE, tune=level, cache_directory="") as long,
        tx.compile(DECODE, device=measure.DEVICE, tune=level, cache_directory="") as short,
    ):
        entrants = {
            "long": measure.Entrant(long, common | {"k": k, "v": v}),
            "short": measure.Entrant(short, common | short_cache),
        }
        times = measure.race(entrants, {})
        torch.testing.assert_close(entrants["long"].results, entrants["short"].results, rtol=0.02, atol=2e-3)
    return times


def gpu_name() -> str:
    import torch

    return str(torch.cuda.get_device_name())


def print_row(row: Record) -> None:
    ours, theirs = row["us"]["ours"], row["us"]["cudnn"]
    label = f"{' x '.join(map(str, row['shape']))} {row['dtype']}{' causal' * row['causal']}"
    print(
        f"{label:34} {ours:9.1f} {theirs:9.1f} {theirs / ours:7.2f}x {row['error_ratio']:6.2f}x",
        *row["wrong"],
        flush=True,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    suite.add_json_option(parser, "attention.json")
    suite.add_tune_option(parser)
    options = parser.parse_args()
    suite.require_pytorch()
    rows: list[Record] = []
    report: Record = {"gpu": gpu_name(), "tune": options.tune, "sweep": rows}
    print(f"{'batch x heads x length x size':34} {'us':>9} {'cuDNN':>9}  speedup   error")
    for size, length, causal, dtype in SWEEP:
        shape = (TOKENS // length, MODEL_WIDTH // size, length, size)
        rows.append(measure_prefill(shape, dtype, causal, options.tune))
        print_row(rows[-1])
        suite.save(options.json, report)
    speedups = [row["us"]["cudnn"] / row["us"]["ours"] for row in rows]
    print(f"geometric mean {statistics.geometric_mean(speedups):.3f}x, lowest {min(speedups):.2f}x")
    times = report["early_decoding_us"] = measure_early_decoding(options.tune)
    print(f"position 500: {times['long']:.1f} us in a cache of 32,768, {times['short']:.1f} us in one of 512")
    report["longest"] = measure_prefill((1, 2, 131072, 128), "bf16", True, "off")
    print_row(report["longest"])
    suite.save(options.json, report)
    return int(any(row["wrong"] for row in (*rows, report["longest"])))


if __name__ == "__main__":
    sys.exit(main())
