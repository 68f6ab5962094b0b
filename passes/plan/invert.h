#pragma once

#include "ir/graph.h"

// For a read that only permutes, splits and joins its reader's indices, finds the `point` of the reader's
// domain that reads the element at `wanted`. An index that the read does not use gets NULL. False unless the
// others match the read stage's elements one to one.
bool tx_invert_read(tx_graph *graph, const tx_stage *reader, tx_expr read, const tx_expr *wanted,
                    tx_expr *point);

// Whether a read is of the element at `wanted` when its reader is at `point`.
bool tx_reads_element(tx_graph *graph, const tx_stage *reader, tx_expr read, const tx_expr *wanted,
                      const tx_expr *point);
