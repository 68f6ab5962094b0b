#pragma once

#include "ir/graph.h"

// Fails with TX_ERROR_INTERNAL, naming `after` as the step at fault, if a rule of ir/graph.h is broken.
void tx_verify(tx_graph *graph, const char *after);
