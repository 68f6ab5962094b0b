#include "runtime/tune/integers.h"
#include "ir/affine.h"
#include "ir/check/input_ranges.h"

// More subscripts than this would reach no farther beyond the cache. It is no power of two, so that rows
// differ.
enum { MOST_SCATTERED = 257 << 12 };

static const double GOLDEN_SECTION = 0.618034;

static tx_interval range_of(tx_integer_source *source, const int64_t *sizes, int parameter) {
  if (!source->ranges) {
    int count = source->graph->parameters.count;
    bool *random = TX_NEW_ARRAY(source->context, bool, count);
    for (int k = 0; k < count; k++)
      random[k] = !source->graph->parameters.items[k].group;
    source->ranges = tx_random_ranges(source->context, source->graph, sizes, random,
                                      TX_NEW_ARRAY(source->context, const void *, count));
  }
  return source->ranges[parameter];
}

// A step that visits all of so many places before any again, and never two neighbours in turn.
static uint64_t scattering_step(uint64_t places) {
  uint64_t step = (uint64_t)(GOLDEN_SECTION * (double)places);
  while (tx_common_divisor((int64_t)step, (int64_t)places) != 1)
    step++;
  return step;
}

tx_elements_at tx_spread_integers(tx_context *context, tx_integer_source *source, const int64_t *sizes,
                                  int parameter, size_t bytes) {
  const tx_stage *stage = source->graph->parameters.items[parameter].stage;
  tx_interval range = range_of(source, sizes, parameter);
  size_t size = (size_t)tx_type_bytes(stage->type), count = bytes / size;
  bool ascends = count > 1 && tx_bounds_a_range(context, source->graph, stage);
  uint64_t places = (uint64_t)(range.high - range.low) + 1, step = scattering_step(places), place = 0;
  count = ascends ? count : TX_MIN(count, (size_t)MOST_SCATTERED);
  void *values = tx_allocate(context, count, size);
  for (size_t at = 0; at < count; at++) {
    place = ascends           ? (uint64_t)((unsigned __int128)at * (places - 1) / (count - 1))
            : count <= places ? (place + step) % places
                              : tx_hash_mix(tx_hash_mix(1, (uint64_t)parameter), at) % places;
    tx_store_scalar(stage->type, values, at, (tx_scalar){.integer = range.low + (int64_t)place});
  }
  return (tx_elements_at){.host = values, .bytes = count * size};
}
