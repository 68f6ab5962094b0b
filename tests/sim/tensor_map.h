// What the simulator keeps in a CUtensorMap.
#pragma once

#include "runtime/cuda/driver.h"

enum { TX_SIM_MAP_RANK = 5, TX_SIM_MAP_MARK = 0x70616d74 };

typedef struct {
  char *address;
  int64_t extents[TX_SIM_MAP_RANK], strides[TX_SIM_MAP_RANK]; // the first stride is the element's size
  uint16_t box[TX_SIM_MAP_RANK], steps[TX_SIM_MAP_RANK];
  unsigned rank, mark;
} tx_sim_map_fields;

// For the 128-byte swizzle with no interleaving. Gives NULL, or the rule that is broken.
const char *tx_sim_encode_map(CUtensorMap *map, unsigned type, unsigned rank, void *address,
                              const uint64_t *extents, const uint64_t *strides, const unsigned *box,
                              const unsigned *steps);
