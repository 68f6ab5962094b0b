"""Checkpoints on their way to the simulated GPU, whose memory is the process's own."""

import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

PIECE = 1 << 22
MIB = 1 << 20
ENDS = f"at = [0, {PIECE - 1}, {PIECE}, {PIECE + 2}]\noutput y[i] = x[at[i]]"
# A child's peak starts at that of its parent, which must therefore be small.
PEAK = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"


def peak_bytes(sim, *arguments):
    sim.run(*arguments)  # so that no compiler is measured
    command = [sys.executable, "-c", PEAK, *sim.argv(*arguments)]
    return 1024 * int(subprocess.check_output(command, text=True).split()[-1])


@pytest.mark.parametrize(
    ("name", "declared", "element_bytes"),
    [("m.safetensors", "f32", 4), ("m.safetensors", "bf16", 2), ("m.npz", "f32", 4)],
)
def test_the_host_never_holds_a_whole_tensor(sim, monkeypatch, name, declared, element_bytes):
    monkeypatch.setenv("TX_CACHE_DIR", str(sim.folder / "cache"))
    tensors = {"w": np.ones(32 * MIB, np.float32)}
    np.savez(name, **tensors) if name.endswith("npz") else save_file(tensors, name)
    source = f"weights m.*: {declared}\ninput at: i32 = 7\noutput y = m.w[at]"
    beyond_the_gpu = peak_bytes(sim, source, "-i", f"m={name}") - tensors["w"].size * element_bytes
    os.remove(name)
    assert 0 < beyond_the_gpu < 56 * MIB


@pytest.mark.parametrize(
    ("stored", "declared"), [("i4", "i32"), ("i8", "i32"), (">i4", "i32"), ("f8", "f32")]
)
def test_every_piece_arrives_in_its_place(sim, stored, declared):
    np.save("x.npy", np.arange(PIECE + 3).astype(stored))
    found = sim.json(f"weights x: {declared}[N]\n{ENDS}", "-i", "x=x.npy")["outputs"][0]
    assert found["first_values"] == [0, PIECE - 1, PIECE, PIECE + 2]


def test_what_cannot_be_mapped_is_not_dropped(sim):
    np.savez("x.npz", x=np.arange(PIECE + 3, dtype=np.int32))
    with subprocess.Popen(["cat", "x.npz"], stdout=subprocess.PIPE) as pipe:
        found = sim.json(f"weights x: i32[N]\n{ENDS}", "-i", "x=/dev/stdin", stdin=pipe.stdout)
    assert found["outputs"][0]["first_values"] == [0, PIECE - 1, PIECE, PIECE + 2]


def test_messages_speak_of_the_whole_tensor(sim):
    x = np.zeros(PIECE + 3, np.int32)
    x[[1, PIECE + 1]] = 70000
    np.save("x.npy", x.astype(np.float32))
    assert "has 2 values too large" in sim.run(f"weights x: f16[N]\n{ENDS}", "-i", "x=x.npy").stderr
    x[1] = 0
    np.save("x.npy", x)
    assert f"70000 (element {PIECE + 1})" in sim.error(1, f"weights x: i16[N]\n{ENDS}", "-i", "x=x.npy")


def test_a_terminal_sees_one_bar_for_all_tensors(sim):
    save_file({name: np.ones(2 * PIECE, np.int8) for name in ("a", "b", "unused")}, "m.safetensors")
    call = ("weights m.*\ninput at: i32 = 7\noutput y = m.a[at] + m.b[at]", "-i", "m=m.safetensors")
    assert sim.run(*call).stderr == ""
    shown = sim.on_terminal(*call, env=os.environ | {"TX_CACHE_DIR": ""})
    bars = [line for line in shown.decode().split("\r\33[K") if line.startswith("loading [#")]
    assert [bar.split("] ")[1] for bar in bars] == ["4/16 MiB", "8/16 MiB", "12/16 MiB"]
    assert shown.endswith(b"\r\33[K")
