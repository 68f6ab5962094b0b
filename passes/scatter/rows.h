// An update, seen as writes of rows. Its indices are of two kinds: those of a write, which choose a row by
// its key, and those along the row. In `y[b, ids[b, t], d]`, a write is a (b, t), its key is made of b and
// the id, and d runs along the row.
#pragma once

#include "ir/graph.h"

typedef struct {
  const tx_stage *update; // without checks
  unsigned along;         // the indices along a row, as bits; each of their values has an element of its own
  tx_expr guard;          // under which a write is made at all
  tx_expr subscripts[TX_MAX_RANK]; // without that
  // By dimension: subscript // unit is a digit of the key, and the remainder belongs to the row. With a unit
  // of 0 all of it does.
  int64_t units[TX_MAX_RANK];
} tx_row_writes;

tx_row_writes tx_find_row_writes(tx_graph *graph, const tx_stage *update);

// A run that may start anywhere, as in `y[start[t] + d]`, lies within two rows of its length. This makes it a
// write to each, padded with zeros, and rewrites `others`, which are over the update's indices too. Its
// `writes` must then be found anew. False if the dimension has no such run.
bool tx_align_runs(tx_graph *graph, tx_stage *update, const tx_row_writes *writes, int dimension,
                   tx_exprs others);

// How many rows there are, and the key of the one that has an element.
tx_expr tx_count_rows(tx_graph *graph, const tx_row_writes *writes);
tx_expr tx_key_of(tx_graph *graph, const tx_row_writes *writes, const tx_expr *element);
// The key of a write, over the update's indices. A write that is dropped has the count of rows.
tx_expr tx_key_of_write(tx_graph *graph, const tx_row_writes *writes);

// Sets the indices along the row that reach an element, by their numbers. Returns whether any do.
tx_expr tx_locate_in_row(tx_graph *graph, const tx_row_writes *writes, const tx_expr *element,
                         tx_expr *point);
// The subscripts of a row, over the indices along it. They are outside the tensor unless `wanted` holds.
void tx_row_subscripts(tx_graph *graph, const tx_row_writes *writes, tx_expr key, tx_expr wanted,
                       tx_expr *subscripts);
