// The phases of many small problems (passes/plan/phases.c). A block keeps a few problems in shared memory,
// and its threads share out the elements of each phase.
#pragma once

#include "passes/schedule/schedule.h"

enum { TX_LARGEST_PROBLEM = 16 << 10 /* bytes */, TX_BANK_ROW_BYTES = 128, TX_BANK_BYTES = 4 };

typedef struct {
  int threads, problems; // of a block
} tx_block_params;

static inline tx_expr tx_offset_in_problem(tx_graph *graph, const tx_held_tensor *held, tx_expr problem,
                                           tx_expr offset) {
  return tx_subtract(graph, offset, tx_times(graph, problem, held->elements));
}

// In shared memory a gap follows each so many elements, so that the rows of a matrix start in different
// banks.
static inline int tx_elements_before_gap(const tx_held_tensor *held) {
  return TX_BANK_ROW_BYTES / tx_type_bytes(held->stage->type);
}
static inline int tx_gap_elements(const tx_held_tensor *held) {
  return TX_MAX(TX_BANK_BYTES / tx_type_bytes(held->stage->type), 1);
}

// A multiple of 16.
int64_t tx_held_bytes(const tx_held_tensor *held, int problems);

double tx_estimate_block(const tx_access_analysis *analysis);
void tx_list_block(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_block(tx_writer *text, const tx_kernel *kernel, const void *params);
