"""Seeded random sorts: of every type, along either index, with many ties, and with few or all ranks read."""

import random

FLOATS = ("f32", "f32", "f32", "bf16", "f16", "f64", "f64", "f8e4m3")
INTEGERS = ("i32", "i32", "i64", "i64", "u64", "u32", "i8", "u16", "bool")

# Of a whole number `h`, which is data. Nothing is rounded on the way, so `--check` excuses no tie.
FLOAT_KEYS = (
    "f32(h)",
    "where(h % 3 == 0, -f32(h % 2), f32(h % 2))",
    "where(h % 7 == 0, nan, where(h % 5 == 0, -f32(h % 2), f32(h)))",
    "where(h % 9 == 0, inf, where(h % 9 == 1, -inf, where(h % 9 == 2, nan, -f32(h // 4))))",
)
INTEGER_KEYS = ("h", "h % 100", "h * 6364136223846793005", "h << 20", "where(h % 3 == 0, -1, h)")

# Of the rows of `x`. A reciprocal tells -0 from 0.
SORTED = "s[i, j] = sort[j](x[i, j]); "
ORDER = "s[i, j] = argsort[j](x[i, j]); "
READERS = (
    SORTED + "output s; output r = 1 / f32(s)",
    ORDER + "output s",
    SORTED + "output s; output at[i, j] = argsort[j](x[i, j])",
    "y = transpose(x); output s[j, i] = argsort[j](y[j, i])",
    "value, at = topk(x, K); output value, at",
    "value, at = topk(x, K); output r = 1 / f32(value)",
    "output m = median(x); output q = quantile(x, 0.25)",
    *(
        kind + reader
        for kind in (SORTED, ORDER)
        for reader in (
            "output y[i, k < K] = s[i, k] ?? s[i, 0]; output r = 1 / f32(y)",
            "output y[i, k < K] = s[i, N - 1 - k] ?? s[i, N - 1]; output r = 1 / f32(y)",
            "output y[i] = s[i, N // 2]; output r = 1 / f32(y)",
            "output y[i, k < 3] = s[i, k * (N - 1) // 2]",
            "output y[i] = f32(s[i, place[i] % (N + 2) - 1] ?? s[0, 0])",
        )
    ),
)


def random_sort(seed):
    """The program and its sizes. Under TX_THRESHOLD_DIVISOR, shorter rows take the methods for long ones."""
    chance = random.Random(seed)
    length = chance.choice((1, 2, 9, 25, 32, 100, 257, 1000, 1500, 4096, 5003, 9000))
    rows, bounded = chance.choice((1, 3, 70) if length < 300 else (1, 1, 2, 5)), chance.random() < 0.25
    element = chance.choice(chance.choice((FLOATS, FLOATS, INTEGERS)))
    key = chance.choice(FLOAT_KEYS if element in FLOATS else INTEGER_KEYS)
    spread = chance.choice((1, 10, 300, 100003))
    actual = chance.choice((length, length // 2 + 1, max(length - 3, 1))) if bounded else length
    lines = [
        f"size M = {rows}, N {'<=' if bounded else '='} {length}",
        f"size K = {min(chance.choice((1, 2, 8, 13, 50, 200, 1100)), actual)}",
        "input raw: i32[M, N]; input place: i32[M]",
        f"def key(h) = {element}({key})",
        f"outlier[j < N] = where(j == {chance.randrange(length)}, {chance.choice((0, 1 << 20))}, 0)",
        f"x[i, j] = key((i64(raw[i, j]) * 7919 + j * j + i) % {spread} - {spread // 2} + outlier[j])",
        chance.choice(READERS),
    ]
    return "\n".join(lines), f"N={actual}" if bounded else ""
