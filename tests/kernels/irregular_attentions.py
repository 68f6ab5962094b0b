"""Attentions whose masks, keys or values are chosen by data.

They are so small that their masks get a table of verdicts only under TX_THRESHOLD_DIVISOR.
Each says whether it has one, and has the sizes to run it with.
"""

import re

from tests.kernels.attentions import USUAL, scored, spoiled

TABLE, NO_TABLE = True, False


def masked(condition, inputs):
    return scored(f"where({condition}, x, -inf)", inputs)


def documents(ids):
    """`n` stands for the number of a token's document. They end at odd places, and at a tile's edge."""
    return f"""ends = [70, 256, 530, 531]; starts[b < B, t < N] = any[c](t == ends[c] + 40 * b)
        n[b, t] = cumsum[t](i32(starts[b, t])); doc[b, t] = {ids}"""


SAME_DOCUMENT = "doc[b, i] == doc[b, j]"

MASKS = {
    "packed": (
        TABLE,
        masked(f"j <= i and {SAME_DOCUMENT}", documents("n[b, t]")),
        ["M=700 B=2 H=1", "M=640 H=3 G=1 D=32"],
    ),
    "unsorted_ids": (TABLE, masked(SAME_DOCUMENT, documents("n[b, t] * 7 % 3 * 2**29")), ["M=700 H=1"]),
    "looked_up_ids": (
        TABLE,
        masked(
            "j <= i and ids[doc[b, i]] == ids[doc[b, j]]", "ids = [3, 8, 3, 1, 8]; " + documents("n[b, t]")
        ),
        ["M=600 H=1 D=16"],
    ),
    "other_ids": (
        TABLE,
        masked("doc[b, i] != doc[b, j]", documents("i64(n[b, t]) * 2**40")),
        ["M=600 H=1 D=32"],
    ),
    "window_of_positions": (
        TABLE,
        masked("abs(at[i] - at[j]) < 90", "at[t < N] = cumsum[t](i32(t % 5))"),
        ["M=520 H=1"],
    ),
    "table_of_blocks": (
        TABLE,
        masked(
            "blocks[h, i // S, j // S] or i // S == j // S",
            "size S = 128; input blocks: bool[H, (M + S - 1) // S, (N + S - 1) // S]",
        ),
        ["M=600 D=32", "M=300 S=32 H=1"],
    ),
    "all_pairs": (
        TABLE,
        masked("seen[i, j]", "seen[i < M, j < N] = cumsum[j](i32(j == i) - (j == i + 99)) > 0"),
        ["M=420 H=4 G=2 D=16"],
    ),
    "stale_padding": (
        TABLE,
        spoiled(USUAL, kept="kept[b, j]", hidden="(j + 100 * b) % 500 >= 150").replace(
            "dots[", "kept[b < B, j < N] = cumsum[j](i32(j > 0) + 100 * b * (j == 0)) % 500 < 150; dots[", 1
        ),
        ["B=2 H=1 M=70 N=900", "B=2 H=4 G=1 M=3 N=4300 D=16"],
    ),
    "sinks": (NO_TABLE, masked("j <= i and (j < 4 or i - j < 100)", ""), ["M=700 H=1"]),
    "stale_sinks": (
        NO_TABLE,
        spoiled(USUAL, kept="j < 4 or j >= count"),
        ["H=2 G=1 M=1 N=5000 COUNT=4300 D=16"],
    ),
    "strided_blocks": (NO_TABLE, masked("j // 128 % 3 == 0", ""), ["M=100 N=1000 H=1"]),
    "long_and_short": (
        NO_TABLE,
        spoiled(USUAL, kept="j < count * b ** 5 + 1"),
        ["B=3 H=2 G=1 M=1 N=3300 D=16"],
    ),
}


