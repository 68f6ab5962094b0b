"""Seeded random steps over many tensors, which make batches, with what may keep a kernel out of one."""

import random

LENGTHS = (1, 3, 31, 64, 100, 257, 768, 1023, 1024, 4100, 9001, 20000)
TYPES = ("f32", "f32", "f32", "bf16", "f16", "f64")

# Each is written for every tensor. `$` is its number, `#` that of the next, and `~` that of the one before.
# `p$` and `m$` are states, `g$` is an input, and the scalar `scale` joins them all.
STEPS = (
    "m$ = 0.5 * m$ + g$ * scale; p$ = p$ - m$ / (abs(m$) + 1)",
    "m$ = 0.5 * m$ + g$ * scale; p$ = p$ - m$; output half$ = bf16(p$)",
    "m$ = m$ * ($ + 0.5) + g$; p$ = p$ * scale",
    "output old$ = p$ * 2; p$ = p$ + g$ * scale",
    "p$ = p$ + g$; output y$ = m$ * scale; m$ = p$ - m$",
    "t$ = p$; p$ = m$ * scale; m$ = t$ + g$",
    "m$[..., j] = m$[..., j] + (m$[..., j + 1] ?? 0) * scale; p$ = p$ - g$",
    "p$ = p$ - g$ * sqrt(sum[...](f32(p$[...]) ** 2) / (1 + sum[...](f32(g$[...]) ** 2)))",
    "p$ = p$ + g$ * rsqrt(mean[...](g$[...] ** 2) + 1)",
    "p$ = p$ + g$ * rates[$]",
    "p$ = p$ + g$ * max[...](m#[...]); m$ = m$ * scale",
    "p$ = p$ + g$ * max[...](p~[...])",
    "if scale > 0.25 { p$ = p$ - g$ * max[...](abs(g$[...])) }",
    "if flag { p$ = p$ - g$ * mean[...](g$[...]) }",
    "output top$[...] = argmax[j](g$[..., j]); output y$ = softmax(g$ * scale)",
    "output y$ = layer_norm(g$, 1, 0); p$ = p$ * scale",
    "output y$[j] = sum[...](g$[..., j]); p$ = p$ * scale",
    "output y$[..., j] = g$[..., j] + rates[j % 40]",
    "output y$[j] = stacked[$, j] * scale; output z$ = p$ + stacked[$, 3]",
    "output y$[..., j] = g$[..., j] * rates[(at + j) % 40]; p$ = p$ + at",
    "p$ = p$ * scale; p$[..., 0] := 1",
)

# A term for each tensor, and what `scale` makes of their sum.
SCALES = (
    ("sum[...](f32(g$[...]) ** 2)", "min(1, 30 * rsqrt({} + 1))"),
    ("max[...](f32(abs(g$[...])))", "4 / ({} + 1)"),
    ("sum[...](f32(g$[...]) * f32(p$[...]) > 0)", "f32(({}) % 2 + 1) / 4"),
    ("0", "rates[0] + {}"),
)


def shapes(chance, count):
    """They may differ in every way, or only in their rows, or not at all."""
    length, rows = chance.choice(LENGTHS[1:8]), chance.choice((2, 5, 40))
    step = chance.choice((1, 1, 8))
    draw = chance.choice(
        (
            lambda: [step * chance.choice(LENGTHS[: 12 if step == 1 else 9])],
            lambda: [step * chance.choice(LENGTHS[: 12 if step == 1 else 9])],
            lambda: [*chance.choice(([], [rows], [3, 2])), chance.choice(LENGTHS[:7])],
            lambda: [chance.randint(1, 50), length],
            lambda: [rows, length],
        )
    )
    return [draw() for _ in range(count)]


def for_tensor(text, number, count):
    neighbours = {"$": number, "#": (number + 1) % count, "~": max(number - 1, 0)}
    return "".join(str(neighbours.get(letter, letter)) for letter in text)


def random_batches(seed):
    chance = random.Random(seed)
    count, kind = chance.choice((4, 5, 9, 12, 16)), chance.choice(TYPES)
    lines = [f"input rates: f32[40]; input stacked: f32[{count}, 300]; input at: i32 = 3"]
    lines += [f"input flag: bool = {chance.choice(('true', 'false'))}"]
    for number, shape in enumerate(shapes(chance, count)):
        own = kind if chance.random() < 0.9 else "f32"
        lines += [f"input g{number}: {own}{shape}; state p{number}, m{number}: {own}{shape}"]
    term, scale = chance.choice(SCALES)
    lines += ["scale = " + scale.format(" + ".join(for_tensor(term, k, count) for k in range(count)))]
    usual, other = chance.choices(STEPS, k=2)
    lines += [for_tensor(usual if chance.random() < 0.9 else other, k, count) for k in range(count)]
    return "\n".join([*lines, "output scale"])
