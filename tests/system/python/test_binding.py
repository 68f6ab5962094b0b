"""The binding, on the reference evaluator."""

import gc
import os
import re
import subprocess
import sys
import weakref

import numpy as np
import pytest

import tx
from tests.paths import TOP

DOUBLE = "input x: f32[M, N]\noutput y = 2 * x"
TYPES = {"bool": "bool", "f16": "float16", "f32": "float32", "f64": "float64"}
TYPES |= {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
TYPES |= {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}


def on_cpu(source, **options):
    return tx.compile(source, device="cpu", **options)


def result(program, name="y", **inputs):
    for input_name, value in inputs.items():
        program.bind(input_name, value)
    program.run()
    return program.fetch(name).tolist()


def python(code, **environment):
    environment = os.environ | {"PYTHONPATH": str(TOP / "python")} | environment
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def test_the_first_example_of_the_guide_runs():
    example = re.search(r"```python\n(.*?)```", (TOP / "docs/python.md").read_text(), re.S)[1]
    done = python(example + "import sys; assert 'torch' not in sys.modules")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("0.25") == 8


def test_a_missing_library_says_what_to_do(tmp_path):
    done = python("import tx; tx.compile('')", TX_LIBRARY=str(tmp_path / "none.so"))
    assert done.stderr.count("OSError: cannot load libtx") == 1 and "TX_LIBRARY" in done.stderr


def test_the_version_is_the_headers():
    assert f'#define TX_VERSION "{tx.version()}"' in (TOP / "include/tx.h").read_text()


def test_lists_inputs_and_outputs():
    program = on_cpu("type E = f16\ninput x: E[N]\ninput k: f32 = 2\nstate s: i32[3]\noutput y = x * k")
    assert program.inputs["x"] == tx.Info("x", "input", "f16", None, False, None, None)
    program.define(N=5, E="f64")
    assert list(program.inputs.values()) == [
        tx.Info("x", "input", "f64", (5,), False, (5,), (0,)),
        tx.Info("k", "input", "f32", (), True, (), ()),
        tx.Info("s", "state", "i32", (3,), True, (3,), (0,)),
    ]
    assert [(info.name, info.role, info.shape) for info in program.outputs.values()] == [
        ("y", "output", (5,)),
        ("s", "state", (3,)),
    ]


@pytest.mark.parametrize(("name", "numpy_name"), TYPES.items())
def test_every_type_goes_in_and_out(name, numpy_name):
    if name in ("bf16", "f8e4m3", "f8e5m2"):
        pytest.importorskip("ml_dtypes")
    x = np.array([0, 1, 3, 96]).astype(numpy_name)
    program = on_cpu(f"input x: {name}[4]\noutput y[i < 4] = x[3 - i]")
    assert result(program, x=x) == x[::-1].tolist()
    assert program.fetch("y").dtype == x.dtype


def test_arrays_of_any_layout_are_read():
    x, program = np.arange(12, dtype=np.float32).reshape(3, 4), on_cpu(DOUBLE)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(3, 4)
    for given in (x, x.T, x[:, ::-2], x.astype(">f4"), unaligned, x[:0]):
        assert result(program, x=given) == (2 * given).tolist()


def test_arrays_are_borrowed_and_kept_alive():
    x, y, program = np.ones((1, 2), np.float32), np.zeros((1, 2), np.float32), on_cpu(DOUBLE)
    program.bind("x", x)
    program.bind_output("y", y)
    x[0, 1] = 5
    alive = weakref.ref(x)
    del x
    with pytest.raises(tx.Error):
        program.bind("x", np.ones((1,) * 13, np.float32))
    program.run()
    assert y.tolist() == [[2, 10]] and alive() is not None and program.device == "cpu"
    del program
    gc.collect()
    assert alive() is None


def test_an_output_must_fit():
    program = on_cpu(DOUBLE)
    program.bind("x", np.ones((2, 3), np.float32))
    frozen = np.broadcast_to(np.zeros((2, 3), np.float32), (2, 3))
    for wrong in (
        np.zeros((2, 3)),
        np.zeros((3, 2), np.float32),
        np.zeros((3, 2), np.float32).T,
        frozen,
        [0],
    ):
        with pytest.raises(tx.UsageError, match="`y`"):
            program.bind_output("y", wrong)
    with pytest.raises(tx.Error, match="`y`"):
        program.bind_output("y", np.zeros(5, np.float32))
        program.run()


def test_numbers_take_the_declared_type():
    program = on_cpu("input n: u8[2]\ninput k: f32\noutput y = n * k")
    assert result(program, n=[3, np.int64(255)], k=0.5) == [1.5, 127.5]
    for wrong in ([1.5, 2], [256, 0], [-1, 0], "12", None):
        with pytest.raises(tx.UsageError, match="`n` is u8"):
            program.bind("n", wrong)


def test_a_state_carries_over_while_a_bounded_size_changes():
    program = on_cpu("size T <= 8\ninput x: i32[T]\nstate total: i64\ntotal += sum[t](x[t])")
    assert [result(program, "total", x=x) for x in ([1, 2], [], [4] * 8)] == [3, 3, 35]


@pytest.mark.parametrize("size", ["size T <= 8", "size T = 8"])
@pytest.mark.parametrize("following", [[5], [5, 6, 7, 8]])
def test_fetch_gives_the_last_run_after_binding_for_the_next(size, following):
    program = on_cpu(f"{size}\ninput x: i32[T]\noutput y = 2 * x")
    program.bind("x", [1, 2])
    program.run()
    program.bind("x", following)
    assert program.fetch("y").tolist() == [2, 4]
    assert result(program) == [2 * each for each in following]


def test_binds_files_and_groups(tmp_path):
    (tmp_path / "layers.tx").write_text("def scale(x, p) = x * p.weight")
    (tmp_path / "main.tx").write_text(
        'import "layers.tx"\nweights model.*\ninput x: f32[2]\noutput y = scale(x, model.last)'
    )
    np.savez(tmp_path / "model.npz", **{"last.weight": np.float32([2, 3])})
    np.savez(tmp_path / "data.npz", x=np.float32([1, 10]))
    program = tx.compile_file(tmp_path / "main.tx", device="cpu")
    assert program.inputs["model"] == tx.Info("model", "group", None, None, False, None, None)
    program.bind_file(tmp_path / "model.npz", "model")
    program.bind_file(tmp_path / "data.npz")
    assert result(program) == [2, 30]
    program.bind("model.last.weight", np.float32([4, 5]))
    assert result(program) == [4, 50]


def test_notes_are_warnings(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1, 1)))
    program = on_cpu(DOUBLE)
    with pytest.warns(tx.Note, match="f64"):
        program.bind_file(tmp_path / "x.npy", "x")
        assert result(program) == [[2]]


