"""Programs that take every path through the kernel templates, at sizes that the simulator can run.

Each has the sizes, and any options, to run it with. schedules.py checks them against the reference under several schedules.
"""

SOFTMAX = "type E = f32; input x: E[M, N]; output y = softmax(x)"
MASKED = """input x: f32[M, N]
s[i, j] = where(j > N - 3 - i, 1e4 * x[i, j], -inf)
output y = softmax(s); output l = logsumexp(s)
output w[i] = sum[j](exp(s[i, j] - max[k](s[i, k])) * x[i, j])"""
NORM = (
    "type E = bf16; input x, r: E[M, N]; input w, b: E[N]; output h = x + r; output y = layer_norm(h, w, b)"
)
ROW_RESULTS = """type E = f32; input x: E[M, N]
output at[i] = argmax[j](x[i, j]); output low[i] = min[j](x[i, j]); output some[i] = any[j](x[i, j] > 2.5)
output count[i] = sum[j](x[i, j] > 0); mu[i] = mean[j](x[i, j]); output var[i] = mean[j]((x[i, j] - mu[i]) ** 2)"""
COLUMN_RESULTS = """type E = f32; input x: E[M, N]; input g: E[N]
output mu[j] = mean[i](x[i, j]); output var[j] = mean[i]((x[i, j] - mu[j]) ** 2) * g[j]
output at[j] = argmin[i](x[i, j]); output twice = 2 * x"""
COLUMN_SOFTMAX = (
    "input x: f32[M, N]; e[i, j] = exp(x[i, j] - max[k](x[k, j])); output y[i, j] = e[i, j] / sum[k](e[k, j])"
)
STENCIL = """type E = f32; input u: E[M, N]
output y[i, j] = (u[i - 1, j] ?? 0) + (u[i + 1, j] ?? 1) + (u[i, j - 1] ?? 0) * (u[i, j + 3] ?? 2) - u[i, j]"""
SCANS = """type E = f32; input x: E[M, N]; output y[i, j] = cumsum[j](abs(x[i, j])) - x[i, j]
output top[i, j] = cummax[j](x[i, j]); output count[i, j] = cumsum[j](x[i, j] > 0)"""
SORTS = """type E = f32; input x: E[M, N]; output y[i, j] = sort[j](x[i, j])
output at[i, j] = argsort[j](-x[i, j])"""

