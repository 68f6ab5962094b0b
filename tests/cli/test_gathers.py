"""Each skeleton that reduces checks a gathered row, up to the last that exists and no further."""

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


@pytest.mark.parametrize("skeleton", PROGRAMS)
def test_the_last_row_is_checked_and_no_padding(sim, skeleton):
    report = sim.json(PROGRAMS[skeleton], *arguments(11), "--check")
    assert report["kernels"][-1]["kind"] == skeleton
    assert "subscript 11 is out of range" in sim.error(1, PROGRAMS[skeleton], *arguments(12))
