#include "runtime/cache/embedded.h"
#include <string.h>

// Numbers are in the host's order. With another, no architecture or key would match.
typedef struct {
  char tag[12];
  int32_t arch;
} heading;

static const char TAG[sizeof(heading){0}.tag] = "tx seal 1";

// Its bytes follow it.
typedef struct {
  tx_key key;
  uint64_t bytes;
} label;

typedef struct {
  label label;
  const void *contents;
} entry;

const tx_embedded_cache *tx_embedded_read(tx_context *context, const char *bytes, size_t length) {
  heading heading;
  if (length < sizeof heading || memcmp(bytes, TAG, sizeof TAG) != 0)
    return NULL;
  memcpy(&heading, bytes, sizeof heading);
  tx_embedded_cache *embedded = TX_NEW(context, tx_embedded_cache);
  embedded->arch = heading.arch;
  for (size_t at = sizeof heading; length - at >= sizeof(label);) {
    entry *next = TX_NEW(context, entry);
    memcpy(&next->label, bytes + at, sizeof(label));
    at += sizeof(label);
    if (next->label.bytes > length - at)
      return NULL;
    next->contents = tx_copy_text(context, bytes + at, next->label.bytes);
    at += next->label.bytes;
    tx_map_put_hashed(context, &embedded->entries, &next->label.key, next->label.key.low, tx_keys_equal,
                      next);
  }
  return embedded;
}

const void *tx_embedded_get(const tx_embedded_cache *embedded, tx_key key, size_t *bytes) {
  const entry *found = embedded ? tx_map_get_hashed(&embedded->entries, &key, key.low, tx_keys_equal) : NULL;
  if (!found)
    return NULL;
  *bytes = found->label.bytes;
  return found->contents;
}

tx_embedded_writer tx_embedded_start(tx_context *context, int arch) {
  tx_embedded_writer embedded = {.bytes = {.context = context}};
  heading heading = {.arch = arch};
  memcpy(heading.tag, TAG, sizeof TAG);
  tx_write_bytes(&embedded.bytes, &heading, sizeof heading);
  return embedded;
}

void tx_embedded_put(tx_embedded_writer *embedded, tx_key key, const void *entry, size_t bytes) {
  tx_context *context = embedded->bytes.context;
  if (tx_map_get_hashed(&embedded->keys, &key, key.low, tx_keys_equal))
    return;
  const tx_key *kept = tx_duplicate(context, &key, 1, sizeof key);
  tx_map_put_hashed(context, &embedded->keys, kept, key.low, tx_keys_equal, kept);
  tx_write_bytes(&embedded->bytes, &(label){key, bytes}, sizeof(label));
  tx_write_bytes(&embedded->bytes, entry, bytes);
}
