"""Seeded random attentions, of every layout and spelling and of awkward sizes."""

import random
import re

QUERIES = (1, 1, 3, 17, 64, 65, 127, 129, 193, 257)
KEYS = (1, 17, 64, 65, 127, 128, 129, 131, 192, 257, 257, 384, 521, 521, 1031, 1031)
HEADS = (16, 17, 24, 32, 64, 64, 65, 80, 128, 136, 256)
LARGE_HEADS = (64, 264, 288, 320, 384, 448, 512, 576, 576)
MOST_WORK = 1 << 25

# Each declares what it needs, and then `{s}` is the score so far.
SCORES = (
    ("", "{s}"),
    ("", "-3 * {s}"),
    ("", "2 * tanh({s} / 2)"),
    ("", "{s} - abs(i - j) / (8 + h)"),
    ("input heat: f32 = 0.7", "{s} / heat"),
    ("input bias: T[H, M, N]", "{s} + bias[h, i, j]"),
    ("input bias: T[B, N]", "{s} + bias[b, j]"),
    ("weights bias: T[M + N]", "{s} + bias[i - j + N]"),
)
MASKS = (
    ("", "true"),
    ("", "true"),
    ("", "j <= i"),
    ("", "j <= i + max(N - M, 0)"),
    ("", "abs(i - j) < 40 or j == 0"),
    ("", "j >= min(i, N - 1) and j - i < 70"),
    ("", "i // 48 == j // 48 or j == N - 1"),
    ("", "(i + j) % 3 != 1 or j == 0"),
    ("input pos: i32 = N // 2", "j <= pos + i"),
    ("input pos: i64 = N // 3", "j <= pos + i and pos + i - j < 100 * (h + 1) or j < 2"),
    ("input valid: bool[B, N]", "valid[b, j] or j == N // 2"),
    ("input count: u8[B]", "j <= count[b]"),
)
# Each lets every query see some key. `ids` rises in runs of uneven length.
RUNS = "input cut: u8[B, N]; ids[b, t] = i32(cumsum[t](i32(cut[b, t] == 0 and t % 8 == 0 or t % 150 == 0)))"
IRREGULAR_MASKS = (
    (RUNS, "j <= i and ids[b, min(i, N - 1)] == ids[b, j] or j == 0"),
    (RUNS, "ids[b, min(i, N - 1)] == ids[b, j]"),
    (f"{RUNS}; mixed = ids * 5 % 3", "mixed[b, min(i, N - 1)] == mixed[b, j]"),
    (RUNS, "ids[b, min(i + 1, N - 1)] != ids[b, j] or j == N - 1"),
    (RUNS, "abs(ids[b, min(i, N - 1)] - ids[b, j]) <= h % 2"),
    (RUNS, "ids[b, j] % 2 == 0 or j == N // 2"),
    (RUNS, "j <= ids[b, min(i, N - 1)] * 70"),
    (f"{RUNS}; at = f32(ids) / 3", "at[b, j] <= at[b, min(i, N - 1)]"),
    ("input blocks: bool[H, M // 64 + 1, N // 64 + 1]", "blocks[h, i // 64, j // 64] or j == 1 % N"),
    ("input blocks: bool[M // 48 + 1, N // 200 + 1]", "blocks[i // 48, j // 200] or j == 0"),
    ("input count: u8[B]", "j < 3 or j > i + count[b] + 130"),
    ("input count: u8[B]", "j <= i32(count[b]) * 5 // (b + 1) ** 3"),
    ("", "j % 256 < 60"),
)
MASKINGS = ("where({mask}, {s}, -inf)", "where(not ({mask}), -inf, {s})", "{s} + where({mask}, 0, -inf)")
POWERS = "m[b, h, i] = max[j](s[b, h, i, j]); p[b, h, i, j] = exp(s[b, h, i, j] - m[b, h, i])"
GATED = "p[b, h, i, j] = exp(s[b, h, i, j] / 4) * 2.0 ** (j % 7 - 3)"
SPELLINGS = (
    ("", "sum[j](softmax(s)[b, h, i, j] * {v})"),
    ("", "sum[j]({v} * T(softmax(f32(s))[b, h, i, j]))"),
    ("", "sum[j](exp(log_softmax(s)[b, h, i, j]) * {v})"),
    ("output lse = logsumexp(f32(s))", "sum[j](T(exp(s[b, h, i, j] - lse[b, h, i])) * {v})"),
    (POWERS, "sum[j](p[b, h, i, j] * {v}) / sum[j](p[b, h, i, j])"),
    (POWERS, "sum[j](p[b, h, i, j] * {v}) / (sum[j](p[b, h, i, j]) + exp(-m[b, h, i]))"),
    ("input keep: bool[M, N]", "sum[j](softmax(s)[b, h, i, j] * keep[i, j] * {v})"),
    (GATED, "sum[j](p[b, h, i, j] * {v}) / sum[j](p[b, h, i, j])"),
    (f"{POWERS} * (j % 5 + 1)", "sum[j](p[b, h, i, j] * {v}) / sum[j](p[b, h, i, j])"),
    ("", "sum[j](sigmoid(s[b, h, i, j]) * {v})"),
    ("", "sum[j](where({mask}, sigmoid(x[b, h, i, j] - 2), 0) * {v})"),
    ("", "sum[j](where({mask}, relu(x[b, h, i, j]) / 8, 0) * {v})"),
)
EPILOGUES = (
    "output o",
    "output y = f32(o)",
    "output y = transpose(o)",
    "output y = silu(o); output half = o / 2",
    "input residual: T[B, H, M, E]; output y = o + residual",
    "t[b, i, h, e] = o[b, h, i, e]; output y = reshape(t, B, M, H * E)",
    "state y: f32[B, H, M, E]; y += o",
)
BYTE_SCALES = "input by_key: T[B, G, N]; input by_group: T[B, G, N, 36]; input by_head: f32[G]"
DEQUANTISATIONS = (
    "T({x}) / UNIT",
    "T({x}) * by_key[b, g, j] / UNIT",
    "T(f32({x}) * by_head[g] / UNIT)",
    "(T({x}) / UNIT - by_key[b, g, j])",
    "T({x}) * by_group[b, g, j, {e} // 16] / UNIT",
)
# Patterns and their replacements, which make all of an attention f32, or only its weights or some operands.
WIDENINGS = (
    *((r"type T = \w+", "type T = f32"),) * 4,
    (r"(s\[b, h, i, j\] = )(.*)", r"\1f32(\2)"),
    (r"input q: T", "input q: f32"),
    (r"input ([kv]): T", r"input \1: f32"),
)


