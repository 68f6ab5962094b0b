// Named ranges for Nsight, and for any other tool that attaches itself through NVTX.
#pragma once

#include <stdbool.h>

// The ranges that one program has open on the calling thread. With no tool, each call is one test.
typedef struct {
  bool attached;
  int open;
} tx_profiler;

// A tool names its library in the environment, and NVTX loads that with the first range.
tx_profiler tx_profiler_attach(void);

void tx_range_open(tx_profiler *profiler, const char *name);
void tx_range_close(tx_profiler *profiler);
