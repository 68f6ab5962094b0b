#include "base/vector.h"
#include <limits.h>
#include <string.h>

void *tx_make_room(tx_context *context, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity)
    return items;
  if (count > INT_MAX / 2)
    tx_fail_out_of_memory(context);
  int larger = TX_MAX(2 * count, 4);
  void *grown = tx_allocate(context, (size_t)larger, size);
  *capacity = larger;
  return count ? memcpy(grown, items, (size_t)count * size) : grown;
}
