#include "passes/schedule/segment.h"
#include "ir/affine.h"
#include "passes/cost.h"

enum {
  MAJOR_SHARE = 8,
  MOST_INSTRUCTIONS = 400, // for the terms that are in flight
  FEWEST_WAVES = 16,       // with fewer, the GPU would wait for the blocks that have the long segments
};

// The terms are not all visited, so they may have no checks, and nothing may be stored along them.
static bool has_only_segments(const tx_kernel *kernel) {
  TX_EACH (reduction, kernel->reductions)
    if (!reduction->length || reduction->term->contents & TX_HAS_CHECK)
      return false;
  TX_EACH (store, kernel->stores)
    if (!store->per_row)
      return false;
  return kernel->is_segmented && kernel->passes.plain == 1;
}

// The lengths are not known, so only the traffic counts, unless it is a product that the tensor cores would
// take.
double tx_estimate_segment(const tx_access_analysis *analysis) {
  if (!has_only_segments(analysis->kernel))
    return INFINITY;
  const tx_stage *first = analysis->kernel->reductions.items[0].stage;
  return tx_launch_time(analysis->graph) + tx_memory_time(analysis->read_bytes + analysis->written_bytes) +
         (first->precision_parts ? tx_compute_time(tx_stage_points(first)) : 0);
}

// Each reduction has its own length, and so a pass of its own.
void tx_lower_segment(const tx_access_analysis *analysis, tx_kernel *kernel) {
  TX_UNSHARE(analysis->graph->context, kernel->reductions);
  int count = kernel->reductions.count;
  for (int k = 0; k < count; k++)
    kernel->reductions.items[k].pass = (tx_pass_number){k, k};
  kernel->passes = (tx_pass_number){count, count};
}

static bool lanes_share_lengths(const tx_access_analysis *analysis, int vector) {
  tx_graph *graph = analysis->graph;
  tx_expr row = analysis->kernel->row, lane = tx_fresh_index(graph, tx_integer(graph, vector));
  tx_expr first = tx_times(graph, tx_fresh_index(graph, tx_quotient(graph, tx_extent(row), vector)), vector);
  TX_EACH (reduction, analysis->kernel->reductions)
    if (tx_mentions(graph,
                    tx_substitute(graph, reduction->length, &row, (tx_expr[]){tx_add(graph, first, lane)}, 1),
                    lane))
      return false;
  return true;
}

// Up to 16 bytes of the widest of the large tensors.
static int choose_vector(const tx_access_analysis *analysis) {
  double largest = 0;
  int widest = 2;
  TX_EACH (access, analysis->accesses)
    largest = TX_MAX(largest, access->bytes);
  TX_EACH (access, analysis->accesses)
    if (access->row_stride == 1 && access->bytes * MAJOR_SHARE >= largest)
      widest = TX_MAX(widest, tx_type_bytes(access->stage->type));
  int vector = analysis->variant->unaligned
                   ? 1
                   : tx_aligned_width(tx_extent(analysis->kernel->row), TX_VECTOR_BYTES / widest);
  while (vector > 1 && !lanes_share_lengths(analysis, vector))
    vector /= 2;
  return vector;
}

// The tuner's segments are all empty, so it is offered no choice that depends on their lengths. With few
// threads their latency counts, and with many their registers.
void tx_list_segment(const tx_access_analysis *analysis, tx_candidates *candidates) {
  tx_segment_params params = {.vector = choose_vector(analysis)};
  double waves = (double)analysis->rows / params.vector / tx_threads_to_fill(analysis);
  params.unroll = waves < 1 ? 8 : 4;
  while (params.unroll > 1 && params.unroll * params.vector * analysis->instructions >
                                  MOST_INSTRUCTIONS * analysis->kernel->reductions.count)
    params.unroll /= 2;
  for (params.rounds = 1; params.rounds <= 8; params.rounds *= 2)
    for (params.threads = 128; params.threads <= 256; params.threads *= 2)
      if (params.rounds == 1 || tx_is_at_least(analysis->graph, waves / params.rounds, FEWEST_WAVES))
        TX_ADD_CANDIDATE(candidates, params,
                         tx_distance(params.rounds, 4) + 0.4 * tx_distance(params.threads, 128));
}

tx_schedule tx_describe_segment(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_segment_params *own = params;
  tx_write(text, "threads %d, vector %d, unroll %d, rounds %d", own->threads, own->vector, own->unroll,
           own->rounds);
  return tx_describe_launch(text, kernel, (tx_schedule){.threads = own->threads});
}
