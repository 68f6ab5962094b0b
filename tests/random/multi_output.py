"""Seeded random products with few rows: a norm before them, and partners, slices and updates after them."""

import random
import re

TYPES = ("bf16", "bf16", "f16", "f32", "f32", "f32", "f64", "i8")
LENGTHS = (64, 67, 72, 128, 131, 256)
PLACES = 12

# Each makes `n` from `x`.
NORMS = (
    "n = x",
    "n = rms_norm(x, g)",
    "n = rms_norm(x, g)",
    "n[t, k] = x[t, k] / cast(sqrt(sum[j](f32(x[t, j]) ** 2) + 1), x)",
    "n[t, k] = x[t, k] * g[k] / (mean[j](abs(x[t, j])) + 1) * rsqrt(mean[j](g[j] ** 2) + 1)",
    "n[t, k] = x[t, k] / (sum[j](x[t, j] > 0) + 1)",
    "n[t, k] = x[t, k] * rsqrt(mean[j]((x[t + 1, j] ?? 1) ** 2) + 1)",
    "r[t] = rsqrt(mean[j](x[t, j] ** 2) + 1); n[t, k] = x[t, k] * (r[t - 1] ?? 2)",
    "r[t] = rsqrt(mean[j](x[t, j] ** 2) + 1); n[t, k] = x[t, k] * r[(t + pos) % T]",
    "n[t < T, k < K] = rms_norm(x, g)[t, k + 1] ?? 0",
    "output n = rms_norm(x, g)",
    "n = layer_norm(x, g, 0)",
)

# Each gives an element of a tensor of T by N, from `z` of the same shape, in which heads are W wide.
PARTNERS = (
    "z[t, c]",
    "z[t, c]",
    "z[t, c] * 3 + where(c % W < W // 2, -z[t, c + W // 2], z[t, c - W // 2]) * (c % W % 3)",
    "z[t, c] - z[t, c // W * W + (c + W // 2) % W]",
    "where(c % 2 == 0, z[t, c] - (z[t, c + 1] ?? 1), z[t, c] + 2 * z[t, c - 1])",
    "z[t, c] + (z[t, c + N // 2] ?? -z[t, c - N // 2])",
    "z[t, c] + 2 * (z[t, c + N // 2] ?? 0)",
    "max(z[t, c], z[t, (c + N // 2) % N])",
    "where(z[t, c] > 0, z[t, c], z[t, c ^ 1] ?? 0)",
    "where(pos > 2, z[t, c // 2 * 2], z[t, c])",
    "z[t, N - 1 - c]",
    "z[t, c] + (z[t - 1, c] ?? 0)",
    "z[t, c] + z[t, (c + pos) % N]",
    "z[t, c] + z[0, 0]",
)

# Each disposes of `v`, which is T by N.
ENDINGS = (
    "output y$ = v",
    "output y$ = reshape(v, T, N // W, W)",
    "output y$ = transpose(v)",
    "output y$ = v; output z",
    "output y$[t, c < N // 2] = v[t, c] - 2 * v[t, c + N // 2]",
    "output y$[t, c < N // 2] = max(v[t, 2 * c], v[t, 2 * c + 1])",
    "output y$[t, c < N // 2] = v[t, c]; output u$[t, c < N // 2] = v[t, c + N // 2]",
    "output y$[t, c < 2 * N] = v[t, c // 2] * (c % 2 + 1)",
    "output y$ = v; output u$[t] = max[c](v[t, c])",
    "output y$ = v; output u$ = pos + 1",
    "state s$: R[P, N]; s$[pos + t, c] := v[t, c]",
    "state s$: R[P, N]; s$[pos + t, c] += v[t, c]",
    "state s$: R[P, N]; s$[pos + t, c] := v[t, c] + s$[pos + t + 1, c]",
    "state s$: R[P, N]; output old$ = s$; s$[pos + t, c] := v[t, c]",
    "state s$: R[P, N]; s$[pos + t, c] := v[t, c]; output y$[c] = s$[3, c] - s$[4, c]",
    "state s$: R[P, N]; output y$[t, c] = v[t, c] + s$[t + 3, c]; s$[pos + t, c] := v[t, c]",
    "state s$: R[N // W, P, W]; s$[h, pos + t, e] := reshape(v, T, N // W, W)[t, h, e]",
    "state s$: R[N // W, P, W]; s$[h, pos + t, e] := reshape(v, T, N // W, W)[t, h, e]; output z",
    "state s$, u$: R[P, N // 2]; s$[pos + t, c < N // 2] := v[t, c]; u$[t < T, c] := v[t, c + N // 2]",
    "state s$: R[2, P, N // 2]; s$[0, t < T, c] := v[t, 2 * c]; s$[1, t < T, c] := v[t, 2 * c + 1]",
    "state s$, u$: R[P, N]; u$ = s$; s$[pos + t, c] := v[t, c]",
    "input b$: R[P, N]; b$[pos + t, c] := v[t, c]; output y$ = b$",
    "weights b$: R[P, N]; y$ = b$ * 2; y$[t < T, N - 1 - c] := v[t, c]; output y$",
    "input b$: R[P, N]; y$ = b$; y$[t < T, c] := v[t, c]; u$ = b$; u$[t + 1, c] := -v[t, c]; output y$, u$",
    "state s$: R[P, N]; s$[t < T // 2, c] := v[2 * t, c]; output y$ = v",
    "state s$: R[N]; s$[c] = s$[c] + sum[t](v[t, c])",
    "state s$: R[N]; s$[c] = v[0, c] ?? 0",
    "shared[pos + t, c < N] := v[t, c]",
    "state s$: R[P, N // W, 2, W]; at$[t < T] = i32(cumsum[t](1 + t // P))\n"
    "s$[(at$[t] + pos) % P, h, t % 2, e] := reshape(v, T, N // W, W)[t, h, e]",
    "state s$: R[P, N]; s$[pos + t, c] := v[t, c] if t % 3 != pos % 3",
)


