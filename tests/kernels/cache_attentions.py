"""Attentions with large heads, with values that lie in their keys, or with a cache of 8 bits.

Each has the words that its schedules must have, and the sizes to run it with. None may copy its cache.
"""

import re

LATENT = """type T = bf16; type C = T
size B = 2, H = 20, N = 150, D = 576, E = 512, FIRST = 0, LONGEST = N - 9
input q: T[B, H, D]; weights good: C[B, N, D]; input longest: i32 = LONGEST
cache[b, j, d] = C(where(j < LONGEST // (1 + 2 * b), good[b, j, d], nan))
s[b, h, j] = where(j < longest // (1 + 2 * b), sum[d](q[b, h, d] * cache[b, j, d]) / 14, -inf)
output o[b, h, e < E] = sum[j](softmax(s)[b, h, j] * cache[b, j, FIRST + e])"""

# Page 0 is NaN, and the table goes on with entries that lead there or are out of range.
PAGED_LATENT = """type T = bf16; type C = T; size H = 20, P = 16, N = 6 * P + 3, D = 576, E = 512
input q: T[2, H, D]; weights good: C[9, P, D]; input length: i32 = 4 * P
pool[n, r, d] = C(where(n > 0, good[n, r, d], nan))
table = i32([[4, 2, 8, 3, 0, -1, 9], [5, 1, 0, 0, 0, 0, 0]])
keys[b, j < N, d] = pool[table[b, j // P], j % P, d]; values[b, j, e < E] = keys[b, j, e]
s[b, h, j] = where(j < length // (1 + 2 * b), sum[d](q[b, h, d] * keys[b, j, d]) / 14, -inf)
output o[b, h, e] = sum[j](softmax(s)[b, h, j] * values[b, j, e])"""

LARGE = """type T = bf16; size H = 1, M = 70, N = M, D = 320, E = D
input q: T[H, M, D]; input k: T[H, N, D]; input v: T[H, N, E]
x[h, i, j] = sum[d](q[h, i, d] * k[h, j, d]) / sqrt(D)
"""

LARGE_HEADS = {
    "latent": (
        "sliced, latent",
        LATENT,
        [
            "",
            "B=1 H=70 N=80 T=f16 FIRST=64",
            "B=1 H=3 N=1100 D=288 E=256",
            "H=3 N=2200 D=264 E=40",
            "H=9 D=328 E=328",
            "B=3 H=3 N=70 LONGEST=4",
            "B=37 H=2 N=700 D=264 E=16",
            "H=70 N=600 D=264 E=64",
        ],
    ),
    "latent_prompt": (
        "sliced, latent",
        LARGE + "s[h, i, j] = where(j <= i, x[h, i, j], -inf); output lse = logsumexp(f32(s))\n"
        "output o[h, i, e < 192] = sum[j](softmax(s)[h, i, j] * k[h, j, e + 128])",
        ["M=200"],
    ),
    "latent_drafts": (
        "sliced, latent",
        """size T = 3, H = 20, N = 150, POS = 70; input q: bf16[T, H, 320]; weights good: bf16[N, 320]
        input pos: i32 = POS; cache[j, d] = where(j < POS + T, good[j, d], nan)
        s[t, h, j] = where(j <= pos + t, sum[d](q[t, h, d] * cache[j, d]) / 14, -inf)
        output o[t, h, e < 256] = sum[j](softmax(s)[t, h, j] * cache[j, e])""",
        [""],
    ),
    "paged_latent": ("sliced, latent", PAGED_LATENT, ["", "P=64 H=3 D=320 E=256", "P=4 H=9"]),
    "unaligned_part": ("sliced", LATENT, ["B=1 H=9 N=80 FIRST=32"]),
    "own_values": (
        "sliced",
        LARGE + "output o = softmax(x) @ v",
        ["M=20 N=100 D=576 E=512", "D=64 E=264 T=f16", "H=140 M=9 N=40 E=16"],
    ),
    # Clearing such a value must leave its key alone.
    "cleared_values": (
        "sliced",
        LARGE + "output o[h, i, e < 256] = sum[j](softmax(x)[h, i, j] * where(j % 3 > 0, k[h, j, e], 0))",
        [""],
    ),
    "large_relu": ("sliced", LARGE + "output o = (relu(x) ** 2 / N) @ v", ["T=f16", "M=20"]),
    "large_empty_tiles": (
        "sliced",
        LARGE + "w[h, i, j] = where(j < i - 70, sigmoid(x[h, i, j]), 0); output o = w @ v",
        ["M=140", "H=70 M=72 N=16 E=16"],
    ),
    "large_f32_weights": ("sliced", LARGE + "output o = softmax(f32(x)) @ v", ["M=20 N=70"]),
}


