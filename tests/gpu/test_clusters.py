"""What only a GPU can show of clusters: the driver finds room for them, and their blocks' mail arrives."""

import pytest

from tests.paths import BUILD

LONG_ROWS = "input x: f32[8, 50257]\noutput y = softmax(x)"
PRODUCT = "input a, b: bf16[512, 512]\noutput y = a @ b"
OLDEST = BUILD / "nvrtc-oldest/libnvrtc.so.12"


@pytest.mark.parametrize("oldest", [False, True], ids=["usual NVRTC", "NVRTC 12.0"])
@pytest.mark.parametrize("source", [LONG_ROWS, PRODUCT], ids=["long rows", "product"])
def test_a_cluster_runs_as_it_was_chosen(gpu, source, oldest):
    if oldest and not OLDEST.exists():
        pytest.skip("NVRTC 12.0 is not installed")
    schedules = gpu.json(source, "--emit", "plan")["kernels"][0]["schedules"]
    chosen = next((text for text in schedules if "cluster" in text), None)
    if not chosen:
        pytest.skip("this GPU's kernel has no clusters")
    env = {"TX_NVRTC": str(OLDEST)} if oldest else {}
    report = gpu.json(source, "--schedule", schedules.index(chosen), "--check", env=env)
    assert report["kernels"][0]["schedule"] == chosen


@pytest.mark.parametrize(("device", "sizes"), [("sim", (136, 72, 4000)), ("gpu", (776, 1544, 6200))])
def test_clusters_merge_the_splits_of_a_deep_sum(request, device, sizes):
    tcc = request.getfixturevalue(device)
    source = "input a: bf16[{2}, {0}]; input b: bf16[{2}, {1}]; output y = transpose(a) @ b".format(*sizes)
    schedules = tcc.json(source, "--emit", "plan")["kernels"][0]["schedules"]
    if "warps" in schedules[0]:
        pytest.skip("this GPU's kernel has no clusters")
    chosen = next(text for text in schedules if "cluster 2, split" in text)
    tcc.run(source, "--schedule", schedules.index(chosen), "--check", "--steps", 2)