PROGRAMS = {
    "map_types": (
        """input a: f16[M, N]; input b: bf16[N]; input c: f64[M, 1]; input d: f8e4m3[M, N]; input m: bool[M, N]
        input p: u8[M, N]; output y = where(m, f32(a) * b, f32(d)) + f32(c); output q = p ^ u8(m); output n = not m
        output e = f8e5m2(a); output wide = f64(a) + c""",
        ["M=40 N=64", "M=37 N=53"],
    ),
    "map_strides": (
        """type E = bf16; input x: E[M, N]; output back[i, j < N] = x[i, N - 1 - j]
        output pairs[i, j < N // 2] = x[i, 2 * j] - x[i, 2 * j + 1]; output twice[i, j < 2 * N] = x[i, j // 2]
        output cut[i, j < N - 5] = x[i, j + 3]; output both[i, j < 2 * N] = x[i, j] ?? -x[i, j - N]""",
        ["M=9 N=64", "M=7 N=61", "M=5 N=37 E=f64", "M=6 N=45 E=i8"],
    ),
    "map_gather": (
        "input table: bf16[V, D]; input ids: i32[T]; output y[t, d] = table[ids[t], d] + (table[ids[t] + 1, d] ?? 0)",
        ["V=11 D=64 T=33", "V=11 D=51 T=33"],
    ),
    "map_stencil": (STENCIL, ["M=70 N=256", "M=67 N=131", "M=130 N=136 E=f16"]),
    "map_transpose": (
        "type E = f32; input a: E[B, M, N]; input b: E[B, N, M]; output y = a + transpose(b)",
        ["B=2 M=96 N=104", "B=1 M=131 N=139", "B=3 M=72 N=88 E=bf16", "B=2 M=4099 N=3"],
    ),
    "map_updates": (
        """state cache: bf16[H, 40, D]; state hist: i32[17]; state soft: f16[17]; input k: bf16[T, H, D]
        input pos: i32; input bin: i32[N]; cache[h, pos + t, d] := k[t, h, d]; hist[bin[i]] += 1; soft[bin[i]] += 0.5
        output seen[h, d] = sum[j](cache[h, j, d])""",
        ["H=3 D=16 T=5 N=1000", "H=2 D=7 T=3 N=333"],
    ),
    "segment_embedding": (
        """type E = bf16; size USED = 1; input table: E[V, D]; input raw: i32[T]; input dy: E[T, D]
        ids[t] = V // ((raw[t] + t * 7919) % V + 1) % USED
        output dtable = grad(sum[t, d](table[ids[t], d] * dy[t, d]), table)""",
        ["T=2100 V=900 D=16 USED=900", "T=1100 V=1000 D=18 USED=1 E=f32"],
    ),
    "segment_in_place": (
        """state table: bf16[V, D]; input raw: i32[T]; input g: f32[T, D]
        table[V // ((raw[t] + t * 7919) % V + 1) - 1, d] += g[t, d] / 8""",
        ["T=300 V=4000 D=16"],
    ),
    "scan_compaction": (
        """type E = f32; input x: E[M, N]; keep = x > 0.3; place[r, i] = cumsum[i](keep[r, i])
        kept = E(zeros(M, N)); twice = E(zeros(M, N)); at = zeros(M, N)
        kept[r, place[r, i] - 1] := x[r, i] if keep[r, i]; twice[r, place[r, i] - 1] := 2 * x[r, i] if keep[r, i]
        at[r, place[r, i] - 1] := i if keep[r, i]; output kept, twice, at; output count[r] = place[r, N - 1]""",
        ["M=1 N=70000", "M=70 N=24 E=bf16", "M=3 N=1001"],
    ),
    "segment_rows": (
        """input raw: i32[N]; input col: i32[K]; input val: f32[K]; input x: f32[50]
        ptr[i < N + 1] = cumsum[i](where(i == 3, K // 2, (raw[i - 1] ?? 0) % (K // N)))
        output y[i < N] = sum[ptr[i] <= k < ptr[i + 1]](val[k] * x[col[k]])
        output at[i < N] = argmax[ptr[i] <= k < ptr[i + 1] + 1](val[k])""",
        ["N=600 K=9001", "N=4 K=50000"],
    ),
    "segment_dense_factor": (
        """type E = f32; input raw: i32[N]; input col: i32[K]; input val: f32[K]; input x, dy: E[50, D]
        ptr[i < N + 1] = cumsum[i](where(i == 3, K // 2, (raw[i - 1] ?? 0) % (K // N)))
        output y[i < N, d] = sum[ptr[i] <= k < ptr[i + 1]](val[k] * x[col[k], d])
        output dval = grad(sum[i < N, d](y[i, d] * dy[i, d]), val)""",
        ["N=40 K=3000 D=12", "N=9 K=700 D=35 E=f64"],
    ),
    # The targets are scattered, in runs of R, or all one.
    "scatter_counts": (
        """size R = 1; input x: u8[N]; state count: i64[V]; state weight: i32[V]; state large: i64[V]; state grid: i32[V, 3]
        at[i < N] = (i // R * 7919 + x[i // R * R]) % V
        count[at[i]] += 1; weight[at[i]] -= x[i] if x[i] > 99; large[at[i]] += i64(x[i]) << 40; grid[at[i], d < 3] += d""",
        ["N=9001 V=7 R=1", "N=20000 V=700 R=37", "N=9001 V=70000 R=9001"],
    ),
    "scatter_floats": (
        """size R = 1; type E = f32; input x: E[N]; input raw: u8[N]; state total, high, low: E[V]
        at[i] = where(raw[i] > 200, 3, i // R * 7919) % V
        total[at[i]] += x[i]; high[at[i]] max= x[i] if raw[i] != 7; low[at[i]] min= x[i]""",
        ["N=66001 V=2000 R=50", "E=f64 N=66001 V=5 R=1"],
    ),
    "pairs_long_points": (
        "input p: f32[N, 64]; input c: f32[K, 64]; output at[n] = argmin[k](sum[d]((p[n, d] - c[k, d]) ** 2))",
        ["N=300 K=133"],
    ),
    "layers": (
        """size L = 4; input x: bf16[M, 64]; weights w: bf16[L, 64, 64]; state seen: bf16[L, M + 3, 64]
        for l < L { x = tanh(x @ w[l] / 8); seen[l, i + 3, d] += x[i, d] }; output x""",
        ["M=2", "M=70"],
    ),
    "map_in_place": ("state a, b: f32[N]; input g: f32[N]; t = a; a = b + g; b = t * 2 + g", ["N=4099"]),
    "row_in_place": (
        "type E = f32; state x: E[M, N]; input r: E[N]; x = layer_norm(x, r, 0) + softmax(x)",
        ["M=70 N=33", "M=5 N=4097 E=bf16", "M=2 N=40003"],
    ),
    "row_softmax": (
        SOFTMAX,
        [
            "M=70 N=33 E=bf16",
            "M=9 N=1000 E=bf16",
            "M=5 N=4097 E=f16",
            "M=2 N=40003",
            "M=300 N=12",
            "M=3 N=301 E=f64",
        ],
    ),
    "row_masked": (MASKED, ["M=5 N=19", "M=3 N=5000", "M=2 N=40001"]),
    "row_norm": (NORM, ["M=150 N=33", "M=9 N=768", "M=5 N=1031", "M=2 N=30001", "M=11 N=130 E=f32"]),
    "row_results": (ROW_RESULTS, ["M=1 N=270001", "M=3 N=32768 E=bf16", "M=130 N=21", "M=5 N=700 E=f64"]),
    "row_picked": (
        "input x: bf16[M, N]; input t: i64[M]; z = f32(x); output loss[i] = logsumexp(z)[i] - z[i, t[i]]",
        ["M=5 N=9001"],
    ),
    "row_batch_norm": (
        """input x: f32[B, C, S]; mu[c] = mean[b, s](x[b, c, s]); var[c] = mean[b, s]((x[b, c, s] - mu[c]) ** 2)
        output y[b, c, s] = (x[b, c, s] - mu[c]) * rsqrt(var[c] + 1e-5)""",
        ["B=4 C=6 S=64", "B=5 C=3 S=49"],
    ),
    "row_bounded": (
        """size T <= 200; input x: f32[3, T, 24]; output y = softmax(x); output z = softmax(transpose(x))
        output c[b, t, d] = cumsum[t](x[b, t, d]); output last[b, d] = x[b, T - 1, d]""",
        ["T=1", "T=77", "T=128"],
    ),
    "row_groups": (
        """input x: f32[B, 8, S]; input w: f32[8, 1]
        output y = reshape(softmax(reshape(x, 2 * B, -1)), B, 8, S) * w""",
        ["B=3 S=64", "B=5 S=49"],
    ),
    "row_absent_subscript": (
        """input x: f32[M, N]; input w: f32[N]
        at[i] = argmax[j](x[i, j]); output y[i, j] = x[i, j] * w[at[i]]""",
        ["M=5 N=40"],
    ),
    "row_cancels": (
        """input x: f32[M, N]; s[i, j] = where(i == 0, -inf, x[i, j] * 1e12)
        m[i] = max(max[j](s[i, j]), -1e30); output masked[i] = sum[j](exp(s[i, j] - m[i]))
        output scaled[i] = sum[j](exp(s[i, j] * 0.3 - m[i] * 0.3))
        output again[i, j] = exp(x[i, j] * 3.3e12 - max[k](x[i, k] * 3.3e12))""",
        ["M=40 N=4", "M=4 N=40"],
    ),
    "column_results": (COLUMN_RESULTS, ["M=2000 N=64", "M=1031 N=37", "M=3001 N=3", "M=600 N=72 E=bf16"]),
    "column_softmax": (COLUMN_SOFTMAX, ["M=100 N=256", "M=67 N=131"]),
    "scan_rows": (SCANS, ["M=20 N=5000", "M=1 N=300004", "M=2 N=20001 E=bf16", "M=300 N=19"]),
    "chain_filter": (
        """type E = f32; input x: E[M, N]; input u: E[N]
        scan t { y[t, j] = x[t, j] + 0.5 * sin(y[t - 1, j] ?? u[j]) - 0.25 * (y[t - 2, j] ?? 0) }; output y""",
        ["M=37 N=200", "M=16 N=7 E=bf16"],
    ),
    "chain_along_rounds": (
        """type E = f32; input x: E[M, N]; scan t { y[c, t] = x[c, t] + 0.9 * sin(y[c, t - 1] ?? 0) }; output y
        scan t { back[c, t] = x[c, t] + 0.9 * sin(back[c, t + 1] ?? 0) }; output back""",
        ["M=3 N=300", "M=70 N=40 E=f16"],
    ),
    "chain_reduced": (
        """input x: f32[M, 19]; input a: f32[19, N]; input c: f32[M, N]
        scan t { h[t, d, n] = sigmoid(a[d, n]) * (h[t - 1, d, n] ?? 0) + x[t, d] }
        output y[t, d] = sum[n](h[t, d, n] * c[t, n]) * x[i32(abs(c[t, 0])) % M, d]; output last = h[M - 1]""",
        ["M=70 N=16", "M=8 N=5", "M=5 N=128"],
    ),
    "chain_normalised": (
        """size T <= 40; input x: f32[T, 3, N]
        scan t { g[t, d, n] = exp(x[t, d, n]) * (h[t - 1, d, n] ?? 1); s[t, d] = sum[n](g[t, d, n])
        h[t, d, n] = g[t, d, n] / s[t, d] }; output h, s""",
        ["T=37 N=20"],
    ),
    # Each state lasts for many tiles, and the slopes differ, so the order of the maps matters.
    "recurrence_rows": (
        """type E = f32; input x: E[M, N]; input u: f32[M]
        scan t { y[c, t] = x[c, t] + (y[c, t - 1] ?? u[c]) * (1 + 0.001 * x[c, t]) }; output y
        scan t { back[c, t] = (x[c, t] - (back[c, t + 1] ?? 0)) / 1.0001 }; output back; output first[c] = back[c, 0]""",
        ["M=1 N=270001", "M=5 N=1001", "M=37 N=256 E=bf16", "M=1 N=600 E=f64"],
    ),
    "recurrence_resets": (
        """input x: f32[M, N]; spoiled[c, t] = where(t % 500 == 7, 0 / 0.0, x[c, t])
        scan t { y[c, t] = where(t % 300 == 0, x[c, t], spoiled[c, t] + (y[c, t - 1] ?? 0)) }; output y
        scan t { z[c, t] = 1e30 * (z[c, t - 1] ?? 0) + where(t == N - 1, x[c, t], 0) }; output z""",
        ["M=2 N=3000"],
    ),
    "recurrence_states": (
        """input x: f32[M, N]; input u: f32[M]
        scan t { y[c, t] = x[c, t] + 1.6 * (y[c, t - 1] ?? 0) - 0.99 * (y[c, t - 2] ?? 0) }; output y
        p = u; q = f64(u); for t < N { p[c] = 0.999 * p[c] + x[c, t]; q = 0.99 * q + p }; output p, q""",
        ["M=2 N=4400"],
    ),
    "map_time_steps": (
        """input u: f32[M, N]
        for t < 1030 { u[i, j] = 0.4 * (u[i - 1, j] ?? 1) + 0.3 * (u[i, j + 1] ?? 0) + 0.3 * u[i, j] }; output u""",
        ["M=3 N=4"],
    ),
    "block_factors": (
        """type E = f32; input x: E[M, N, N]; input shift: f32[N]; state l: E[M, N, N]
        for j < N {
          s[b, i] = x[b, i, j] + shift[j] - sum[k < j](l[b, i, k] * l[b, j, k]) / N
          l[b, i, j] := where(i >= j, s[b, i] / (1 + abs(s[b, j])), 0.5 * l[b, i, j]) }
        output y[i] = sum[b](s[b, i])""",
        ["M=301 N=12", "M=256 N=7 E=f64"],
    ),
    "map_edges": (
        """state u: f32[M, N]; u[0, j] := u[1, j] + u[0, j]; u[i, N - 1] += u[i, N - 2]
        rows[k < M // 2] = k; u[2 * rows[k], j] := u[2 * k + 1, N - 1 - j]""",
        ["M=6 N=70"],
    ),
    "column_in_place": (
        """state s: f32[3, M, N]; input k: f32[3, M]; e[b, j] = sum[i](s[b, i, j] * k[b, i]) / M
        s[b, i, j] = 0.5 * s[b, i, j] + k[b, i] * e[b, j]; output o[b, j] = sum[i](s[b, i, j])""",
        ["M=50 N=1024"],
    ),
    "matmul_recurrent": (
        """input x: bf16[M, 32, N]; weights w, u: bf16[N, N]
        scan t { h[t, b, n] = bf16(tanh(sum[k]((h[t - 1, b, k] ?? 0) * w[k, n]) / N + sum[k](x[t, b, k] * u[k, n]) / N)) }
        output h""",
        ["M=9 N=64"],
    ),
    # Its tiles are narrow, and its last has rows and columns that do not exist.
    "matmul_gates": (
        """size G = 4; input x: f16[T, M, G * N]; input w: f16[G * N, N]; input start: f32[M, N]
        v = f16(w / N); c = start; h = f16(start); y[t < T, b < M, n < N] = f16(0)
        for t < T while t < T {
          z = reshape(x[t] + h @ transpose(v), M, G, N)
          c[b, n] = sigmoid(z[b, 1, n]) * c[b, n] + tanh(z[b, 0, n]) * sigmoid(z[b, G - 2, n])
          h[b, n] = f16(sigmoid(z[b, G - 1, n]) * tanh(c[b, n])); y[t, b, n] := h[b, n] }
        output y, c""",
        ["T=3 M=40 N=80", "T=2 M=70 N=48 G=3"],
    ),
    "sort_rows": (
        SORTS,
        ["M=40 N=25", "M=9 N=100 E=f64", "M=1 N=8300", "M=2 N=1100 E=bf16"],
    ),
    # One word alone has its high bits, which a sort by radix may therefore not skip.
    "sort_outlier": (
        "input x: u8[N]; output y[j] = sort[j](i32(x[j] % 4) + where(j == 5800, 1 << 25, 0))",
        ["N=8200"],
    ),
    "sort_ranks": (
        """type E = f32; input x: E[M, N]; s[i, j] = sort[j](x[i, j]); output y[i, k < 3] = s[i, k * (N - 1) // 2]
        output m = median(-x)""",
        ["M=40 N=25", "M=5 N=300", "M=5 N=1500", "M=1 N=60000"],
    ),
    "sort_top": (
        "type E = f32; size K = 1; input x: E[M, N]; value, at = topk(x, K); output value, at",
        ["M=20 N=128 K=8", "M=2 N=20001 K=50", "M=2 N=5000 K=3 E=f64"],
    ),
    "sort_nearest": (
        """input p: f32[M, 12]; input q: f32[N, 12]; d[i, j] = sum[c]((p[i, c] - q[j, c]) ** 2)
        closeness, nearest = topk(-d, 4); output closeness, nearest""",
        ["M=70 N=1000"],
    ),
    "generic_scan": (
        "input x: f32[M, N]; output y[i, j] = cumprod[i](1 + x[i, j] / 100)",
        ["M=37 N=5001", "M=5 N=140001"],
    ),
    "generic_reduce": (COLUMN_SOFTMAX + "; output at[j] = argmax[i](x[i, j])", ["M=13 N=5001"]),
    "gemv_plain": (
        """type E = bf16; input x: bf16[M, K]; input w: E[N, K]; input b: f32[N]
        output y = relu(x @ transpose(w) + b)""",
        ["M=1 N=64 K=1024", "M=3 N=37 K=523", "M=8 N=40 K=256 E=i8", "M=2 N=33 K=192 E=f32"],
    ),
    "gemv_across": (
        """type E = bf16; input x: f16[M, K]; input w: E[K, N]; input s: f32[N]; state y: f32[M, N]
        y[m, n] = y[m, n] + sum[k](x[m, k] * w[k, n] * s[n])""",
        ["M=1 N=128 K=2048", "M=5 N=67 K=523", "M=2 N=160 K=1000 E=i8"],
    ),
    "gemv_siblings": (
        "type E = f16; input x: E[B, K, M]; input g, u: E[B, N, K]; output y = silu(g @ x) * (u @ x)",
        ["B=1 M=4 N=48 K=256", "B=3 M=3 N=21 K=128", "B=1 M=2 N=35 K=131 E=f64"],
    ),
    "gemv_nibbles": (
        """input x: bf16[M, K]; input p: u8[N, K // 2]; input s: bf16[N, K // G]; input z: u8[N, K // G]
        q[n, k < K] = i32((p[n, k // 2] >> (4 * (k % 2))) & 15)
        output y[m, n] = sum[k]((q[n, k] - z[n, k // G]) * s[n, k // G] * x[m, k])
        output signed[m, n] = sum[k](((q[n, k] ^ 8) - 8) * x[m, k])""",
        ["M=1 N=36 K=1024 G=128", "M=3 N=35 K=330 G=10"],
    ),
    "gemv_words": (
        """input x: f16[K]; input p: i32[K // 8, N]; input s: f16[K // 32, N]
        w[k < K, n] = (((p[k // 8, n] >> (4 * (k % 8))) & 15) - 8) * s[k // 32, n]; output y = x @ w""",
        ["N=64 K=1024"],
    ),
    "gemv_bounded": (
        """size T <= 8; input x: i8[T, 200]; input w: i8[3, 50, 200]; input e: i32
        output y[t, n] = sum[k](x[t, k] * w[abs(e) % 3, n, k])""",
        ["T=3", "T=7"],
    ),
    "gemv_attention_inputs": (
        """type E = bf16; size T <= 8; input x: E[T, K]; input g: E[K]; input q: E[H * 16, K]
        input k, v: E[G * 16, K]; input pos: i32 = 3; state keys, values: E[G, 20, 16]
        n = rms_norm(x, g); def heads(n, w) = reshape(n @ transpose(w), T, -1, 16)
        def rope(x, pos) {
          y[t, h, e < 16] = x[t, h, e] * cos(f32(pos + t)) + where(e < 8, -x[t, h, e + 8], x[t, h, e - 8]) * sin(f32(e))
          return y
        }
        output y = rope(heads(n, q), pos); keys[h, pos + t, e] := rope(heads(n, k), pos)[t, h, e]
        values[h, pos + t, e] := heads(n, v)[t, h, e]""",
        ["T=1 K=256 H=16 G=4", "T=2 K=136 H=8 G=4", "T=3 K=67 H=5 G=5 E=f32", "T=7 K=64 H=4 G=4"],
    ),
    "gemv_neighbours": (
        """input x: f32[M, K]; input w: f32[N, K]; z = x / sqrt(sum[m, k](x[m, k] ** 2) + 1) @ transpose(w)
        output y[m, n < N] = where(n % 2 == 0, z[m, n] - z[m, n + 1], z[m, n] * z[m, n - 1])""",
        ["M=1 N=128 K=200", "M=3 N=70 K=64"],
    ),
    "gemv_halves": (
        """input x: f16[M, K]; input w: f16[K, 3 * N]; state s: f32[M, 2, N]; z = rms_norm(x, 1) @ w
        output y[m, n < N] = silu(z[m, n]) * z[m, n + N]; s[m, 1, n < N] := z[m, n + 2 * N]""",
        ["M=1 N=64 K=512", "M=2 N=37 K=131"],
    ),
    "pairs_forces": (
        """type E = f32; input p: E[B, N, 3]; input mass: E[N]; d[b, i, j, c] = p[b, j, c] - p[b, i, c]
        r2[b, i, j] = sum[c](d[b, i, j, c] ** 2) + 0.01
        output acc[b, i, c] = sum[j](abs(mass[j]) * d[b, i, j, c] * rsqrt(r2[b, i, j]) ** 3) - p[b, i, c]""",
        ["B=1 N=512", "B=2 N=301", "B=1 N=263 E=f64"],
    ),
    "pairs_nearest": (
        """type E = f32; input x: E[N, D]; input c: E[K, D]; d2[i, k] = sum[d]((x[i, d] - c[k, d]) ** 2)
        output label[i] = argmin[k](d2[i, k]); output far[i] = argmax[k](d2[i, k])
        output distance[i] = min[k](d2[i, k])""",
        ["N=512 K=128 D=16", "N=331 K=703 D=13", "N=500 K=261 D=11 E=i8"],
    ),
    "pairs_masked": (
        """size N <= 1000; size K <= 700; input x: f32[N]; input y: f32[7]; input at: i32[K]
        s[i, k] = where(k < i and i != 2 * k, -abs(x[i] - y[at[k] % 7]), -inf)
        output l = logsumexp(s); output best[i] = argmax[k](s[i, k])
        output odd[i] = argmin[k](sqrt(x[i] + y[at[k] % 7] + 1))""",
        ["N=899 K=513", "N=600 K=700"],
    ),
    "pairs_product": (
        """type E = f64; input a: E[B, M, K]; input w: E[K, N]; input v: E[B, N, K]; input bias: E[N]
        output y[b, i, j] = sum[k](a[b, i, k] * w[k, j]) + bias[j]
        output z[b, i, j] = min[k](a[b, i, k] + v[b, j, k])""",
        ["B=1 M=128 N=128 K=64", "B=2 M=123 N=251 K=53 E=i32", "B=3 M=83 N=44 K=301"],
    ),
    "pairs_online": (
        """size K <= 400; input x: f32[1024]; input y, z: f32[2, K]; s[c, i, j] = abs(x[i] - y[c, j]) * z[c, j]
        mu[c, i] = mean[j](s[c, i, j]); output var[c, i] = mean[j]((s[c, i, j] - mu[c, i]) ** 2)
        output l = logsumexp(s)""",
        ["K=333"],
    ),
    "pairs_bounded": (
        """size B <= 3; size T <= 128; input x: i64[B, T, 4, 64]; input y: i64[B, 64, T]
        output v[b, t, h, u] = sum[k](x[b, t, h, k] * y[b, k, u])""",
        ["B=2 T=125"],
    ),
    "pairs_gathered": (
        """size M <= 300; size N <= 290; input a: f16[11, K]; input ids: i32[M]; input w: f32[K, N]
        output y[i, j] = max[k](a[ids[i], k] * w[k, j]); output at[i, j] = argmax[k](a[ids[i], k] * w[k, j])""",
        ["M=260 N=277 K=130"],
    ),
}

