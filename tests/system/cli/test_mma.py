"""Products by mma.sync, on the simulator."""

import pytest

PRODUCT = "input a: {0}[{1}]\ninput b: {0}[{2}]\noutput c[i, j] = sum[k](a[{3}] * b[{4}])"
HALVES = PRODUCT.format("f16", "70, 136", "70, 72", "k, i", "k, j")
FLOATS = PRODUCT.format("f32", "130, 131", "132, 131", "i, k", "j, k")
DEEP_BYTES = PRODUCT.format("i8", "20, 4112", "40, 4112", "i, k", "j, k")
# The sum ends in the middle of 16 bytes, and what follows it there is not zero.
PART_OF_ROWS = "input a, b: bf16[72, 80]\noutput c[i, j] = sum[k < 75](a[i, k] * b[j, k])"
SIBLINGS = """input x: bf16[2, 9, 12, 64]; input g, u: bf16[40, 3, 64]
output y[b, h, w < 12, o] = (silu(sum[s, c]((x[b, h, w + s - 1, c] ?? 0) * g[o, s, c]))
  * sum[s, c]((x[b, h, w + s - 1, c] ?? 0) * u[o, s, c]))"""


@pytest.mark.parametrize(
    ("source", "options", "architecture"),
    [
        (HALVES, [], 80),
        (FLOATS, [], 89),
        (FLOATS, ["--tf32"], 80),
        (DEEP_BYTES, ["--steps", 2], 120),
        (PART_OF_ROWS, [], 100),
        (SIBLINGS, [], 86),
    ],
    ids=["transposed", "split_f32", "tf32", "split_sum", "part_of_rows", "siblings"],
)
def test_matches_the_reference(sim, source, options, architecture):
    assert "MmaMainloop" in sim.run(source, *options, "--emit", "cuda", "--arch", f"sm_{architecture}").stdout
    sim.run(source, *options, "--check", env={"TX_SIM_ARCH": str(architecture)})


def test_can_be_forced_on_sm_90(sim):
    emit = (HALVES, "--emit", "cuda", "--arch", "sm_90")
    assert "mma.sync.aligned" not in sim.run(*emit, env={"TX_TENSOR_CORES": ""}).stdout
    assert "mma.sync.aligned" in sim.run(*emit, env={"TX_TENSOR_CORES": "mma"}).stdout
    sim.run(HALVES, "--check", env={"TX_TENSOR_CORES": "mma"})
