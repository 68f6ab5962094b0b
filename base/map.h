// Hash maps in a context's memory. All zeros is an empty map. One map has one kind of key: pointers, or
// strings that outlive it. A missing key gives NULL.
#pragma once

#include "base/context.h"

typedef struct {
  struct tx_map_entry *entries;
  size_t count, capacity;
} tx_map;

void *tx_map_get(const tx_map *map, const void *key);
void tx_map_put(tx_context *context, tx_map *map, const void *key, const void *value);

void *tx_map_get_text(const tx_map *map, const char *key);
void tx_map_put_text(tx_context *context, tx_map *map, const char *key, const void *value);

// For keys compared by content: `same` is asked only about keys with an equal hash.
typedef bool tx_same_key(const void *a, const void *b);
void *tx_map_get_hashed(const tx_map *map, const void *key, uint64_t hash, tx_same_key *same);
void tx_map_put_hashed(tx_context *context, tx_map *map, const void *key, uint64_t hash, tx_same_key *same,
                       const void *value);

uint64_t tx_hash_mix(uint64_t hash, uint64_t word);
