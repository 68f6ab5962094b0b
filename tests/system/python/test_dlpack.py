"""Arrays by DLPack: NumPy's and JAX's own on the CPU, and mock CUDA producers on the simulated GPU."""

import ctypes
import gc
import struct
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import tx

DOUBLE = "input x: f32[M, N]\noutput y = 2 * x"
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Foreign:
    """A NumPy array that can be reached only by the protocol."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldForeign(Foreign):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


@pytest.mark.parametrize("wrap", [Foreign, OldForeign])
def test_host_arrays_are_used_in_place_and_given_back(wrap):
    x, y = np.ones((3, 2), np.float32), np.zeros((2, 2), np.float32)
    program = tx.compile(DOUBLE, device="cpu")
    program.bind("x", wrap(x[1:]))
    program.bind_output("y", wrap(y))
    x[2, 1] = 5
    alive = weakref.ref(x)
    del x
    program.run()
    assert y.tolist() == [[2, 2], [2, 10]] and alive() is not None
    program.close()
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("name", ["bool", "i8", "i16", "i32", "i64", "u8", "u64", "f16", "f32", "f64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (1, 3)])
def test_types_and_shapes(name, shape):
    x = np.ones(shape, name if name == "bool" else f"{name[0]}{int(name[1:]) // 8}")
    program = tx.compile(f"input x: {name}{list(shape) or ''}\noutput y = x", device="cpu")
    program.bind("x", Foreign(x))
    program.run()
    np.testing.assert_array_equal(program.fetch("y"), x, strict=True)


def test_what_cannot_be_shared_is_refused():
    x, program = np.ones((2, 3), np.float32), tx.compile(DOUBLE, device="cpu")
    for wrong, reason in (
        (x.T, "dense"),
        (x.astype(np.complex64), "complex64"),
        (x.astype(">f4"), "byte order"),
    ):
        with pytest.raises(tx.UsageError, match=f"`x`.*{reason}"):
            program.bind("x", Foreign(wrong))
    x.flags.writeable = False
    if np.lib.NumpyVersion(np.__version__) < "2.1.0":
        pytest.skip("this NumPy cannot export a read-only array")
    program.bind("x", Foreign(x))
    with pytest.raises(tx.UsageError, match=r"`y`.*read-only"):
        program.bind_output("y", Foreign(x))


@pytest.mark.parametrize(
    ("name", "jax_name"),
    [("f32", "float32"), ("bf16", "bfloat16"), ("f8e4m3", "float8_e4m3fn"), ("f8e5m2", "float8_e5m2")],
)
def test_jax_arrays(name, jax_name):
    jnp = pytest.importorskip("jax.numpy")
    program = tx.compile(f"input x: {name}[N]\noutput y = f32(x) * 2", device="cpu")
    y = jnp.zeros(3, device=sys.modules["jax"].devices("cpu")[0])
    program.bind("x", jnp.array([1, 2, 3], jax_name, device=y.device))
    program.bind_output("y", y)
    program.run()
    assert (y + 1).tolist() == [3, 5, 7]


# ---- On the simulated GPU


@pytest.fixture
def gpu(simulator):
    return simulator


class CudaArray:
    """Lays out the structs of dlpack.h by itself, and records the streams that it is asked to order."""

    def __init__(self, gpu, values, device=(2, 0), version=1, flags=0, skew=0):
        values = np.float32(values)
        base = gpu.tx_test_device_memory(ctypes.c_size_t(values.nbytes + 16 + skew)) + skew
        self.values = np.ctypeslib.as_array((ctypes.c_float * values.size).from_address(base + 16))
        self.values[:] = values.flat
        self.shape, self.device, self.asked = np.int64(values.shape), device, []
        self.name = b"dltensor_versioned" if version else b"dltensor"
        tensor = struct.pack(
            "PiiiBBHPPQ", base, *device, values.ndim, 2, 32, 1, self.shape.ctypes.data, 0, 16
        )
        whole = struct.pack("IIPPQ", version, 0, 0, 0, flags) + tensor if version else tensor + bytes(16)
        self.managed = ctypes.create_string_buffer(whole)

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, max_version=None):
        self.asked.append(stream)
        return new_capsule(self.managed, self.name, None)


class JaxArray(CudaArray):
    __module__ = "jaxlib._jax"


class CupyArray(CudaArray):
    __module__ = "cupy"


class TorchTensor(CudaArray):
    __module__ = "torch"
    dtype, layout, is_cuda, requires_grad, _version = "torch.float32", "strided", True, False, 0

    def __init__(self, gpu, values):
        super().__init__(gpu, values)
        self.shape, self.recorded = self.shape.tolist(), []
        self.record_stream = self.recorded.append

    def data_ptr(self):
        return self.values.ctypes.data

    def untyped_storage(self):
        return SimpleNamespace(nbytes=lambda: self.values.nbytes)

    def is_contiguous(self):
        return True

    def is_neg(self):
        return 0

    is_inference = get_device = storage_offset = stride = is_neg


class TorchStream:
    def __init__(self, handle):
        self.cuda_stream, self.awaited = handle, []
        self.wait_stream = self.awaited.append


@pytest.fixture
def current(monkeypatch):
    """The current stream of each mock framework, and whether it is being captured."""
    streams = SimpleNamespace(torch=0x1000, cupy=0x2000, captured=False)
    torch = SimpleNamespace(
        current_stream=lambda _: TorchStream(streams.torch),
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: streams.captured,
    )
    cupy = SimpleNamespace(
        get_current_stream=lambda _: SimpleNamespace(ptr=streams.cupy, is_capturing=lambda: streams.captured)
    )
    autograd = SimpleNamespace(graph=SimpleNamespace(increment_version=lambda _: None))
    nn = SimpleNamespace(Parameter=type("Parameter", (), {}))
    monkeypatch.setitem(
        sys.modules, "torch", SimpleNamespace(cuda=torch, strided="strided", autograd=autograd, nn=nn)
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cupy))
    return streams


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def doubling(gpu, cache):
    with tx.compile(DOUBLE, device="cuda", tune="off", cache_directory=cache) as program:
        yield program


def launches_on(gpu, stream, program, *arguments):
    program.prepare()
    gpu.tx_test_watch_stream(ctypes.c_void_p(stream))
    program.launch(*arguments)
    return gpu.tx_test_watched_work()


@pytest.mark.parametrize("options", [{}, {"version": 0}, {"device": (13, 0)}])
def test_gpu_arrays_are_used_in_place(gpu, doubling, options):
    x, y = CudaArray(gpu, [[1, 2]], **options), CudaArray(gpu, [[0, 0]], **options)
    doubling.bind("x", x)
    doubling.bind_output("y", y)
    copies = [gpu.tx_test_call_count(name) for name in (b"cuMemcpyHtoDAsync", b"cuMemcpyDtoHAsync")]
    x.values[1] = 5
    doubling.run()
    assert y.values.tolist() == [2, 10]
    assert copies == [gpu.tx_test_call_count(name) for name in (b"cuMemcpyHtoDAsync", b"cuMemcpyDtoHAsync")]


@pytest.mark.parametrize(("kind", "framework"), [(TorchTensor, "torch"), (CupyArray, "cupy")])
def test_a_run_takes_the_frameworks_current_stream(gpu, doubling, current, kind, framework):
    doubling.bind("x", kind(gpu, [[1, 2]]))
    assert launches_on(gpu, getattr(current, framework), doubling) == 1
    setattr(current, framework, 0x3000)
    assert launches_on(gpu, 0x3000, doubling) == 1
    assert launches_on(gpu, 0x4000, doubling, SimpleNamespace(ptr=0x4000)) == 1
    assert launches_on(gpu, 0x3000, doubling, 0) == 0
    doubling.bind("x", tx.DeviceArray(CudaArray(gpu, [[1, 2]]).values.ctypes.data, "f32", (1, 2)))
    assert launches_on(gpu, 0x3000, doubling) == 0


def test_a_wait_covers_the_launchs_stream_and_the_current_one(gpu, doubling, current, monkeypatch):
    doubling.bind("x", TorchTensor(gpu, [[1, 2]]))
    doubling.launch()
    current.torch, waited = 0x3000, []
    monkeypatch.setattr(gpu, "tx_wait", lambda _, stream: waited.append(stream) or 0)
    doubling.wait()
    doubling.wait()
    assert waited == [0x1000, 0x3000, 0x3000]


@pytest.mark.parametrize(
    ("stream", "expected"), [(None, 0), (0, 0), (0x4000, 0), (SimpleNamespace(cuda_stream=0x4000), 0x4000)]
)
def test_a_wait_covers_a_launch_that_was_on_no_current_stream(
    gpu, doubling, current, monkeypatch, stream, expected
):
    doubling.bind("x", np.ones((1, 2), np.float32))
    doubling.launch(stream)
    doubling.bind("x", TorchTensor(gpu, [[1, 2]]))
    waited = []
    monkeypatch.setattr(gpu, "tx_wait", lambda _, stream: waited.append(stream) or 0)
    doubling.wait()
    assert waited == [expected, current.torch]


@pytest.mark.parametrize(
    ("kind", "leader", "stream"),
    [
        (CupyArray, TorchTensor, None),
        (JaxArray, TorchTensor, None),
        (JaxArray, CupyArray, None),
        (CudaArray, TorchTensor, 0x1000),
    ],
)
def test_a_capture_waits_for_no_producer(gpu, doubling, current, kind, leader, stream):
    doubling.bind("x", x := kind(gpu, [[1, 2]]))
    doubling.bind_output("y", leader(gpu, [[0, 0]]))
    x.asked.clear()
    current.captured = True
    doubling.launch(stream)
    assert x.asked == []
    current.captured = False
    doubling.launch(stream)
    assert len(x.asked) == 1


@pytest.mark.parametrize(
    ("kind", "asked"),
    [(CudaArray, [1, 0x1000, 0x1000]), (JaxArray, [1, 0x1000]), (CupyArray, [0x2000, 0x1000, 0x1000])],
)
def test_other_producers_make_the_runs_stream_wait(gpu, doubling, current, kind, asked):
    x = kind(gpu, [[1, 2]])
    doubling.bind("x", x)
    doubling.bind_output("y", TorchTensor(gpu, [[0, 0]]))
    doubling.run()
    doubling.run()
    assert x.asked == asked


def test_an_array_outlives_its_binding_until_its_run_is_waited_for(gpu, doubling):
    x = JaxArray(gpu, [[1, 2]])
    doubling.bind("x", x)
    alive = weakref.ref(x)
    del x
    doubling.launch()
    doubling.bind("x", JaxArray(gpu, [[3, 4]]))
    assert alive() is not None
    doubling.wait()
    assert alive() is None and doubling.fetch("y").tolist() == [[2, 4]]


def test_a_tensor_is_recorded_on_each_stream_once(gpu, doubling, current):
    doubling.bind("x", x := TorchTensor(gpu, [[1, 2]]))
    doubling.bind_output("y", y := TorchTensor(gpu, [[0, 0]]))
    side = TorchStream(0x4000)
    for stream in (None, side, side, current.torch):
        doubling.launch(stream)
    for tensor in (x, y):
        assert [stream.cuda_stream for stream in tensor.recorded] == [current.torch, 0x4000]
    assert [stream.cuda_stream for stream in side.awaited] == [current.torch]


@pytest.mark.parametrize("kind", [TorchTensor, CupyArray])
def test_an_array_outlives_a_run_on_a_stream_that_its_framework_does_not_know(gpu, doubling, current, kind):
    doubling.bind("x", x := kind(gpu, [[1, 2]]))
    alive = weakref.ref(x)
    del x
    doubling.launch(0x4000)
    doubling.bind("x", kind(gpu, [[3, 4]]))
    assert alive() is not None
    doubling.wait()
    assert alive() is None


def test_one_time_work_follows_a_weight_on_the_gpu(gpu, cache, current):
    source = "input x: f32[1]\nweights w: f32[4096]\noutput y = x * sum[k](w[k])"
    with tx.compile(source, device="cuda", tune="off", cache_directory=cache) as program:
        program.bind("x", TorchTensor(gpu, [1]))
        program.bind("w", w := TorchTensor(gpu, np.ones(4096)))
        assert launches_on(gpu, current.torch, program) == 1
        w.values[:], w._version = 2, 1
        program.run()
        assert program.fetch("y") == 8192 and launches_on(gpu, current.torch, program) == 1
        w.values[:], w.requires_grad = 3, True
        program.run()
        assert program.fetch("y") == 3 * 4096
        w.requires_grad, current.captured = False, True
        assert launches_on(gpu, current.torch, program) == 2
        current.captured = False


def test_one_time_work_is_kept_only_for_an_array_that_cannot_change(gpu, cache, current):
    source = "input x: f32[1]\nweights w: f32[4096]\noutput y = x * sum[k](w[k])"
    with tx.compile(source, device="cuda", tune="off", cache_directory=cache) as program:
        program.bind("x", CupyArray(gpu, [1]))
        program.bind("w", w := CupyArray(gpu, np.ones(4096)))
        program.run()
        w.values[:] = 2
        program.run()
        assert program.fetch("y") == 8192
        program.bind("w", JaxArray(gpu, np.ones(4096)))
        assert launches_on(gpu, current.cupy, program) == 1


def test_a_program_that_is_collected_during_a_capture_is_freed_after_it(gpu, cache, doubling, current):
    program = tx.compile(DOUBLE, device="cuda", tune="off", cache_directory=cache)
    program.bind("x", np.ones((1, 2), np.float32))
    program.launch()
    calls, current.captured = gpu.tx_test_call_count(b"*"), True
    del program
    gc.collect()
    assert gpu.tx_test_call_count(b"*") == calls
    releases, current.captured = gpu.tx_test_call_count(b"cuDevicePrimaryCtxRelease"), False
    doubling.wait()
    assert gpu.tx_test_call_count(b"cuDevicePrimaryCtxRelease") == releases + 1


@pytest.mark.parametrize("flags", [0, 1])  # read-only
def test_a_jax_array_is_written_once(gpu, doubling, flags):
    doubling.bind("x", JaxArray(gpu, [[1, 2]]))
    for _ in range(2):
        doubling.bind_output("y", y := JaxArray(gpu, [[0, 0]], flags=flags))
        doubling.run()
        assert y.values.tolist() == [2, 4]
    with pytest.raises(tx.UsageError, match=r"`y`.*new"):
        doubling.run()
    doubling.bind_output("y", JaxArray(gpu, [[0, 0]], flags=flags))
    doubling.run()
    doubling.bind_output("y", y)
    with pytest.raises(tx.UsageError, match=r"`y`.*new"):
        doubling.run()


def test_wrong_gpu_arrays_are_refused(gpu):
    with tx.compile("input x: f32[1]\nstate s: f32[1]\ns = s + x", device="cuda") as program:
        for name, wrong, reason in (
            ("x", CudaArray(gpu, [1], device=(2, 1)), "cuda:1.*cuda:0"),
            ("x", CudaArray(gpu, [1], device=(10, 0)), "device type 10"),
            ("x", CudaArray(gpu, [1], version=2), "version 2"),
            ("x", CudaArray(gpu, [1], flags=2), "copy"),
            ("s", CudaArray(gpu, [1], flags=1), "read-only"),
            ("s", JaxArray(gpu, [1]), "read-only"),
        ):
            with pytest.raises(tx.UsageError, match=f"`{name}`.*{reason}"):
                program.bind(name, wrong)


def test_arrays_on_the_gpu_count_towards_the_memory_limit(gpu):
    with tx.compile("input x: f32[100]\noutput y = x[0]", device="cuda", memory_limit=400) as program:
        program.bind("x", CudaArray(gpu, np.ones(100)))
        with pytest.raises(tx.ProgramError, match="it needs 404 B: 400 B of inputs, 4 B of outputs"):
            program.prepare()
