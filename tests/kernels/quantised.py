"""Products of quantised operands. Each has a word of its matmul kernels' schedules, and their number."""

NIBBLES = """weights q: u8[N, K // 2]; weights s: F[N, K // G]; input x: F[M, K]
def nibble(q, k) = i32((q >> (4 * (k % 2))) & 15)
"""
INT4 = NIBBLES + "w[n, k < K] = (nibble(q[n, k // 2], k) - 8) * s[n, k // G]\n"
PRODUCT = "output y = x @ transpose(w)\n"

FP8 = """input x: f8e4m3[M, K]; input xs: f32[M, K // 128]
weights v: f8e4m3[N, K]; weights vs: f32[(N + 127) // 128, K // 128]
"""


def sized(rows: int, outputs: int, depth: int, group: int = 128, kind: str = "bf16") -> str:
    return f"size M = {rows}, N = {outputs}, K = {depth}, G = {group}; type F = {kind}\n"


QUANTISED = {
    "few_rows": ("decoding", 1, sized(13, 200, 2176) + INT4 + PRODUCT),
    "many_rows": ("decoding", 1, sized(200, 264, 576, 32) + INT4 + PRODUCT),
    "zero_points": (
        "decoding",
        1,
        sized(40, 136, 640, 64, "f16")
        + NIBBLES
        + """weights z: u8[N, K // G]; input r: F[M, N]
        w[n, k < K] = s[n, k // G] * (nibble(q[n, k // 2], k) - i32(z[n, k // G] & 15))
        output y = x @ transpose(w) + r""",
    ),
    "minimums": (
        "decoding",
        1,
        sized(16, 72, 208, 16)
        + NIBBLES
        + "weights low: F[N, K // G]; w[n, k < K] = nibble(q[n, k // 2], k) * s[n, k // G] + low[n, k // G]\n"
        + PRODUCT,
    ),
    "table_of_levels": (
        "decoding",
        1,
        sized(24, 130, 320, 64)
        + NIBBLES
        + """weights code: f32[16]; weights outer: f32[N]
        w[n, k < K] = F(code[nibble(q[n, k // 2], k)] / (2 + abs(s[n, k // G] * outer[n])))\n"""
        + PRODUCT,
    ),
    "bytes": (
        "decoding",
        1,
        sized(70, 136, 272) + "weights q: i8[K, N]; weights s: F[N]; input x: F[M, K]; output y = x @ q * s",
    ),
    "fp8_weights": (
        "decoding",
        1,
        sized(32, 256, 384)
        + """weights q: f8e4m3[N, K]; weights s: F[N // G, K // G]; input x: F[M, K]
        w[n, k] = q[n, k] * s[n // G, k // G]\n"""
        + PRODUCT,
    ),
    "gated": (
        "decoding",
        1,
        sized(20, 192, 512)
        + INT4
        + """weights p: u8[N, K // 2]; weights t: F[N, K // G]
        v[n, k < K] = (nibble(p[n, k // 2], k) - 8) * t[n, k // G]
        output y = tanh(x @ transpose(w) / 64) * (x @ transpose(v))""",
    ),
    "experts": (
        "decoding",
        1,
        sized(150, 136, 384)
        + """size E = 5; weights q: u8[E, N, K // 2]; weights s: F[E, N, K // G]
        input x: F[M, K]; input expert: i32[M]
        w[e, n, k < K] = (i32((q[e, n, k // 2] >> (4 * (k % 2))) & 15) - 8) * s[e, n, k // G]
        output y[m, n] = sum[k](x[m, k] * w[expert[m], n, k])""",
    ),
    "sums_of_blocks": (
        "scaling",
        1,
        sized(150, 328, 1152)
        + FP8
        + """part[m, n, g < K // 128] = f32(sum[k < 128](x[m, 128 * g + k] * v[n, 128 * g + k]))
        output y[m, n] = F(sum[g](part[m, n, g] * xs[m, g] * vs[n // 128, g]))""",
    ),
    "scaled_operands": (
        "scaling",
        1,
        sized(32, 256, 512)
        + FP8
        + """a[m, k] = x[m, k] * xs[m, k // 128]; w[n, k] = v[n, k] / (1 + abs(vs[n // 128, k // 128]))
        output y = F(a @ transpose(w))""",
    ),
    "scaled_experts": (
        "scaling",
        1,
        sized(300, 128, 256)
        + """size E = 3; input x: f8e4m3[M, K]; input xs: f32[M, K // G]; input expert: i32[M]
        weights v: f8e4m3[E, N, K]; weights vs: f32[E, N // G, K // G]
        output y[m, n] =
          F(sum[k](x[m, k] * xs[m, k // G] * v[expert[m], n, k] * vs[expert[m], n // G, k // G]))""",
    ),
}
