"""runtime/cuda/driver.h repeats NVIDIA's declarations; where a toolkit is installed, the two must agree."""

import os
import re
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
CC = os.environ.get("CC", "cc")
ABIS = {
    "TX_DRIVER_FUNCTIONS": 12000,
    "TX_DEPENDENT_LAUNCH_FUNCTIONS": 12030,
    "TX_GRAPH_LOOP_FUNCTIONS": 12040,
}
SHAPE = "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes"
MEMBERS = {
    "CUlaunchAttribute": "id value value.clusterDim value.programmaticStreamSerializationAllowed",
    "CUlaunchConfig": f"{SHAPE} hStream attrs numAttrs",
    "CUDA_KERNEL_NODE_PARAMS": f"func {SHAPE} kernelParams extra kern ctx",
    "CUtensorMap": "opaque",
    "CUgraphEdgeData": "from_port to_port type reserved",
    "CUDA_CONDITIONAL_NODE_PARAMS": "handle type size phGraph_out ctx",
    "CUgraphNodeParams": "type reserved0 reserved1 conditional reserved2",
}

pytestmark = pytest.mark.skipif(not (INCLUDE / "cudaTypedefs.h").exists(), reason="no CUDA toolkit")


def layouts(header, program):
    figures = []
    for struct, members in MEMBERS.items():
        figures += [f"sizeof({struct})", f"_Alignof({struct})"]
        for member in members.split():
            figures += [f"offsetof({struct}, {member})", f"sizeof((({struct} *)0)->{member})"]
    body = "".join(f'printf("{figure} %zu\\n", {figure});' for figure in figures)
    source = f"#include <{header}>\n#include <stddef.h>\n#include <stdio.h>\nint main(void) {{ {body} }}"
    command = [*CC.split(), "-I.", "-Iinclude", f"-I{INCLUDE}", "-x", "c", "-", "-o", program]
    subprocess.run(command, input=source, text=True, check=True)
    return subprocess.check_output([program], text=True).splitlines()


def test_structs_are_nvidias(tmp_path):
    assert layouts("runtime/cuda/driver.h", tmp_path / "ours") == layouts("cuda.h", tmp_path / "theirs")


def test_prototypes_and_constants_are_nvidias():
    dump = subprocess.check_output(
        [*CC.split(), "-I.", "-Iinclude", "-dM", "-E", "runtime/cuda/driver.h"], text=True
    )
    lists = dict(re.findall(r"#define (TX_(?:CUDA_CONSTANTS|\w+_FUNCTIONS))\(X\) (.*)", dump))
    entries = {name: re.findall(r"X\((\w+), ([^()]*)\)", text) for name, text in lists.items()}
    assert len(entries) == 5 and all(entries.values())
    typedefs = (INCLUDE / "cudaTypedefs.h").read_text()
    claims = [f"{name} == {value}" for name, value in entries["TX_CUDA_CONSTANTS"]]
    for table, abi in ABIS.items():
        for name, parameters in entries[table]:
            version = max(v for v in map(int, re.findall(rf"\*PFN_{name}_v(\d+)\)", typedefs)) if v <= abi)
            claims.append(f"__builtin_types_compatible_p(PFN_{name}_v{version}, CUresult (*)({parameters}))")
    for name, parameters in entries["TX_NVRTC_FUNCTIONS"]:
        claims.append(f"__builtin_types_compatible_p(__typeof__(&{name}), nvrtcResult (*)({parameters}))")
    source = "#include <cudaTypedefs.h>\n#include <nvrtc.h>\n"
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = [*CC.split(), f"-I{INCLUDE}", "-fsyntax-only", "-x", "c", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
