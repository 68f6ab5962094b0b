#pragma once

#include "ir/graph.h"

// Fails with TX_ERROR_INTERNAL, naming `after` as the step at fault, if a rule of ir/graph.h is broken.
void tx_verify(tx_graph *graph, const char *after);

// Once the stages have the types that they are stored in: no reader sees a value rounded that the program
// keeps whole, or that another reader computes for itself.
void tx_verify_storage(tx_graph *graph);
