#!/usr/bin/env python3
"""Times bf16 products of many shapes and layouts beside cuBLAS, after checking each against it.

A layout's two letters say whether the left and the right operand are stored transposed.
"""

import argparse
import statistics
import sys
from typing import Any

import suite
from suite import Record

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


def measure_shape(batch: int, m: int, n: int, k: int, layout: str, level: Any) -> Record:
    import torch

    import measure
    import tx

    left, right = (letter == "t" for letter in layout)
    a = torch.randn((batch, k, m) if left else (batch, m, k), device="cuda").bfloat16()
    b = torch.randn((batch, n, k) if right else (batch, k, n), device="cuda").bfloat16()
    source = f"""input a: bf16{list(a.shape)}; input b: bf16{list(b.shape)}
    output c = {"transpose(a)" if left else "a"} @ {"transpose(b)" if right else "b"}"""
    x, y = (a.mT if left else a).squeeze(0), (b.mT if right else b).squeeze(0)
    with tx.compile(source, device="cuda", tune=level, cache_directory="") as program:
        ours = measure.Entrant(program, {"a": a, "b": b})
        ours.run()
        wrong = measure.complaints("", {}, ours.results, ((x @ y).reshape(batch, m, n),))
        times = measure.race({"ours": ours}, {"cublas": lambda: x @ y})
    return {"shape": [batch, m, n, k], "layout": layout, "us": times, "wrong": wrong}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    suite.add_json_option(parser, "shapes.json")
    suite.add_tune_option(parser)
    options = parser.parse_args()
    suite.require_pytorch()
    rows: list[Record] = []
    print(f"{'batch x M x N x K':26} {'us':>8} {'cuBLAS':>8}  speedup")
    for shape in SHAPES:
        row = measure_shape(*shape, options.tune)
        ours, theirs = row["us"]["ours"], row["us"]["cublas"]
        rows.append(row | {"speedup": theirs / ours})
        label = f"{' x '.join(map(str, row['shape']))} {row['layout']}"
        print(f"{label:26} {ours:8.1f} {theirs:8.1f} {theirs / ours:7.2f}x", *row["wrong"], flush=True)
        suite.save(options.json, rows)
    speedups = [row["speedup"] for row in rows]
    print(f"geometric mean {statistics.geometric_mean(speedups):.3f}x, lowest {min(speedups):.2f}x")
    return int(any(row["wrong"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
