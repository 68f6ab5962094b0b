"""Attentions whose masks, keys or values are chosen by data.

They are so small that their masks get a table of verdicts only under TX_THRESHOLD_DIVISOR. Each says whether it has one, and has the sizes to run it with.
"""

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
    "stale_sinks": (NO_TABLE, spoiled(USUAL, kept="j < 4 or j >= count"), ["H=2 G=1 M=1 N=5000 COUNT=4300 D=16"]),
    "strided_blocks": (NO_TABLE, masked("j // 128 % 3 == 0", ""), ["M=100 N=1000 H=1"]),
    "long_and_short": (
        NO_TABLE,
        spoiled(USUAL, kept="j < count * b ** 5 + 1"),
        ["B=3 H=2 G=1 M=1 N=3300 D=16"],
    ),
}