PRODUCT = "type E = bf16; input a: E[{}]; input b: E[{}]; output c[i, j] = sum[k](a[{}] * b[{}])"
CONVOLUTION = """type E = bf16; size S = 1, P = 1; input x: E[B, H, W, C]; input k: E[O, 3, 3, C]
input bias: E[O]
z[b, h < H // S, w < W // S, o] = sum[r, s, c]((x[b, S * h + P * (r - 1), S * w + P * (s - 1), c] ?? 0)
  * k[o, r, s, c])
output y = relu(z + bias)"""

PROGRAMS |= {
    "matmul_rows_by_rows": (
        PRODUCT.format("M, K", "N, K", "i, k", "j, k"),
        [
            "M=256 N=256 K=192",
            "M=131 N=67 K=129",
            "M=16 N=136 K=2048",
            "M=72 N=200 K=256 E=f8e4m3",
            "M=65 N=72 K=130 E=f8e5m2",
            "M=129 N=64 K=288 E=i8",
            "M=70 N=66 K=50 E=u8",
            "M=130 N=132 K=131 E=f32",
        ],
    ),
    "matmul_rows_by_columns": (
        PRODUCT.format("M, K", "K, N", "i, k", "k, j"),
        ["M=200 N=264 K=72 E=f16", "M=200 N=264 K=72 E=f32 --tf32"],
    ),
    "matmul_columns_by_columns": (
        PRODUCT.format("K, M", "K, N", "k, i", "k, j"),
        ["M=264 N=136 K=70", "M=264 N=136 K=70 E=f32 --tf32", "M=72 N=188 K=331 E=f32"],
    ),
    "matmul_columns_by_rows": (PRODUCT.format("K, M", "N, K", "k, i", "j, k"), ["M=136 N=75 K=136"]),
    "matmul_split_on_load": (
        "input x: f32[M, K]; weights w: f32[K, N]; input b: f32[N]; output y = relu(x @ w + b)",
        ["M=200 N=136 K=140"],
    ),
    "matmul_work_on_load": (
        """type E = bf16; input x: E[3, 100, K]; input g: bf16[K]; input s: f32[3, 100]; input w: E[K, 136]
        h[b, i, k] = max(x[b, i, k] * g[k] + s[b, i], 1); output y = bf16(h) @ bf16(w + 1)""",
        ["K=200", "K=76 E=f32"],
    ),
    "matmul_trimmed": (
        """type E = bf16; input a: E[200, 136]; input b: E[N, 136]; input r: f32[200, N]
        output y = relu(a @ transpose(b) + r); output z = a @ transpose(b)""",
        ["N=280", "N=151 E=f16"],
    ),
    # Four blocks share a B whose rows straddle cache lines.
    "matmul_wide_cluster": (PRODUCT.format("K, M", "N, K", "k, i", "j, k"), ["M=248 N=152 K=520"]),
    # Only the zeros beyond the edges of the product would be out of range.
    "matmul_lookup": (
        """input a: bf16[200, 72]; input b: bf16[N, 72]; input t: f32[8]
        z = a @ transpose(b); output y[i, j] = t[i32(z[i, j] != 0) * 3 - 1]""",
        ["N=280", "N=75"],
    ),
    "matmul_deep": (
        PRODUCT.format("M, K", "N, K", "i, k", "j, k"),
        ["M=40 N=64 K=1100", "M=100 N=64 K=600 E=i8", "M=60 N=64 K=600 E=f64"],
    ),
    "matmul_last_wave": (
        PRODUCT.format("M, K", "N, K", "i, k", "j, k"),
        ["M=640 N=64 K=1100", "M=896 N=64 K=1100", "M=1152 N=64 K=1100", "M=320 N=64 K=150 E=f64"],
    ),
    "matmul_doubles": (
        "input a, b, c: f64[N, N]; output y = 1.5 * (a @ b) + c; output z = transpose(a) @ transpose(c)",
        ["N=138"],
    ),
    "matmul_over_batches": (
        """input k, v: bf16[C, 24, 40]; input g: bf16[C, C]; input q: bf16[C, 20, 40]
        own[c, n, p] = sum[j](k[c, j, n] * v[c, j, p])
        start[c, n, p] = sum[z](where(z < c, g[c, z], 0) * own[z, n, p])
        output o = q @ start""",
        ["C=18"],
    ),
    "matmul_sum_of_products": (
        """type E = bf16; input a, c: E[M, 72]; input b, d: E[72, 130]
        output y[i, j] = sum[k]((a[i, k] * b[k, j] + c[i, k] * d[k, j]) / 3)""",
        ["M=70", "M=64 E=f16"],
    ),
    "matmul_triangle": (
        """type E = bf16; input a: E[N, K]; input b: E[K, N]
        output y[i, j] = where(j <= i, sum[k](a[i, k] * b[k, j]), -1)""",
        ["N=136 K=520", "N=134 K=150 E=f64"],
    ),
    "matmul_epilogue": (
        """input x: bf16[B, M, K]; input g, u: bf16[N, K]; input b: f32[N]; input r: bf16[B, M, N]
        h = x @ transpose(g); output y = silu(h) * (x @ transpose(u)) + r
        output z = f32(h) + b; output positive = r * h > 100""",
        ["B=2 M=70 N=80 K=64", "B=3 M=33 N=67 K=72"],
    ),
    "matmul_staged_loads": (
        """input a, c: bf16[M, K]; input b, d: bf16[K, N]; input u: f16[M, 2 * N]; state r: f32[M, N]
        output y[i, j < N] = bf16((a @ b)[i, j] * f32(u[i, j]) + f32(u[i, N + j]))
        r = r * 0.5 + f32(c @ d) + 1""",
        ["M=300 N=200 K=72"],
    ),
    "matmul_padded_logits": (
        """input x: bf16[M, K]; input w: bf16[V, K]; input b: bf16[V]; input t: i32[M]
        z = f32(bf16(x @ transpose(w) / 8 + b)); output loss = mean[i](logsumexp(z)[i] - z[i, t[i]])
        output dx = grad(loss, x); output dw = grad(loss, w)""",
        ["M=72 V=131 K=64", "M=40 V=1030 K=24"],
    ),
    "matmul_padded_maps": (
        """type E = bf16; input x: E[M, K]; input b: E[K]; input u: E[K, N]; input v: E[N, 24]
        h = E(tanh(x + b)); g = E(relu(h @ u / 8)); output y = g @ v; output back[i, k < K] = h[i, K - 1 - k]""",
        ["M=70 K=135 N=129", "M=33 K=516 N=134 E=f16", "M=48 K=129 N=140 E=f8e4m3"],
    ),
    "matmul_halves": (
        """input x: bf16[M, K]; input w: bf16[2 * N, K]; input b: bf16[2 * N]; u = bf16(x @ transpose(w) / 8 + b)
        output y[i, j < N] = silu(u[i, j]) * u[i, j + N]; output top[i] = max[j < N](u[i, N + j])""",
        ["M=70 N=80 K=64"],
    ),
    "matmul_parts": (
        """input x: bf16[M, K]; input w, v: bf16[K, N]; input r: bf16[M, N]; a = x @ w; b = relu(r @ transpose(v)) @ v
        output y[i, j < 3 * N] = where(j < N, (a[i, j] ?? 0) * (r[i, j] ?? 0), a[i, j - N] ?? b[i, j - 2 * N] ?? 0)""",
        ["M=2611 N=136 K=16"],
    ),
    "matmul_heads": (
        """size T <= 128; input q: bf16[T, 4, D]; input k: bf16[S, 2, D]; input scale: bf16[D]
        output s[h, t, j] = sum[d](q[t, h, d] * k[j, h // 2, d])
        output u[t, j, h] = sum[d](scale[d] * k[j, h // 2, d] * relu(q[t, h, d]))""",
        ["T=100 S=72 D=64", "T=65 S=49 D=20"],
    ),
    "matmul_quantised": (
        """input x: f16[M, K]; input w: i8[N, K]; input scale: f16[N]
        output y[i, n] = sum[k](x[i, k] * w[n, k]) * scale[n] / 100""",
        ["M=40 N=96 K=80"],
    ),
    "matmul_convolution": (
        CONVOLUTION,
        ["B=2 H=12 W=10 C=64 O=72", "B=1 H=18 W=22 C=56 O=33 S=2 P=2", "B=2 H=16 W=16 C=3 O=16"],
    ),
    "matmul_channels_first": (
        """input x: f16[B, C, H, W]; input k: f16[O, C, 3, 3]
        output y[b, o, h < H, w < W] = sum[c, r, s]((x[b, c, h + r - 1, w + s - 1] ?? 0) * k[o, c, r, s])""",
        ["B=2 C=60 H=9 W=16 O=40"],
    ),
    "matmul_scaled": (
        """type E = f8e4m3; input x: E[M, K]; input w: E[N, K]; input z: u8[N, K]; input a: f32[M]; input b: f32[N]
        output y[i, j] = sum[k](-(x[i, k] * a[i]) * (w[j, k] * b[j]) / 3)
        output centered[i, j] = sum[k](x[i, k] * (z[j, k] - 128) / 64)""",
        ["M=72 N=65 K=80", "M=40 N=72 K=130 E=f16"],
    ),
    "matmul_groups": (
        """input x: bf16[B, T, 3 * C]; input k: bf16[3 * O, 3, C]; input bias: bf16[3 * O]
        z[b, t < T, o] = sum[r, c]((x[b, t + r - 1, o // O * C + c] ?? 0) * k[o, r, c]); output y = relu(z + bias)""",
        ["B=2 T=70 C=64 O=48", "B=1 T=131 C=17 O=33"],
    ),
    "prepacked_quantising": (
        """input x: bf16[M, K]; weights w: f32[N, K]; s[n] = max[k](abs(w[n, k])) / 127
        q[n, k] = i8(round(w[n, k] / s[n] * 1e-3) + 9 * sign(w[n, k]))
        output y[m, n] = sum[k](q[n, k] * x[m, k]) * s[n]""",
        ["M=2 N=1024 K=1024"],
    ),
    "prepacked_updates": (
        """input x: f32[N]; weights w: f32[N]; state t: f32[N]
        ramp[i < N] = f32(i); steps[i] = cumsum[i](ramp[i] % 3)
        a = w; a[0] := sum[i](w[i] * steps[i]) / N; b = a; b[1] := 2; c = b; c[2] := x[0]; t = b; t[3] += x[1]
        output y = a * x + b + c + steps; output total = sum[i](b[i])""",
        ["N=1031"],
    ),
}

