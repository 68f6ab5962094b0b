// The cache that travels in a saved program: the schedules of its variants, and their images. Keys cover the
// generated code, so whatever another release or GPU would generate differently is a miss. Nothing here has
// to last: a release that changes the layout changes its tag, and finds the older caches empty.
#pragma once

#include "base/writer.h"
#include "runtime/cache/cache.h"

typedef struct {
  int arch;
  tx_writer bytes;
} tx_embedded_cache;

tx_embedded_cache *tx_embedded_new(tx_context *context, int arch);
// NULL if the bytes are none, or not of this release's layout. They are copied.
const tx_embedded_cache *tx_embedded_read(tx_context *context, const char *bytes, size_t length);

// As tx_cache_get and tx_cache_put. Of entries with one key, the first is kept.
void *tx_embedded_get(tx_context *context, const tx_embedded_cache *cache, tx_key key, size_t *bytes);
void tx_embedded_put(tx_embedded_cache *cache, tx_key key, const void *entry, size_t bytes);
