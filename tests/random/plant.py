"""Tests the random programs: plants each of some bugs in a copy of the source, and sees that one is caught.

The program that catches a bug must agree under the sound build.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.paths import BUILD, TOP
from tests.random.judge import judge

COUNT = 3000

BUGS = {  # name: (the file, what goes wrong, the sound text, the planted text)
    "adds": (
        "passes/graph/simplify.c",
        "adds that collide are lost",
        " && tx_writes_once(graph, stage)) {",
        ") {",
    ),
    "scratch": (
        "passes/memory/arena.c",
        "scratch is reused by the kernel that last reads it",
        "own->low <= range.high && range.low <= own->high",
        "own->low < range.high && range.low < own->high",
    ),
    "update": (
        "passes/plan/in_place.c",
        "an update overwrites what a later kernel reads",
        "planner->liveness[base->id].last_read > planner->liveness[update->id].first_store ||",
        "",
    ),
    "mask": (
        "ir/analysis/box.c",
        "a mask is judged at the wrong corner of a tile",
        "return corners(graph, node, reversed(a), b, 1);",
        "return corners(graph, node, a, b, 1);",
    ),
    "row": (
        "codegen/kernels/row.c",
        "a row that starts within a vector loses its last elements",
        "(int)(head->range.high + tx_remainder(graph, rest, width)->range.high)",
        "(int)head->range.low",
    ),
    "column": (
        "codegen/kernels/column.c",
        "a column is read one past its end",
        "fragment.column, tx_extent(emitter->kernel->column))",
        "fragment.column, tx_plus(graph, tx_extent(emitter->kernel->column), 1))",
    ),
    "scan": ("codegen/device/scan.cuh", "a scan drops a lane", "lane >= distance", "lane > distance"),
    "split": (
        "codegen/kernels/matmul/matmul.c",
        "a split product skips its last step",
        "tx_quotient_up(graph, k_tiles, ",
        "tx_quotient(graph, k_tiles, ",
    ),
    "bias": (
        "ir/analysis/rounding.c",
        "a sum is rounded before its bias or scale",
        "(!is_named || known &",
        "(known &",
    ),
    "statistic": ("ir/analysis/rounding.c", "a row's sum is narrowed", "? FITS : STATISTIC;", "? FITS : 0;"),
    "scores": (
        "ir/analysis/rounding.c",
        "scores are rounded in memory",
        "(STATISTIC | SCORE | EXTREME)",
        "(STATISTIC | EXTREME)",
    ),
    "factor": (
        "passes/gemm/prepare.c",
        "a factor overflows f16",
        "if (needs_range_of_f32(preparer))",
        "if (false)",
    ),
    "recomputed": (
        "passes/edit.c",
        "one kernel recomputes what another reads rounded",
        "if (tx_rounding_shows(read->stage))",
        "if (false)",
    ),
}


def copy_project(folder):
    """With its objects and their times, so that little is built again."""
    shutil.copytree(TOP, folder, ignore=shutil.ignore_patterns(".*", "build"), symlinks=True)
    others = shutil.ignore_patterns("venv", "cache", "ci", "nvrtc", "sanitized", "fuzz", "threads")
    shutil.copytree(BUILD, folder / "build", ignore=others, symlinks=True)


def is_caught(name, folder, shrink):
    file, what, sound, planted = BUGS[name]
    source, kept = (TOP / file).read_text(), folder / "kept" / name
    assert source.count(sound) == 1, f"{file} no longer has one `{sound}`"
    print(f"== {name}: {what}", flush=True)
    (folder / file).write_text(source.replace(sound, planted))
    subprocess.run(
        ["make", "-s", f"-j{os.cpu_count()}", "BUILD=build", "build/tcc-sim"], cwd=folder, check=True
    )
    (folder / file).write_text(source)
    options = ["--count", str(COUNT), "--failures", "1", "--keep", kept, "--", folder / "build" / "tcc-sim"]
    subprocess.run(
        [sys.executable, "-m", "tests.random", *["--no-shrink"] * (not shrink), *options],
        cwd=TOP,
        check=False,
    )
    verdicts = [
        judge([BUILD / "tcc-sim", "--device", "cuda"], path.read_text()) for path in kept.glob("*.tx")
    ]
    return any(not verdict.is_failure for verdict in verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BUGS), help="only these bugs")
    parser.add_argument(
        "--shrink", action="store_true", help="the programs that catch them, which takes longer"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as parent:
        copy_project(folder := Path(parent) / "tcc")
        missed = [name for name in options.names if not is_caught(name, folder, options.shrink)]
    print(f"missed: {', '.join(missed)}" if missed else "every bug was caught")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