def product(chance, kind):
    """Defines `z`, by a matrix in either layout or by one for each head."""
    role = chance.choice(("input", "weights"))
    return chance.choice(
        (
            f"{role} w$: {kind}[N, K]; z = n @ transpose(w$)",
            f"{role} w$: {kind}[N, K]; z = n @ transpose(w$)",
            f"{role} w$: {kind}[K, N]; z = n @ w$",
            f"{role} w$: {kind}[3, N, K]; z[t, c] = sum[k](n[t, k] * w$[pos % 3, c, k])",
            f"{role} w$: {kind}[N // W, K, W]\n"
            "heads$[t, h, e] = sum[k](n[t, k] * w$[h, k, e]); z = reshape(heads$, T, N)",
        )
    )


def branch(chance, number, kind, width):
    """A product and all that follows it. Its number goes after `N`, `v` and `z`, and in place of `$`."""
    lines = [
        f"size N = {width * chance.choice((1, 1, 2, 4, 3)) * max(64 // width + (width % 4 > 0), 1)}",
        product(chance, kind),
        f"v[t < T, c < N] = {chance.choice(PARTNERS)}",
        chance.choice(ENDINGS),
    ]
    return re.sub(r"\b([Nvz])\b", r"\1$", "\n".join(lines)).replace("$", str(number))


def random_epilogue(seed):
    """The same with rows enough for the tensor cores."""
    return random_multi_output(seed, (2, 16, 32, 64, 64, 128, 128, 256, 24), (9, 16, 33, 64, 70, 130))


def random_multi_output(seed, widths=(8, 16, 16, 32, 6, 10), heights=(1, 1, 1, 2, 2, 3, 4, 7)):
    chance = random.Random(seed)
    kind, width, rows = chance.choice(TYPES), chance.choice(widths), chance.choice(heights)
    bounded = chance.random() < 0.3
    steady = not bounded and chance.random() < 0.1
    lines = [
        f"size T {'<=' if bounded else '='} {rows}, K = {chance.choice(LENGTHS)}, W = {width}",
        f"size P = {max(PLACES, rows + 5)}",
        f"type R = {'i32' if kind == 'i8' else kind}; input pos: i32 = 3",
        f"{'weights' if steady else 'input'} x: {kind}[T, K]; weights g: {kind}[K]",
        NORMS[0] if kind == "i8" else chance.choice(NORMS),
    ]
    branches = [branch(chance, number, kind, width) for number in range(chance.choice((1, 1, 2, 3)))]
    if any("shared" in text for text in branches):
        lines.append(f"state shared: R[P, {max(320, 4 * width)}]")
    sizes = f"T={chance.choice((0, 1, rows, max(rows - 1, 1), rows))}" if bounded else ""
    return "\n".join(lines + branches), sizes
