"""Products whose epilogues take RoPE and writes to a cache. Each is one launch."""

PROJECTED = """type F = bf16; size T = 70, K = 128, H = 2, E = 128
input x: F[T, K]; weights w, u: F[H * E, K]
input cos, sin: f32[T, E]; input pos: i32 = 3
def heads(x, w) = reshape(x @ transpose(w), T, H, E)
z = heads(x, w)
"""
HALVES = """turned[t, h, e < E] = where(e < E // 2, -z[t, h, e + E // 2], z[t, h, e - E // 2])
y[t, h, e] = z[t, h, e] * cos[t, e] + turned[t, h, e] * sin[t, e]
"""
ROTATED = PROJECTED + HALVES
PAGED = """pages = i32([5, 0, 7, 2, 6, 1, 3, 4]); state keys, values: F[8, H, 16, E]
keys[pages[(pos + t) // 16], h, (pos + t) % 16, e] := y[t, h, e]
values[pages[(pos + t) // 16], h, (pos + t) % 16, e] := heads(x, u)[t, h, e]"""

LAYERS = {
    "halves": (
        ROTATED + "output y",
        ["", "T=12", "E=64 T=9 F=f16", "E=16 H=9", "E=256 H=1", "E=32 T=20 K=512"],
    ),
    "halves_by_remainder": (
        PROJECTED + "bias[h < H, e < E] = F(e - h) / 64; b[t, h, e] = z[t, h, e] + bias[h, e]\n"
        "output y[t, h, e < E] = (b[t, h, e % (E // 2)] * cos[t, e]"
        " + b[t, h, e % (E // 2) + E // 2] * sin[t, e])",
        [""],
    ),
    "neighbours": (
        PROJECTED + "output y[t, h, e] = z[t, h, e] * cos[t, e]"
        " + where(e % 2 == 0, -z[t, h, e + 1], z[t, h, e - 1]) * sin[t, e]",
        ["E=40"],
    ),
    "dense_cache": (
        ROTATED + "state keys: F[H, 100, E]; keys[h, pos + t, e] := y[t, h, e]",
        ["", "E=64 K=1024 T=20"],
    ),
    "paged_cache": (ROTATED + PAGED, ["", "E=32 T=20 K=1024", "T=20 H=1"]),
    "bounded_paged_cache": (ROTATED.replace("size T = 70, ", "size T <= 100; size ") + PAGED, ["T=41 E=64"]),
    "padded_batch": (
        """size B <= 4, T <= 40; input x: bf16[B, T, 128]; weights w: bf16[128, 128]
        input place: bf16[40, 128]
        output y[b, t < T, c] = sum[k](x[b, t, k] * w[c, k]) + x[b, t, c] + place[t, c]""",
        ["B=3 T=5", "B=4 T=33"],
    ),
    "odd_cache": (
        PROJECTED + "state keys: F[100, H, E + 1]; keys[pos + t, h, e < E] := z[t, h, e]",
        ["E=24"],
    ),
}
