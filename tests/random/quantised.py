"""Seeded random products of quantised operands: every packing, way to decode, and spelling of the scales."""

import random
import re

# The shape and type of `q`, and the level at (e, n, k).
LEVELS = (
    ("u8[E, N, (K + 1) // 2]", "i32((q[e, n, k // 2] >> (4 * (k % 2))) & 15)"),
    ("u8[E, N, (K + 1) // 2]", "i32((q[e, n, k // 2] >> (4 * (k % 2))) & 15)"),
    ("i32[E, (K + 7) // 8, N]", "((q[e, k // 8, n] >> (4 * (k % 8))) & 15)"),
    ("i32[E, K, (N + 7) // 8]", "((q[e, k, n // 8] >> (4 * (n % 8 // 2 + n % 2 * 4))) & 15)"),
    ("u8[E, N, (K + 3) // 4]", "i32((q[e, n, k // 4] >> (2 * (k % 4))) & 3)"),
    ("i8[E, N, K]", "i32(q[e, n, k] >> 4)"),
    ("i8[E, N, K]", "i32(q[e, n, k])"),
    ("u8[E, K, N]", "i32(q[e, k, n])"),
    ("f8e4m3[E, N, K]", "q[e, n, k]"),
    ("f8e5m2[E, N, K]", "q[e, n, k]"),
    ("F[E, N, K]", "i32(clamp(round(3 * q[e, n, k]), -8, 7))"),
)

# Of a level L, with a scale S, a bias B and a zero point Z.
DECODINGS = (
    "L * S",
    "S * (L - 8)",
    "(L - Z) * S",
    "(L - Z) * S + B",
    "B + L * S",
    "(L - B) * S",
    "F(L) * 0.25",
)
INTEGER_DECODINGS = (
    "((L ^ 8) - 8) * S",
    "code[L & 15] * S",
    "where(L > 2, S, B)",
    "(F(Z) + F(L)) * S",
    "(L - 1000) * S",
)

# Each defines `z`, whose last dimension is N, from x[B, T, K] and w[E, N, K].
PRODUCTS = (
    "z = x @ transpose(w[0])",
    "z = x @ transpose(w[0])",
    "z[b, t, n] = sum[k](w[E - 1, n, k] * x[b, t, k])",
    "z[t, e, n] = sum[k](x[0, t, k] * w[e, n, k])",
    "z[b, t, n] = sum[k](x[b, t, k] * w[b % E, n, k])",
    "u[n, t] = sum[k](w[0, n, k] * tanh(x[0, t, k])); z = transpose(u)",
    "z[t, n] = sum[g < K // 16, j < 16](x[0, t, 16 * g + j] * w[0, n, 16 * g + j])",
    "z[b, t, n] = sum[k](x[b, t, k] * w[id[b, t], n, k])",
    "z[b, t, n] = sum[k](x[0, t, k] * w[id[b, t], n, k]) * s[id[b, t], n, 0]",
    "z[b, t, n] = sum[k](x[b, t, k] * w[id[b, 0], n, k])",
    "z = x @ transpose(w[0]) - 2 * (x @ transpose(w[E - 1]))",
    "z[b, t, n] = sum[k](x[b, t, k] * w[id[b, t], n, k]) - sum[k](x[b, t, k] * w[id[b, t], N - 1 - n, k])",
)

# Each defines z[T, N] from 8-bit floats a[T, K] and v[N, K], with scales A and V for blocks of G.
SCALINGS = (
    "z[t, n] = sum[k](a[t, k] * A(k // G) * v[n, k] * V(k // G))",
    "z[t, n] = sum[k]((a[t, k] * v[n, k]) * (V(k // G) / A(k // G)))",
    "z[t, n] = sum[k](f32(a[t, k]) * (v[n, k] * V(k // G)))",
    "z[t, n] = sum[g < K // G](f32(sum[k < G](a[t, G * g + k] * v[n, G * g + k])) * A(g) * V(g))",
    "p[g < K // G, n, t] = sum[k < G](v[n, G * g + k] * a[t, G * g + k])\n"
    "z[t, n] = sum[g](A(g) * p[g, n, t])",
    "l[t, k] = a[t, k] * A(k // G); r[k, n] = v[n, k] * V(k // G); z = l @ r",
    "u[n, t] = sum[k](v[n, k] * V(k // G) * a[t, k] * A(k // G)); z = transpose(u)",
)

