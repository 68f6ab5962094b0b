// Named ranges for Nsight, and for any other tool that attaches itself through NVTX.
#pragma once

#include <stdbool.h>

// The ranges that one program has open on the calling thread. With no tool, each call is one test.
typedef struct {
  bool attached;
  int open;
} tx_profiler;

// Looks for a tool, once in a process.
tx_profiler tx_profiler_attach(void);

void tx_range_open(tx_profiler *profiler, const char *name);
void tx_range_close(tx_profiler *profiler);
// For after a failure, which unwinds past the closing calls.
void tx_range_close_all(tx_profiler *profiler);
