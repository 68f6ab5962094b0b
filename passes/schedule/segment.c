#include "passes/schedule/segment.h"
#include "ir/affine.h"
#include "ir/domain.h"
#include "passes/cost.h"

enum {
  MAJOR_SHARE = 8,
  MOST_INSTRUCTIONS = 400, // for the terms that are in flight
  FEWEST_WAVES = 16,       // with fewer, the GPU would wait for the blocks that have the long segments
  LONGEST_ALONE = 32,
  BUSY_THREADS = 1536,        // on an SM, to hide the latency of loads that wait for others
  FEWEST_STEPS = 8,           // that a team takes before it leaves a bundle to the helpers
  TERMS_PER_HELPER = 1 << 13, // at least
};

static bool works_alone(const tx_kernel *kernel) {
  return !kernel->length && tx_most_values(kernel->column) <= LONGEST_ALONE;
}

// Not all columns are visited, so only an update may store along them. A team knows one length.
static bool has_only_segments(const tx_kernel *kernel) {
  TX_EACH (reduction, kernel->reductions)
    if (!reduction->length ||
        (!works_alone(kernel) && reduction->length != kernel->reductions.items[0].length))
      return false;
  return kernel->is_segmented && kernel->passes.plain == 1 && (kernel->length || !kernel->stores_in_passes);
}

// The lengths are not known, so only the traffic counts, unless it is a product that the tensor cores would
// take.
double tx_estimate_segment(const tx_access_analysis *analysis) {
  if (!has_only_segments(analysis->kernel))
    return INFINITY;
  const tx_stage *first = tx_find_bundling(analysis->graph, analysis->kernel).stage;
  return tx_launch_time(analysis->graph) + tx_memory_time(analysis->read_bytes + analysis->written_bytes) +
         (first->precision_parts
              ? tx_compute_time(tx_stage_points(first) * (first->type == TX_F64 ? TX_DOUBLE_SLOWDOWN : 1))
              : 0);
}

tx_bundling tx_find_bundling(tx_graph *graph, const tx_kernel *kernel) {
  const tx_stage *stage = kernel->length ? kernel->stores.items[0].stage : kernel->reductions.items[0].stage;
  unsigned outer = tx_all_indices(stage) >> 1, inner = 0;
  for (int k = stage->depth - 2; k >= 0 && !(stage->length->indices >> k & 1); k--)
    inner |= 1U << k;
  return (tx_bundling){stage, kernel->length ? kernel->length : kernel->reductions.items[0].length, inner,
                       tx_count_among(graph, stage, inner), tx_count_among(graph, stage, outer & ~inner)};
}

// A team visits only the terms that there are, so their checks need not ask.
static void assume_within_length(tx_graph *graph, tx_kernel *kernel) {
  tx_expr length = tx_find_bundling(graph, kernel).length;
  while (length->op == TX_OP_CHECK)
    length = length->operands[0];
  tx_expr exists = tx_below(graph, kernel->column, length);
  if (!tx_is_constant(exists))
    tx_kernel_substitute(graph, kernel, &exists, (tx_expr[]){tx_boolean(graph, true)}, 1);
}

