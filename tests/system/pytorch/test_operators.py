"""A sample of PyTorch's operators, with some of each module of rules. operators.py runs them all."""

import subprocess
import sys

import pytest

from tests.paths import BUILD, TOP

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")  # which OpInfo imports
from tests.system.pytorch.operators import try_operator  # noqa: E402

FLOATS = """addmm amax as_strided cat copysign cummax diagonal_scatter div.trunc_rounding flip fmod gather
    hypot index_add lgamma logsumexp masked_fill max.reduction_with_dim pow roll scatter_reduce.amax
    slice_scatter sort __getitem__ topk unfold var_mean native_layer_norm nn.functional.adaptive_avg_pool2d
    nn.functional.avg_pool2d nn.functional.batch_norm nn.functional.conv2d nn.functional.conv_transpose1d
    nn.functional.cross_entropy nn.functional.interpolate.bilinear nn.functional.max_pool2d
    nn.functional.pad.constant"""
SMALL_INTEGERS = "add cumsum div.trunc_rounding fmod lt sum"


@pytest.mark.parametrize("name", FLOATS.split())
def test_floats(name):
    assert try_operator(name, count=2) == ("passed", "")


@pytest.mark.parametrize("name", SMALL_INTEGERS.split())
def test_small_integers(name):
    assert try_operator(name, torch.int8, count=2) == ("passed", "")


def test_on_the_simulator(monkeypatch):
    monkeypatch.setenv("TX_LIBRARY", str(BUILD / "libtx-sim.so"))
    monkeypatch.setenv("PYTHONPATH", str(TOP / "python"), prepend=":")
    names = ["lgamma", "native_layer_norm", "nn.functional.conv2d", "sort"]
    words = ["-m", "tests.system.pytorch.operators", "--gpu", "--samples", "1", *names]
    printed = subprocess.run([sys.executable, *words], cwd=TOP, capture_output=True, text=True).stdout
    assert printed.endswith("\n4 passed\n"), printed
