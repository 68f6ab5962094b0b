"""Seeded random contractions and convolutions, of every type and layout and of awkward sizes."""

import math
import random

TYPES = ("bf16", "bf16", "f16", "f32", "f8e4m3", "f8e5m2", "i8", "u8", "f64")
LONG = (1, 5, 17, 31, 64, 65, 72, 127, 128, 129, 136, 192, 257, 264)
SHORT = (1, 2, 3, 4, 8)
MOST_WORK = 1 << 24


def epilogue(chance, kind, last):
    if kind in ("i8", "u8"):
        return chance.choice(("output y = z", "output y = i32(z)", "output y = i16(z >> 8)"))
    biased = f"input bias: f32[{last}]; output y = relu(f32(z) + bias)"
    return chance.choice(
        ("output y = z", "output y = f32(z)", "output y = silu(z); output half = z / 2", biased)
    )


def contraction(chance):
    """Each of batch, M, N and K has one or two indices, in any order."""
    sizes = {name: chance.choice(LONG) for name in "ijk"}
    sizes |= {name: chance.choice(SHORT) for name in "bmnl" if chance.random() < 0.3}

    def indices(names):
        present = [name for name in names if name in sizes]
        return chance.sample(present, len(present)) if chance.random() < 0.6 else present

    a, b, out, summed = indices("bmilk"), indices("bnjlk"), indices("bminj"), indices("lk")
    kind = chance.choice(TYPES)
    other = "i8" if kind in ("bf16", "f16") and chance.random() < 0.15 else kind
    factors = [f"x[{', '.join(a)}]", f"w[{', '.join(b)}]"]
    chance.shuffle(factors)
    text = f"""input x: {kind}{[sizes[name] for name in a]}; input w: {other}{[sizes[name] for name in b]}
    z[{", ".join(out)}] = sum[{", ".join(summed)}]({" * ".join(factors)})
    {epilogue(chance, kind, sizes[out[-1]])}"""
    return text, math.prod(sizes.values())


def convolution(chance):
    """One to three dimensions, with stride, dilation, padding and groups, channels first or last."""
    count = chance.randint(1, 3)
    places, taps = "hwd"[:count], "rst"[:count]
    lengths = [chance.choice(((64, 131), (7, 12, 16, 17), (4, 5, 8))[count - 1]) for _ in places]
    widths = [chance.choice((1, 2, 3)) for _ in places]
    stride, dilation, padding = chance.choice((1, 1, 2)), chance.choice((1, 1, 2)), chance.choice((0, 1, 2))
    batch, groups = chance.choice((1, 2, 3)), chance.choice((1, 1, 2))
    channels, filters = chance.choice((1, 3, 17, 32, 64, 72)), chance.choice((1, 16, 33, 64))
    outputs = [
        max((n + 2 * padding - dilation * (k - 1) - 1) // stride + 1, 1)
        for n, k in zip(lengths, widths, strict=True)
    ]
    first, kind = chance.random() < 0.4, chance.choice(TYPES)

    def order(lead, channel, rest):
        return ", ".join(map(str, [lead, channel, *rest] if first else [lead, *rest, channel]))

    reads = [f"{stride} * {p} + {dilation} * {t} - {padding}" for p, t in zip(places, taps, strict=True)]
    bound = [f"{p} < {n}" for p, n in zip(places, outputs, strict=True)]
    text = f"""input x: {kind}[{order(batch, groups * channels, lengths)}]
    input k: {kind}[{order(groups * filters, channels, widths)}]
    z[{order("b", "o", bound)}] = sum[c, {", ".join(taps)}](
      (x[{order("b", f"o // {filters} * {channels} + c", reads)}] ?? 0) * k[{order("o", "c", taps)}])
    {epilogue(chance, kind, outputs[-1] if first else groups * filters)}"""
    return text, batch * groups * filters * channels * math.prod(outputs) * math.prod(widths)


def random_contraction(seed):
    chance = random.Random(seed)
    while True:
        text, work = (convolution if seed % 3 == 0 else contraction)(chance)
        if work <= MOST_WORK:
            return text
