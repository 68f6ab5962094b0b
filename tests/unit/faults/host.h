// The host's memory, mappings and threads, as the library sees them. The test runner defines malloc and its
// kin itself, so the requests of Jansson, zlib and the C library come here too. Only those are counted or
// refused that a watched thread makes outside the simulator; the threads that it starts are watched too.
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool host_is_sanitized(void);

void host_watch(bool watch);

// Calls of malloc, calloc, realloc, mmap and pthread_create so far.
int host_request_count(void);

// Refuses the nth request from now, counting from 1, and if `lasting` all that follow. Zero withdraws that.
void host_refuse(int nth, bool lasting);

// Has each of a context's allocations make a request, which otherwise only the one that starts a block does.
void host_split_blocks(bool split);

typedef struct {
  int64_t blocks, mappings, threads;
  int descriptors; // of the whole process
} host_holdings;

// What has been taken and not given back.
host_holdings host_held(void);
