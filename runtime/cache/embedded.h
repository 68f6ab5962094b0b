// The cache that travels in a saved program: the schedules of its variants, and their images. Keys cover the
// generated code, so whatever another release or GPU would generate differently is a miss. Nothing here has
// to last: a release that changes the layout changes its tag, and finds the older seals empty.
#pragma once

#include "base/map.h"
#include "base/writer.h"
#include "runtime/cache/cache.h"

typedef struct {
  int arch;
  tx_map entries;
} tx_seal;

// NULL if the bytes are none, or not of this release's layout. They are copied.
const tx_seal *tx_seal_read(tx_context *context, const char *bytes, size_t length);

// As tx_cache_get. A NULL seal holds nothing.
const void *tx_seal_get(const tx_seal *seal, tx_key key, size_t *bytes);

typedef struct {
  tx_writer bytes;
  tx_map keys;
} tx_seal_writer;

tx_seal_writer tx_seal_start(tx_context *context, int arch);
// Of entries with one key, the first is kept.
void tx_seal_put(tx_seal_writer *seal, tx_key key, const void *entry, size_t bytes);
