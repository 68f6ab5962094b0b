"""Seeded random products whose operands data chooses, and their gradients: every spelling, and any skew."""

import random

# Each is the matrix of row (b, t), given `h`, which is data and looks random.
SKEWS = ("h % E", "h % E", "h % E", "min(h, 0) + 2", "E // (h % E + 1)", "where(h % 3 == 0, h, 1)", "t // 37")

# Each defines `z`, whose last dimension is N, from x[B, T, K] and w[E, N, K].
SPELLINGS = (
    "z[b, t, n] = sum[k](x[b, t, k] * W(id[b, t]))",
    "z[b, t, n] = sum[k](W(id[b, t]) * x[b, t, k])",
    "z[t, b, n] = sum[k](x[0, t, k] * W(id[b, t]))",
    "z[t, n] = sum[b, k](x[b, t, k] * W(id[b, t]))",
    "z[t, n] = sum[b, k](x[b, t, 0] * x[0, t, k] * W(id[b, t]))",
    "z[b, t, n] = sum[k](x[b, t, k] * W(id[0, t]))",
    "z[b, t, n] = sum[k](x[b, t, k] * W(id[b, 0]))",
    "z[b, t, n] = sum[k](x[b, t, k] * W(id[b, t // 8]))",
    "z[m < B * T, n] = sum[k](reshape(x, -1, K)[m, k] * W(id[0, m // 64 % T]))",
    "u[n, t] = sum[k](x[0, t, k] * W(id[0, t])); z = transpose(u)",
    "z[b, t, n] = sum[k](x[b, t, k] * (W(id[b, t] - 1) ?? 0))",
    "z[b, t, n] = sum[k](x[b, t, k] * (W(id[b, t] * 3000000000 - 3000000000) ?? 0))",
    "z[b, t, n] = where(id[b, t] > 0, sum[k](x[b, t, k] * W(id[b, t] - 1)), 0)",
    "z[b, t, n] = sum[k](x[b, t, k] * W(id[b, t]) * s[id[b, t], n])",
    "z[b, t, n] = sum[k](x[b, t, k] * (W(id[b, t]) * s[id[b, t], k // 32 % N]))",
    "z[b, t, n] = sum[k](tanh(x[b, t, k]) * W(id[b, t])) + s[id[b, t], n]",
    "picked[b, t, n, k] = W(id[b, t]); z[b, t, n] = sum[k](x[b, t, k] * picked[b, t, n, k])",
    "v[l < 2, e, n, k] = W(e) * (l + 1); z[b, t, n] = sum[k](x[b, t, k] * v[1, id[b, t], n, k])",
    "v[l < B, e, n, k] = W(e) * (l + 1); z[b, t, n] = sum[k](x[b, t, k] * v[b, id[b, t], n, k])",
    "v[l < B, e, n, k] = W(e) * (l + 1); z[b, t, n] = sum[k](x[b, t, k] * v[b, id[0, t], n, k])",
    "v[e, l < 2, n, k] = W(e) * (l + 1); z[b, t, n] = sum[k](x[b, t, k] * v[id[b, t], raw[b, t] % 2, n, k])",
    "order[t] = argsort[t](id[0, t]); z[t, n] = sum[k](x[0, order[t], k] * W(id[0, order[t]]))",
    "z[b, t, n] = sum[k](x[b, pick[b, t], k] * W(id[b, t]))",
    "z[b, t, n] = sum[k](x[b, pick[b, t], k] * W(0))",
    "z[b, t, n] = sum[k]((x[raw[b, t] % B, pick[b, t] - 3, k] ?? 0) * W(0))",
    "rows[b, t, k] = x[b, pick[b, t], k]; z[b, t, n] = sum[k](rows[b, t, k] * W(id[b, 0]))",
    "z[k < K, n] = sum[t](x[0, pick[0, t], k] * s[id[0, t], n])",
)

# The shape of `w`, and a read of it.
LAYOUTS = (
    ("E, N, K", "w[$, n, k]"),
    ("E, N, K", "w[$, n, k]"),
    ("E, K, N", "w[$, k, n]"),
    ("N, E, K", "w[n, $, k]"),
)

LOSS = "loss = sum[i](reshape(z, -1)[i] * s[i // N % E, i // 3 % N])\n"
ENDINGS = (
    "output y = z",
    "output y = silu(z); output half = f32(z) / 2",
    "output y[..., n < N // 2] = silu(z[..., n]) * z[..., N // 2 + n]",
    LOSS + "output dw = grad(loss, w)",
    LOSS + "output dx = grad(loss, x); output dw = grad(loss, w)",
)


def with_reads(text, read):
    """Replaces each W(e) by the read at e."""
    while (start := text.find("W(")) >= 0:
        end = start + 2
        while text.count("(", start, end) > text.count(")", start, end):
            end += 1
        text = text[:start] + read.replace("$", text[start + 2 : end - 1]) + text[end:]
    return text


def random_experts(seed):
    """The program and its sizes. It is so small that it groups its rows only under TX_THRESHOLD_DIVISOR."""
    chance = random.Random(seed)
    shape, read = chance.choice(LAYOUTS)
    length, bounded = chance.choice((64, 65, 128, 150, 200, 300)), chance.random() < 0.2
    kind = chance.choice(("bf16", "bf16", "bf16", "f16", "f32"))
    ending = chance.choice(ENDINGS)
    # Bytes are large, and an ending that multiplies two sums of them would amplify an allowed rounding.
    weights = chance.choice((kind, kind, "i8", "f8e4m3")) if ending in ENDINGS[:2] else kind
    lines = [
        f"size B = {chance.choice((1, 2, 3))}, T {'<=' if bounded else '='} {length}",
        f"size E = {chance.choice((1, 2, 3, 4, 5, 8, 16, 35))}",
        f"size N = {chance.choice((16, 50, 64, 72, 128, 136))}, K = {chance.choice((32, 64, 75, 136))}",
        f"input x: {kind}[B, T, K]; input s: {kind}[E, N]",
        f"input w: {weights}[{shape}]",
        f"input raw: {chance.choice(('i32', 'i64', 'u8'))}[B, T]",
        f"def choice(h, t) = ({chance.choice(SKEWS)}) % E",
        "id[b, t] = choice(i64(raw[b, t]) * 7919 + t * 31 + b, t)",
        "pick[b, t] = (i64(raw[b, t]) * 104729 + t * 7) % T",
        with_reads(chance.choice(SPELLINGS), read),
        ending,
    ]
    return "\n".join(lines), f"T={chance.choice((1, length, length - 3))}" if bounded else ""
