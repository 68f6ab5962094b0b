"""Runs a program through the installed package, which must use its own library."""

import importlib.metadata
import sys
from pathlib import Path

import numpy as np

import tx

program = tx.compile("input x: bf16[N]; output y = softmax(x)", device="cpu")
program.bind("x", [0, 0, 0, 0])
program.run()
assert program.fetch("y").astype(np.float32).tolist() == [0.25] * 4
(backend,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="tx")
assert backend.value == "tx.torch:backend"
assert (Path(tx.__file__).parent / "_aten/definitions.tx").exists()
assert importlib.metadata.version("libtx") == tx.version()
loaded = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libtx" in line}
assert loaded == {str(Path(tx.__file__).with_name("libtx.so").resolve())}, loaded
assert tx.__file__.startswith(sys.prefix)
