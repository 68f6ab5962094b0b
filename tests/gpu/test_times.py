"""Tests that compare times, and so have the card to themselves."""

SOURCE = """size BOUND = 100
input x: f32[1024]
for t < BOUND while t < 50 { y[i < 1024] = cumsum[i](x[1023 - i]); x = sin(y) }
output x"""


def test_the_time_of_a_loop_does_not_go_by_its_bound(gpu):
    near, far = (gpu.json(SOURCE, f"-DBOUND={n}", "--tune", "off", "--bench")["run_us"] for n in (100, 10**6))
    assert far < 2 * near


def test_a_kernel_is_timed_in_a_round_that_runs(gpu):
    source = """input x: f32[8192, 8192]
    for t < 100 while t < 2 { x = softmax(x) }
    output x"""
    report = gpu.json(source, "--tune", "off", "--bench")
    assert (
        max(kernel["run_us"] for kernel in report["kernels"] if kernel["kind"] == "row")
        > report["run_us"] / 8
    )
