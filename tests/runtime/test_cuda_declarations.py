"""runtime/cuda.h repeats what NVIDIA's headers declare; where a toolkit is installed, the two must agree."""

import os
import re
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
CC = os.environ.get("CC", "cc")
ABI = 12000


@pytest.mark.skipif(not (INCLUDE / "cudaTypedefs.h").exists(), reason="no CUDA toolkit")
def test_prototypes_and_constants_are_nvidias():
    dump = subprocess.check_output(
        [*CC.split(), "-I.", "-Iinclude", "-dM", "-E", "runtime/cuda.h"], text=True
    )
    lists = dict(re.findall(r"#define (TX_(?:CUDA_CONSTANTS|\w+_FUNCTIONS))\(X\) (.*)", dump))
    entries = {name: re.findall(r"X\((\w+), ([^()]*)\)", text) for name, text in lists.items()}
    assert len(entries) == 3 and all(entries.values())
    typedefs = (INCLUDE / "cudaTypedefs.h").read_text()
    claims = [f"{name} == {value}" for name, value in entries["TX_CUDA_CONSTANTS"]]
    for name, parameters in entries["TX_DRIVER_FUNCTIONS"]:
        version = max(v for v in map(int, re.findall(rf"\*PFN_{name}_v(\d+)\)", typedefs)) if v <= ABI)
        claims.append(f"__builtin_types_compatible_p(PFN_{name}_v{version}, CUresult (*)({parameters}))")
    for name, parameters in entries["TX_NVRTC_FUNCTIONS"]:
        claims.append(f"__builtin_types_compatible_p(__typeof__(&{name}), nvrtcResult (*)({parameters}))")
    source = "#include <cudaTypedefs.h>\n#include <nvrtc.h>\n"
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = [*CC.split(), f"-I{INCLUDE}", "-fsyntax-only", "-x", "c", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
