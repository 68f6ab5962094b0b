"""The library on a real GPU, beside the frameworks and without NVRTC. A test that lacks one is skipped."""

import numpy as np
import pytest
from conftest import BUILD, Command

import tx

LAYERS = 12  # each is a launch, so the run is replayed as a graph
CHAIN = f"""size N <= 4096; input x: f32[N]
for l < {LAYERS} {{ x[i] = x[i] + 1 + 0 * cumsum[i](x[i]) }}
output y = x"""


@pytest.fixture
def gpu(tcc):
    try:
        with tx.compile("output y = 1", device="cuda") as program:
            program.prepare()
    except tx.DeviceError:
        pytest.skip("there is no GPU")
    return Command(tcc.folder, BUILD / "tcc", "--device", "cuda", "--tune", "off")


@pytest.fixture
def chain(gpu):
    with tx.compile(CHAIN, device="cuda", tune="off") as program:
        yield program


def test_it_follows_pytorchs_stream_and_graph(chain):
    torch = pytest.importorskip("torch")
    x, y = torch.zeros(4096, device="cuda"), torch.zeros(4096, device="cuda")
    chain.bind("x", x)
    chain.bind_output("y", y)
    chain.prepare()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x += 5
        chain.launch()
        assert (y == 5 + LAYERS).all()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        chain.launch()
        x.copy_(y)
    for _ in range(3):
        graph.replay()
    assert (x == 5 + 3 * LAYERS).all()


def test_cupy_arrays_are_used_in_place(chain):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x, y = cupy.arange(999, dtype="float32"), cupy.zeros(999, "float32")
        chain.bind("x", x)
        chain.bind_output("y", y)
        x *= 2
        chain.launch()
        np.testing.assert_array_equal(y.get(), 2 * np.arange(999) + LAYERS)


def test_jax_arrays_are_used_in_place(chain, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    x, y = jnp.arange(999, dtype="float32") * 2, jnp.empty(999, "float32")
    chain.bind("x", x)
    chain.bind_output("y", y)
    chain.run()
    np.testing.assert_array_equal(y + 1, 2 * np.arange(999) + LAYERS + 1)


def test_a_saved_program_needs_no_nvrtc(gpu):
    source = "size T <= 40; input x: bf16[T, 256]; input w: bf16[256, 256]; output y = softmax(x @ w)"
    without = {"TX_NVRTC": "/absent/libnvrtc.so", "TX_CACHE_DIR": ""}
    assert "TX_NVRTC" in gpu.error(3, source, "-DT=1", env=without)
    gpu.run(source, "--save", "saved.txp")
    for rows in (1, 7, 40):
        gpu.run(None, "saved.txp", f"-DT={rows}", "--check", env=without)
    saved = bytearray((gpu.folder / "saved.txp").read_bytes())
    saved[len(saved) // 2] ^= 1
    (gpu.folder / "saved.txp").write_bytes(saved)
    assert "checksum" in gpu.error(1, None, "saved.txp", "-DT=1", env=without)
