// The cache that travels in a saved program: the schedules of its variants, and their images. Keys cover the
// generated code, so whatever another release or GPU would generate differently is a miss. Nothing here has
// to last: a release that changes the layout changes its tag, and finds the older caches empty.
#pragma once

#include "base/map.h"
#include "base/writer.h"
#include "runtime/cache/cache.h"

typedef struct {
  int arch;
  tx_map entries;
} tx_embedded_cache;

// NULL if the bytes are none, or not of this release's layout. They are copied.
const tx_embedded_cache *tx_embedded_read(tx_context *context, const char *bytes, size_t length);

// As tx_cache_get. A NULL cache holds nothing.
const void *tx_embedded_get(const tx_embedded_cache *embedded, tx_key key, size_t *bytes);

typedef struct {
  tx_writer bytes;
  tx_map keys;
} tx_embedded_writer;

tx_embedded_writer tx_embedded_start(tx_context *context, int arch);
// Of entries with one key, the first is kept.
void tx_embedded_put(tx_embedded_writer *embedded, tx_key key, const void *entry, size_t bytes);
