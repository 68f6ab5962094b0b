// The cheapest order in which to contract some factors pair by pair, by dynamic programming over their
// subsets.
#pragma once

#include "ir/graph.h"
#include "ir/plan/target.h"

enum { TX_MOST_CONTRACTED = 12 }; // the search takes 3^n steps

// A subset of the factors, multiplied, and summed over the indices that nothing else has.
typedef struct {
  unsigned indices; // that its factors have
  unsigned kept;    // those that the result or the other factors have too
  double elements;  // for those
  unsigned left;    // the subset that is one side of its last product; 0 for a single factor
  double time;      // in microseconds, with that of its sides
} tx_contraction;

typedef struct {
  const tx_contraction *subsets; // by their bits
  unsigned all;
  double time, time_as_one; // in that order, and as a single sum
} tx_contraction_order;

// For factors of a term over the domain of `sum`, which have these of its indices. If the first `waits`, it
// is in no sum but the last, which then has all the others.
tx_contraction_order tx_order_factors(tx_graph *graph, const tx_variant *variant, const tx_stage *sum,
                                      const unsigned *indices, int count, bool waits);

// Of one product over the whole domain, off the tensor cores.
double tx_plain_product_time(const tx_stage *sum);
