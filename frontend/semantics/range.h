// Indices with bounds, as in `ptr[i] <= k < ptr[i + 1]`. The index itself has a fixed extent, within which a
// run of its values counts. A reduction or an update over it is either masked or segmented.
#pragma once

#include "frontend/semantics/value.h"

typedef struct tx_range {
  tx_expr index;
  tx_expr value;   // that its name has: the index, or that plus the lower bound
  tx_value bounds; // depends on all that they do

  // These are NULL if all the index's values count.
  tx_expr start, length; // of the run, which is empty if it would leave the extent
  tx_expr holds;         // within the run
  tx_exprs checks;       // of the bounds
  int64_t longest;
  tx_expr window;    // if not NULL, the run lies within `longest` values from there, which may be negative
  int64_t readable;  // the values for which a read of every term is in range, or 0
  int first_stage;   // that may be made for its terms
  bool is_unlimited; // nothing in the program says how long it can be
} tx_range;

typedef TX_VECTOR(const tx_range *) tx_ranges;

// Those among the indices whose runs vary. Each comes after those that its bounds use.
tx_ranges tx_varying_ranges(const tx_lowering *l, tx_exprs indices);

void tx_depend_on_bounds(const tx_lowering *l, tx_value *value, tx_exprs indices);

// As tx_reduce, for indices that may have bounds. A position is a value of the index's name.
tx_value tx_reduce_ranges(tx_lowering *l, tx_span span, tx_combine combine, tx_value term, tx_exprs indices);
// How many terms that has.
tx_value tx_count_ranges(tx_lowering *l, tx_span span, tx_exprs indices);

// How a stage goes over a range.
typedef struct {
  tx_expr index;
  tx_expr origin; // the range's own index, where that one is 0
  tx_expr length; // NULL if the index is to be masked instead
  tx_expr holds;
  double mean_length;
  bool is_product; // its terms look like those of a product of matrices
} tx_range_form;

// Chooses the form of a range for these expressions, of which the term is first, and rewrites them over the
// form's index.
tx_range_form tx_choose_form(tx_lowering *l, tx_span span, const tx_range *range, tx_exprs roots,
                             bool may_segment);
// With no `new`, it takes the old one out.
void tx_replace_index(tx_exprs *indices, tx_expr old, tx_expr new);