def quantised(key, value, names="", paged=False):
    """`{x}` is an element of the cache, `{s}` its key's scale, `{z}` its zero point, and `{group}` and
    `{channel}` other scales. With `names`, the results are named first. Hidden keys have NaN for scales."""
    rows, row = ("POOL, P", "table[b, j // P], j % P") if paged else ("B, N", "b, j")
    hidden = "n == 0" if paged else "r >= LONGEST // (1 + 2 * n)"

    def element(form, name):
        at = f"{row}, g"
        return form.format(
            x=f"{name}[{at}, d]",
            s=f"{name}_scale[{at}]",
            z=f"zero[{at}]",
            group=f"group[{at}, d // 16]",
            channel="channel[g, d]",
        )

    k, v = element(key, "keys"), element(value, "values")
    if names:
        names = f"k[b < B, g < G, j < N, d < D] = {k}; v[b < B, g < G, j < N, d < D] = {v}"
        k, v = "k[b, g, j, d]", "v[b, g, j, d]"
    k, v = (re.sub(r"\bg\b", "h // (H // G)", read) for read in (k, v))
    return f"""type T = bf16; type K = i8; type V = K; type S = T
        size B = 2, H = 4, G = 2, M = 1, N = 150, D = 64, P = 16, POOL = 7, LONGEST = N - 9
        input q: T[B, H, M, D]; input keys: K[{rows}, G, D]; input values: V[{rows}, G, D]
        state keys_scale, values_scale: S[{rows}, G]; weights good: S[2, {rows}, G]
        input zero: S[{rows}, G]; input group: S[{rows}, G, D // 16]; input channel: S[G, D]
        input longest: i32 = LONGEST; length[b < B] = longest // (1 + 2 * b)
        table[b < B, p < (N + P - 1) // P] = i32(cumsum[p](i32(p == 0))
            * where(p * P < length[b], (p * 5 + b) % 6 + 1, p % 2 * -1))
        keys_scale[n, r, g] := where({hidden}, nan, good[0, n, r, g] / 64)
        values_scale[n, r, g] := where({hidden}, nan, good[1, n, r, g] / 64)
        {names}
        s[b, h, i, j < N] = where(j < length[b], sum[d](q[b, h, i, d] * {k}) / sqrt(D), -inf)
        output o[b, h, i, d] = sum[j](softmax(s)[b, h, i, j] * {v})"""


SCALED, ROUNDED = "T({x}) * {s}", "T(f32({x}) * {s})"
SHIFTED, GROUPED = "(T({x}) - {z}) * {s}", "T({x}) * {group} * {s}"

BYTE_CACHES = {
    "scaled": (
        "widened",
        quantised(SCALED, SCALED),
        [
            "",
            "K=f8e4m3 D=128 N=1100 B=1",
            "K=f8e5m2 T=f16 D=48",
            "K=u8 M=40 D=256 B=1 G=1",
            "K=f8e4m3 S=f32",
        ],
    ),
    "only_keys": ("widened", quantised(SCALED, "{x}"), ["V=bf16"]),
    "only_values": ("widened", quantised("{x}", SCALED), ["K=bf16 V=f8e4m3"]),
    "scaled_pages": (
        "widened",
        quantised(SCALED, SCALED, paged=True),
        ["K=f8e4m3", "P=1 N=140", "P=64 N=2200 D=16"],
    ),
    "named_scaled": ("widened", quantised(SCALED, SCALED, "named"), ["", "S=f32 K=f8e4m3"]),
    "named_pages": ("widened", quantised(SCALED, SCALED, "named", paged=True), ["", "S=f32"]),
    "rounded": ("widened", quantised(ROUNDED, ROUNDED), ["S=f32 K=f8e4m3", "T=f16 D=80 M=9"]),
    "zero_points": ("widened", quantised(SHIFTED, SHIFTED, "named", paged=True), ["K=u8"]),
    "groups": ("widened", quantised(GROUPED, SHIFTED), ["D=48"]),
    "channels": ("widened", quantised("T({x}) * {channel} / 64", "T({x}) * {channel} / 64", "named"), [""]),
    "latent_bytes": (
        "sliced, latent, widened",
        LATENT,
        ["C=f8e4m3 N=70", "C=f8e4m3 H=3 D=320 E=192 FIRST=128"],
    ),
    "paged_latent_bytes": ("sliced, latent, widened", PAGED_LATENT, ["C=f8e4m3 H=9"]),
}

# Between them they have each of those words, and are quick under compute-sanitizer.
SMALLEST = {
    "latent": (LATENT, ["H=9 N=70 D=320 E=256"]),
    "scaled": (BYTE_CACHES["scaled"][1], ["B=1 N=130"]),
}
