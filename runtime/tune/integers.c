#include "runtime/tune/integers.h"
#include "ir/affine.h"
#include "ir/check/input_ranges.h"
#include <math.h>

// More subscripts than this would reach no farther beyond the cache. It is no power of two, so that rows
// differ.
enum { MOST_SCATTERED = 257 << 12 };
// Offsets may start anew in each row of a batch.
enum { SHORTEST_ASCENT = 8 };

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

// How a parameter enters the lengths of segments.
typedef struct {
  bool are_offsets;   // a length is the difference of two of its elements
  double mean_length; // or it has one of them, and is expected to be this long; otherwise infinite
} length_use;

static length_use length_use_of(tx_context *context, const tx_graph *program, int parameter) {
  tx_graph *graph = tx_graph_layer(context, program);
  length_use use = {false, INFINITY};
  TX_EACH (stage, program->stages) {
    int reads = 0;
    tx_exprs nodes = tx_nodes(graph, &(*stage)->length, 1);
    TX_EACH (node, nodes)
      reads += (*node)->op == TX_OP_READ && (*node)->stage == program->parameters.items[parameter].stage;
    use.are_offsets |= reads > 1;
    use.mean_length = reads == 1 ? fmin(use.mean_length, (*stage)->mean_length) : use.mean_length;
  }
  return use;
}

bool tx_are_plausible(tx_context *context, const tx_integer_source *source, int parameter, const void *sample,
                      size_t bytes) {
  tx_dtype type = source->graph->parameters.items[parameter].stage->type;
  size_t count = bytes / (size_t)tx_type_bytes(type), zeros = 0, descents = 0;
  for (size_t at = 0; at < count; at++) {
    int64_t value = tx_load_scalar(type, sample, at).integer;
    zeros += value == 0;
    descents += at > 0 && value < tx_load_scalar(type, sample, at - 1).integer;
  }
  return zeros < count && (descents <= count / SHORTEST_ASCENT ||
                           !length_use_of(context, source->graph, parameter).are_offsets);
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
  length_use use = length_use_of(context, source->graph, parameter);
  bool ascends = count > 1 && use.are_offsets;
  // Lengths as great as the checks allow could make every segment take most of the data.
  uint64_t places = (uint64_t)(range.high - range.low) + 1;
  if (!ascends && 2 * use.mean_length + 1 < (double)places)
    places = (uint64_t)(2 * use.mean_length) + 1;
  uint64_t step = scattering_step(places), place = 0;
  count = ascends ? count : TX_MIN(count, (size_t)MOST_SCATTERED);
  void *values = tx_allocate(context, count, size);
  for (size_t at = 0; at < count; at++) {
    if (ascends)
      place = (uint64_t)((unsigned __int128)at * (places - 1) / (count - 1));
    else
      place = (count <= places ? place + step : tx_hash_mix(tx_hash_mix(1, (uint64_t)parameter), at)) %
              TX_MAX(places, 1);
    tx_store_scalar(stage->type, values, at, (tx_scalar){.integer = range.low + (int64_t)place});
  }
  return (tx_elements_at){.host = values, .bytes = count * size};
}
