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

const tx_seal *tx_seal_read(tx_context *context, const char *bytes, size_t length) {
  heading heading;
  if (length < sizeof heading || memcmp(bytes, TAG, sizeof TAG) != 0)
    return NULL;
  memcpy(&heading, bytes, sizeof heading);
  tx_seal *seal = TX_NEW(context, tx_seal);
  seal->arch = heading.arch;
  for (size_t at = sizeof heading; length - at >= sizeof(label);) {
    entry *next = TX_NEW(context, entry);
    memcpy(&next->label, bytes + at, sizeof(label));
    at += sizeof(label);
    if (next->label.bytes > length - at)
      return NULL;
    next->contents = tx_copy_text(context, bytes + at, next->label.bytes);
    at += next->label.bytes;
    tx_map_put_hashed(context, &seal->entries, &next->label.key, next->label.key.low, tx_keys_equal, next);
  }
  return seal;
}

const void *tx_seal_get(const tx_seal *seal, tx_key key, size_t *bytes) {
  const entry *found = seal ? tx_map_get_hashed(&seal->entries, &key, key.low, tx_keys_equal) : NULL;
  if (!found)
    return NULL;
  *bytes = found->label.bytes;
  return found->contents;
}

tx_seal_writer tx_seal_start(tx_context *context, int arch) {
  tx_seal_writer seal = {.bytes = {.context = context}};
  heading heading = {.arch = arch};
  memcpy(heading.tag, TAG, sizeof TAG);
  tx_write_bytes(&seal.bytes, &heading, sizeof heading);
  return seal;
}

void tx_seal_put(tx_seal_writer *seal, tx_key key, const void *entry, size_t bytes) {
  tx_context *context = seal->bytes.context;
  if (tx_map_get_hashed(&seal->keys, &key, key.low, tx_keys_equal))
    return;
  const tx_key *kept = tx_duplicate(context, &key, 1, sizeof key);
  tx_map_put_hashed(context, &seal->keys, kept, key.low, tx_keys_equal, kept);
  tx_write_bytes(&seal->bytes, &(label){key, bytes}, sizeof(label));
  tx_write_bytes(&seal->bytes, entry, bytes);
}