def operand(chance, name, kind, axes):
    """Declares a tensor with `axes`, pairs of an extent and a subscript, and gives a read of it."""
    batch, head, row, (size, element) = axes
    layout = chance.choice(
        (
            axes,
            axes,
            [batch, row, head, (size, element)],
            [row, batch, head, (size, element)],
            [batch, row, (f"{head[0]} * {size}", f"({head[1]}) * {size} + {element}")],
            [batch, head, (f"{row[0]} + 5", f"{row[1]} + 2"), (f"{size} + 8", element)],
            [batch, head, (size, element), row],
        )
    )
    extents, subscripts = (", ".join(part) for part in zip(*layout, strict=True))
    return f"input {name}: {kind}[{extents}]", f"{name}[{subscripts}]"


def chosen_operand(chance, name, kind, size, element):
    """The same for keys or values that a table picks from a pool, for each sequence or each page of one."""
    page = chance.choice((0, 1, 8, 16, 16, 24, 64, 256))
    entry = f"{name}_table[b, j // {page or 'N'}]"
    table = f"weights {name}_any: u8[B, N]; {name}_table = {chance.choice(('i32', 'i64'))}({name}_any % 7)"
    rows, row = (page, f"j % {page}") if page else ("N", "j")
    extents, subscripts = chance.choice(
        (
            (f"7, {rows}, G", f"{entry}, {row}, g"),
            (f"7, G, {rows}", f"{entry}, g, {row}"),
            (f"G, 7, 2, {rows}", f"g, {entry}, 1, {row}"),
            (f"7 * {rows}, G", f"{entry} * {rows} + {row}, g"),
        )
    )
    return f"input {name}: {kind}[{extents}, {size}]; {table}", f"{name}[{subscripts}, {element}]"


def choose_sizes(chance, heads=HEADS):
    while True:
        batch, groups, shared = chance.choice((1, 1, 2)), chance.choice((1, 2)), chance.choice((1, 1, 3, 4))
        queries, keys, depth = chance.choice(QUERIES), chance.choice(KEYS), chance.choice(heads)
        width = depth if chance.random() < 0.7 else chance.choice(heads)
        if batch * groups * shared * queries * keys * (depth + width) <= MOST_WORK:
            counts = f"B = {batch}, G = {groups}, H = {shared} * G"
            return f"{counts}, M = {queries}, N = {keys}, D = {depth}, E = {width}"


