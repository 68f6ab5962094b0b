// Memory that a kernel can reach. A region starts as poison, is aligned to 16 bytes and no more (shared
// memory that could hold a tile, to 1024), and ends as near to an inaccessible page as that allows; the few
// bytes on either side are checked for writes.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum { TX_SIM_DEVICE, TX_SIM_PINNED, TX_SIM_SHARED } tx_sim_space;

typedef struct tx_sim_region {
  struct tx_sim_region *next;
  tx_sim_space space;
  char *start;
  size_t bytes, padded_bytes;
  unsigned serial;
} tx_sim_region;

// Whole pages between inaccessible ones, for good.
char *tx_sim_map(size_t bytes);

tx_sim_region *tx_sim_create_region(tx_sim_space space, size_t bytes);
void tx_sim_destroy_region(tx_sim_region *region);
void tx_sim_set_accessible(const tx_sim_region *region, bool accessible);

// The region that holds all those bytes, or NULL.
tx_sim_region *tx_sim_region_holding(const void *start, size_t bytes);

size_t tx_sim_bytes_in(tx_sim_space space);

// A byte beside some region that has been written, or NULL.
const void *tx_sim_stray_write(void);

// Such as "byte 400 of a device buffer of 400 bytes". Valid until the next call.
const char *tx_sim_describe_address(const void *address);
