// Takes a term apart into its factors. Float arithmetic is not associative, so their order is kept, and so is
// the grouping of those that stay in the term.
#pragma once

#include "ir/graph.h"

typedef struct {
  tx_expr value;
  tx_op op; // a multiplication or a division by the value; or TX_OP_NEGATE, whose value is -1
} tx_factor;

typedef TX_VECTOR(tx_factor) tx_factors;

// All the factors, from left to right. `splits` says which products and quotients to take apart and which
// conversions to look through; NULL means just the products. A divisor stays whole.
typedef bool tx_split_test(void *state, tx_expr node);
tx_factors tx_list_factors(tx_graph *graph, tx_expr term, tx_split_test *splits, void *state);

// Moves the factors that `leaves` accepts to `taken`, and returns the rest of the term, or NULL if none is
// left. It is asked about a product before its factors, and may put an equal value in its place to look into
// that. A sign or a divisor comes before what it applies to.
typedef bool tx_factor_test(void *state, tx_factor *factor);
tx_expr tx_take_factors(tx_graph *graph, tx_expr term, tx_factor_test *leaves, void *state,
                        tx_factors *taken);

// `product` may be NULL for 1.
tx_expr tx_apply_factor(tx_graph *graph, tx_expr product, tx_factor factor);
tx_expr tx_apply_factors(tx_graph *graph, tx_expr product, tx_factors factors);