def spoil(name, read, mask, size, element):
    """Defines a copy of keys or values with NaN for those that no query sees, and gives a read of it."""
    seen = f"any[i < M, h < H]({mask})"
    copy = f"{name}[b < B, g < G, j < N, {element} < {size}] = where({seen}, {read}, nan)"
    return copy, f"{name}[b, g, j, {element}]"


def as_they_are(chance, declarations, k, v):
    return declarations, k, v


def in_keys(chance, declarations, k, v):
    """The values become a part of the keys."""
    first = chance.choice((0, 0, 0, 64, 128, 8))
    return declarations, k, re.sub(r"\bd\b", f"(e + min({first}, D - E))", k)


def dequantised(chance, declarations, k, v):
    """Keys and values become bytes, with some way to read them."""
    kind = chance.choice(("f8e4m3", "f8e4m3", "f8e5m2", "i8", "u8"))
    lines = [re.sub(r"(input [kv]): \w+", rf"\1: {kind}", declarations), BYTE_SCALES]
    lines.append(f"size UNIT = {64 if kind in ('i8', 'u8') else 1}")
    reads = []
    for name, read, size, element in (("dk", k, "D", "d"), ("dv", v, "E", "e")):
        value = chance.choice(DEQUANTISATIONS).format(x=read, e=element)
        if chance.random() < 0.5:
            lines.append(f"{name}[b < B, g < G, j < N, {element} < {size}] = {value}")
            value = f"{name}[b, g, j, {element}]"
        reads.append(value)
    return "\n".join(lines), *reads


def random_cache_attention(seed):
    """It has large heads, or a cache of bytes, or both."""
    chance = random.Random(seed)
    heads, change = chance.choice(
        (
            (LARGE_HEADS, as_they_are),
            (LARGE_HEADS, in_keys),
            (LARGE_HEADS, in_keys),
            (LARGE_HEADS, dequantised),
            *((HEADS, dequantised),) * 3,
        )
    )
    text = random_attention(seed, chance.random() < 0.5, heads, change)
    return (
        re.sub(r", E = (\d+)", r", E = min(min(\1, D), 512)", text, count=1) if heads == LARGE_HEADS else text
    )


def random_attention(seed, irregular=False, heads=HEADS, change=as_they_are):
    """If it is irregular, data chooses its mask, and perhaps its keys and values."""
    chance = random.Random(seed)
    group = chance.choice(("h // (H // G)", "h // (H // G)", "h % G"))
    cache = "f8e4m3" if chance.random() < 0.1 else "T"
    queries, q = operand(chance, "q", "T", [("B", "b"), ("H", "h"), ("M", "i"), ("D", "d")])
    keys, k = operand(chance, "k", cache, [("B", "b"), ("G", "g"), ("N", "j"), ("D", "d")])
    values, v = operand(chance, "v", cache, [("B", "b"), ("G", "g"), ("N", "j"), ("E", "e")])
    if irregular and chance.random() < 0.6:
        keys, k = chosen_operand(chance, "k", cache, "D", "d")
        values, v = chosen_operand(chance, "v", cache, "E", "e")
    cached, k, v = change(chance, f"{keys}\n{values}", k, v)
    for_score, score = chance.choice(SCORES)
    for_mask, mask = chance.choice(IRREGULAR_MASKS if irregular else MASKS)
    for_sum, mixed = chance.choice(SPELLINGS)
    stale_keys = stale_values = ""
    if chance.random() < (0.2 if irregular else 0.4):
        (stale_keys, k), (stale_values, v) = spoil("sk", k, mask, "D", "d"), spoil("sv", v, mask, "E", "e")
    k, v = (re.sub(r"\bg\b", group, read) for read in (k, v))
    lines = (
        f"type T = {chance.choice(('bf16', 'f16'))}; size {choose_sizes(chance, heads)}",
        *(queries, cached, for_score, for_mask, stale_keys, stale_values),
        f"dots[b < B, h < H, i < M, j < N] = sum[d < D]({' * '.join(chance.sample((q, k), 2))}) / sqrt(D)",
        f"x[b, h, i, j] = {score.format(s='dots[b, h, i, j]')}",
        f"s[b, h, i, j] = {chance.choice(MASKINGS).format(s='x[b, h, i, j]', mask=mask)}",
        for_sum,
        f"o[b < B, h < H, i < M, e < E] = {mixed.format(v=v, mask=mask).replace('[j]', '[j < N]')}",
        chance.choice(EPILOGUES),
    )
    text = "\n".join(filter(None, lines))
    return re.sub(*chance.choice(WIDENINGS), text) if chance.random() < 0.3 else text