# Activations are quantised as they come. The scale is a power of two, so that no rounding falls otherwise.
QUANTISING = """input x: F[T, K]; top[t, g < K // G] = max[k < G](abs(x[t, G * g + k]))
xs = where(top > 2.5, F(2), F(0.5)); a[t, k] = Q(x[t, k] / xs[t, k // G])"""

ENDINGS = (
    "output y = F(z)",
    "output y = F(z)",
    "input c: F[N]; output y = F(relu(z + c)); output half = F(z / 2)",
    "output y[..., n < N // 2] = F(z[..., n] - z[..., N // 2 + n])",
    "output y[...] = F(max[n](z[..., n]))",
)


def decoded(chance: random.Random) -> list[str]:
    shape, level = chance.choice(LEVELS)
    decoding = chance.choice(DECODINGS + (() if shape.startswith("f8") else INTEGER_DECODINGS))
    height = chance.choice((1, 1, 1, 32))
    at = f"[e, n // {height}, k // G]"
    parts = {"L": level, "S": f"s{at}", "B": f"bias{at}", "Z": f"i32(zero{at} & 15)"}
    depth = chance.choice((32, 128, 144, 256, 400, 1024, 1152, 200))
    return [
        f"size B = {chance.choice((1, 1, 2))}, E = {chance.choice((1, 2, 5))}, K = {depth}",
        f"size G = {chance.choice((16, 32, 64, 128, 128, 256, 48, 8))}",
        f"input x: F[B, T, K]; weights q: {shape}; weights code: F[16]; input raw: u8[B, T]",
        "weights s, bias: F[E, N, (K + G - 1) // G]; weights zero: u8[E, N, (K + G - 1) // G]",
        "id[b, t] = (i64(raw[b, t]) * 7919 + t * 31) % E",
        f"w[e < E, n < N, k < K] = {''.join(parts.get(letter, letter) for letter in decoding)}",
        chance.choice(PRODUCTS),
    ]


def scaled(chance: random.Random) -> list[str]:
    group, kind = chance.choice((128, 128, 128, 256, 64)), chance.choice(("f8e4m3", "f8e4m3", "f8e5m2"))
    lower, wider = chance.choice(((1, 128), (1, 128), (1, 64), (128, 1), (1, 1), (16, 256)))
    scaling = re.sub(r"A\((.*?)\)", rf"(0.5 + abs(xs[t // {lower}, \1]))", chance.choice(SCALINGS))
    return [
        f"size G = {group}, K = {group * chance.choice((1, 2, 3, 9))}",
        chance.choice(
            (f"input a: {kind}[T, K]; input xs: f32[T, K // G]", QUANTISING.replace("Q(", f"{kind}("))
        ),
        f"weights vs: {chance.choice(('f32', 'F'))}[N, K // G]",
        chance.choice((f"weights v: {kind}[N, K]", f"input vt: {kind}[K, N]; v = transpose(vt)")),
        re.sub(r"V\((.*?)\)", rf"vs[n // {wider}, \1]", scaling),
    ]


def random_quantised(seed: int) -> tuple[str, str]:
    """The program and its sizes."""
    chance = random.Random(seed)
    rows, bounded = chance.choice((3, 9, 16, 31, 64, 100, 260)), chance.random() < 0.3
    lines = [
        f"type F = {chance.choice(('bf16', 'bf16', 'f16'))}",
        f"size T {'<=' if bounded else '='} {rows}, N = {chance.choice((16, 50, 64, 136, 256, 330))}",
        *(scaled if seed % 3 == 2 else decoded)(chance),
        chance.choice(ENDINGS),
    ]
    return "\n".join(lines), f"T={chance.choice((1, rows, rows - 2))}" if bounded else ""
