// TMA. A load poisons its tile at once and lands as late as it can. A store reads its tile when it is
// awaited, and the tile must be then as it was when the store began.
#include "tests/sim/hopper.h"
#include "tests/sim/memory.h"
#include "tests/sim/tensor_map.h"
#include <string.h>
#include <xxhash.h>

typedef struct {
  tx_sim_task task;
  tx_sim_map_fields map;
  int corner[TX_SIM_MAP_RANK];
  unsigned address, bytes; // of the tile
  char *tile;
  const void *barrier; // of a load
  uint64_t hash;       // of a store's tile
  bool adds;
} box_copy;

static int taken_along(const tx_sim_map_fields *map, int dimension) {
  return (map->box[dimension] + map->steps[dimension] - 1) / map->steps[dimension];
}

static box_copy *begin_copy(tx_sim_task **list, unsigned address, unsigned rank, const tx_sim_map_fields *map,
                            const int *corner, int line) {
  if (map->mark != TX_SIM_MAP_MARK || map->rank != TX_SIM_MAP_RANK)
    tx_sim_fail(line, "a tensor map that has not been encoded with rank 5");
  if (map->box[0] * map->strides[0] != TX_SIM_ROW_BYTES || map->steps[0] != 1)
    tx_sim_fail(line, "a box whose rows are not 128 adjacent bytes, which the simulator does not model");
  if (corner[0] * map->strides[0] % TX_SIM_CHUNK_BYTES)
    tx_sim_fail(line, "a box that starts at element %d of a row, which is not on 16 bytes", corner[0]);
  if (address % TX_SIM_ROW_BYTES)
    tx_sim_fail(line, "a misaligned tile");
  size_t bytes = TX_SIM_ROW_BYTES;
  for (int k = 1; k < TX_SIM_MAP_RANK; k++)
    bytes *= taken_along(map, k);
  char *tile = tx_sim_shared(address, bytes, rank, line);
  box_copy *copy = tx_sim_add_task(list, sizeof *copy, line);
  *copy = (box_copy){.task = copy->task, .map = *map, .address = address, .bytes = bytes, .tile = tile};
  memcpy(copy->corner, corner, sizeof copy->corner);
  return copy;
}

// Of the 16 bytes that belong at `offset` of an unswizzled tile: how many are within the tensor, and where.
static size_t locate(const box_copy *copy, unsigned offset, char **place) {
  const tx_sim_map_fields *map = &copy->map;
  const int64_t column = copy->corner[0] * map->strides[0] + offset % TX_SIM_ROW_BYTES;
  const int64_t left = map->extents[0] * map->strides[0] - column;
  if (column < 0 || left <= 0)
    return 0;
  *place = map->address + column;
  for (int k = 1, row = (int)offset / TX_SIM_ROW_BYTES; k < TX_SIM_MAP_RANK; row /= taken_along(map, k++)) {
    const int64_t index = copy->corner[k] + (int64_t)(row % taken_along(map, k)) * map->steps[k];
    if (index < 0 || index >= map->extents[k])
      return 0;
    *place += index * map->strides[k];
  }
  return TX_MIN(left, TX_SIM_CHUNK_BYTES);
}

static void add_chunk(float *sums, const float *terms) {
  for (size_t k = 0; k < TX_SIM_CHUNK_BYTES / sizeof(float); k++)
    sums[k] += terms[k];
}

static void move_box(const box_copy *copy, bool stores) {
  const tx_sim_region *region = NULL;
  for (unsigned offset = 0; offset < copy->bytes; offset += TX_SIM_CHUNK_BYTES) {
    char *chunk = copy->tile + (tx_sim_swizzled(copy->address + offset) - copy->address), *place;
    size_t bytes = locate(copy, offset, &place);
    if (!stores)
      memset(chunk, 0, TX_SIM_CHUNK_BYTES);
    if (!bytes)
      continue;
    bytes = stores ? TX_SIM_CHUNK_BYTES : bytes;
    region = region ? region : tx_sim_region_holding(place, bytes);
    if (!region || place < region->start || place + bytes > region->start + region->bytes)
      tx_sim_fail(copy->task.line, "a box that reaches %s", tx_sim_describe_address(place + bytes - 1));
    if (copy->adds)
      add_chunk((float *)place, (const float *)chunk);
    else
      memcpy(stores ? place : chunk, stores ? chunk : place, bytes);
  }
}

void tx_sim_tma_load(unsigned tile, unsigned barrier, const void *map, const int *corner, int blocks,
                     int line) {
  for (int k = 0; k < blocks; k++) {
    const unsigned rank = blocks == 1 ? tx_sim_rank() : (unsigned)k;
    const void *signalled = tx_sim_shared(barrier, sizeof(uint64_t), rank, line);
    box_copy *copy = begin_copy(&tx_sim_units_of_block(rank)->loads, tile, rank, map, corner, line);
    copy->barrier = signalled;
    memset(copy->tile, TX_SIM_POISON, copy->bytes);
    tx_sim_signal(rank);
  }
}

int tx_sim_land_box(const void *barrier) {
  for (tx_sim_task **link = &tx_sim_units_of_block(tx_sim_rank())->loads; *link; link = &(*link)->next) {
    const box_copy *copy = (const box_copy *)*link;
    if (copy->barrier != barrier)
      continue;
    const int bytes = (int)copy->bytes;
    move_box(copy, false);
    tx_sim_drop_task(link);
    return bytes;
  }
  return 0;
}

void tx_sim_tma_store(unsigned tile, const void *map, const int *corner, int adds, int line) {
  for (int k = 0; k < TX_SIM_MAP_RANK; k++)
    if (corner[k] < 0)
      tx_sim_fail(line, "a store of a box that starts before its tensor");
  box_copy *copy =
      begin_copy(&tx_sim_units_of_thread(tx_sim_thread())->stores, tile, tx_sim_rank(), map, corner, line);
  copy->adds = adds;
  copy->hash = XXH3_64bits(copy->tile, copy->bytes);
  for (unsigned thread = 0; thread < tx_sim_running()->threads; thread++)
    if (tx_sim_units_of_thread(thread)->unpublished - tile < copy->bytes)
      tx_sim_fail(line, "a store of a tile that thread %u has written and not published", thread);
}

void tx_sim_tma_store_wait(int pending) {
  tx_sim_task **stores = &tx_sim_units_of_thread(tx_sim_thread())->stores;
  int count = 0;
  for (const tx_sim_task *task = *stores; task; task = task->next)
    count++;
  for (; *stores && count > pending; count--) {
    const box_copy *copy = (const box_copy *)*stores;
    if (XXH3_64bits(copy->tile, copy->bytes) != copy->hash)
      tx_sim_fail(copy->task.line, "the tile was written between this store and the wait for it");
    move_box(copy, true);
    tx_sim_drop_task(stores);
  }
}

void tx_sim_write_unpublished(unsigned address, unsigned word, int line) {
  memcpy(tx_sim_shared(address, sizeof word, tx_sim_rank(), line), &word, sizeof word);
  tx_sim_units_of_thread(tx_sim_thread())->unpublished = address;
}

void tx_sim_fence_proxy_async(void) { tx_sim_units_of_thread(tx_sim_thread())->unpublished = 0; }