// Where a thread works alone, each reduction has its own length, and so a pass of its own.
void tx_lower_segment(const tx_access_analysis *analysis, tx_kernel *kernel) {
  if (!works_alone(kernel)) {
    assume_within_length(analysis->graph, kernel);
    return;
  }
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

// Up to 16 bytes of the widest of the large tensors, and a divisor of so many rows.
static int widest_vector(const tx_access_analysis *analysis, tx_expr rows) {
  double largest = 0;
  int widest = 2;
  TX_EACH (access, analysis->accesses)
    largest = TX_MAX(largest, access->bytes);
  TX_EACH (access, analysis->accesses)
    if (access->row_stride == 1 && (access->bytes * MAJOR_SHARE >= largest || !works_alone(analysis->kernel)))
      widest = TX_MAX(widest, tx_type_bytes(access->stage->type));
  return analysis->variant->unaligned ? 1 : tx_aligned_width(rows, TX_VECTOR_BYTES / widest);
}

// The tuner is offered no choice that depends on the lengths, which it could only guess. With few threads
// their latency counts, and with many their registers.
static void list_alone(const tx_access_analysis *analysis, tx_candidates *candidates) {
  tx_segment_params params = {.vector = widest_vector(analysis, tx_extent(analysis->kernel->row))};
  while (params.vector > 1 && !lanes_share_lengths(analysis, params.vector))
    params.vector /= 2;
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

// ---- Teams

// Whether neighbouring rows read neighbouring elements for a term, as those of a dense factor do.
static bool reads_across(const tx_access_analysis *analysis) {
  TX_EACH (access, analysis->accesses)
    if (access->uses_column && access->row_stride == 1)
      return true;
  return false;
}

static bool adds_rows_together(const tx_bundling *bundling) {
  const tx_stage *stage = bundling->stage;
  for (int k = 0; stage->target && k < stage->rank; k++)
    if (stage->target[k]->indices & bundling->inner)
      return false;
  return stage->target && stage->combine == TX_COMBINE_SUM && tx_is_float(stage->type);
}

// A team keeps a bundle that is several times the usual length, unless that would be much of the whole run. A
// warp has few enough bundles that the last blocks do not hold up the GPU.
static tx_segment_params divide_work(const tx_access_analysis *analysis, tx_segment_params params,
                                     double bundles, double mean) {
  int team = params.across * params.along, step = params.along * params.unroll;
  double waves = bundles * team / tx_threads_to_fill(analysis),
         terms = (double)analysis->rows * (double)analysis->columns;
  for (params.rounds = team;
       params.rounds > 1 && !tx_is_at_least(analysis->graph, waves / params.rounds, FEWEST_WAVES / 2.0);)
    params.rounds /= 2;
  double longest = fmax(FEWEST_STEPS * step, mean * fmin(8, waves / 4)) * analysis->graph->threshold_scale;
  params.longest = (int)fmin(fmin(ceil(longest / step) * step, (double)analysis->columns), 1 << 30);
  if (params.longest < analysis->columns)
    params.helpers = (int)ceil(fmin(tx_threads_to_fill(analysis) / params.threads, terms / TERMS_PER_HELPER));
  return params;
}

// A step that covers twice the usual length takes most segments at once. Larger blocks share more of what
// they gather in the L1 cache, and a thread with little to hold can do with fewer registers.
static void add_team(const tx_access_analysis *analysis, tx_candidates *candidates, tx_segment_params params,
                     double mean) {
  double work = params.unroll * params.vector * analysis->instructions;
  bool is_light = params.rounds > 1 && work <= MOST_INSTRUCTIONS / 2.0;
  double cost = tx_distance(params.along * params.unroll, fmin(2 * mean, 8.0 * 32 / params.across)) +
                0.6 * tx_distance(params.unroll, 4) + (params.along * params.across < 4 ? 1 : 0) +
                (work > MOST_INSTRUCTIONS ? 3 * tx_distance(work, MOST_INSTRUCTIONS) : 0) +
                0.5 * tx_distance(params.threads, is_light && params.across == 1 ? 512 : 256);
  TX_ADD_CANDIDATE(candidates, params, cost);
  params.blocks_per_sm =
      TX_MIN(BUSY_THREADS, analysis->variant->target.threads_per_multiprocessor) / params.threads;
  if (is_light && params.unroll * params.vector <= 4)
    TX_ADD_CANDIDATE(candidates, params, cost - 0.1);
}

static void list_teams(const tx_access_analysis *analysis, tx_candidates *candidates) {
  tx_bundling bundling = tx_find_bundling(analysis->graph, analysis->kernel);
  tx_segment_params shape = {.vector = 1, .across = 1};
  int64_t span = TX_MAX(bundling.span->range.high, 1);
  if (reads_across(analysis))
    shape.vector = widest_vector(analysis, bundling.span);
  while (reads_across(analysis) && shape.across < 32 && shape.across * shape.vector < span)
    shape.across *= 2;
  shape.sums_across = shape.across * shape.vector > 1 && adds_rows_together(&bundling);
  double bundles = (double)bundling.spans->range.high *
                   (double)tx_divide_up(span, (int64_t)shape.across * shape.vector),
         mean = fmax(bundling.stage->mean_length, 1);
  for (shape.unroll = 8; shape.unroll >= 1; shape.unroll /= 2)
    for (shape.along = 1; shape.along * shape.across <= 32; shape.along *= 2)
      for (shape.threads = 256; shape.threads <= 512; shape.threads *= 2)
        add_team(analysis, candidates, divide_work(analysis, shape, bundles, mean), mean);
}

void tx_list_segment(const tx_access_analysis *analysis, tx_candidates *candidates) {
  (works_alone(analysis->kernel) ? list_alone : list_teams)(analysis, candidates);
}

tx_schedule tx_describe_segment(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_segment_params *own = params;
  tx_write(text, "threads %d, vector %d, unroll %d, rounds %d", own->threads, own->vector, own->unroll,
           own->rounds);
  if (own->along)
    tx_write(text, ", across %d, along %d", own->across, own->along);
  if (own->helpers)
    tx_write(text, ", longest %d, helpers %d", own->longest, own->helpers);
  return tx_describe_launch(text, kernel,
                            (tx_schedule){.threads = own->threads, .blocks_per_sm = own->blocks_per_sm});
}
