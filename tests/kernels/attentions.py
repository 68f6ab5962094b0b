"""Spellings and variants of attention, at sizes that the simulator can run.

Each has the most launches that it may take, and the sizes to run it with. schedules.py checks their plans,
and their results against the reference.
"""

HEADS = """type T = bf16; size B = 1, H = 2, G = H, M = 150, N = M, D = 64, E = D
input q: T[B, H, M, D]; input k: T[B, G, N, D]; input v: T[B, G, N, E]
"""
DOTS = HEADS + "dots[b, h, i, j] = sum[d](q[b, h, i, d] * k[b, h // (H // G), j, d]) / sqrt(D)\n"
VALUES = "v[b, h // (H // G), j, e]"


def weighted(weight):
    return f"{DOTS}output o[b, h, i, e] = sum[j](({weight}) * {VALUES})"


def scored(score, inputs=""):
    """`x` stands for the scaled dot."""
    return (
        f"{DOTS}{inputs}\ns[b, h, i, j] = {score.replace('x', 'dots[b, h, i, j]')}\n"
        f"output o[b, h, i, e] = sum[j](softmax(s)[b, h, i, j] * {VALUES})"
    )


def spoiled(term, score="where({kept}, x, -inf)", kept="j < count", hidden=None):
    """The keys and values that no query may see are NaN and infinite, as in a cache that is not full."""
    hidden = hidden or f"not ({kept})"
    return f"""type T = bf16; size B = 1, H = 2, G = H, M = 150, N = M, D = 64, E = D, COUNT = 100
        input q: T[B, H, M, D]; weights good_k: T[B, G, N, D]; weights good_v: T[B, G, N, E]
        input count: i32 = COUNT
        k[b, g, j, d] = where({hidden.replace("count", "COUNT")}, nan, good_k[b, g, j, d])
        v[b, g, j, e] = where({hidden.replace("count", "COUNT")}, inf, good_v[b, g, j, e])
        dots[b, h, i, j] = sum[d](q[b, h, i, d] * k[b, h // (H // G), j, d]) / sqrt(D)
        s[b, h, i, j] = {score.replace("x", "dots[b, h, i, j]").format(kept=kept)}
        output o[b, h, i, e] = sum[j]({term})"""


USUAL = f"softmax(s)[b, h, i, j] * {VALUES}"
GATED = f"""{DOTS}g[j < N] = T(where(j % 3 == 0, 0, {{gate}}))
s[b, h, i, j] = dots[b, h, i, j] + {{lift}} * (j % 3 == 0)
w[b, h, i, j] = exp(s[b, h, i, j]) * g[j]
output o[b, h, i, e] = sum[j](w[b, h, i, j] * {VALUES}) / sum[j](w[b, h, i, j])"""

CACHED = """size H = 8, G = 2, N = 1500, D = 64, P = 700; size T <= 300; input q, k, v: bf16[T, H, D]
input pos: {type} = P; input keys, values: bf16[G, N, D]
s[h, t, j] = where(j <= pos + t, sum[d](q[t, h, d] * keys[h // (H // G), j, d]) / sqrt(D), -inf)
output o[t, h, d] = sum[j](softmax(s)[h, t, j] * values[h // (H // G), j, d])"""

