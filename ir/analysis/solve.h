// Which points of a stage read a given element.
#pragma once

#include "ir/graph.h"

// The points of a reader's domain that read one element. `point` is in terms of that element's subscripts and
// of the `free` indices, whose values each give one candidate.
typedef struct {
  tx_expr point[TX_MAX_DOMAIN];
  tx_exprs free;   // none of them is an index that the read does not use
  tx_expr exists;  // the candidate is in the domain
  tx_expr matches; // and it does read that element
} tx_solution;

tx_solution tx_solve_read(tx_graph *graph, const tx_stage *reader, tx_expr read, const tx_expr *subscripts);

// For a read that only permutes, splits and joins its reader's indices, finds the `point` of the reader's
// domain that reads the element at `wanted`. An index that the read does not use gets NULL. False unless the
// others match the read stage's elements one to one.
bool tx_invert_read(tx_graph *graph, const tx_stage *reader, tx_expr read, const tx_expr *wanted,
                    tx_expr *point);
