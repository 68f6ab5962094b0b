"""Fixtures that run the command in a folder of the test's own, and the library on the simulated GPU."""

import contextlib
import ctypes
import json
import os
import pty
import subprocess

import pytest

import tx
from tests.paths import BUILD
from tx import _library


class Command:
    def __init__(self, folder, *words):
        self.folder, self.words = folder, [str(word) for word in words]

    def argv(self, source, *arguments):
        """`source` is the text of a program, or None for a call with no program."""
        if source is None:
            return [*self.words, *map(str, arguments)]
        (self.folder / "program.tx").write_text(source)
        return [*self.words, "program.tx", *map(str, arguments)]

    def run(self, source, *arguments, status=0, env=None, **options):
        done = subprocess.run(
            self.argv(source, *arguments),
            cwd=self.folder,
            env={"TX_CACHE_DIR": str(BUILD / "cache"), **os.environ, **(env or {})},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
            **options,
        )
        assert done.returncode == status, done.stderr
        return done

    def on_terminal(self, source, *arguments, env):
        """The bytes that standard error shows on a terminal."""
        ours, theirs = pty.openpty()
        words, env = self.argv(source, *arguments), env | {"TERM": "xterm"}
        subprocess.run(words, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=theirs, env=env, check=True)
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal says that it has no more
            while piece := os.read(ours, 4096):
                shown += piece
        os.close(ours)
        return shown

    def json(self, source, *arguments, **options):
        return json.loads(self.run(source, *arguments, "--json", **options).stdout)

    def error(self, status, source, *arguments, **options):
        """The one message of a call that must fail and leave nothing behind."""
        before = {*self.folder.iterdir(), self.folder / "program.tx"}
        done = self.run(source, *arguments, status=status, **options)
        assert done.stdout == ""
        assert done.stderr.count("error: ") == 1, done.stderr
        assert set(self.folder.iterdir()) <= before
        return done.stderr


def need_gpu():
    try:
        with tx.compile("output y = 1", device="cuda") as program:
            program.prepare()
    except tx.DeviceError:
        pytest.skip("there is no GPU")


@pytest.fixture
def tcc(tmp_path, monkeypatch):
    """The command on the CPU. The test works in the same folder."""
    monkeypatch.chdir(tmp_path)
    return Command(tmp_path, BUILD / "tcc", "--device", "cpu")


@pytest.fixture
def sim(tcc):
    """The command on the simulated GPU."""
    return Command(tcc.folder, BUILD / "tcc-sim", "--device", "cuda", "--tune", "off")


@pytest.fixture
def gpu(tcc):
    """The command on a real GPU."""
    need_gpu()
    return Command(tcc.folder, BUILD / "tcc", "--device", "cuda")


@pytest.fixture
def simulator(monkeypatch):
    """Has the Python package use the library with the simulated GPU, and gives that."""
    monkeypatch.setenv("TX_LIBRARY", str(BUILD / "libtx-sim.so"))
    _library.load.cache_clear()
    library = _library.load()
    library.tx_test_device_memory.restype = ctypes.c_void_p
    yield library
    _library.load.cache_clear()


@pytest.fixture(params=["cpu", "cuda"])
def anywhere(request):
    """Compiles a program for the CPU, or for the simulated GPU."""
    if request.param == "cuda":
        request.getfixturevalue("simulator")
    options = {"device": request.param, "tune": "off", "cache_directory": BUILD / "cache"}
    with contextlib.ExitStack() as programs:
        yield lambda source: programs.enter_context(tx.compile(source, **options))
