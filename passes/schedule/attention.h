// Attention, as passes/attention has prepared it. Schedules are ranked by a model in clock cycles.
#pragma once

#include "passes/schedule/schedule.h"

double tx_estimate_attention(const tx_access_analysis *analysis);
void tx_list_attention(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_attention(tx_writer *text, const tx_kernel *kernel, const void *params);
