#!/usr/bin/env python3
"""Writes the benchmarks' JSON into docs/performance.md, and from there into its chart and the README.

A table whose JSON is not in the folder stays as it is. After an error, nothing has changed.
"""

import argparse
import sys
from pathlib import Path

import chart
import figures
import suite
from page import Page, PageError, Row, number

README, CHART = Path("README.md"), Path("docs/speedups.svg")
CARD = "Speed", "On an {gpu}:"
COMPILING = "Speed", "A kernel compiles in {fastest:.1f} to {slowest:.1f} s,"


def workload_rows(page: Page) -> dict[str, Row]:
    rows = [row for section in figures.SECTIONS for row in page.table(section, "workload")]
    return {row["workload"].strip("`"): row for row in rows}


def peer_of(bars: list[chart.Bar]) -> str:
    return f"`{bars[0].peer}`" if len({each.peer for each in bars}) == 1 else "the best peer"


def workload_headlines(page: Page) -> dict[str, str]:
    rows = workload_rows(page)

    def speed(*names: str) -> str:
        # Eager PyTorch hands a plain product to cuBLAS.
        cells = (f"{rows[name]['speedup']} {rows[name]['best peer']}" for name in names)
        return "; ".join(cells).replace("eager", "cuBLAS")

    memory = page.sentence(*figures.MEMORY_MEANS)
    memory_peer = peer_of(chart.workload_bars(page, "Bound by memory"))
    shapes = page.table("Products", "shape")
    typical = page.sentence(*figures.SHAPE_MEANS)["even"]
    card = page.sentence(*figures.SHAPES_MACHINE)["gpu"]
    elsewhere = f", on an {card}" * (card != page.sentence(*figures.MACHINE)["gpu"])
    return {
        "14 memory-bound programs: norms, softmax, cross entropy, AdamW, RoPE, a stencil, a scan": (
            f"{memory['share']} of the copy rate, {memory['speedup']}x {memory_peer}"
        ),
        "a `bf16` matrix product; with a fused bias and GELU": speed("matmul", "linear_gelu"),
        f"`bf16` products of {len(shapes)} shapes": f"typically {typical}x cuBLAS{elsewhere}",
        "an `f32` product, at a smaller error": speed("matmul_f32"),
        "attention, written as plain mathematics; with a window and capped scores": speed(
            "attention", "attention_window"
        ),
    }


def model_headlines(page: Page) -> dict[str, str]:
    generate, loop, int4, *_ = page.table("Models", "case")
    rate, int4_rate = (row["case"].partition(": ")[2] for row in (generate, int4))
    mean = page.sentence(*figures.GRADIENT_MEANS)["speedup"]
    *operators, step = chart.gradient_bars(page)
    return {
        "decoding a Llama-3.2-1B-shaped model from C": (
            f"{rate}: {generate['speedup']} compiled transformers, {loop['speedup']} a bare compiled loop"
        ),
        figures.INT4: int4_rate,
        "forward and derived backward passes of five operators": f"{mean}x {peer_of(operators)}",
        "a training step of a four-layer perceptron": f"{figures.times(step.speedup)} {peer_of([step])}",
    }


def write_headlines(readme: Page, page: Page) -> None:
    readme.set_sentence(*CARD, **page.sentence(*figures.MACHINE))
    readme.set_table("Speed", "programs", (workload_headlines(page) | model_headlines(page)).items())
    seconds = [number(row["cold"]) / 1e3 for row in workload_rows(page).values()]
    readme.set_sentence(*COMPILING, fastest=min(seconds), slowest=max(seconds))


def refreshed(top: Path, reports: list[Path]) -> dict[Path, str]:
    """The new text of each file."""
    page, readme = Page((top / figures.PAGE).read_text()), Page((top / README).read_text())
    for report in reports:
        figures.write(page, report)
    write_headlines(readme, page)
    return {top / figures.PAGE: page.text, top / CHART: chart.draw(page), top / README: readme.text}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=suite.BUILD, help="default: %(default)s")
    folder = parser.parse_args().folder
    if not folder.is_dir():
        parser.error(f"{folder} is not a folder")
    found = [name for name in figures.WRITERS if (folder / name).exists()]
    try:
        texts = refreshed(suite.TOP, [folder / name for name in found])
    except PageError as error:
        sys.exit(f"error: {error}")
    for name in figures.WRITERS:
        print(f"{name:15}", "taken" if name in found else "not there, so the page keeps its figures")
    for path, text in texts.items():
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
            print(f"Wrote {path.relative_to(suite.TOP)}")


if __name__ == "__main__":
    main()
