"""Programs run on small GPUs, and compile with the oldest NVRTC."""

import os
from pathlib import Path

import pytest

LONG_ROWS = "input x: f32[2, 50257]\noutput y = softmax(x)"
PRODUCT = "input a, b: bf16[256, 256]\noutput y = a @ b"


def schedules(sim, source):
    return sim.json(source, "--emit", "plan")["kernels"][0]["schedules"]


@pytest.mark.parametrize(
    ("source", "wanted", "room"),
    [(LONG_ROWS, "cluster 8", 4), (LONG_ROWS, "cluster 8", 1), (PRODUCT, "cluster 2", 1)],
    ids=["smaller", "none", "product"],
)
def test_a_cluster_that_the_gpu_has_no_room_for_shrinks(sim, source, wanted, room):
    number = next(k for k, text in enumerate(schedules(sim, source)) if wanted in text)
    assert wanted in sim.json(source, "--schedule", number)["kernels"][0]["schedule"]
    report = sim.json(source, "--schedule", number, "--check", env={"TX_SIM_CLUSTER": str(room)})
    assert wanted not in report["kernels"][0]["schedule"]


OLDEST = Path(os.environ.get("TX_BUILD", "build"), "nvrtc-oldest/libnvrtc.so.12").resolve()
EVERY_INSTRUCTION = """
input x: f32[8, 50257]
input a, b: bf16[4096, 4096]
input c, d: f8e4m3[256, 256]
input e, f: i8[256, 256]
input q, k, v: f16[4, 512, 64]
output long_rows = softmax(x)
output product = gelu_tanh(a @ b)
output eights = c @ d
output integers = e @ f
output attention = softmax(q @ transpose(k)) @ v
output total = sum[i, j](x[i, j] ** 3)
""" + "".join(f"input g{k}: f32[{9001 * k}]; output batched{k} = sum[i](g{k}[i])\n" for k in range(1, 6))


@pytest.mark.skipif(not OLDEST.exists(), reason="NVRTC 12.0 is not installed")
@pytest.mark.parametrize("arch", ["sm_75", "sm_89", "sm_90"])
def test_the_oldest_nvrtc_has_every_instruction(tcc, arch):
    tcc.run(EVERY_INSTRUCTION, "--emit", "cubin", "--arch", arch, "-o", "k", env={"TX_NVRTC": str(OLDEST)})
    assert Path("k").read_bytes().startswith(b"\x7fELF")
