"""What only a GPU can show of branches: one that is not taken costs little, tuned or not."""

import pytest

SOURCE = """size N = 4096
input x: bf16[N, N]
input q: bf16[N // 128, N, 64]
input k: i32
weights w: bf16[N, N]
if k > 0 {
  x = softmax(gelu(x @ w / 64) @ w / 64)
  q = softmax(q @ transpose(q) / 8) @ q
}
output x, q"""


@pytest.mark.parametrize("k", [0, 1])
def test_either_branch_is_right(gpu, k):
    gpu.run(SOURCE, "-DN=1024", "-i", f"k={k}", "--tune", "off", "--steps", 3, "--check")


def test_a_branch_that_is_not_taken_takes_a_fraction_of_the_time(gpu):
    skipped, taken = (gpu.json(SOURCE, "-i", f"k={k}", "--bench")["run_us"] for k in (0, 1))
    assert skipped < taken / 3
