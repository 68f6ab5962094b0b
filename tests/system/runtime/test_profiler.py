"""NVTX ranges, as a mock tool sees them."""

import os
import subprocess

import pytest

from tests.paths import BUILD

TOOLKITS = [os.environ.get("CUDA_HOME", ""), os.environ.get("CUDA_PATH", ""), "/usr/local/cuda", "/opt/cuda"]
PROGRAM = """input x: f32[4, 8]
def total(x) = sum[i, j](x[i, j])
scale = 1 / total(x * x)
output y[j] = sum[i](x[i, j] * scale)"""

TOOL = """
#include <assert.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>

static int depth;
static int push(const char *name) { return fprintf(stderr, "nvtx %d %s\\n", depth++, name); }
static int pop(void) { return --depth; }
__attribute__((destructor)) static void finish(void) { fprintf(stderr, "nvtx %d end\\n", depth); }

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get) {
  const NvtxExportTableVersionInfo *versions = get(NVTX_ETID_VERSIONINFO);
  const NvtxExportTableCallbacks *callbacks = get(NVTX_ETID_CALLBACKS);
  assert(versions->struct_size == sizeof *versions && versions->version == NVTX_VERSION);
  assert(callbacks->struct_size == sizeof *callbacks);
  versions->SetInjectionNvtxVersion(NVTX_VERSION);
  NvtxFunctionTable table;
  unsigned count;
  for (int module = NVTX_CB_MODULE_SIZE - 1; module >= NVTX_CB_MODULE_CORE; module--) {
    assert(callbacks->GetModuleFunctionTable(module, &table, &count) && !table[0] && !table[count]);
    for (unsigned k = 1; k < count; k++)
      *table[k] = abort;
  }
  assert(count == NVTX_CBID_CORE_SIZE);
  *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
  return !getenv("TOOL_DECLINES");
}
"""


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    folders = [f"-idirafter{folder}/include" for folder in [BUILD / "nvtx", *TOOLKITS]]
    compiler = [*os.environ.get("CC", "cc").split(), *folders, "-xc", "-"]
    if subprocess.run([*compiler, "-E"], input=TOOL, text=True, capture_output=True).returncode:
        pytest.skip("no NVTX header, so the build has no ranges")
    library = tmp_path_factory.mktemp("tool") / "tool.so"
    subprocess.run([*compiler, "-shared", "-fPIC", "-o", library], input=TOOL, text=True, check=True)
    return {"NVTX_INJECTION64_PATH": str(library)}


def ranges(done):
    return [line.removeprefix("nvtx ") for line in done.stderr.splitlines() if line.startswith("nvtx ")]


def test_ranges_carry_the_users_names(sim, tool):
    run = ["0 program.tx", "1 scale (program.tx:3)", "1 y (program.tx:4)"]
    seen = ranges(sim.run(PROGRAM, "--steps", 2, "--tune", "quick", env=tool | {"TX_CACHE_DIR": ""}))
    assert seen == ["0 tuning", "0 compiling", *run, *run, "0 end"]


def test_a_failure_leaves_no_range_open(sim, tool):
    seen = ranges(sim.run(PROGRAM, status=3, env=tool | {"TX_SIM_FAIL": "cuLaunchKernel:2"}))
    assert seen[-2:] == ["1 y (program.tx:4)", "0 end"]


def test_a_tool_that_declines_or_is_missing_is_not_called(sim, tool):
    assert ranges(sim.run(PROGRAM, env=tool | {"TOOL_DECLINES": "1"})) == ["0 end"]
    assert ranges(sim.run(PROGRAM, env={"NVTX_INJECTION64_PATH": "./none.so"})) == []