PROGRAMS["map_window"] = (
    """input x: f16[3, H, W]; input k: f16[3, 5, 5]
    output y[c, h < H, w < W] = sum[r, s]((x[c, h + r - 2, w + s - 2] ?? 0) * k[c, r, s])
    output top[c, h < H // 4, w < W // 4] = max[r < 4, s < 4](x[c, 4 * h + r, 4 * w + s])""",
    ["H=40 W=48", "H=21 W=37"],
)

PROGRAMS["matmul_transposed_convolution"] = (
    """input x: bf16[2, H, W, C]; input k: bf16[24, 4, 4, C]; input g: bf16[24, 3, 3, C]
    output y[b, h < 2 * H, w < 2 * W, o] = sum[r, s, c](k[o, r, s, c] *
      where((h + 1 - r) % 2 == 0 and (w + 1 - s) % 2 == 0, x[b, (h + 1 - r) // 2, (w + 1 - s) // 2, c] ?? 0, 0))
    output z[b, h < H // 2, w < W, o] = sum[r, s, c](sigmoid(x[b, 2 * h + r - 1, w + 2 * s - 2, c] ?? 0) * g[o, r, s, c])""",
    ["H=8 W=16 C=64", "H=7 W=9 C=50"],
)

# Its phases have from no taps to four, so the work tiles differ in length.
PROGRAMS["matmul_uneven_phases"] = (
    """type E = bf16; size B <= 4; input x: E[B, H, 16, C]; input k: E[64, R, 3, C]
    output y[b, h < 2 * H, w < 32, o] = sum[r, s, c](k[o, r, s, c] *
      where((h + 1 - r) % 2 == 0 and (w + 1 - s) % 2 == 0, x[b, (h + 1 - r) // 2, (w + 1 - s) // 2, c] ?? 0, 0))""",
    ["B=3 H=8 R=3 C=64", "B=2 H=9 R=1 C=120"],
)
# The channels are stored last and then transposed, with a crop.
PROGRAMS["matmul_transposed_channels_first"] = (
    """input x: f32[B, 64, 40]; input k: f32[64, 56, 5]; input bias: f32[56]
    z[b, o, t < 79] = sum[c, r](where((t + 2 - r) % 2 == 0, x[b, c, (t + 2 - r) // 2] ?? 0, 0) * k[c, o, r])
    output y[b, o, t] = relu(z[b, o, t] + bias[o])""",
    ["B=3"],
)
# K runs over three indices, and is split.
PROGRAMS["matmul_filter_gradient"] = (
    """size B <= 128; input x: bf16[B, H, 5, 64]; input dy: bf16[B, H, 5, 64]
    output dk[o, s < 2, c] = sum[b, h, w](dy[b, h, w, o] * (x[b, h, w + s - 1, c] ?? 0))""",
    ["B=64 H=7", "B=120 H=3"],
)
# The tiled axis has one tile, and the last split's steps run on to where the next group's data is.
PROGRAMS["matmul_split_beyond_its_steps"] = (
    """size B <= 64; input x, dy: bf16[2, 7, 5, B, 64]
    output dk[g, o, c] = sum[b, h, w](dy[g, h, w, b, o] * (x[g, h - 1, w, b, c] ?? 0))""",
    ["B=64"],
)
# K is a box of pixels, and a tile has several taps. The last box and the last part reach beyond the batch.
PROGRAMS["matmul_boxes_of_pixels"] = (
    """type E = bf16; size S = 1, R = 1; input x: E[B, S * H, S * W, C]; input dy: E[B, H, W, O]
    output dk[o, r < R, s < 3, c] = sum[b, h, w](dy[b, h, w, o] * (x[b, S * h + r - 1, S * w + s - 1, c] ?? 0))""",
    ["B=11 H=12 W=20 C=64 O=136", "B=1 H=16 W=24 C=128 O=64 R=2 S=2 E=f16"],
)
PROGRAMS["matmul_boxes_channels_first"] = (
    """input x: bf16[3, 128, 6, 8, 12]; input dy: bf16[3, 128, 6, 8, 12]
    output dk[o, c < 64, p < 2, s < 3] =
      sum[b, d, h, w](dy[b, o, d, h, w] * (x[b, o // 64 * 64 + c, d + p, h, w + s - 1] ?? 0))""",
    [""],
)
# Of the odd sizes, none fills a warp's rows, its columns or a quad's terms.
PROGRAMS["direct_by_warps"] = (
    """type E = bf16; input x: E[B, H, W, 2 * C]; input k: E[2 * O, 3, 3, C]; input bias: f32[2 * O]
    z[b, h < H, w < W, o] = sum[r, s, c]((x[b, h + r - 1, w + s - 1, o // O * C + c] ?? 0) * k[o, r, s, c])
    output y = relu(z + bias)""",
    ["B=2 H=16 W=16 C=8 O=8", "B=5 H=33 W=35 C=7 O=13 E=f16", "B=4 H=30 W=28 C=6 O=16 E=f32 --tf32"],
)
PROGRAMS["direct_by_warps_gradients"] = (
    """type E = bf16; input x: E[B, C, 2 * H, 2 * W]; input k: E[O, C, 3, 3]; input dy: E[B, O, H, W]
    y[b, o, h < H, w < W] = sum[c, r, s]((x[b, c, 2 * h + r - 1, 2 * w + s - 1] ?? 0) * k[o, c, r, s])
    loss = sum[...](y[...] * dy[...]); output dx = grad(loss, x); output dk = grad(loss, k)""",
    ["B=8 H=16 W=16 C=16 O=8", "B=9 H=15 W=23 C=18 O=15 E=f32 --tf32"],
)
# In ping-pong, TMA stages the mask beside the residual.
PROGRAMS["matmul_masked_residual"] = (
    """input x: bf16[M, 64]; input w: bf16[64, N]; input r: bf16[M, N]; input keep: bool[M, N]
    output y = where(keep, x @ w + r, 0)""",
    ["M=1024 N=128", "M=1000 N=208"],
)
# The masked sums and whether any unit is live are one pass down the columns. The new states are copied back.
PROGRAMS["column_masked_sums"] = (
    """input x, dy: bf16[M, N]; input mu: f32[N]; state gain, bias: f32[N]
    scale = sqrt(1 + gain * gain); y = relu(bf16((x - mu) * scale + bias))
    loss = sum[i, c](y[i, c] * dy[i, c]); output dmu = grad(loss, mu)
    dg = grad(loss, gain); db = grad(loss, bias); gain -= 1e-3 * dg; bias -= 1e-3 * db""",
    ["M=4096 N=64", "M=3001 N=40"],
)
PROGRAMS["direct"] = (
    """type E = bf16; input x, dy: E[B, H, W, C]; input k: E[C, 5, 3]; input g: E[C, 3, 3, 2]; input bias: E[C]
    z[b, h < H, w < W, c] = sum[r, s]((x[b, h + r - 2, w + s - 1, c] ?? 0) * k[c, r, s])
    output y = relu(z + bias); output dk = grad(sum[...](z[...] * dy[...]), k)
    output grouped[b, o, h < H // 2, w < W] = sum[r, s, c](
      (x[b, 2 * h + r - 1, w + 2 * s - 2, o // 2 * 2 + c] ?? 0) * g[o, r, s, c])""",
    ["B=4 H=16 W=16 C=16", "B=5 H=19 W=17 C=10 E=f32"],
)
# With odd sides, the last outputs are in no window.
PROGRAMS["direct_pooled"] = (
    """type E = bf16; size P = 2; input x: E[B, C, H, W]; input k: E[O, C, 3, 3]; input bias: f32[O]
    z[b, o, h < H, w < W] = sum[c, r, s]((x[b, c, h + r - 1, w + s - 1] ?? 0) * k[o, c, r, s]) + bias[o]
    output y[b, o, h < H // P, w < W // P] = max[r < P, s < P](tanh(z[b, o, P * h + r, P * w + s]))""",
    ["B=2 H=32 W=32 C=8 O=16", "B=3 H=31 W=41 C=3 O=10 E=f32", "B=3 H=32 W=34 C=3 O=7 E=f32 P=3"],
)
# The residual has no element for the outputs that the crop leaves out.
PROGRAMS["direct_cropped"] = (
    """type E = bf16; input x: E[B, C, H, W]; input k: E[C, O, 3, 3]; input t: E[B, O, 2 * H - 1, 2 * W - 1]
    output y[b, o, h, w] = t[b, o, h, w] + sum[c, r, s](k[c, o, r, s] * where(
      (h + 1 - r) % 2 == 0 and (w + 1 - s) % 2 == 0, x[b, c, (h + 1 - r) // 2, (w + 1 - s) // 2] ?? 0, 0))""",
    ["B=2 H=16 W=16 C=8 O=16", "B=3 H=15 W=21 C=3 O=10 E=f32"],
)

