// Which skeleton a kernel takes, and the ways that it may run.
#pragma once

#include "ir/plan/plan.h"

// Picks the fastest skeleton that accepts the kernel, and returns its time by the model.
double tx_choose_skeleton(const tx_plan *plan, tx_kernel *kernel);

// ---- For the skeletons ----

// A load or store. Strides are in elements, between the first two rows or columns.
typedef struct {
  const tx_stage *stage;
  tx_expr load; // NULL for a store
  tx_expr offset, wanted;
  bool is_store, uses_row, uses_column;
  int64_t row_stride, column_stride;
  double bytes; // of the tensor that it can touch
} tx_access;

// What the skeletons ask of a kernel. Bounded sizes count at their largest.
typedef struct {
  tx_graph *graph;
  const tx_variant *variant;
  tx_kernel *kernel;
  int64_t rows, columns;
  bool scans, reduces;
  TX_VECTOR(tx_access) accesses;
  double largest; // the most bytes of any access that moves along a row
  double read_bytes, written_bytes;
  double instructions; // for one element
} tx_survey;

tx_survey tx_survey_kernel(tx_graph *graph, const tx_variant *variant, tx_kernel *kernel);

// Whether an access matters to the kernel's speed, unlike that of a bias or a small table.
bool tx_is_major(const tx_survey *survey, const tx_access *access);
int tx_count_major_loads(const tx_survey *survey);

// The elements along `index` that make 16 bytes of the major accesses; 1 if they cannot be vectors.
int tx_natural_vector(const tx_survey *survey, tx_expr index);

// The model's time where neighbouring threads differ in `index`, so many threads have work, and all is read
// `sweeps` times.
double tx_estimate(const tx_survey *survey, tx_expr index, double threads, int sweeps);

// Enough threads to keep the GPU's memory busy.
static inline double tx_threads_to_fill(const tx_survey *survey) {
  return 1024.0 * survey->variant->target.multiprocessors;
}

typedef struct {
  tx_schedule schedule;
  double penalty;
} tx_offer;

typedef TX_VECTOR(tx_offer) tx_offers;

// Keeps the offers distinct, and in the order of their penalties. A penalty of 1 is about one parameter that
// is off by a factor of two.
void tx_make_offer(const tx_survey *survey, tx_offers *offers, tx_schedule schedule, double penalty);

// How many doublings apart two amounts are.
static inline double tx_distance(double a, double b) { return fabs(log2(TX_MAX(a, 1) / TX_MAX(b, 1))); }
// How many doublings `threads` falls short of filling the GPU.
static inline double tx_shortfall(const tx_survey *survey, double threads) {
  return threads < tx_threads_to_fill(survey) ? tx_distance(threads, tx_threads_to_fill(survey)) : 0;
}
static inline int64_t tx_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

typedef struct {
  const char *reason;
  double (*estimate)(const tx_survey *survey); // INFINITY if it does not accept the kernel
  void (*offer)(const tx_survey *survey, tx_offers *offers);
} tx_skeleton_rules;

extern const tx_skeleton_rules tx_map_rules, tx_row_rules, tx_column_rules, tx_scan_rules, tx_pairs_rules,
    tx_gemv_rules, tx_matmul_rules, tx_attention_rules, tx_generic_rules;
