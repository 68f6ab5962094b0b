#include "base/map.h"
#include <string.h>
#include <xxhash.h>

struct tx_map_entry {
  const void *key, *value;
  uint64_t hash;
};

uint64_t tx_hash_mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
  return hash ^ hash >> 29;
}

static struct tx_map_entry *find(const tx_map *map, const void *key, uint64_t hash, tx_same_key *same) {
  for (size_t slot = hash;; slot++) {
    struct tx_map_entry *entry = &map->entries[slot & (map->capacity - 1)];
    if (!entry->key || entry->key == key || (same && entry->hash == hash && same(entry->key, key)))
      return entry;
  }
}

static void grow(tx_context *context, tx_map *map) {
  tx_map larger = {.count = map->count, .capacity = map->capacity ? 4 * map->capacity : 16};
  larger.entries = TX_NEW_ARRAY(context, struct tx_map_entry, larger.capacity);
  for (size_t i = 0; i < map->capacity; i++)
    if (map->entries[i].key)
      *find(&larger, map->entries[i].key, map->entries[i].hash, NULL) = map->entries[i];
  *map = larger;
}

void *tx_map_get_hashed(const tx_map *map, const void *key, uint64_t hash, tx_same_key *same) {
  return map->count ? (void *)find(map, key, hash, same)->value : NULL;
}

void tx_map_put_hashed(tx_context *context, tx_map *map, const void *key, uint64_t hash, tx_same_key *same,
                       const void *value) {
  if (4 * map->count >= 3 * map->capacity)
    grow(context, map);
  struct tx_map_entry *entry = find(map, key, hash, same);
  map->count += !entry->key;
  *entry = (struct tx_map_entry){key, value, hash};
}

void *tx_map_get(const tx_map *map, const void *key) {
  return tx_map_get_hashed(map, key, tx_hash_mix(0, (uintptr_t)key), NULL);
}

void tx_map_put(tx_context *context, tx_map *map, const void *key, const void *value) {
  tx_map_put_hashed(context, map, key, tx_hash_mix(0, (uintptr_t)key), NULL, value);
}

static uint64_t hash_text(const char *text) { return XXH3_64bits(text, strlen(text)); }

static bool same_text(const void *a, const void *b) { return strcmp(a, b) == 0; }

void *tx_map_get_text(const tx_map *map, const char *key) {
  return tx_map_get_hashed(map, key, hash_text(key), same_text);
}

void tx_map_put_text(tx_context *context, tx_map *map, const char *key, const void *value) {
  tx_map_put_hashed(context, map, key, hash_text(key), same_text, value);
}