# The simulated GPU splits a reduction over 128 rows or more, and an H100 one over 4,224 or more.
PROGRAMS["row_split"] = (
    """type E = bf16; size M <= 5000; input x, dy: E[M, N]; input w, b: E[N]
    output y = layer_norm(x, w, b); loss = sum[i, j](y[i, j] * dy[i, j])
    output dx = grad(loss, x); output dw = grad(loss, w); output db = grad(loss, b)""",
    ["M=4301 N=72", "M=131 N=1032", "M=4100 N=33 E=f32"],
)
PROGRAMS["row_split_of_heads"] = (
    """type E = f16; input x: E[B, T, H, 24]; input ids: i32[B, T]; input table: f32[7]
    output top[b, t] = max[h, e](x[b, t, h, e])
    output total[h, e] = sum[b, t](x[b, t, h, e] * table[abs(ids[b, t]) % 7])""",
    ["B=3 T=1499 H=2", "B=2 T=67 H=90", "B=65 T=66 H=1 E=f64"],
)
PROGRAMS["row_split_padded"] = (
    """input x: f32[M, 64]; top[i] = max[j](x[i, j])
    output y[a < 2 * M, b < 32] = x[a // 2, a % 2 * 32 + b] - top[a // 2]
    output total[j < 64] = sum[i]((y[2 * i, j] ?? 0) * x[i, j])""",
    ["M=256", "M=4301"],
)
PROGRAMS["matmul_into_states"] = (
    """input x: bf16[M, K]; input dy: bf16[M, N]; state w, m: bf16[N, K]; state b: f32[N]
    loss = sum[i, n]((x @ transpose(w) + bf16(b))[i, n] * dy[i, n])
    m = 0.9 * m + grad(loss, w); w = w - 0.01 * m; b = b * 0.5 - grad(loss, b)""",
    ["M=200 N=136 K=72", "M=67 N=65 K=131"],
)
PROGRAMS["matmul_split"] = (
    """size M <= 9000; input x: bf16[M, K]; input w: bf16[K, N]; input t: f16[M, N]
    z = x @ w; output y = relu(z); output down[j] = sum[i](f32(y[i, j])); output loss = mean[i, j]((z[i, j] - t[i, j]) ** 2)""",
    ["M=259 N=136 K=72", "M=130 N=130 K=1032", "M=8201 N=72 K=16"],
)
PROGRAMS["matmul_split_of_fewer_rows"] = (
    """size M <= 9000, U <= 9000; input x: bf16[M, 32]; input w: bf16[32, 64]
    output z = f32(x @ w); output down[j] = sum[i < U](z[i, j]); output total = sum[i < U, j](abs(z[i, j]))""",
    ["M=500 U=300", "M=8500 U=8200"],
)
PROGRAMS["map_lowest_integers"] = (
    """type E = i16; size L = 32768; input low: bool[N]; input w: i64[N]; state x: E[N]
    output a = abs(x) + w; output b = where(x < 0, E(-x), x) + w; output c = f32(max(x, E(-x)))
    output d = E(abs(i32(x))) + w; x = E(i64(low) * L)""",
    ["N=67", "N=67 E=i8 L=128"],
)
PROGRAMS["row_bounded_in_the_middle"] = (
    """size T <= 300; input x: bf16[3, T, 2, N]; input w: bf16[N]
    output y = softmax(rms_norm(x, w)); output top[b, t, h] = max[j](x[b, t, h, j])""",
    ["T=0 N=40", "T=1 N=40", "T=37 N=131"],
)


