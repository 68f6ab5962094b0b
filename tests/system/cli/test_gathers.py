"""Reads at an edge: gathered rows are checked up to the last that exists, and an empty tensor is not read."""

import pytest

ROWS = 260
GATHERED = "input a: {0}[11, 130]; input ids: i32[260]; input w: {0}[130, {1}]\n"
PROGRAMS = {
    "pairs": GATHERED.format("f32", 277) + "output y[i, j] = max[k](a[ids[i] - 1, k] * w[k, j])",
    "matmul": GATHERED.format("bf16", 72) + "output y[i, j] = sum[k](a[ids[i] - 1, k] * w[k, j])",
    "row": GATHERED.format("f32", 1) + "output y[i] = max[k](a[ids[i] - 1, k] * w[k, 0])",
}


def arguments(last):
    """A row that only pads a tile would read an id of 0, which is out of range."""
    return "-i", f"ids={[1] * (ROWS - 1) + [last]}", "--tune", "off"


@pytest.mark.parametrize("template", PROGRAMS)
def test_the_last_row_is_checked_and_no_padding(sim, template):
    report = sim.json(PROGRAMS[template], *arguments(11), "--check")
    assert report["kernels"][-1]["kind"] == template
    assert "subscript 11 is out of range" in sim.error(1, PROGRAMS[template], *arguments(12))


@pytest.mark.parametrize("size", ["N = 0", "N <= 9"])
@pytest.mark.parametrize("schedule", [0, 5])
def test_a_padded_read_of_an_empty_tensor_touches_no_memory(sim, size, schedule):
    source = f"size {size}; input x: f32[N]\noutput y[i < 2, j < 16] = x[j - i] ?? 2"
    options = ("-D", "N=0", "--schedule", schedule)
    assert "load_shifted" not in sim.run(source, *options, "--emit", "cuda").stdout
    (y,) = sim.json(source, *options)["outputs"]
    assert y["min"] == y["max"] == 2