ATTENTIONS = {
    # Spellings
    "library": (
        1,
        HEADS + "output o = softmax(q @ transpose(k) / sqrt(D)) @ v",
        ["M=256 D=128", "M=131 N=389 T=f16", "M=70 N=200 D=80", "M=65 D=96 E=32", "D=256", "H=1 D=192 E=136"],
    ),
    "divided_late": (
        1,
        DOTS
        + f"""m[b, h, i] = max[j](dots[b, h, i, j]); p[b, h, i, j] = exp(dots[b, h, i, j] - m[b, h, i])
        output o[b, h, i, e] = sum[j](p[b, h, i, j] * {VALUES}) / sum[j](p[b, h, i, j])""",
        ["H=1 M=40 N=1100"],
    ),
    "log_sum_exp": (
        1,
        DOTS
        + f"""output lse = logsumexp(f32(dots))
        output o[b, h, i, e] = sum[j](T(exp(dots[b, h, i, j] - lse[b, h, i])) * {VALUES})""",
        ["B=2", "H=4 G=1 M=3 N=1300"],
    ),
    "log_softmax": (1, weighted("exp(log_softmax(dots)[b, h, i, j])"), [""]),
    "unstabilised": (1, weighted("exp(dots[b, h, i, j]) / sum[n](exp(dots[b, h, i, n]))"), [""]),
    "scaled_late": (
        1,
        HEADS
        + """s = q @ transpose(k); m[...] = max[j](s[..., j]); p[..., j] = exp2((s[..., j] - m[...]) * 0.18)
        output o[..., e] = (p @ v)[..., e] / sum[j](p[..., j])""",
        [""],
    ),
    "scaled_queries": (1, HEADS + "output o = T(softmax(f32((q * 0.125) @ transpose(k)))) @ v", ["T=f16"]),
    "sigmoid": (1, weighted("where(j <= i, sigmoid(dots[b, h, i, j] - 3), 0)"), ["M=300", "H=1 M=20 N=1100"]),
    "relu": (1, weighted("relu(dots[b, h, i, j]) ** 2 / N"), ["T=f16", "H=1 M=20 N=1100"]),
    "normalised_relu": (1, weighted("relu(dots[b, h, i, j]) / (1 + sum[n](relu(dots[b, h, i, n])))"), [""]),
    # Scores
    "bias": (1, scored("x + bias[h, i, j]", "input bias: T[H, M, N]"), ["N=200", "N=131"]),
    "alibi": (1, scored("where(j <= i, x - 2 ** (-8 * (h + 1) / H) * (i - j), -inf)"), ["H=4 G=2 M=140"]),
    "soft_cap": (1, scored("2 * tanh(x / 2)"), [""]),
    "temperature": (1, scored("x / heat", "input heat: f32 = 0.7"), [""]),
    "huge": (1, scored("x * 1e4"), ["M=300", "H=1 M=20 N=1100 T=f16"]),
    "finite_mask": (
        1,
        scored("f32(x) + where(j > i, 0, -1e30)").replace("softmax(s)", "T(softmax(s))"),
        [""],
    ),
    "dropout": (
        1,
        weighted("softmax(dots)[b, h, i, j] * keep[i, j] / 0.5").replace(
            "dots[", "input keep: bool[M, N]; dots[", 1
        ),
        [""],
    ),
    "dropout_by_seed": (
        1,
        weighted("dropout(softmax(dots), 0.3, seed)[b, h, i, j]").replace(
            "dots[", "input seed: i64; dots[", 1
        ),
        ["M=131 N=201", "M=5 N=201 H=8 G=1"],
    ),
    "infinite_gate": (1, weighted("softmax(dots)[b, h, i, j] * (1 / (N - 1 - j))"), [""]),
    "dropout_by_where": (
        2,
        f"{DOTS}input keep: bool[M, N]; s[b, h, i, j] = where(j <= i, dots[b, h, i, j], -inf)\n"
        f"output o[b, h, i, e] = sum[j](where(keep[i, j], softmax(s)[b, h, i, j] / 0.5, 0) * {VALUES})",
        [""],
    ),
    # Factors beside the exponential, and weights beyond f16
    "mask_by_factor": (
        1,
        GATED.format(gate="(j % 3 - 1.2) * (j % 2 + 1)", lift=0).replace("/ sum[j](w[b, h, i, j])", ""),
        [""],
    ),
    "drowning_scores": (1, GATED.format(gate="j % 3", lift=25), ["T=f16", "H=1 M=20 N=1100"]),
    "wide_weights": (
        1,
        weighted("f32(dots[b, h, i, j] * 20) ** 4") + " / 2 ** 20",
        ["T=f16", "H=1 M=20 N=1100 T=f16"],
    ),
    "tiny_terms": (
        1,
        f"{DOTS}output o[b, h, i, e] = sum[j](relu(dots[b, h, i, j]) * {VALUES} * 1e-8) * 1e6",
        ["T=f16"],
    ),
    "wide_gates": (
        1,
        weighted("softmax(dots)[b, h, i, j] * w[j]").replace(
            "dots[", "w[j < N] = f32(j) * 1e4 + 1; dots[", 1
        ),
        ["T=f16", "H=1 M=20 N=1100 T=f16"],
    ),
    # Masks
    "causal": (1, scored("where(j <= i + N - M, x, -inf)"), ["M=640 H=1", "M=389 H=3 D=128", "M=70 N=600"]),
    "additive_mask": (1, scored("x + where(j > i, -inf, 0)"), ["M=260"]),
    "window": (1, scored("where(j <= i and i - j < 70, x, -inf)"), ["M=520 H=1"]),
    "band": (1, scored("where(abs(i - j) < 40, x, -inf)"), ["M=400 H=1"]),
    "prefix": (1, scored("where(j <= i or j < 170, x, -inf)"), ["M=400 H=1"]),
    "blocks": (1, scored("where(i // 192 == j // 192, x, -inf)"), ["M=400 H=1"]),
    "late_keys": (1, scored("where(j >= N - 3 - i // 50 or j == 0 and i > 99, x, -inf)"), ["N=600 H=1"]),
    "early_keys": (1, scored("where(j < 3 or j == N - 1 and i > 99, x, -inf)"), ["N=600 H=1"]),
    "padding": (1, scored("where(valid[b, j] or j == 7, x, -inf)", "input valid: bool[B, N]"), ["B=2 H=1"]),
    "lengths": (1, scored("where(j < count[b], x, -inf)", "count = [290, 1, 128]"), ["B=3 H=1 N=300"]),
    "no_keys": (
        1,
        DOTS
        + f"""s[b, h, i, j] = where(j < i - 130, dots[b, h, i, j], -inf); m[b, h, i] = max[j](s[b, h, i, j])
        p[b, h, i, j] = where(j < i - 130, exp(s[b, h, i, j] - m[b, h, i]), 0)
        output o[b, h, i, e] = sum[j](p[b, h, i, j] * {VALUES}) / max(sum[j](p[b, h, i, j]), 1e-9)""",
        ["M=300 H=1"],
    ),
    "cleared_rows": (
        2,
        f"{DOTS}s[b, h, i, j] = where(j < i - 30, dots[b, h, i, j], -inf)\n"
        f"output o[b, h, i, e] = sum[j](where(i > 30, softmax(s)[b, h, i, j], 0) * {VALUES})",
        ["H=1"],
    ),
    "undefined_rows": (1, scored("where(j < i - 130, x, -inf)"), ["M=300 H=1"]),
    "stale_cache": (1, spoiled(USUAL), ["", "H=4 G=1 M=3 N=1300 COUNT=700 T=f16", "D=256 N=300 COUNT=129"]),
    "stale_added": (1, spoiled(USUAL, "x + where({kept}, 0, -inf)"), ["N=300 COUNT=128"]),
    "stale_lengths": (1, spoiled(USUAL, kept="j < count - 45 * b"), ["B=3 H=1 M=20 D=128"]),
    "stale_holes": (1, spoiled(USUAL, kept="j % count > 40"), ["N=700 M=260 H=1"]),
    "stale_window": (
        1,
        spoiled(
            USUAL, kept="j <= count + i and count + i - j < 70", hidden="j >= count + M or j <= count - 70"
        ),
        ["N=600 COUNT=250"],
    ),
    "stale_pairs": (
        2,
        spoiled(USUAL, kept="(i * j + i) % count > 0 or j == 0", hidden="j % count == count - 1"),
        ["COUNT=7"],
    ),
    "stale_no_softmax": (1, spoiled(f"sigmoid(s[b, h, i, j]) * {VALUES}"), ["T=f16"]),
    "guarded_values": (1, spoiled(f"softmax(s)[b, h, i, j] * where(j < count, {VALUES}, 0)"), [""]),
    "guarded_terms": (1, spoiled(f"where(j < count, {USUAL}, 0)"), [""]),
    "masked_elements": (
        2,
        f"{DOTS}output o[b, h, i, e] = sum[j](softmax(dots)[b, h, i, j] * where(j < e, {VALUES}, 0))",
        [""],
    ),
    # Layouts and what follows
    "packed_heads": (
        1,
        """size S = 150, H = 3, D = 32; input x: bf16[2, S, 3 * H * D]; input r: bf16[2, S, H * D]
        a = reshape(x, 2, S, 3, H, D); s[b, h, i, j] = sum[d](a[b, i, 0, h, d] * a[b, j, 1, h, d]) / 6
        o[b, h, i, e] = sum[j](softmax(s)[b, h, i, j] * a[b, j, 2, h, e]); t[b, i, h, e] = o[b, h, i, e]
        output y = reshape(t, 2, S, H * D) * sigmoid(r)""",
        [""],
    ),
    "flat_heads": (
        1,
        """size S = 150, H = 4, G = H, D = 32; input q: bf16[S, H * D]; input k, v: bf16[S, G * D]
        s[h < H, i, j] = sum[d < D](q[i, h * D + d] * k[j, h // (H // G) * D + d]) / 6
        output o[i, c < H * D] = sum[j](softmax(s)[c // D, i, j] * v[j, c // D // (H // G) * D + c % D])""",
        ["", "G=2 S=50"],
    ),
    "flat_divided_late": (
        1,
        """input q, k, v: bf16[70, 96]
        p[h < 3, i, j] = exp(sum[d < 32](q[i, h * 32 + d] * k[j, h * 32 + d]) / 6)
        output o[i, c] = sum[j](p[c // 32, i, j] * v[j, c]) / sum[j](p[c // 32, i, j])""",
        [""],
    ),
    "transposed_keys": (
        2,
        "input q, v: f16[90, 64]; input k: f16[64, 90]; output o = transpose(f32(softmax(q @ k / 8) @ v))",
        [""],
    ),
    "odd_heads": (4, HEADS + "output o = softmax(q @ transpose(k) / sqrt(D)) @ v", ["D=35 E=67"]),
    "grouped": (1, scored("where(j <= i + N - M, x, -inf)"), ["H=6 G=2 M=21 N=300", "H=4 G=2 M=200"]),
    # Decoding
    "decode": (
        1,
        """size B = 1, H = 8, G = 2, N = 2100, D = 64; input q: bf16[B, H, D]; input k, v: bf16[B, G, N, D]
        s[b, h, j] = sum[d](q[b, h, d] * k[b, h // (H // G), j, d]) / sqrt(D)
        output o[b, h, d] = sum[j](softmax(s)[b, h, j] * v[b, h // (H // G), j, d])""",
        ["", "H=1 G=1 D=128", "B=3 H=3 G=3 N=300", "H=24 G=1"],
    ),
    "cached": (
        1,
        CACHED.format(type="i32"),
        ["T=1", "T=1 P=0", "T=1 P=1499 G=1", "T=5 P=1100", "T=140 H=2 G=1"],
    ),
    "paged": (
        2,
        """size T = 70, N = 512; input q: bf16[T, 64]; input k: bf16[9, 16, 64]; input v: bf16[N, 64]
        input pos: i32 = 200; page = [4, 0, 8, 3, 1, 1, 7, 2, 5, 6, 0, 3, 2, 8, 7, 4, 5]
        s[t, j < N] = where(j <= pos + t, sum[d](q[t, d] * k[page[j // 16], j % 16, d]) / 8, -inf)
        output o = softmax(s) @ v""",
        [""],
    ),
    "cached_wide": (1, CACHED.format(type="i64"), ["T=3 G=1"]),
    # Split precision, where only something is f32
    "f32_weights": (1, scored("where(j <= i, f32(x), -inf)"), ["D=80", "H=4 G=1 M=3 N=1300"]),
    "f32_weights_of_f16": (4, scored("x + bias[h, i, j]", "input bias: f32[H, M, N]"), ["T=f16 H=1"]),
    "f32_queries": (2, spoiled(USUAL).replace("q: T", "q: f32"), ["", "H=4 G=1 M=3 N=1300 COUNT=700"]),
    "f32_keys": (2, scored("x").replace("k: T", "k: f32"), ["H=1 E=128"]),
    "f32_values": (2, scored("x").replace("v: T", "v: f32"), ["H=1 D=128 E=24"]),
}