def for_each(shapes, text, joint=" + "):
    """The text for each shape, with its number for `$` and itself for `#`."""
    return joint.join(text.replace("$", str(k)).replace("#", shape) for k, shape in enumerate(shapes))


MODEL = ("V, D", "D", "D, D", "3 * D", "D", "V", "2, D, D", "D", "D, 4 * D")
PROGRAMS["batch_clip_adamw"] = (
    "type E = f32; input step: i32 = 3\n"
    + for_each(MODEL, "input g$: E[#]; state p$, m$, v$: f32[#]\n", "")
    + f"output norm = sqrt({for_each(MODEL, 'sum[...](f32(g$[...]) ** 2)')}); clip = min(1, 9 / norm)\n"
    + for_each(
        MODEL,
        "m$ = 0.9 * m$ + 0.1 * clip * g$; v$ = 0.9 * abs(v$) + 0.1 * (clip * g$) ** 2\n"
        "p$ = p$ - m$ / (1 - 0.9 ** f32(step)) / (sqrt(v$) + 0.1); output half$ = bf16(p$)\n",
        "",
    ),
    ["V=640 D=64", "V=1001 D=37", "V=1203 D=40 E=bf16"],
)
PROGRAMS["batch_of_two_launches"] = (
    for_each([f"N + {k * k}" for k in range(131)], "input g$: f32[#]; state p$, m$: f32[#]\n", "")
    + for_each([""] * 131, "m$ = m$ / 2 + g$; p$ = p$ * $.25 - m$", "\n"),
    ["N=2"],
)
PROGRAMS["batch_of_reductions"] = (
    for_each(
        ("M", "M + 3", "2 * M", "M // 2", "M"),
        "input x$, z$: f32[#, N]; output down$[j] = max[i](x$[i, j]); output y$ = softmax(z$)",
        "\n",
    ),
    ["M=9 N=131", "M=1500 N=24", "M=2 N=9000"],
)
PROGRAMS["batch_of_padded_casts"] = (
    "input x: bf16[70, 64]\n"
    + for_each(("N", "N", "N + 2", "N", "N", "N"), "input w$: f32[64, #]; output y$ = x @ bf16(w$)", "\n"),
    ["N=67", "N=72"],
)
PROGRAMS["batch_of_transposes"] = (
    for_each(["M, N"] * 4, "input w$: f32[#]; output t$ = bf16(transpose(w$))", "\n"),
    ["M=136 N=128"],
)

