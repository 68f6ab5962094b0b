// One thread takes a whole row. This accepts every reduction and scan, so that a missed fast path costs time
// and never an answer.
#pragma once

#include "passes/schedule/schedule.h"

double tx_estimate_generic(const tx_access_analysis *analysis);
void tx_list_generic(const tx_access_analysis *analysis, tx_candidates *candidates);