def in_f32(text):
    return text.replace("type T = bf16", "type T = f32")


# The sizes of those that also run in f32, where each operand takes a launch to split.
IN_F32 = {
    "library": ["M=131 N=200", "H=1 D=128", "H=1 M=65 D=35 E=67"],
    "log_sum_exp": ["H=4 G=1 M=13 N=700"],
    "relu": ["H=1"],
    "alibi": ["H=2 G=1 M=140"],
    "soft_cap": ["H=1"],
    "infinite_gate": ["H=1"],
    "dropout_by_where": ["H=1"],
    "drowning_scores": ["H=1"],
    "causal": ["H=1 M=300"],
    "stale_cache": ["H=1"],
    "grouped": ["H=6 G=2 M=21 N=150"],
}
ATTENTIONS |= {
    f"{name}_in_f32": (ATTENTIONS[name][0] + 3, in_f32(ATTENTIONS[name][1]), sizes)
    for name, sizes in IN_F32.items()
}


def trained(text, *wanted, loss="sum[...](o[...] * up[...])"):
    lines = [f"output d_{name} = grad(loss, {name})" for name in wanted or ("q", "k", "v")]
    return "\n".join([text, "input up: T[B, H, M, E]", f"loss = {loss}", *lines])


CAUSAL = scored("where(j <= i, x, -inf)")
NARROWED = "softmax(s)", "T(softmax(s))"

