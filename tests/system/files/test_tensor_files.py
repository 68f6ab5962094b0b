"""Files that NumPy and the safetensors package save go through the command, and its files load there."""

import io
import json
import os
import resource
import select
import signal
import struct
import subprocess
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import deserialize
from safetensors.numpy import save_file

TYPES = {
    "bool": np.bool_,
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
}
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def copying(declared, rank):
    return f"input x: {declared}[{', '.join(f'D{k}' for k in range(rank))}]\noutput y = x"


def through(tcc, binding, declared="f32", rank=2):
    done = tcc.run(copying(declared, rank), "-i", binding, "-o", "y.npy")
    return np.load("y.npy"), done.stderr


def refusal(tcc, binding, declared="f32", rank=2, status=1):
    return tcc.error(status, copying(declared, rank), "-i", binding, "-o", "y.npy")


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def write_safetensors(path, header, data):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def write_npy(header, data=b""):
    Path("x.npy").write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data)


@pytest.mark.parametrize("name", TYPES)
def test_every_type_goes_through_every_format(tcc, name):
    x = np.array([[0, 1, 2], [3, 6, 96]]).astype(TYPES[name])
    widened = x.astype(np.float32) if name in ("bf16", "f8e4m3", "f8e5m2") else x
    np.save("x.npy", x)
    np.savez("x.npz", x=x)
    save_file({"x": x}, "x.safetensors")
    for binding in ("x=x.npy", "x.npz", "x.safetensors"):
        done = tcc.run(copying(name, 2), "-i", binding, "-o", "y=y.npy", "-o", "y.npz", "-o", "y.safetensors")
        assert done.stderr == ""
        same(np.load("y.npy"), widened)
        same(np.load("y.npz")["y"], widened)
        [(_, saved)] = deserialize(Path("y.safetensors").read_bytes())
        assert saved == deserialize(Path("x.safetensors").read_bytes())[0][1]


@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (1, 7), (33, 70), (2, 3, 4), (3, 2, 5, 4)])
@pytest.mark.parametrize("stored", ["<f4", ">f8"])
def test_fortran_order_and_big_endian(tcc, shape, stored):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    np.save("x.npy", x.astype(stored, order="F"))
    same(through(tcc, "x=x.npy", rank=len(shape))[0], x)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_npy_versions(tcc, version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, MATRIX, version)
    same(through(tcc, "x=x.npy")[0], MATRIX)


def test_npy_header_by_another_writer(tcc):
    write_npy('{"shape":(2L,3L),"fortran_order":False,"descr":"=f4"}', MATRIX.tobytes())
    same(through(tcc, "x=x.npy")[0], MATRIX)


def test_format_is_told_by_content_even_from_a_pipe(tcc):
    stream = io.BytesIO()
    np.save(stream, MATRIX)
    reader, writer = os.pipe()
    os.write(writer, stream.getvalue())
    os.close(writer)
    with os.fdopen(reader) as pipe:
        tcc.run(copying("f32", 2), "-i", "x=/dev/stdin", "-o", "y.npy", stdin=pipe)
    same(np.load("y.npy"), MATRIX)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("style", ["plain", "streamed", "zip64"])
def test_archives(tcc, monkeypatch, save, style):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    if style == "zip64":
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    x = np.arange(60000.0).reshape(200, 300).T
    stream = Pipe() if style == "streamed" else io.BytesIO()
    save(stream, words=np.array(["a"]), objects=np.array([{}]), records=np.zeros(2, "i4,f4"), x=x)
    Path("x.npz").write_bytes(stream.getvalue())
    same(through(tcc, "x.npz")[0], x.astype(np.float32))


def test_unaligned_safetensors_beside_a_type_that_we_lack(tcc):
    header = {"__metadata__": None, "odd": entry("F4", [2], 0, 1), "x": entry("F32", [2, 3], 1, 25)}
    write_safetensors("x.safetensors", header, b"\0" + MATRIX.tobytes())
    same(through(tcc, "x.safetensors")[0], MATRIX)
    tcc.run("weights m.*\noutput y = m.x", "-i", "m=x.safetensors")
    assert "has the type F4" in tcc.error(1, "weights m.*\noutput y = m.odd", "-i", "m=x.safetensors")


