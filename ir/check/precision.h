// How far a GPU's value may be from the reference's: that is set by the narrowest float on the way to it.
#pragma once

#include "ir/graph.h"

typedef struct {
  tx_dtype narrowest; // not a float if there is none on the way
  bool exact; // no arithmetic on floats makes it: it is an integer, or is only copied, chosen or rounded
} tx_precision;

typedef struct {
  tx_precision *of_stage, *of_node; // by id
} tx_precisions;

// With `carried`, a state starts as what a run has made of it.
tx_precisions tx_find_precisions(tx_graph *graph, bool tf32, bool carried);

// Relative; 0 for what is not a float.
double tx_tolerance(tx_dtype narrowest);