# Products whose epilogue overlaps the next tile's main loop: (text, sizes for a GPU, for the simulator). A block
# must get several tiles, and a sum that is read keeps its 16-bit type only from 2^20 elements up.
OVERLAPPED_EPILOGUES = {
    "column_sums": (
        """size M <= 20000; input x: bf16[M, K]; input w: bf16[K, N]; input b: bf16[N]; input t: f16[M, N]
        z = x @ w; output y = gelu(z + b); output down[j] = sum[i](f32(y[i, j]))
        output loss = mean[i, j]((z[i, j] - t[i, j]) ** 2)""",
        "M=17003 N=504 K=1096",
        "M=2101 N=504 K=200",
    ),
    "states": (
        """input x: bf16[M, K]; input dy: bf16[M, N]; state w, m, v: bf16[N, K]
        g = bf16(transpose(dy) @ x)
        m = 0.9 * m + 0.1 * g; v = 0.9 * v + 0.1 * g * g; w = w - m / (sqrt(v) + 0.1)""",
        "M=2056 N=2440 K=2296",
        "M=72 N=1048 K=1016",
    ),
    "siblings": (
        """input x: bf16[B, M, K]; input g, u: bf16[N, K]; input r: bf16[9, N]; input at: u8[B, M]
        h = bf16(x @ transpose(g) + r[0]); v = bf16(x @ transpose(u) / 4)
        output y[b, i, j] = silu(h[b, i, j]) * v[b, i, j] + r[at[b, i] % 9, j]; output small = f8e5m2(v)""",
        "B=3 M=2001 N=1016 K=520",
        "B=3 M=699 N=504 K=72",
    ),
    "bias_first": (
        """input x: bf16[M, K]; input w: bf16[K, N]; input b: bf16[N]; input s: f32[M]
        output a = bf16(4 + x / 8); output v = bf16(4 + w / 8); c = bf16(b - 16 * K)
        output y[i, j] = bf16((sum[k](a[i, k] * v[k, j]) + c[j]) * s[i])""",
        "M=4500 N=1016 K=264",
        "M=1100 N=1016 K=24",
    ),
    "converted": (
        """input x: bf16[M, K]; input w: bf16[K, N]; input b: bf16[N]; input r: bf16[M, N]
        z = bf16(x @ w + b); output wide = f32(z + r % 0.75) * 3; output large = z > 1e6""",
        "M=4500 N=1016 K=264",
        "M=1100 N=1016 K=24",
    ),
    "f16": (
        PRODUCT.format("M, K", "N, K", "i, k", "j, k"),
        "M=4500 N=1016 K=264 E=f16",
        "M=600 N=248 K=136 E=f16",
    ),
    "convolution": (
        """input x: bf16[B, H, W, 64]; input k: bf16[O, 2, 64]; input r: bf16[B, H, W, O]
        z[b, h < H, w < W, o] = sum[s, c]((x[b, h, w + s - 1, c] ?? 0) * k[o, s, c])
        output y = relu(bf16(z) + r)""",
        "B=22 H=30 W=31 O=248",
        "B=5 H=30 W=31 O=248",
    ),
}