# What only a gradient shows.
BACKWARD_PASSES = {
    "by_queries": (trained(CAUSAL, "q"), ["M=300 H=1"]),
    "window_and_sinks": (
        trained(scored("where(j <= i and (j < 4 or i - j < 100), x, -inf)")),
        ["M=520 H=1 D=32"],
    ),
    "by_keys": (trained(CAUSAL, "k"), [""]),
    "by_values": (trained(CAUSAL, "v"), ["D=80 E=128"]),
    "no_output": (trained(CAUSAL.replace("output o", "o")), [""]),
    "summed_output": (trained(CAUSAL, loss="mean[...](o[...])"), [""]),
    "padded_queries": (
        trained(CAUSAL, loss="sum[b, h, i, e](where(i < 99, o[b, h, i, e] * up[b, h, i, e], 0))"),
        [""],
    ),
    "padded_with_nan": (
        trained(
            spoiled(USUAL)
            .replace("input q", "weights good_q")
            .replace("dots[", "q[b, h, i, d] = where(i < COUNT, good_q[b, h, i, d], nan); dots[", 1),
            loss="sum[b, h, i, e](where(i < count, o[b, h, i, e] * up[b, h, i, e], 0))",
        ),
        ["H=1"],
    ),
    "padded_by_bools": (
        trained(
            scored("where(valid[b, j] or j == 7, x, -inf)", "input valid: bool[B, N]").replace(
                "output o", "o"
            ),
            loss="sum[b, h, i, e](where(valid[b, i], o[b, h, i, e] * up[b, h, i, e], 0))",
        ),
        ["B=2 H=1"],
    ),
    "zero_factors_of_queries": (
        trained(
            CAUSAL.replace("output o", "kept[i < M] = T(where(i % 3 > 0, 1.0, 0)); output o").replace(
                "* v[", "* kept[i] * v["
            ),
            loss="sum[...](o[...] * up[...]) + sum[...](logsumexp(f32(s))[...] ** 2)",
        ),
        ["H=1"],
    ),
    "by_log_sum_exp": (
        trained(CAUSAL, loss="sum[...](o[...] * up[...]) + sum[...](logsumexp(f32(s))[...] ** 2)"),
        [""],
    ),
    "self_attention": (trained(HEADS + "output o = softmax(q @ transpose(q) / 32) @ q", "q"), [""]),
    "transposed_gradient": (
        trained(CAUSAL, "q", "k") + "\noutput d_v = transpose(grad(loss, v))",
        ["D=128"],
    ),
    "shared_keys": (trained(CAUSAL.replace("k[b, h", "k[0, h")), ["B=2"]),
    "many_groups": (trained(CAUSAL), ["H=8 G=4 M=140", "B=3 H=2 G=1 M=260 D=128"]),
    "bounded_length": (
        trained(CAUSAL).replace("M = 150, ", "").replace("; size", "; size M <= 256; size"),
        ["M=150"],
    ),
    "bounded_batch": (trained(CAUSAL).replace("size B = 1,", "size B <= 4; size"), ["B=1 H=1"]),
    "scaled_values": (trained(HEADS + "w = v * 0.5; output o = softmax(q @ transpose(k) / 8) @ w"), ["H=1"]),
    "rotated_in_the_sum": (
        trained(
            HEADS
            + """input c, t: T[M, D]
            s[b, h, i, j] = sum[d]((q[b, h, i, d] * c[i, d] + q[b, h, i, (d + 32) % D] * t[i, d]) *
                                   (k[b, h, j, d] * c[j, d] + k[b, h, j, (d + 32) % D] * t[j, d]))
            output o = softmax(s / 16) @ v"""
        ),
        ["H=1"],
    ),
    "scale_of_each_element": (
        trained(
            CAUSAL.replace("dots[", "input w: T[D]; dots[", 1).replace("* k[", "* w[d] * k["),
            "q",
            "k",
            "v",
            "w",
        ),
        ["H=4 G=2 M=70"],
    ),
    "untaken_branch": (
        trained(
            DOTS
            + """size TAKEN = 0; input c: i32 = TAKEN; def attend(s, v) = softmax(s) @ v
            if c > 0 { o = attend(dots + T(log(f32(2 * c - 1))), v) } else { o = 2 * v + q * k }"""
        ),
        ["H=1", "H=1 TAKEN=1"],
    ),
    "library_dropout": (
        trained(CAUSAL.replace("softmax(s)", "dropout(softmax(s), 0.3, 5)")),
        ["M=260", "M=131 H=4 G=2"],
    ),
    "linear": (trained(weighted("where(j <= i, dots[b, h, i, j], 0)")), [""]),
    "sinks": (
        trained(
            DOTS
            + f"""input sink: T[H]; m[b, h, i] = max(max[j](dots[b, h, i, j]), sink[h])
            p[b, h, i, j] = exp(dots[b, h, i, j] - m[b, h, i])
            w[b, h, i, j] = p[b, h, i, j] / (sum[n](p[b, h, i, n]) + exp(sink[h] - m[b, h, i]))
            output o[b, h, i, e] = sum[j](w[b, h, i, j] * {VALUES})""",
            "q",
            "k",
            "v",
            "sink",
        ),
        [""],
    ),
    "learned_slope": (
        trained(
            scored("where(j <= i, x - slope[h] * (i - j) / 64, -inf)", "input slope: f32[H]").replace(
                *NARROWED
            ),
            "q",
            "k",
            "v",
            "slope",
        ),
        ["B=2 H=4 G=2"],
    ),
    "learned_bias": (
        trained(
            scored("where(j <= i, x + bias[h, i, j], -inf)", "input bias: T[H, M, N]"), "q", "k", "v", "bias"
        ),
        ["B=2", "B=5 H=1 M=260"],
    ),
    "relative_bias": (
        trained(scored("x + bias[h, i - j + N]", "input bias: T[H, M + N]"), "q", "k", "v", "bias"),
        [""],
    ),
    "bucketed_bias": (
        trained(
            scored("x + bias[bucket[i, j], h]", "input bias: T[320, H]; input bucket: i32[M, N]"),
            "q",
            "k",
            "v",
            "bias",
        ),
        [""],
    ),
    "heat_of_each_query": (trained(scored("x * heat[i]", "input heat: T[M]"), "q", "k", "v", "heat"), [""]),
    "gate_of_each_key": (
        trained(
            weighted("softmax(dots)[b, h, i, j] * g[j]").replace("dots[", "input g: T[N]; dots[", 1),
            "q",
            "k",
            "v",
            "g",
        ),
        [""],
    ),
}
BACKWARD_PASSES |= {
    f"{name}_in_f32": (in_f32(BACKWARD_PASSES[name][0]), ["H=1"])
    for name in (
        "by_queries",
        "by_values",
        "summed_output",
        "self_attention",
        "learned_slope",
        "learned_bias",
    )
}

