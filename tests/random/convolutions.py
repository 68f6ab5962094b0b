"""Seeded random convolutions: forward, transposed in each spelling, and with their gradients."""

import math
import random
import re
from dataclasses import dataclass

MOST_WORK = 1 << 22
SPELLINGS = ("forward", "gather", "gradients", "scatter", "filter")


@dataclass
class Axis:
    place: str
    tap: str
    length: int  # of the input
    window: int
    stride: int
    dilation: int
    padding: int

    def reach(self):
        return self.dilation * (self.window - 1) + 1

    def slid(self):
        return f"{self.stride} * {self.place} + {self.dilation} * {self.tap}"

    def outputs(self, is_transposed):
        if is_transposed:
            return max((self.length - 1) * self.stride + self.reach() - 2 * self.padding, 1)
        return max((self.length + 2 * self.padding - self.reach()) // self.stride + 1, 1)


class Convolution:
    def __init__(self, chance, spelling):
        count = chance.choice((1, 2, 2, 3))
        lengths = ((33, 64, 130), (5, 8, 12, 16), (3, 4, 6))[count - 1]
        strides = (1, 1, 2, 3) if spelling == "forward" else (1, 2, 2, 2, 3, 4)
        self.axes = [
            Axis(*names, *map(chance.choice, (lengths, (1, 2, 3, 3, 4, 5), strides, (1, 1, 2), (0, 1, 1, 2))))
            for names in zip("hwd"[:count], "rst", strict=False)
        ]
        self.chance, self.spelling, self.first = chance, spelling, chance.random() < 0.5
        self.type = chance.choice(("bf16", "bf16", "f16", "f32", "f32", "f64"))
        self.batch = chance.choice((1, 2, 3, 9))
        self.groups, self.channels, self.filters = chance.choice(
            (
                (1, chance.choice((32, 64, 72)), chance.choice((48, 64, 72))),
                (chance.choice((1, 1, 2)), chance.choice((56, 64)), 64),
                (chance.choice((1, 2, 5)), chance.choice((1, 3, 8)), chance.choice((1, 5, 8, 12))),
                (chance.choice((6, 16)), 1, chance.choice((1, 1, 2))),
            )
        )
        self.outputs = [axis.outputs(spelling in ("gather", "scatter")) for axis in self.axes]
        self.sizes = {"B": self.batch, "L": self.axes[0].length, "N": self.outputs[0]}

    def declare_sizes(self):
        """The batch may be bounded, and so may the first dimension of the input and of the output."""
        bounded = self.chance.choice(("", "", "", "B", "B", "BLN"))
        return ", ".join(f"{name} {'<=' if name in bounded else '='} {n}" for name, n in self.sizes.items())

    def settings(self):
        yield from (f"{name}={n}" for name, n in self.sizes.items())
        if self.type == "f32" and self.chance.random() < 0.5:
            yield "--tf32"

    def work(self):
        points = math.prod(
            max(n, axis.length) * axis.window for n, axis in zip(self.outputs, self.axes, strict=True)
        )
        return self.batch * self.groups * self.channels * self.filters * points

    def order(self, lead, channel, rest):
        return ", ".join(map(str, [lead, channel, *rest] if self.first else [lead, *rest, channel]))

    def image(self, name, channels, lengths, first_length):
        """One in three has a NaN, which must show only in the windows that have it."""
        shape = self.order("B", self.groups * channels, [first_length, *lengths[1:]])
        if self.chance.random() < 2 / 3:
            return f"input {name}: {self.type}[{shape}]"
        places = [axis.place for axis in self.axes]
        spot = [
            f"{p} == {self.chance.choice((0, n // 2, n - 1))}" for p, n in zip(places, lengths, strict=True)
        ]
        element = self.order("b", "c", places)
        return f"""input clean_{name}: {self.type}[{shape}]
    {name}[{element}] = where(b == 0 and c == 0 and {" and ".join(spot)}, nan, clean_{name}[{element}])"""

    def definition(self):
        places, taps = [axis.place for axis in self.axes], [axis.tap for axis in self.axes]
        result = self.order(
            "b", "o", [f"{p} < {n}" for p, n in zip(places, ["N", *self.outputs[1:]], strict=True)]
        )
        channel, weight = f"o // {self.filters} * {self.channels} + c", f"k[{self.order('o', 'c', taps)}]"
        if self.spelling == "scatter":
            return self.scatter(result, f"x[{self.order('b', channel, places)}] * {weight}")
        if self.spelling == "gather":
            wide = [f"({a.place} + {a.padding} - {a.dilation} * {a.tap})" for a in self.axes]
            hits = " and ".join(f"{n} % {a.stride} == 0" for n, a in zip(wide, self.axes, strict=True))
            reads = [f"{n} // {a.stride}" for n, a in zip(wide, self.axes, strict=True)]
            pixel = f"where({hits}, x[{self.order('b', channel, reads)}] ?? 0, 0)"
        else:
            pixel = f"(x[{self.order('b', channel, [f'{a.slid()} - {a.padding}' for a in self.axes])}] ?? 0)"
        factors = " * ".join(self.chance.sample([pixel, weight], 2))
        return f"z[{result}] = sum[{', '.join(self.chance.sample(['c', *taps], len(taps) + 1))}]({factors})"

    def scatter(self, result, term):
        room = [f"{a.place} < {(a.length - 1) * a.stride + a.reach() + a.padding}" for a in self.axes]
        wide = "f64" if self.type == "f64" else "f32"
        added = re.sub(r"\bc\b", "0", term) if self.channels == 1 and self.type == wide else f"sum[c]({term})"
        crop = self.order("b", "o", [f"{a.place} + {a.padding}" for a in self.axes])
        return f"""wide[{self.order("b < B", f"o < {self.groups * self.filters}", room)}] = {wide}(0)
    wide[{self.order("b", "o", [a.slid() for a in self.axes])}] += {added}
    z[{result}] = {self.type}(wide[{crop}])"""

    def ending(self):
        if self.spelling == "gradients":
            return f"""{self.image("dz", self.filters, self.outputs, "N")}
    loss = sum[...](z[...] * dz[...]); output dx = grad(loss, x); output dk = grad(loss, k)"""
        element = self.order("b", "o", [axis.place for axis in self.axes])
        biased = f"""input bias: f32[{self.groups * self.filters}]
    output y[{element}] = relu(z[{element}] + bias[o])"""
        return self.chance.choice(("output y = z", biased, self.pooled(biased.replace("output y", "a"))))

    def pooled(self, activation):
        """Some windows overlap, some leave gaps, and some leave out the last outputs."""
        windows = [min(self.chance.choice((1, 2, 2, 2, 3, 4)), n) for n in self.outputs]
        strides = [self.chance.choice((window,) * 6 + (2,)) for window in windows]
        spans = list(zip(self.axes, ["N", *self.outputs[1:]], windows, strides, strict=True))
        result = self.order("b", "o", [f"{a.place} < ({n} - {w}) // {s} + 1" for a, n, w, s in spans])
        taps = ", ".join(f"{a.tap} < {w}" for a, _, w, _ in spans)
        element = self.order("b", "o", [f"{s} * {a.place} + {a.tap}" for a, _, _, s in spans])
        return f"""{activation}
    output y[{result}] = {self.chance.choice(("max", "mean"))}[{taps}](a[{element}])"""

    def text(self):
        role = self.chance.choice(("input", "weights"))
        windows = [axis.window for axis in self.axes]
        return f"""size {self.declare_sizes()}
    {self.image("x", self.channels, [axis.length for axis in self.axes], "L")}
    {role} k: {self.type}[{self.order(self.groups * self.filters, self.channels, windows)}]
    {self.definition()}
    {self.ending()}"""


class FilterGradient(Convolution):
    """Of 16-bit floats, with wide channels and even sides, so that its pixels are mostly taken in boxes."""

    def __init__(self, chance):
        super().__init__(chance, "gradients")
        self.type = chance.choice(("bf16", "f16"))
        self.groups, self.channels = chance.choice(((1, 64), (1, 128), (1, 72), (2, 64)))
        self.filters = chance.choice((64, 72, 128))
        sides = ((64, 96, 160), (8, 12, 14, 16), (4, 6, 8))[len(self.axes) - 1]
        self.outputs = [chance.choice(sides) for _ in self.axes]
        for axis, side in zip(self.axes, self.outputs, strict=True):
            axis.length = side * axis.stride - chance.choice((0, 0, 1))
        self.sizes |= {"L": self.axes[0].length, "N": self.outputs[0]}

    def work(self):
        return super().work() // math.prod(axis.stride for axis in self.axes) // 2

    def ending(self):
        return super().ending().replace("output dx = grad(loss, x); ", "")


def random_convolution(seed):
    chance = random.Random(seed)
    while True:
        spelling = SPELLINGS[seed % len(SPELLINGS)]
        convolution = FilterGradient(chance) if spelling == "filter" else Convolution(chance, spelling)
        if convolution.work() <= MOST_WORK * (4 if convolution.channels > 8 else 1):
            return convolution.text(), " ".join(convolution.settings())
