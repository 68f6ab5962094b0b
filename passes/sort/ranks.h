// Which ranks of a sort are read. Few of them are selected, and the rest is never put in order.
#pragma once

#include "passes/edit.h"

enum { TX_MOST_LISTED_RANKS = 8 };

typedef struct {
  int64_t count;  // all are among so many at one end; the sort's whole length if they may be anywhere
  bool from_last; // which end that is
  tx_exprs list;  // they are just these, over the sort's other indices; or empty
} tx_rank_demand;

tx_rank_demand tx_find_rank_demand(tx_graph *graph, const tx_stage *sort, const tx_usage *usage);

// The ranks that one read takes, in the terms of a `list`, or none if they cannot be listed. `which` becomes
// the position among them, over the reader's indices.
tx_exprs tx_ranks_of_read(tx_graph *graph, tx_expr read, tx_expr *which);

// To find the `count` least of `length` keys, a filter first takes the least of each group of so many, and
// then looks only into the best `count` groups. 0 if that would not pay.
int64_t tx_filter_group(const tx_graph *graph, int64_t length, int64_t count);

// Whether a sort computes most of its keys only to reduce them, as a filter does.
bool tx_reduces_its_keys(tx_graph *graph, const tx_stage *sort, const tx_usage *usage);
// Whether a map takes only some ranks of a sort. Inlined, it might no longer show that.
bool tx_picks_ranks(tx_graph *graph, const tx_stage *map);