@pytest.mark.parametrize("path", ["model", "model/", "model/model.safetensors.index.json"])
def test_shards(tcc, path):
    os.mkdir("model")
    save_file({"h.0.w": MATRIX}, "model/one.safetensors")
    save_file({"h.1.w": 2 * MATRIX}, "model/two.safetensors")
    source = "weights m.*\noutput y = m.h[0].w + m.h[1].w"
    assert "several" in tcc.error(2, source, "-i", "m=model")

    def write_index(second):
        weight_map = {"h.0.w": "one.safetensors", "h.1.w": second}
        Path("model/model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))

    for second, status, words in [
        ("../model/two.safetensors", 1, "outside the index's folder"),
        ("one.safetensors", 1, "`h.1.w` is not in one.safetensors"),
        ("three.safetensors", 2, "cannot open model/three.safetensors"),
    ]:
        write_index(second)
        assert words in tcc.error(status, source, "-i", f"m={path}")
    write_index("two.safetensors")
    tcc.run(source, "-i", f"m={path}", "-o", "y.npy")
    same(np.load("y.npy"), 3 * MATRIX)


@pytest.mark.parametrize(
    ("values", "stored", "declared"),
    [
        ([0.1, -np.inf, np.nan], "f64", "f32"),
        ([0.1, 1e-40, -3e38], "f32", "bf16"),
        ([-(2**31), 2**31 - 1], "i64", "i32"),
        ([2**63 - 1], "u64", "i64"),
        ([-5, 2**24], "i64", "f32"),
        ([0, 1], "i64", "bool"),
        ([0, 1], "bool", "f16"),
    ],
)
def test_conversions_with_a_note(tcc, values, stored, declared):
    x = np.array(values, TYPES[stored])
    np.save("x.npy", x)
    y, notes = through(tcc, "x=x.npy", declared, 1)
    same(y, x.astype(TYPES[declared]).astype(y.dtype))
    assert notes == f"note: x.npy: converted `x` from {stored} to {declared}\n"


@pytest.mark.parametrize(
    ("values", "stored", "declared"),
    [
        ([1.5], "f32", "i32"),
        ([0, 2**31], "i64", "i32"),
        ([-1], "i64", "u64"),
        ([2**63], "u64", "i64"),
        ([2], "u8", "bool"),
        ([0x3F81], "u16", "bf16"),
    ],
)
def test_conversions_that_would_lose_values(tcc, values, stored, declared):
    np.save("x.npy", np.array(values, TYPES[stored]))
    assert f"x.npy: `x` is {stored} in the file but {declared}" in refusal(tcc, "x=x.npy", declared, 1)


def test_overflow_draws_a_warning(tcc):
    np.save("x.npy", np.array([65519.0, 65520.0, np.inf]))
    y, notes = through(tcc, "x=x.npy", "f16", 1)
    same(y, np.array([65504, np.inf, np.inf], np.float16))
    assert "warning: x.npy: `x` has 1 value too large for f16" in notes


def test_void_takes_only_a_type_that_it_could_be(tcc):
    np.save("x.npy", MATRIX.astype(ml_dtypes.float8_e5m2).view("V1"))
    same(through(tcc, "x=x.npy", "f8e5m2")[0], MATRIX)
    np.save("x.npy", MATRIX.astype(ml_dtypes.bfloat16))
    assert "only as bf16" in refusal(tcc, "x=x.npy", "f16")


def test_any_byte_but_zero_is_true(tcc):
    np.save("x.npy", np.array([0, 1, 2, 255], np.uint8).view(bool))
    assert through(tcc, "x=x.npy", "bool", 1)[0].tobytes() == b"\0\1\1\1"


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_truncated(tcc, name):
    np.save("x.npy", MATRIX)
    np.savez("x.npz", x=MATRIX)
    save_file({"x": MATRIX}, "x.safetensors")
    whole = Path(name).read_bytes()
    for length in (3, 9, 40, len(whole) - 1):
        Path(name).write_bytes(whole[:length])
        assert f"{name}: the file is truncated" in refusal(tcc, f"x={name}")


@pytest.mark.parametrize(
    ("header", "length", "words"),
    [
        ({"x": entry("F32", [2, 3], 0, 20)}, 20, "needs 24 bytes"),
        ({"x": entry("F32", [2, 3], 4, 28)}, 28, "follows a gap"),
        ({"x": entry("F32", [2, 3], 0, 24)}, 25, "belong to no tensor"),
        ({"x": entry("F32", [2, 3], 0, 24), "z": entry("U8", [2], 22, 24)}, 24, "overlaps"),
        ({"x": entry("F32", [2**40, 2**40], 0, 0)}, 0, "impossibly large"),
        ({"x": entry("F32", [-1], 0, 0)}, 0, "no valid `shape`"),
        ({"x": entry("F32", [0], 4, 0)}, 4, "no valid `data_offsets`"),
        (b'{"x": {}, "x": {}}', 0, "duplicate"),
    ],
)
def test_malformed_safetensors(tcc, header, length, words):
    write_safetensors("x.safetensors", header, bytes(length))
    assert words in refusal(tcc, "x.safetensors")


def test_other_bad_files(tcc):
    assert "cannot open x.npy: No such file" in refusal(tcc, "x=x.npy", status=2)
    for content, words in [
        (b"", "empty"),
        (b"1,2,3\n4,5,6\n", "not a .npy"),
        (b"version https://git-lfs", "LFS"),
    ]:
        Path("x.npy").write_bytes(content)
        assert words in refusal(tcc, "x=x.npy")
    for x, words in [
        (np.array([[{}]]), "pickled"),
        (MATRIX * 1j, "`<c8`"),
        (np.zeros((1, 1), "i4,f4"), "structured"),
    ]:
        np.save("x.npy", x)
        assert words in refusal(tcc, "x=x.npy")
    np.savez("x.npz", x=MATRIX)
    Path("x.npz").write_bytes(Path("x.npz").read_bytes().replace(MATRIX.tobytes(), (-MATRIX).tobytes()))
    assert "checksum" in refusal(tcc, "x.npz")


TWO_RESULTS = "output small = 1\noutput large[i < 100000] = f32(i)"


def test_one_failed_write_leaves_every_file_as_it_was(tcc):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    Path("small.npy").write_text("old")
    arguments = ("-o", "small=small.npy", "-o", "large=large.npy")
    assert "cannot write large.npy" in tcc.error(2, TWO_RESULTS, *arguments, preexec_fn=limit_files)
    assert "cannot write no/out.npz" in tcc.error(2, TWO_RESULTS, *arguments, "-o", "no/out.npz")
    assert Path("small.npy").read_text() == "old"


def test_an_interrupt_leaves_no_file(tcc):
    os.mkfifo("pipe.npy")
    argv = tcc.argv(TWO_RESULTS, "-o", "small=small.npy", "-o", "large=pipe.npy")
    process = subprocess.Popen(argv, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    pipe = os.open("pipe.npy", os.O_RDONLY | os.O_NONBLOCK)
    assert select.select([pipe], [], [], 60)[0]  # one file is now written, and the other fills the pipe
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT
    os.close(pipe)
    assert sorted(os.listdir()) == ["pipe.npy", "program.tx"]


def test_replacing_an_input_through_a_link_keeps_the_link_and_the_mode(tcc):
    np.save("real.npy", MATRIX)
    os.chmod("real.npy", 0o600)
    os.symlink("real.npy", "x.npy")
    tcc.run("state x: f32[2, 3]\nx = x + 1", "-i", "x=x.npy", "-o", "x=x.npy")
    same(np.load("real.npy"), MATRIX + 1)
    assert os.path.islink("x.npy") and os.stat("real.npy").st_mode & 0o777 == 0o600
