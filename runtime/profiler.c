#include "runtime/profiler.h"
#include <stdlib.h>

// Debian and Ubuntu have NVTX only within the whole CUDA toolkit, so a build must do without it.
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#pragma message "nvtx3/nvToolsExt.h was not found, so profilers will get no named ranges; see docs/install.md"
#define nvtxRangePushA(name) ((void)(name))
#define nvtxRangePop() ((void)0)
#endif

tx_profiler tx_profiler_attach(void) {
  const char *tool = secure_getenv("NVTX_INJECTION64_PATH");
  return (tx_profiler){.attached = tool && *tool};
}

void tx_range_open(tx_profiler *profiler, const char *name) {
  if (!profiler->attached)
    return;
  profiler->open++;
  nvtxRangePushA(name);
}

void tx_range_close(tx_profiler *profiler) {
  if (!profiler->attached)
    return;
  profiler->open--;
  nvtxRangePop();
}
