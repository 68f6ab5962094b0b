#pragma once

#include "ir/graph.h"

// Makes a reduction a map of its terms if it is so short that a loop is never worth it.
void tx_unroll_if_short(tx_graph *graph, tx_stage *reduction);
