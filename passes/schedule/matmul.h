// Products that passes/gemm/prepare.c has prepared, with whatever follows them element by element. Siblings
// that share their rows' operand lie side by side in one tile. Schedules are ranked by a model in clock
// cycles.
#pragma once

#include "passes/schedule/schedule.h"

double tx_estimate_matmul(const tx_access_analysis *analysis);
void tx_list_matmul(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_matmul(tx_writer *text, const tx_kernel *kernel, const void *params);