# With gradients, these take no fused kernels: they have too few queries, or a maximum whose gradient does not
# cancel.
UNFUSED_GRADIENTS = (
    "decode/*",
    "cached/T=1",
    "cached/T=1,*",
    "wide_weights/H=1,M=20,*",
    "no_keys/*",
)
# The gradients that can be compared, where some cannot. A softmax that is one-hot has only rounding noise for
# a gradient, a query with no keys need not pass its NaN on to the values, and the rest overflow or are nearly
# all zero.
COMPARABLE_GRADIENTS = {
    "huge": ["v"],
    "undefined_rows": ["q", "k"],
    "wide_gates": [],
    "late_keys": ["q", "v"],
    "sigmoid": ["q", "v"],
}

# These must not take the kernel, and must still be right.
NEAR_MISSES = {
    "large_head_in_f32": (
        """input q, k: f32[64, D]; input v: f32[64, E]
        s = q @ transpose(k) / 16; output o = softmax(s) @ v""",
        ["D=264 E=16", "D=64 E=320"],
    ),
    "stale_f32": (spoiled(USUAL), ["T=f32 M=40", "T=f32 M=1 N=700"]),
    "stale_gradients": (
        spoiled(USUAL)
        + "\nloss = sum[...](o[...] ** 2); output dq = grad(loss, q); output dk = grad(loss, k)",
        [""],
    ),
    "masked_elements_of_terms": (
        f"{DOTS}output o[b, h, i, e] = sum[j](where(j < e, relu(dots[b, h, i, j]) * {VALUES}, 0))",
        [""],
    ),
}
