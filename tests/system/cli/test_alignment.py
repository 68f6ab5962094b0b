"""Tensors that start off a 16-byte boundary."""


def test_a_thread_with_several_results_stores_them_one_by_one(sim):
    source = "input a, b: u16[64, 8]\noutput y[i, j] = i32(sum[k < 32](b[j, k % 8] * a[i, k % 8]))\n"
    report = sim.json(source, "--check", env={"TX_MISALIGN": "1"})
    assert [kernel["kind"] for kernel in report["kernels"]] == ["pairs"]
