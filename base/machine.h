// What the host offers: threads and memory.
#pragma once

#include "base/context.h"

enum { TX_MAX_WORKERS = 64 };

// The processors that this process may use, from 1 to TX_MAX_WORKERS.
int tx_machine_workers(void);

// The bytes of memory that this process may use.
double tx_machine_memory(void);

// Does tasks `begin` to `end` - 1. No two calls at one time have the same `worker`. It runs on any thread, so
// it must not fail or allocate.
typedef void tx_tasks(void *state, int worker, int64_t begin, int64_t end);

// Does `count` tasks on as many as `workers` threads, this one among them, and waits for them.
void tx_parallel_for(tx_tasks *tasks, void *state, int64_t count, int workers);
