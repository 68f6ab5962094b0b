#!/usr/bin/env python3
"""Draws the speedups of the last `make bench` over the best peers, as an SVG."""

import argparse
import html
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import figures
import suite
from page import Page, PageError, number

MARGIN, TOP, LINE, BOTTOM = 20, 76, 19, 36
NAME_WIDTH, PLOT_WIDTH, PEER_WIDTH, GAP = 124, 196, 104, 12
COLUMN_WIDTH = NAME_WIDTH + PLOT_WIDTH + PEER_WIDTH
ROOM_FOR_VALUE = 42
MODELS = {figures.DECODING: "Llama, a token", figures.PROMPT: "Llama, a prompt", figures.RESNET: "ResNet-18"}
SHORT_PEERS = {
    figures.PEERS["product"]: "product, min",
    figures.DECODING_PEERS["generate"]: "transformers",
    figures.DECODING_PEERS["loop"]: "compiled loop",
}

# It has a background of its own, since a page's colours need not be those that its reader's system prefers.
STYLE = """
text { font: 12px Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 16px; font-weight: bold } .heading { font-weight: bold }
.end { text-anchor: end } .middle { text-anchor: middle } .faint { fill: #59636e }
.paper { fill: #ffffff; stroke: #d1d9e0 } .rule { stroke: #e3e8ed } .axis { stroke: #59636e }
.gain { fill: #0969da } .loss { fill: #c24e00 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .faint { fill: #9aa4af }
  .paper { fill: #0d1117; stroke: #3d444d } .rule { stroke: #262c36 } .axis { stroke: #9aa4af }
  .gain { fill: #4493f8 } .loss { fill: #f0883e }
}
"""


class Bar(NamedTuple):
    name: str
    speedup: float
    peer: str


Groups = dict[str, list[Bar]]


# ---- What is drawn


def bar(name: str, speedup: str, peer: str) -> Bar:
    return Bar(name.replace("`", ""), number(speedup), SHORT_PEERS.get(peer, peer).replace("`", ""))


def workload_bars(page: Page, section: str) -> list[Bar]:
    return [bar(row["workload"], row["speedup"], row["best peer"]) for row in page.table(section, "workload")]


def model_bars(page: Page) -> Iterator[Bar]:
    """The int4 model is left out, since it has no peer but ours."""
    case, bars = "", []
    for row in page.table("Models", "case"):
        case = row["case"].partition(":")[0] or case
        if case in MODELS:
            bars.append(bar(MODELS[case], row["speedup"], row["peer"]))
    for name in MODELS.values():
        yield min(each for each in bars if each.name == name)


def gradient_bars(page: Page) -> Iterator[Bar]:
    for row in page.table("Gradients", "forward and backward"):
        peer = figures.COMPILE if number(row[figures.COMPILE]) <= number(row["eager"]) else "eager"
        name = row["forward and backward"].replace(figures.TRAINING_STEP, "mlp, a training step")
        yield bar(name, row["speedup"], peer)


def columns_of(page: Page) -> list[Groups]:
    memory, products, attention = (workload_bars(page, section) for section in figures.SECTIONS)
    return [
        {"Bound by memory": memory, "Forward and backward": list(gradient_bars(page))},
        {"Products": products, "Attention": attention, "Models": list(model_bars(page))},
    ]


# ---- Drawing


class Scale:
    """Logarithmic, so that half the speed is as long a bar as twice the speed."""

    def __init__(self, speedups: list[float]) -> None:
        self.low, self.high = math.log2(min(0.8, *speedups)), math.log2(max(2, *speedups))

    def x(self, speedup: float) -> float:
        share = (math.log2(speedup) - self.low) / (self.high - self.low)
        return NAME_WIDTH + share * (PLOT_WIDTH - ROOM_FOR_VALUE)

    def ticks(self) -> list[float]:
        return [2.0**power for power in range(math.ceil(self.low), math.floor(self.high) + 1)]


def text(x: float, y: float, content: str, kind: str = "") -> str:
    style = f' class="{kind}"' if kind else ""
    return f'<text x="{x:.1f}" y="{y}"{style}>{html.escape(content)}</text>'


def draw_bar(each: Bar, y: int, scale: Scale) -> str:
    left, right = sorted((scale.x(1), scale.x(each.speedup)))
    kind = "loss" if each.speedup < 1 else "gain"
    return (
        text(NAME_WIDTH - 4, y, each.name, "end")
        + f'<rect x="{left:.1f}" y="{y - 10}" width="{right - left:.1f}" height="12" class="{kind}"/>'
        + text(right + 5, y, figures.times(each.speedup), "loss" * (each.speedup < 1))
        + text(NAME_WIDTH + PLOT_WIDTH + 4, y, each.peer, "faint")
    )


def draw_column(groups: Groups, scale: Scale, bottom: int) -> Iterator[str]:
    for tick in scale.ticks():
        kind = "axis" if tick == 1 else "rule"
        yield f'<path d="M{scale.x(tick):.1f} {TOP + 4}V{bottom}" class="{kind}"/>'
        yield text(scale.x(tick), bottom + 15, f"{tick:g}x", "faint middle")
    yield text(NAME_WIDTH + PLOT_WIDTH + 4, TOP, "best peer", "faint heading")
    y = TOP
    for heading, bars in groups.items():
        yield text(NAME_WIDTH - 4, y, heading, "heading end")
        for each in sorted(bars, key=lambda each: -each.speedup):
            y += LINE
            yield draw_bar(each, y, scale)
        y += LINE + GAP


def draw(page: Page) -> str:
    columns, machine = columns_of(page), page.sentence(*figures.MACHINE)
    scale = Scale([each.speedup for groups in columns for bars in groups.values() for each in bars])
    longest = max(sum(LINE * (len(bars) + 1) + GAP for bars in groups.values()) for groups in columns)
    bottom = TOP + longest - LINE - GAP + 8
    width, height = 2 * MARGIN + len(columns) * COLUMN_WIDTH, bottom + BOTTOM
    title = f"tcc's speedup over the best peer, on an {machine['gpu']}"
    legend = f"PyTorch {machine['torch']}. The scale is logarithmic, and a bar to the left of 1x is a loss."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" role="img">',
        f"<title>{html.escape(title)}</title>",
        f"<style>{STYLE}</style>",
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6" class="paper"/>',
        text(MARGIN, 30, title, "title"),
        text(MARGIN, 48, legend, "faint"),
    ]
    for place, groups in enumerate(columns):
        shift = MARGIN + 16 + place * COLUMN_WIDTH
        lines += [f'<g transform="translate({shift})">', *draw_column(groups, scale, bottom), "</g>"]
    return "\n".join([*lines, "</svg>", ""])


def page_of_run(folder: Path) -> Page:
    """The performance page as it would be with that run's figures, whatever the card."""
    page = Page((suite.TOP / figures.PAGE).read_text())
    for name in figures.OF_MAKE_BENCH:
        figures.write(page, folder / name, any_card=name == "bench.json")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=suite.BUILD, help="default: %(default)s")
    folder = parser.parse_args().folder
    try:
        (folder / "speedups.svg").write_text(draw(page_of_run(folder)))
    except (PageError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"The chart is in {folder / 'speedups.svg'}")


if __name__ == "__main__":
    main()
