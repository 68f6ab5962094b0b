// What a value is computed from, which says whether it can be computed once for all runs.
#pragma once

#include "ir/graph.h"

// As bits; numbers alone have neither.
enum { TX_NEEDS_WEIGHTS = 1, TX_NEEDS_RUN = 2 };

// `needs` has those bits by stage, and must have them for all that is read. Noting a stage adds its own.
unsigned tx_needs_of(const tx_graph *graph, const tx_map *needs, tx_exprs nodes);
unsigned tx_note_needs(tx_graph *graph, tx_map *needs, const tx_stage *stage, bool is_result);

// What a run must save, in microseconds, for so many bytes to be worth keeping.
double tx_keeping_time(const tx_graph *graph, double bytes);

// Such a stage is not kept. Weights are quantised to take less memory, which that would undo.
bool tx_dequantises(tx_graph *graph, const tx_stage *stage);
