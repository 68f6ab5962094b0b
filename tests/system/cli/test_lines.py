"""A model's kernels, traced back to its source: in --bench, in their names and in the drawing."""

import os
import re
import shutil
import subprocess

import pytest

LAYERS = """def linear(x, w) = x @ w
def block(x, w) {
  hidden = relu(linear(x, w))
  return linear(hidden, w)
}"""
MODEL = """import "layers.tx"
input x: f32[1, 64]
input w: f32[64, 64]
for l < 3 {
\tx = block(x, w)
}
output y = linear(x, w) # "quoted" 100%s \\"""


@pytest.fixture(autouse=True)
def layers(sim):
    (sim.folder / "layers.tx").write_text(LAYERS)


def test_bench_groups_kernels_by_line(sim):
    report = sim.json(MODEL, "--bench")
    kernels, lines = report["kernels"], report["lines"]
    assert sorted(k for line in lines for k in line["kernels"]) == list(range(len(kernels)))
    for line in lines:
        assert {kernels[k]["line"] for k in line["kernels"]} == {line["line"]}
        for field in ("run_us", "bytes", "flops"):
            assert line[field] == pytest.approx(sum(kernels[k][field] for k in line["kernels"]))
    assert [line["run_us"] for line in lines] == sorted((line["run_us"] for line in lines), reverse=True)
    assert sum(line["share"] for line in lines) == pytest.approx(1)
    by_place = {(line["file"], line["line"]): line for line in lines}
    assert len(by_place["layers.tx", 3]["kernels"]) == 3
    assert by_place["program.tx", 7]["text"] == MODEL.splitlines()[-1]
    text = sim.run(MODEL, "--bench").stdout
    assert re.search(r"^layers.tx:3 +3 +\d+% .* hidden = relu\(linear\(x, w\)\)$", text, re.M)


def test_lines_come_only_with_bench_on_a_gpu(tcc, sim):
    assert "lines" not in sim.json(MODEL) and "share" not in sim.run(MODEL).stdout
    assert tcc.json(MODEL, "--bench")["lines"] == []


def test_a_path_need_not_be_text(sim):
    name = os.fsdecode(b"a\t\xff.tx")
    (sim.folder / name).write_text(MODEL)
    assert "a\t\ufffd.tx" in {line["file"] for line in sim.json(None, name, "--bench")["lines"]}


def test_kernels_take_the_names_of_their_statements(tcc):
    names = [kernel["name"] for kernel in tcc.json(MODEL, "--emit", "plan")["kernels"]]
    assert set(names) <= {"hidden", "block", "x", "y"} and names.count("hidden") == 3
    assert re.search(r"^hidden_\w+\(", tcc.run(MODEL, "--emit", "cuda").stdout, re.M)


def test_the_drawing_has_a_box_for_each_kernel(tcc):
    drawing = tcc.run(MODEL, "--emit", "dot").stdout
    assert drawing.count("subgraph cluster_") == tcc.json(MODEL, "--emit", "plan")["launches"]
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed, so the drawing was not laid out")
    done = subprocess.run(["dot", "-Tsvg"], input=drawing, text=True, capture_output=True, check=True)
    assert "hidden" in done.stdout and done.stderr == ""
