"""The library on a real GPU, beside the frameworks and without NVRTC. A test that lacks one is skipped."""

import gc
import importlib
import re
import sys
import threading

import numpy as np
import pytest

import tx
from tests.conftest import Command, need_gpu
from tests.paths import BUILD, TOP

LAYERS = 12  # each is a launch, so the run is replayed as a graph
CHAIN = f"""size N <= 4096; input x: f32[N]
for l < {LAYERS} {{ x[i] = x[i] + 1 + 0 * cumsum[i](x[i]) }}
output y = x"""


@pytest.fixture
def gpu(tcc):
    need_gpu()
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


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


def test_launches_fill_their_own_host_outputs(chain):
    outputs = np.zeros((3, 8), np.float32)
    for k, y in enumerate(outputs):
        chain.bind("x", np.full(8, k, np.float32))
        chain.bind_output("y", y)
        chain.launch()
    chain.wait()
    assert outputs.tolist() == [[k + LAYERS] * 8 for k in range(3)]


def test_a_tensor_on_a_named_stream_is_not_given_away_early(chain, torch):
    x, y, side = torch.ones(4096, device="cuda"), torch.zeros(4096, device="cuda"), torch.cuda.Stream()
    chain.bind("x", x)
    chain.bind_output("y", y)
    chain.prepare()
    torch.cuda.synchronize()
    for stream in (side, side.cuda_stream):
        chain.bind("x", x := torch.ones_like(y))
        y.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
        chain.launch(stream)
        del x
        chain.bind("x", torch.zeros_like(y))
        others = [torch.full_like(y, 100) for _ in range(8)]
        chain.wait()
        assert (y == 1 + LAYERS).all() and (others[0] == 100).all()


def test_one_time_work_follows_pytorchs_weights(torch):
    x, w, y = torch.ones(1, device="cuda"), torch.ones(4096, device="cuda"), torch.zeros(1, device="cuda")
    source = "input x: f32[1]; weights w: f32[4096]; output y = x * sum[k](w[k])"
    with tx.compile(source, device="cuda", tune="off") as program:
        program.bind("x", x)
        program.bind("w", w)
        program.bind_output("y", y)
        for change in (lambda: None, lambda: w.mul_(2), lambda: setattr(w, "data", w + 1)):
            change()
            program.launch()
            assert y == w.sum()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            program.launch()
        w += 1
        graph.replay()
        assert program.fetch("y") == 4 * 4096


def under_way(torch, y):
    """A program whose run has yet to start, on a stream of its own."""
    program, side = tx.compile("output y[i < 8] = f32(i)", device="cuda", tune="off"), torch.cuda.Stream()
    program.bind_output("y", y)
    program.prepare()
    with torch.cuda.stream(side):
        torch.cuda._sleep(400_000_000)
        program.launch()
    return program, side


def test_closing_waits_for_the_run(torch):
    program, side = under_way(torch, torch.zeros(8, device="cuda"))
    program.close()
    assert side.query()


@pytest.mark.parametrize("elsewhere", [False, True], ids=["in the capturing thread", "in another thread"])
def test_a_capture_survives_the_collection_of_a_program(torch, elsewhere):
    y, count, graph = torch.zeros(8, device="cuda"), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    programs = [under_way(torch, y)]
    collector = threading.Thread(target=lambda: (programs.clear(), gc.collect()))
    with torch.cuda.graph(graph):
        count += 1
        if elsewhere:
            collector.start()
            collector.join()
        else:
            collector.run()
        count += 1
    graph.replay()
    assert count == 2 and y.tolist() == list(range(8))


@pytest.fixture
def layer(gpu):
    """A function whose weight has one-time work, PyTorch's own version of it, and arguments for both."""
    torch = pytest.importorskip("torch")
    function = importlib.import_module("tx.torch").compile(
        """input x: f32[M, K]; weights w: f32[K, N]; input scale: f32; input shift: f32 = 1
        output y = softmax(x @ tanh(w) * scale) + shift""",
        tune="off",
    )

    def expected(x, w, scale):
        return (x @ w.tanh() * scale).softmax(1) + 1

    torch.manual_seed(0)
    x, w = (torch.randn(shape, device="cuda", requires_grad=True) for shape in ((96, 64), (64, 80)))
    return torch, function, expected, x, w


def value_and_gradients(function, x, w):
    """Two calls of two shapes, with strided gradients coming in."""
    loss = function(x, w, 0.25).T[:7].square().sum() + function(x[:5], w, 0.5)[:, 3].sum()
    return loss.detach(), *sys.modules["torch"].autograd.grad(loss, (x, w))


def test_a_pytorch_function_follows_the_current_stream(layer):
    torch, function, expected, x, w = layer
    for _ in range(3):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            with torch.no_grad():
                w *= 0.8
            found, wanted = (value_and_gradients(each, x, w) for each in (function, expected))
            torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


def test_a_pytorch_function_is_captured_with_its_backward_pass(layer):
    torch, function, expected, x, w = layer
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        value_and_gradients(function, x, w)
    with torch.cuda.graph(graph):
        found = value_and_gradients(function, x, w)
    for rows in range(6, 26):  # more shapes than are kept
        function(x.detach()[:rows], w.detach(), 1)
    for _ in range(3):
        with torch.no_grad():
            x.normal_()
            w.normal_()
        graph.replay()
        torch.testing.assert_close(found, value_and_gradients(expected, x, w), rtol=1e-4, atol=1e-4)


def test_a_pytorch_function_is_compiled_for_changing_shapes(layer):
    torch, function, expected, x, w = layer
    torch.compiler.reset()
    compiled = torch.compile(lambda x, w: function(x, w, 0.25) * 2, backend="aot_eager", fullgraph=True)
    for rows in (96, 40, 7):
        part = x.detach()[:rows].clone().requires_grad_()
        results = compiled(part, w), expected(part, w, 0.25) * 2
        found, wanted = ((y, *torch.autograd.grad(y[:, 3].sum(), (part, w))) for y in results)
        torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


def test_a_pytorch_function_reports_a_range_error_when_waited_for_or_called_again(gpu):
    torch = pytest.importorskip("torch")
    function = importlib.import_module("tx.torch").compile("input x: f32[3]; input k: i64; output y = x[k]")
    x = torch.arange(3.0, device="cuda")
    function(x, 3)
    with pytest.raises(tx.ProgramError, match="out of range"):
        function.wait()
    assert function(x, torch.tensor(2)) == 2
    function(x, 3).item()
    with pytest.raises(tx.ProgramError, match="out of range"):
        function(x, 0)


def test_the_digits_are_learnt_and_resumed(gpu):
    pytest.importorskip("sklearn")
    digits = Command(gpu.folder, sys.executable, TOP / "examples/digits.py", "--device=cuda")
    env = {"PYTHONPATH": str(TOP / "python")}
    assert int(re.search(r"(\d+) of 359", digits.run(None, env=env).stdout)[1]) >= 0.98 * 359
    # On a busy card a search runs out of time, and the next run goes on with it and changes the kernels.
    digits.run(None, "--tune=off", "--save=unbroken.npz", env=env)
    digits.run(None, "--tune=off", "--stop=300", "--save=broken.npz", env=env)
    digits.run(None, "--tune=off", "--resume=broken.npz", "--save=resumed.npz", env=env)
    np.testing.assert_equal(dict(np.load("resumed.npz")), dict(np.load("unbroken.npz")))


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
