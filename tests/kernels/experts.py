"""Products whose operands data chooses. Each has the number of its matmul kernels, and copies no operand."""

INPUTS = """size M = 900, K = 136, N = 264, E = 5
input x: bf16[M, K]; input w: bf16[E, N, K]; input expert: i32[M]
"""
GROUPED = "y[m, n] = sum[k](x[m, k] * w[expert[m], n, k])\n"

EXPERTS = {
    "slot": (
        1,
        """input x: bf16[3, 200, 72]; input w: bf16[5, 72, 136]; input which: i64[3]
        output y[b, m, n] = sum[k](x[b, m, k] * w[which[b], k, n])""",
    ),
    "gathered_rows": (
        1,
        INPUTS + "input order: i32[300]; output y[m, n] = sum[k](x[order[m] // 2, k] * w[1, n, k])",
    ),
    "grouped": (1, INPUTS + "output " + GROUPED),
    "reshaped_and_transposed": (
        2,
        INPUTS
        + """input flat: bf16[E * N, K]; named = transpose(w)
        output y[m, n] = sum[k](x[m, k] * reshape(flat, E, N, K)[expert[m], n, k])
        output z[m, n] = sum[k](x[m, k] * (named[expert[m] % 7 - 1, k, n] ?? 0))""",
    ),
    "grouped_long_k": (
        1,
        INPUTS.replace("900, K = 136, N = 264", "70, K = 1032, N = 64") + "output " + GROUPED,
    ),
    "grouped_gradients": (
        2,
        INPUTS + GROUPED + "input dy: bf16[M, N]; loss = sum[m, n](y[m, n] * dy[m, n])\n"
        "output dx = grad(loss, x); output dw = grad(loss, w)",
    ),
    "sums_in_one_piece": (
        1,
        """input a: bf16[200, 136]; input b: bf16[200, 72]; input expert: i32[200]
        state w: f32[2, 6, 136, 72]
        w[1, expert[m], n, k] += a[m, n] * b[m, k]""",
    ),
    "sums_in_f64": (
        1,
        """input a: f64[400, 72]; input b: f64[400, 70]; input expert: i32[400]; state w: f64[3, 72, 70]
        w[expert[m], n, k] += a[m, n] * b[m, k]""",
    ),
    "sums_between_offsets": (
        1,
        """input a: bf16[600, 136]; input b: bf16[600, 72]; starts = [0, 70, 70, 333, 600]
        output w[g < 4, n, k] = sum[starts[g] <= m < starts[g + 1]](a[m, n] * b[m, k])""",
    ),
    "layer": (
        2,
        """size T = 150, D = 72, I = 96, E = 40
        input x: bf16[T, D]; input logits: f32[T, E]
        input up: bf16[E, 2 * I, D]; input down: bf16[E, D, I]; input bias: bf16[E, 2 * I]
        top, expert = topk(logits, 2)
        h[t, c, i] = sum[d](x[t, d] * up[expert[t, c], i, d]) + bias[expert[t, c], i]
        a[t, c, i < I] = silu(h[t, c, i]) * h[t, c, I + i]
        out[t, c, d] = sum[i](a[t, c, i] * down[expert[t, c], d, i])
        output y[t, d] = sum[c](softmax(top)[t, c] * f32(out[t, c, d]))""",
    ),
}
