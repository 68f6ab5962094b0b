"""A seeded sweep of convolutions against cuDNN, at the same precision and in the same layout.

A name has the pass, the type, the layout (channels `first` or `last`), and then batch x channels x filters,
the image's side and dimensions, the window, and any stride, dilation and groups.
"""

import math
import random
from dataclasses import dataclass

import torch
from torch import Tensor

from cases.case import Case, scaled

COUNT = 100
PASSES = ("forward", "transposed", "dx", "dk")
TYPES = ("bf16", "f32", "tf32")
CHANNELS = (1, 3, 8, 16, 32, 32, 64, 64, 128, 128, 256, 512)
SIDES = {1: (1024, 4000, 16384), 2: (14, 28, 56, 64, 112, 256), 3: (16, 24, 32, 64)}
WINDOWS = {1: (3, 4, 5, 7, 9), 2: (1, 2, 3, 3, 3, 3, 4, 5, 7), 3: (2, 3, 3, 3, 5)}
# A case takes long enough to time, and no more than a few milliseconds.
ELEMENTS = (1 << 22, 1 << 26)
MOST_MULTIPLY_ADDS = 1 << 36


@dataclass(frozen=True)
class Convolution:
    direction: str
    dtype: str
    channels_first: bool
    batch: int
    channels: int
    filters: int
    side: int
    dimensions: int
    window: int
    stride: int
    dilation: int
    groups: int

    @property
    def padding(self) -> int:
        return self.dilation * (self.window - 1) // 2

    def output_side(self) -> tuple[str, int]:
        """As the program spells it, and as a number."""
        lost = self.dilation * (self.window - 1) + 1 - 2 * self.padding
        if self.direction == "transposed":
            return f"S * {self.stride}", self.side * self.stride
        return f"(S - {lost}) // {self.stride} + 1", (self.side - lost) // self.stride + 1

    def is_sensible(self) -> bool:
        inputs, outputs = (self.batch * side**self.dimensions for side in (self.side, self.output_side()[1]))
        weights = self.channels * self.filters // self.groups * self.window**self.dimensions
        return bool(
            self.channels % self.groups == self.filters % self.groups == 0
            and ELEMENTS[0] <= max(inputs * self.channels, outputs * self.filters) <= ELEMENTS[1]
            and min(inputs, outputs) * weights <= MOST_MULTIPLY_ADDS
            and (self.window > 1 or self.dilation == 1)
            and (self.direction != "transposed" or self.stride > 1)
        )

    def name(self) -> str:
        options = zip("sdg", (self.stride, self.dilation, self.groups), strict=True)
        return (
            f"conv_{self.direction}_{self.dtype}_{'first' if self.channels_first else 'last'}_"
            f"{self.batch}x{self.channels}x{self.filters}_{self.side}in{self.dimensions}d_k{self.window}"
        ) + "".join(f"{letter}{value}" for letter, value in options if value > 1)

    def sizes(self) -> dict[str, int]:
        return {"B": self.batch, "C": self.channels, "O": self.filters, "G": self.groups, "S": self.side}

    def laid_out(self, lead: object, channel: str, rest: list[str]) -> str:
        return ", ".join([str(lead), channel, *rest] if self.channels_first else [str(lead), *rest, channel])

    def term(self, places: str, taps: str) -> str:
        channel = "c" if self.groups == 1 else "o // (O // G) * (C // G) + c"
        pairs = list(zip(places, taps, strict=True))
        if self.direction != "transposed":
            reads = [f"{self.stride} * {p} + {self.dilation} * {t} - {self.padding}" for p, t in pairs]
            return (
                f"(x[{self.laid_out('b', channel, reads)}] ?? 0) * k[{self.laid_out('o', 'c', list(taps))}]"
            )
        wide = [f"({p} + {self.padding} - {self.dilation} * {t})" for p, t in pairs]
        hits = " and ".join(f"{place} % {self.stride} == 0" for place in wide)
        image = self.laid_out("b", channel, [f"{place} // {self.stride}" for place in wide])
        return f"where({hits}, x[{image}] ?? 0, 0) * k[{self.laid_out(channel, 'o % (O // G)', list(taps))}]"

    def source(self) -> str:
        places, taps = "dhw"[-self.dimensions :], "prs"[-self.dimensions :]
        element, window = self.dtype.replace("tf32", "f32"), [str(self.window)] * self.dimensions
        lead, other = ("C", "O // G") if self.direction == "transposed" else ("O", "C // G")
        lines = [
            "size " + ", ".join(f"{name} = {size}" for name, size in self.sizes().items()),
            f"size T = {self.output_side()[0]}",
            f"input x: {element}[{self.laid_out('B', 'C', ['S'] * self.dimensions)}]",
            f"input k: {element}[{self.laid_out(lead, other, window)}]",
            f"y[{self.laid_out('b', 'o < O', [f'{p} < T' for p in places])}] =",
            f"  sum[c < C // G, {', '.join(taps)}]({self.term(places, taps)})",
        ]
        if self.direction in ("forward", "transposed"):
            return "\n".join([*lines, "output z = y\n"])
        upstream = f"input dy: {element}[{self.laid_out('B', 'O', ['T'] * self.dimensions)}]"
        return "\n".join(
            [*lines, upstream, f"output z = grad(sum[...](y[...] * dy[...]), {self.direction[1]})\n"]
        )

    def reference(self, x: Tensor, k: Tensor, dy: Tensor | None = None) -> Tensor:
        def named_by_pytorch(tensor: Tensor) -> Tensor:
            return tensor if self.channels_first else tensor.movedim(-1, 1)

        x, k, is_transposed = named_by_pytorch(x), named_by_pytorch(k), self.direction == "transposed"
        extra = self.stride - 1 + 2 * self.padding - self.dilation * (self.window - 1) if is_transposed else 0
        each = [[value] * self.dimensions for value in (self.stride, self.padding, self.dilation, extra)]
        options = (*each[:3], is_transposed, each[3], self.groups)
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=self.dtype == "tf32"):
            if dy is None:
                z = torch.ops.aten.convolution(x, k, None, *options)
            else:
                wanted = [self.direction == "dx", self.direction == "dk", False]
                z = torch.ops.aten.convolution_backward(named_by_pytorch(dy), x, k, None, *options, wanted)
                z = z[wanted.index(True)]
        result: Tensor = z if self.channels_first else z.movedim(1, -1)
        return result

    def case(self) -> Case:
        sizes = self.sizes()
        fewer = {name: self.groups * min(sizes[name] // self.groups, 2) for name in "CO"}
        fan_in = self.channels // self.groups * self.window**self.dimensions
        return Case(
            self.name(),
            "convolutions",
            self.reference,
            tiny=sizes | fewer | {"B": 1, "S": 4},
            target=0.75,
            source=self.source(),
            recipes={"k": scaled(1 / math.sqrt(fan_in))},
            peers=("cudnn",),
            tolerance=2e-3 if self.dtype == "tf32" else None,
            tf32=self.dtype == "tf32",
        )


def draw(number: int) -> Convolution:
    """Passes and types take turns. Which layout, dimensions and kind of groups it has is drawn only once."""
    chance = random.Random(number)
    dtype = TYPES[number % len(TYPES)]
    channels_first = chance.random() < (0.25 if dtype == "bf16" else 0.75)
    dimensions, grouping = chance.choice((1, 2, 2, 2, 3)), chance.choice(("none",) * 4 + ("some", "each"))
    while True:
        channels, filters = chance.choice(CHANNELS), chance.choice(CHANNELS)
        convolution = Convolution(
            PASSES[number % len(PASSES)],
            dtype,
            channels_first,
            batch=chance.choice((4, 8, 16, 32, 64, 128)),
            channels=channels,
            filters=channels if grouping == "each" else filters,
            side=chance.choice(SIDES[dimensions]),
            dimensions=dimensions,
            window=chance.choice(WINDOWS[dimensions]),
            stride=chance.choice((1, 1, 1, 2, 2, 3)),
            dilation=chance.choice((1, 1, 1, 1, 2)),
            groups={"none": 1, "some": chance.choice((2, 4, 8, 32)), "each": channels}[grouping],
        )
        if convolution.is_sensible():
            return convolution


CASES = tuple(draw(number).case() for number in range(COUNT))
