"""What the plan says of a program is so."""

import pytest

from tests.paths import TOP

STACK = "input w: f32[32, 64, 64]; input x: f32[64]; input at: i32[3]; input l: i32\n"
ROW, SLICE = 64 * 4, 64 * 64 * 4
TRAFFIC = {
    "slice": ("output y = w[3] @ x", SLICE + 2 * ROW),
    "slice by data": ("output y = w[l] @ x", SLICE + 2 * ROW + 4),
    "slice in a product": ("output y[i, j] = max[k](w[3, i, k] * w[4, j, k])", 3 * SLICE),
    "stencil of a slice": ("output y[i < 64, j] = w[3, i, j] + (w[3, i + 1, j] ?? 0)", 2 * SLICE),
    "window": ("output y[i < 60, j] = max[r < 5](w[l, i + r, j])", SLICE + 60 * ROW + 4),
    "gather": ("output y[t, i] = max[j](w[at[t], 0, j] * x[i])", 3 * ROW + ROW + 12 + 3 * ROW),
    "repeated rows": ("output y[i < 64, j] = w[0, i // 8, j]", 8 * ROW + SLICE),
    "diagonal": ("output y[i] = w[1, i, i]", 2 * ROW),
    "update": ("state s: f32[32, 64]\ns[l, j] := x[j]", 2 * ROW + 4),
    "update that adds": ("state s: f32[32, 64]\ns[l, j] += x[j]", 3 * ROW + 4),
}


def traffic(tcc, source):
    return [kernel["bytes"] for kernel in tcc.json(source, "--emit", "plan")["kernels"]]


@pytest.mark.parametrize("name", TRAFFIC)
def test_only_the_bytes_that_are_touched_count(tcc, name):
    source, expected = TRAFFIC[name]
    assert traffic(tcc, STACK + source) == [expected]


def test_each_layer_counts_its_own_slice(tcc):
    source = "weights w: bf16[8, 512, 512]; input x: bf16[512, 512]\nfor l < 8 { x = x @ w[l] }\noutput x"
    assert traffic(tcc, source) == [3 * 512 * 512 * 2] * 8


def test_a_kernel_quotes_its_lines_once(tcc):
    source = "input x: f32[64, 64]\nfor l < 2 {\n  x = softmax(x)\n}\noutput y[i] = sum[j](x[i, j])"
    lines = [
        line.split("program.tx:")[1]
        for line in tcc.run(source, "--emit", "plan").stdout.splitlines()
        if "program.tx:" in line
    ]
    assert lines == ["3: x = softmax(x)", "5: output y[i] = sum[j](x[i, j])"]


def test_a_run_counts_the_size_that_it_had_and_not_the_bound(sim):
    (kernel,) = sim.json("size T <= 2048; input x: f32[T]; output y = 2 * x", "-D", "T=1025")["kernels"]
    assert (kernel["bytes"], kernel["flops"]) == (2 * 4 * 1025, 1025)


LAYER = """size B <= 64, T <= 128, H = 4, E = 32, D = H * E
    input x: bf16[B, T, D]; input length: i32[B]; weights wq, wk, wv, wo: bf16[D, D]
    def heads(x, w) = reshape(reshape(x, {0}, D) @ w, B, T, H, E)
    q = heads(x, wq); k = heads(x, wk); v = heads(x, wv)
    s[b, h, t, j] = where(j <= length[b] % T, sum[e](q[b, t, h, e] * k[b, j, h, e]) / D, -inf)
    a[b, t, h, e] = sum[j](softmax(s)[b, h, t, j] * v[b, j, h, e])
    output y = reshape(a, {0}, D) @ wo"""


@pytest.mark.parametrize("rows", ["B, T", "B * T"])
def test_bounded_sizes_cost_no_copies(sim, rows):
    plan = sim.json(LAYER.format(rows), "-DB=50", "-DT=100", "--emit", "plan", "--arch", "sm_90")
    assert {kernel["kind"] for kernel in plan["kernels"]} == {"matmul", "attention"}
    sim.run(LAYER.format(rows), "-DB=3", "-DT=100", "--seed", 0, "--check")


def test_a_column_kernel_of_two_passes_loads_its_rows_once(tcc):
    program = (TOP / "bench/programs/ml_deltanet_decode.tx").read_text()
    code = tcc.run(program, "--emit", "cuda", "--arch", "sm_90").stdout
    assert (code.count("load<4>(s_data"), code.count("prefetch_line(&s_data")) == (1, 1)


def test_rows_of_a_small_map_share_their_common_work(sim):
    program = (TOP / "bench/programs/sci_floyd.tx").read_text()
    schedules = sim.json(program, "--emit", "plan", "--arch", "sm_90")["kernels"][-1]["schedules"]
    assert all("unroll 2" in schedule and "blocks per SM 1" in schedule for schedule in schedules)
    sim.run(
        program.replace("k < N", "k < 12").replace("f32[N, N]", "f32[N, N]; d = abs(d)"),
        "-DN=132",
        "--seed",
        0,
        "--check",
    )
