"""Files that are saved over while they are bound, on the CPU and on the simulated GPU."""

import numpy as np
import pytest
import safetensors.numpy

import tx

SMALL, LARGE = 1 << 16, 5 << 20  # elements; a file of the latter is not copied when it is bound
WRITERS = {
    "w.npy": np.save,
    "w.npz": lambda path, w: np.savez(path, w=w),
    "w.safetensors": lambda path, w: path.write_bytes(safetensors.numpy.save({"w": w})),
}
each_format = pytest.mark.parametrize("name", WRITERS)
each_role = pytest.mark.parametrize("role", ["input", "weights"])


def bound(anywhere, path, count, role="weights"):
    WRITERS[path.name](path, np.full(count, 3, np.float32))
    program = anywhere(f"{role} w: f32[N]\ninput at: i32 = -1\noutput y = w[N + at]")
    program.bind_file(path, "w")
    return program


def result(program):
    program.run()
    return program.fetch("y")


@each_format
@pytest.mark.parametrize("following", [1, SMALL])
def test_a_small_file_gives_what_it_held_when_bound(anywhere, tmp_path, name, following):
    program = bound(anywhere, tmp_path / name, SMALL)
    WRITERS[name](tmp_path / name, np.zeros(following, np.float32))
    assert result(program) == 3


@each_format
@each_role
def test_a_large_file_is_free_once_it_has_been_read(anywhere, tmp_path, name, role):
    program = bound(anywhere, tmp_path / name, LARGE, role)
    program.prepare()
    WRITERS[name](tmp_path / name, np.zeros(1, np.float32))
    assert result(program) == 3


@each_format
@pytest.mark.parametrize("following", [1, LARGE])
def test_a_large_file_that_changes_before_it_is_read_is_refused(anywhere, tmp_path, name, following):
    program = bound(anywhere, tmp_path / name, LARGE)
    WRITERS[name](tmp_path / name, np.full(following, 4, np.float32))
    with pytest.raises(tx.UsageError, match=f"{name} has changed since it was bound"):
        program.run()
    program.bind_file(tmp_path / name, "w")
    assert result(program) == 4


def test_a_large_file_may_be_replaced_or_removed(anywhere, tmp_path):
    program = bound(anywhere, tmp_path / "w.npy", LARGE)
    np.save(tmp_path / "new.npy", np.zeros(1, np.float32))
    (tmp_path / "new.npy").replace(tmp_path / "w.npy")
    assert result(program) == 3


def test_a_large_compressed_archive_is_read(anywhere, tmp_path):
    w = np.random.default_rng(0).integers(0, 256, 17 << 20, np.uint8)
    np.savez_compressed(tmp_path / "w.npz", w=w)
    program = anywhere("weights w: u8[N]\noutput y = w[N - 1]")
    program.bind_file(tmp_path / "w.npz")
    assert result(program) == w[-1]


@pytest.mark.filterwarnings("ignore::tx.Note")
def test_a_saved_program_is_read_when_it_is_opened(anywhere, tmp_path):
    first = anywhere("output y = f32(3)")
    first.save(tmp_path / "p.txp")
    with tx.compile_file(tmp_path / "p.txp", device=first.device) as program:
        (tmp_path / "p.txp").write_bytes(b"")
        assert result(program) == 3