def paged(pool="n < POOL, r < P, g < G", place="page, j % P, g", known=None, named=False):
    """Key j is at `place` in a pool with these indices, from which `n` and `r` are known as its page and row.
    What does not count is NaN, and the tables go on with entries that are out of range or lead to NaN."""
    counts = "n > 0 and (PAGES - 1 - (n - 1) // B) * P + r < LONGEST // (1 + 2 * ((n - 1) % B)) + M - 1"
    if known:
        counts = re.sub(r"\b[nr]\b", lambda name: f"({known[name[0]]})", counts)
    indices, place = re.sub(r" < [^,]*", "", pool), place.replace("page", "table[b, j // P]")
    shape = ", ".join(re.findall(r" < ([^,]*)", pool))
    k, v = (f"{name}[{place}, d]" for name in ("keys", "values"))
    copies = f"k[b, g < G, j < N, d] = {k}; v[b, g < G, j < N, d] = {v}" if named else ""
    k, v = (
        re.sub(r"\bg\b", "h // (H // G)", x)
        for x in (("k[b, g, j, d]", "v[b, g, j, d]") if named else (k, v))
    )
    return f"""type T = bf16; type I = i32; size B = 2, H = 4, G = 2, M = 1, N = 384, D = 64, P = 16
        size PAGES = (N + P - 1) // P, POOL = B * PAGES + 1, LONGEST = N - 40 - M
        input q: T[B, H, M, D]; weights good_k, good_v: T[{shape}, D]; input longest: i32 = LONGEST
        keys[{pool}, d] = where({counts}, good_k[{indices}, d], nan)
        values[{pool}, d] = where({counts}, good_v[{indices}, d], inf)
        length[b < B] = longest // (1 + 2 * b); junk = [0, -1, 2**31 - 1]
        table[b < B, p < PAGES] = I(cumsum[p](i32(p == 0))
            * where(p * P < length[b] + M - 1, (PAGES - 1 - p) * B + b + 1, junk[p % 3]))
        {copies}
        s[b, h, i, j < N] = where(j < length[b] + i, sum[d](q[b, h, i, d] * {k}) / sqrt(D), -inf)
        output o[b, h, i, d] = sum[j](softmax(s)[b, h, i, j] * {v})"""


SLOTS = """type T = bf16; size H = 4, G = 2, M = 1, N = 300, D = 64; size B <= 3; input q: T[B, H, M, D]
weights keys, values: T[2, 4, G, N, D]; slot = [3, 0, 2]; pos = [N - 1, 0, 130]
s[b < B, h, i, j] = where(j <= pos[b],
    sum[d](q[b, h, i, d] * keys[1, slot[b], h // (H // G), j, d]) / 8, -inf)
output o[b < B, h, i, e] = sum[j](softmax(s)[b, h, i, j] * values[1, slot[b], h // (H // G), j, e])"""

# Keys and values that data chooses, which are read where they lie.
CACHES = {
    "slots": (SLOTS, [""]),
    "pages": (
        paged(),
        ["D=128", "N=1403 G=1 D=16 I=i64", "M=140 H=1 G=1 P=48 N=480", "P=256 N=600", "P=1 N=200"],
    ),
    "heads_first": (paged("n < POOL, g < G, r < P", "page, g, j % P", named=True), ["M=9 P=8 N=200"]),
    "flat_pool": (
        paged("t < POOL * P, g < G", "page * P + j % P, g", {"n": "t // P", "r": "t % P"}),
        ["P=32"],
    ),
    "named_halves": (
        """input q: bf16[8, 64]; input pool: bf16[2, 6, 16, 64]; table = i32([4, 0, 5, 1, -1, 6])
        input n: i32 = 60; named_k = pool[0]; named_v = pool[1]
        s[h, j < 96] = where(j < n, sum[d](q[h, d] * named_k[table[j // 16], j % 16, d]) / 8, -inf)
        output o[h, e] = sum[j](softmax(s)[h, j] * named_v[table[j // 16], j % 16, e])""",
        [""],
    ),
    "named_rows": (
        """input q: bf16[2, 8, 64]; input k, v: bf16[96, 64]; pages = i32([4, 0, 5, 1, 3, 2]); first = [0, 3]
        row[b, j < 48] = pages[first[b] + j // 16] * 16 + j % 16
        s[b, h, j] = sum[d](q[b, h, d] * k[row[b, j], d]) / 8
        output o[b, h, e] = sum[j](softmax(s)[b, h, j] * v[row[b, j], e])""",
        [""],
    ),
    "ragged_rows": (
        """input q: bf16[3, 8, 64]; input k, v: bf16[500, 64]; start = i32([0, 33, 300, 500])
        s[b < 3, h, j < 270] = where(start[b] + j < start[b + 1],
            sum[d](q[b, h, d] * k[start[b] + j, d]) / 8, -inf)
        output o[b < 3, h, e] = sum[j](softmax(s)[b, h, j] * v[start[b] + j, e])""",
        [""],
    ),
    "unmasked_pages": (
        """type T = bf16; input q: T[70, 64]; input pool: T[9, 2, 16, 64]; table = [4, 0, 8, 3, 1, 7]
        stale[n, c, r, d] = where(n == 7 and r >= 5, nan, pool[n, c, r, d])
        k[j < 85, d] = stale[table[j // 16], 0, j % 16, d]; v[j < 85, d] = stale[table[j // 16], 1, j % 16, d]
        output o = softmax(q @ transpose(k) / 8) @ v""",
        [""],
    ),
}
