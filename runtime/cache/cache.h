// The disk cache: one checksummed file an entry, which appears whole. Whatever is wrong with an entry, it is
// a miss, and one that cannot be written is dropped. A NULL directory is a cache that holds nothing.
// Writers keep it within its limit, by removing the entries that have gone unused longest.
#pragma once

#include "base/context.h"

// Start one as all zeros.
typedef struct {
  uint64_t low, high;
} tx_key;

// Parts stay apart: "ab" then "c" is not "a" then "bc".
void tx_key_add(tx_key *key, const void *bytes, size_t length);
void tx_key_add_text(tx_key *key, const char *text);

bool tx_keys_equal(const void *a, const void *b); // for a tx_map

// In bytes, from TX_CACHE_LIMIT.
int64_t tx_cache_limit(tx_context *context);

// `chosen` as in tx_options.
const char *tx_cache_directory(tx_context *context, const char *chosen);

// Makes the directory if need be. If it cannot be written to, gives false and sets errno.
bool tx_cache_create(tx_context *context, const char *directory);

// NULL for a miss. A zero byte follows the entry's own.
const void *tx_cache_get(tx_context *context, const char *directory, tx_key key, size_t *bytes);
void tx_cache_put(tx_context *context, const char *directory, tx_key key, const void *entry, size_t bytes);

void tx_cache_measure(tx_context *context, const char *directory, int64_t *entries, int64_t *bytes);
