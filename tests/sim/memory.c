// Each region is a mapping of its own: guard pages, slack, the region, slack up to its alignment, guard
// pages.
#include "tests/sim/memory.h"

#include "tests/sim/boundary.h"
#include "tests/sim/control.h"
#include "tests/sim/device/machine.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 16, TILE_ALIGNMENT = 1024, GUARD_BYTES = 1 << 20, SLACK_BEFORE = 64 };

static tx_sim_region *regions;

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

char *tx_sim_map(size_t bytes) {
  char *guard =
      mmap(NULL, bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  tx_sim_require(guard != MAP_FAILED && !mprotect(guard + GUARD_BYTES, bytes, PROT_READ | PROT_WRITE),
                 "map memory");
  return guard + GUARD_BYTES;
}

static size_t mapped_bytes(size_t bytes) { return round_up(SLACK_BEFORE + bytes, getpagesize()); }
static char *end_of_slack(const tx_sim_region *region) { return region->start + region->padded_bytes; }
static char *first_page(const tx_sim_region *region) {
  return end_of_slack(region) - mapped_bytes(region->padded_bytes);
}

// NaN as f32 like poison, but different for each region, so that a copy from slack to slack shows.
static char slack_at(const tx_sim_region *region, const char *place) {
  return (char)((uintptr_t)place % 4 >= 2 ? TX_SIM_POISON : 0x80 | region->serial % 0x7f);
}

static char *next_slack(const tx_sim_region *region, char *place) {
  place = place ? place + 1 : region->start - SLACK_BEFORE;
  if (place == region->start)
    place += region->bytes;
  return place < end_of_slack(region) ? place : NULL;
}

// Faulting in its staging would be most of a small program's time, so the pages of the last one are kept,
// closed.
// ThreadSanitizer must see them unmapped, or it would take their next owner for a race.
static struct spare {
  char *start;
  size_t bytes;
} spare;

static char *take_pages(size_t bytes) {
  char *start = spare.start;
  if (spare.bytes != bytes)
    return tx_sim_map(bytes);
  spare = (struct spare){0};
  tx_sim_require(!mprotect(start, bytes, PROT_READ | PROT_WRITE), "protect memory");
  return start;
}

static void give_pages(const tx_sim_region *region) {
  struct spare pages = {first_page(region), mapped_bytes(region->padded_bytes)};
  if (region->space == TX_SIM_PINNED && pages.bytes > GUARD_BYTES && !spare.start &&
      !tx_sim_has_thread_sanitizer()) {
    tx_sim_set_accessible(region, false);
    spare = pages;
  } else {
    munmap(pages.start - GUARD_BYTES, pages.bytes + 2 * GUARD_BYTES);
  }
}

tx_sim_region *tx_sim_create_region(tx_sim_space space, size_t bytes) {
  static unsigned serial;
  const size_t padded =
      round_up(bytes, space == TX_SIM_SHARED && bytes >= TILE_ALIGNMENT ? TILE_ALIGNMENT : ALIGNMENT);
  char *end = take_pages(mapped_bytes(padded)) + mapped_bytes(padded);
  tx_sim_region *region = tx_sim_zeros(sizeof *region);
  *region = (tx_sim_region){regions, space, end - padded, bytes, padded, serial++};
  memset(first_page(region), TX_SIM_POISON, mapped_bytes(padded));
  for (char *place = NULL; (place = next_slack(region, place));)
    *place = slack_at(region, place);
  return regions = region;
}

void tx_sim_destroy_region(tx_sim_region *region) {
  tx_sim_region **link = &regions;
  while (*link != region)
    link = &(*link)->next;
  *link = region->next;
  give_pages(region);
  free(region);
}

void tx_sim_set_accessible(const tx_sim_region *region, bool accessible) {
  const int access = accessible ? PROT_READ | PROT_WRITE : PROT_NONE;
  tx_sim_require(!mprotect(first_page(region), mapped_bytes(region->padded_bytes), access), "protect memory");
}

tx_sim_region *tx_sim_region_holding(const void *start, size_t bytes) {
  for (tx_sim_region *region = regions; region; region = region->next)
    if (bytes <= region->bytes && (uintptr_t)start - (uintptr_t)region->start <= region->bytes - bytes)
      return region;
  return NULL;
}

size_t tx_sim_bytes_in(tx_sim_space space) {
  size_t bytes = 0;
  for (const tx_sim_region *region = regions; region; region = region->next)
    bytes += region->space == space ? region->bytes : 0;
  return bytes;
}

const void *tx_sim_stray_write(void) {
  for (const tx_sim_region *region = regions; region; region = region->next)
    for (char *place = NULL; (place = next_slack(region, place));)
      if (*place != slack_at(region, place))
        return place;
  return NULL;
}

const char *tx_sim_describe_address(const void *address) {
  static const char *const names[] = {"a device buffer", "a pinned buffer", "shared memory"};
  static char text[160];
  snprintf(text, sizeof text, "address %p, which is near no buffer", address);
  for (const tx_sim_region *region = regions; region; region = region->next) {
    const intptr_t offset = (intptr_t)address - (intptr_t)region->start, bytes = (intptr_t)region->bytes;
    if (offset < -GUARD_BYTES || offset >= bytes + GUARD_BYTES)
      continue;
    const bool closed = region->space == TX_SIM_SHARED && offset >= 0 && offset < bytes;
    snprintf(text, sizeof text, "byte %td of %s of %td bytes%s", offset, names[region->space], bytes,
             closed ? ", whose block has not started or has ended" : "");
  }
  return text;
}
