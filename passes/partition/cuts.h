// Which index of each stage one axis of the mesh cuts. The axes are taken one after another, so an earlier
// one's collectives are stages like any other.
#pragma once

#include "passes/edit.h"

typedef struct {
  int index;         // of its domain that is cut, or TX_WHOLE
  int dimension;     // of its value that is, as its readers get it; or TX_WHOLE
  bool is_partial;   // a rank has only some of its terms
  bool is_passed_on; // as it is, to a reader that is partial too

  // While they are chosen:
  int wish;             // a dimension along which its readers take only their own blocks, or TX_WHOLE
  bool follows_partial; // element by element, so that cutting it saves half of an all-reduce
} tx_stage_cut;

typedef struct {
  tx_graph *graph;
  int axis, ranks;
  tx_expr coordinate;
  tx_stage_cut *cuts; // by stage id
} tx_axis_cuts;

void tx_choose_cuts(tx_axis_cuts *axis);

// Of a dimension that is cut: a block's extent, and the subscript of this rank's first element.
tx_expr tx_block_extent(const tx_axis_cuts *axis, tx_expr extent);
tx_expr tx_block_start(const tx_axis_cuts *axis, tx_expr extent);
// A cut index within its block, and an expression of the whole index in terms of that.
tx_expr tx_index_in_block(const tx_axis_cuts *axis, tx_expr index);
tx_expr tx_within_block(const tx_axis_cuts *axis, tx_expr expr, tx_expr index);

// How far a subscript of a cut dimension goes beyond the rank's own block, where its stage cuts `index`.
typedef struct {
  bool is_near;          // no further than the neighbours' blocks
  int64_t before, after; // in elements
  tx_expr unwrapped;     // if it wraps around the whole dimension, what it is before that; or NULL
} tx_reach;

tx_reach tx_reach_of(const tx_axis_cuts *axis, const tx_stage *stage, int index, tx_expr subscript,
                     tx_expr extent);
static inline bool tx_is_local(tx_reach reach) { return reach.is_near && !reach.before && !reach.after; }

// The dimension of a collective's value that is this one of its operand, untouched; or TX_WHOLE.
int tx_dimension_through(const tx_stage *collective, int dimension);
