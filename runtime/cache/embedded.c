// A heading, and then each entry behind its label. Entries are few, since each took a compilation, so a
// search walks the labels. Numbers are in the host's order: with another, no architecture or key would match.
#include "runtime/cache/embedded.h"
#include <string.h>

static const char TAG[12] = "tx seal 1";

enum { HEADING_BYTES = sizeof TAG + sizeof(int32_t) }; // the latter is the architecture

typedef struct {
  tx_key key;
  uint64_t bytes;
} entry_label;

tx_embedded_cache *tx_embedded_new(tx_context *context, int arch) {
  tx_embedded_cache cache = {arch, {.context = context}};
  tx_write_bytes(&cache.bytes, TAG, sizeof TAG);
  tx_write_bytes(&cache.bytes, &(int32_t){arch}, sizeof(int32_t));
  return tx_duplicate(context, &cache, 1, sizeof cache);
}

const tx_embedded_cache *tx_embedded_read(tx_context *context, const char *bytes, size_t length) {
  int32_t arch;
  if (length < HEADING_BYTES || memcmp(bytes, TAG, sizeof TAG) != 0)
    return NULL;
  memcpy(&arch, bytes + sizeof TAG, sizeof arch);
  tx_embedded_cache *cache = tx_embedded_new(context, arch);
  tx_write_bytes(&cache->bytes, bytes + HEADING_BYTES, length - HEADING_BYTES);
  return cache;
}

static const char *find(const tx_writer *all, tx_key key, size_t *bytes) {
  entry_label label;
  for (size_t at = HEADING_BYTES; all->length - at >= sizeof label; at += label.bytes) {
    memcpy(&label, all->bytes + at, sizeof label);
    at += sizeof label;
    if (label.bytes > all->length - at)
      return NULL;
    *bytes = label.bytes;
    if (tx_keys_equal(&label.key, &key))
      return all->bytes + at;
  }
  return NULL;
}

void *tx_embedded_get(tx_context *context, const tx_embedded_cache *cache, tx_key key, size_t *bytes) {
  const char *entry = find(&cache->bytes, key, bytes);
  return entry ? tx_copy_text(context, entry, *bytes) : NULL;
}

void tx_embedded_put(tx_embedded_cache *cache, tx_key key, const void *entry, size_t bytes) {
  if (find(&cache->bytes, key, &(size_t){0}))
    return;
  tx_write_bytes(&cache->bytes, &(entry_label){key, bytes}, sizeof(entry_label));
  tx_write_bytes(&cache->bytes, entry, bytes);
}
