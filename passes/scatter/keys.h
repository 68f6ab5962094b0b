// The keys of a scatter's writes, and how to find a key's writes once they are sorted.
#pragma once

#include "ir/graph.h"

// Keys from 0 to `buckets`, each packed with its position into one entry, so that no two entries are equal.
typedef struct {
  tx_stage *entries; // of rank 1
  tx_expr buckets;
  int64_t span; // a power of two above every position
} tx_keys;

// Appends the stage that holds `key` for each value of `index`.
tx_keys tx_store_keys(tx_graph *graph, tx_expr index, tx_expr key, tx_expr buckets);
// Appends the stages that sort them, stably.
tx_keys tx_sort_keys(tx_graph *graph, tx_keys keys);

// The key at a place, and the position that it had at first.
tx_expr tx_key_at(tx_graph *graph, tx_keys keys, tx_expr place);
tx_expr tx_origin_at(tx_graph *graph, tx_keys keys, tx_expr place);
// How many sorted keys are below one that is at most `buckets`.
tx_expr tx_count_below(tx_graph *graph, tx_keys sorted, tx_expr key);