def test_errors_carry_the_compilers_message(tmp_path):
    with pytest.raises(tx.ProgramError, match=r"mine\.tx:2:\d+: error"):
        on_cpu("input x: f32\noutput y = x + * 2", path="mine.tx")
    with pytest.raises(tx.UsageError, match=r"missing\.tx"):
        tx.compile_file(tmp_path / "missing.tx")
    with pytest.raises(tx.UsageError, match="tune"):
        on_cpu(DOUBLE, tune="fast")
    with pytest.raises(tx.UsageError, match="whole number of bytes"):
        on_cpu(DOUBLE, memory_limit="8GB")
    with pytest.raises(tx.UsageError, match="timeout must be"):
        on_cpu(DOUBLE, timeout=0)
    with pytest.raises(tx.UsageError, match="the id must be"):
        on_cpu(DOUBLE).join(0, 1, b"short")
    with pytest.raises(tx.DeviceError):
        tx.compile("output y = 1", device="cuda:999").run()


def test_wrong_names_and_types_are_refused():
    program = on_cpu("input x: f32 = 1\noutput y = x")
    for wrong in (
        lambda: program.bind("z", 1),
        lambda: program.bind("z", np.zeros(1)),
        lambda: program.bind("x\0z", np.zeros((), np.float32)),
        lambda: program.bind("x", np.zeros((), np.complex64)),
        lambda: program.bind("x", tx.DeviceArray(256, "float", ())),
        lambda: program.fetch("z"),
        lambda: program.define(Z=1),
    ):
        with pytest.raises(tx.UsageError):
            wrong()
    assert result(program) == 1


def test_a_program_survives_a_range_error():
    program = on_cpu("input x: f32[2]\ninput at: i32\noutput y = x[at]")
    with pytest.raises(tx.ProgramError, match="out of range"):
        result(program, x=[5, 6], at=2)
    assert result(program, at=1) == 6


def test_a_closed_program_is_refused():
    with on_cpu("output y = 1") as program:
        assert result(program) == 1
    program.close()
    with pytest.raises(tx.UsageError, match="closed"):
        program.run()


def test_pytorch_tensors_are_used_in_place():
    torch = pytest.importorskip("torch")
    x, y = torch.ones(2, 3, dtype=torch.bfloat16), torch.zeros(2, 3, dtype=torch.bfloat16)
    program = on_cpu(DOUBLE.replace("f32", "bf16"))
    program.bind("x", x)
    program.bind_output("y", y)
    x += 2
    program.run()
    assert y.tolist() == [[6] * 3] * 2
    with pytest.raises(tx.UsageError, match="contiguous"):
        program.bind("x", x.T)
