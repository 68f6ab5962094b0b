"""Seeded random updates of rows that data chooses: by every spelling, onto every base, with any skew."""

import random

# Each is the row of write (b, t), given `h`, which is data and looks random.
SKEWS = ("h % V", "h % V", "min(h, 0) + 5", "h % 2", "V // (h % V + 1)", "where(h % 3 == 0, h, 1)", "t // 7")

# The shape of `y`, and the update. Each adds TERM, which is over b, t and d.
SPELLINGS = (
    ("V, D", "y[id[b, t], d] += TERM"),
    ("V, D", "y[id[b, t], d] += TERM"),
    ("D, V", "y[d, id[b, t]] += TERM"),
    ("B, V, D", "y[b, id[b, t], d] += TERM"),
    ("V, B, D", "y[id[0, t], b, d] += TERM"),
    ("3, V, D", "y[1, id[b, t], d] += TERM"),
    ("3, V, D", "y[pos % 3, id[b, t], d] += TERM"),
    ("V, 2, D", "y[id[b, t], id[0, t] % 2, d] += TERM"),
    ("V, D + 8", "y[id[b, t], d + 4] += TERM"),
    ("V, 2 * D", "y[id[b, t], 2 * (D - d) - 1] += TERM"),
    ("V, B * D", "y[id[0, t], b * D + d] += TERM"),
    ("V, D + B", "y[id[0, t], b + d] += TERM"),
    ("V, D", "y[id[b, t], d // 2] += TERM"),
    ("V, D", "y[id[b, t], (d + pos) % D] += TERM"),
    ("V * D", "y[id[b, t] * D + d] += TERM"),
    ("V * D", "y[i32(id[b, t]) * D + d] += TERM"),
    ("V + B, V + D", "y[id[0, t] + b, V - 1 - id[0, t] + d] += TERM"),
    ("V + D", "y = grad(sum[b, t, d]((y[2 * id[b, t] + d - 9] ?? 0) * TERM), y)"),
    ("V + D", "y[id[b, t] + d] += TERM"),
    ("V, D", "y[pos % V + 0 * (b + t), d] += TERM"),
    ("V, D", "if pos > 2 { y[id[b, t], d] += TERM }"),
    ("D, V", "if pos < 4 { y[d, id[b, t]] += TERM } else { y[d, id[b, t] // 2] += TERM }"),
    ("V, D", "if pos > 3 { y[id[b, t] - 1, d] += TERM }"),
    ("V, D", "for l < 2 { y[id[b, t], d] += TERM * (l + 1) }"),
    ("V, D", "y[id[b, t], d] += TERM; y[V - 1 - id[b, t], d] += x[b, t, d]"),
    ("V, D", "y[id[b, t], d] += TERM * y[id[b, t], d]"),
    ("V, D", "y += grad(sum[b, t, d](y[id[b, t], d] * TERM), y)"),
    ("V, D", "y = grad(sum[b, t, d]((y[2 * id[b, t] - 1, d] ?? 0) * TERM), y)"),
    ("V, D", "y = grad(sum[b, t, d](where(id[b, t] > 0, y[id[b, t] - 1, d] * TERM, 0)), y)"),
)

TERMS = (
    "x[b, t, d]",
    "x[b, t, d]",
    "tanh(x[b, t, d]) * x[b, t, 0]",
    "where(id[b, t] % 3 > 0, x[b, t, d], 0)",
    "x[b, t, d] * x[b, t, pick[d]]",
)

# Each defines `y` with the shape `$`, and says what becomes of it.
BASES = (
    ("state y: E[$]", ""),
    ("state y: E[$]", "output peak = max[i](reshape(y, -1)[i])"),
    ("state y: E[$]; output old = y", ""),
    ("state y: E[$]; y = y / 2", ""),
    ("input y: E[$]", "output out = y"),
    ("input y: E[$]; state w: E[$]", "w = w / 2 - y"),
    ("input u: E[$]; y = 0 * u", "output out = f32(y) * 2"),
    ("input u: E[$, 24]; input v: E[24]; y = u @ v", "output out = y"),
)


def random_scatter(seed):
    """The program and its sizes. It is so small that it sorts only under TX_THRESHOLD_DIVISOR."""
    chance = random.Random(seed)
    shape, update = chance.choice(SPELLINGS)
    base, ending = chance.choice(BASES)
    length, bounded = chance.choice((1, 5, 16, 33, 64, 150)), chance.random() < 0.25
    lines = [
        f"size B = {chance.choice((1, 2, 3))}, T {'<=' if bounded else '='} {length}",
        f"size V = {chance.choice((1, 2, 7, 65, 500, 500, 700))}, D = {chance.choice((1, 5, 8, 16, 18, 24))}",
        f"type E = {chance.choice(('f32', 'f32', 'f32', 'bf16', 'f16', 'f64'))}",
        f"input x: E[B, T, D]; input raw: {chance.choice(('i32', 'i64', 'u8'))}[B, T]",
        "input pick: i32[D]; input pos: i32 = 3",
        f"def row(h, t) = ({chance.choice(SKEWS)}) % V",
        "id[b, t] = row(i64(raw[b, t]) * 7919 + t * 31 + b, t)",
        base.replace("$", shape),
        update.replace("TERM", chance.choice(TERMS)),
        ending,
    ]
    if chance.random() < 0.3:  # these keep their atomics, and so take the template `scatter`
        lines[-2] = lines[-2].replace("] +=", chance.choice(("] max=", "] min=")))
    sizes = f"T={chance.choice((0, 1, length, max(length - 3, 1)))}" if bounded else ""
    return "\n".join(lines), sizes
