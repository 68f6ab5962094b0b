// Which template a kernel takes, and the ways that it may run.
#pragma once

#include "ir/plan/plan.h"

// Picks the fastest template that accepts the kernel, and returns its time by the model.
double tx_choose_template(const tx_plan *plan, tx_kernel *kernel);

// The best schedules under a template that accepts the kernel, in order. The kernel stays as it is, so those
// of several templates may be raced against each other, if all work in place or the plan does not need that.
tx_schedules tx_list_schedules(const tx_plan *plan, const tx_kernel *kernel, const tx_template *template);

// ---- For the templates ----

// The registers that a thread needs beside its data, and the shared memory that leaves room for a few more
// arrays.
enum { TX_OVERHEAD_REGISTERS = 16, TX_MOST_BUFFER_BYTES = 40 << 10 };

// A load or store. Strides are in elements, between the first two rows or columns.
typedef struct {
  const tx_stage *stage;
  tx_expr load; // NULL for a store
  tx_expr offset, wanted;
  bool uses_row, uses_column;
  int64_t row_stride, column_stride;
  double bytes; // of the tensor that it can touch
} tx_access;

// What the templates ask of a kernel. Bounded sizes count at their largest. After lowering, `kernel`
// is the lowered copy, and all else is as it was before.
typedef struct tx_access_analysis {
  tx_graph *graph;
  const tx_variant *variant;
  const tx_kernel *kernel;
  int64_t rows, columns;
  bool scans, reduces;
  TX_VECTOR(tx_access) accesses;
  double largest; // the most bytes of any access that moves along a row
  double read_bytes, written_bytes;
  double instructions; // for one element
} tx_access_analysis;

tx_access_analysis tx_analyze_accesses(tx_graph *graph, const tx_variant *variant, const tx_kernel *kernel);

static inline int64_t tx_most_values(tx_expr index) { return TX_MAX(tx_extent(index)->range.high, 1); }
// What an offset gains as `index` goes from 0 to `distance`.
tx_expr tx_first_step(tx_graph *graph, tx_expr offset, tx_expr index, int64_t distance);
// Adds to each node's bits those of all that is under it.
void tx_spread_bits(tx_context *context, tx_map *bits, tx_exprs nodes);

// Whether an access matters to the kernel's speed, unlike that of a bias or a small table.
bool tx_is_major(const tx_access_analysis *analysis, const tx_access *access);
int tx_count_major_loads(const tx_access_analysis *analysis);

// Whether it is a major load of neighbours whose places are known, so that it can be prefetched. What is
// under way must outlast memory's latency, and stay in the L2 cache until it is needed.
enum { TX_PREFETCHED_BYTES = 4 << 20 };
bool tx_is_streamed(const tx_access_analysis *analysis, const tx_access *access);
double tx_streamed_bytes(const tx_access_analysis *analysis);

// The elements along `index` that make 16 bytes of the major accesses; 1 if they cannot be vectors.
int tx_natural_vector(const tx_access_analysis *analysis, tx_expr index);

// The model's time where neighbouring threads differ in `index`, so many threads have work, and all is read
// `passes` times.
double tx_estimate(const tx_access_analysis *analysis, tx_expr index, double threads, int passes);

// Enough threads to keep the GPU's memory busy. A batch's pattern needs only its share of them.
static inline double tx_threads_to_fill(const tx_access_analysis *analysis) {
  const tx_pattern *pattern = analysis->kernel->pattern;
  return 1024.0 * analysis->variant->target.multiprocessors / (pattern ? TX_MAX(pattern->breadth, 1) : 1);
}

typedef struct {
  const void *params;
  double cost;
} tx_candidate;

// The cheapest first. Start with `{.context = context}`.
typedef struct tx_candidates {
  tx_context *context;
  tx_candidate *items;
  int count, capacity;
} tx_candidates;

// Copies `params`, a template's own struct. Costs only rank the candidates of one list. Where no model gives
// a time, 1 is about one parameter that is off by a factor of two.
#define TX_ADD_CANDIDATE(candidates, params, cost) \
  tx_add_candidate(candidates, &(params), sizeof(params), cost)
void tx_add_candidate(tx_candidates *candidates, const void *params, size_t size, double cost);

// For `describe`: ends a schedule's text with the fields that the launcher reads, and returns those.
tx_schedule tx_describe_launch(tx_writer *text, const tx_kernel *kernel, tx_schedule schedule);

// The parameters, and `describe`, for a template that chooses only how its threads lie over rows and columns.
typedef struct {
  int threads;         // in a block
  int vector;          // neighbouring elements that a thread takes at once
  int unroll;          // vectors that a thread has in flight
  int threads_per_row; // within a block; 0 where that is no choice
  int split, blocks_per_sm;
  int prefetch; // a block has the cache fetch what is for the one so many after it; 0 for none
} tx_thread_params;

tx_schedule tx_describe_threads(tx_writer *text, const tx_kernel *kernel, const void *params);

// How many doublings apart two amounts are.
static inline double tx_distance(double a, double b) { return fabs(log2(TX_MAX(a, 1) / TX_MAX(b, 1))); }
// How many doublings `threads` falls short of filling the GPU.
static inline double tx_shortfall(const tx_access_analysis *analysis, double threads) {
  return threads < tx_threads_to_fill(analysis) ? tx_distance(threads, tx_threads_to_fill(analysis)) : 0;
}
// By what factor an amount grows when it is rounded up to whole steps.
static inline double tx_padding(int64_t amount, int64_t step) {
  return (double)(tx_divide_up(amount, step) * step) / (double)amount;
}
