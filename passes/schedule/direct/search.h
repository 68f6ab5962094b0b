// Between the search for a direct convolution's tiles and the two models that judge them. Costs are in
// instructions of a thread.
#pragma once

#include "passes/schedule/direct/footprint.h"

// For a load with its address and its test, to go round the loop, and to start a thread. An SM issues four
// instructions in the cycle that a line of its cache takes.
enum { TX_LOAD_COST = 3, TX_LOOP_COST = 16, TX_START_COST = 80, TX_LINE_COST = 4 };
enum { TX_STORED_LINE_COST = 8, TX_PARTED_LINE_COST = 64 };

// Of the work that is not the bottleneck, the share that nothing hides; an estimate.
#define TX_EXPOSED 0.3

typedef TX_VECTOR(tx_strided_access) tx_strided_accesses;

typedef struct {
  const tx_access_analysis *analysis;
  const tx_stage *sum;
  const tx_warp_product *product; // or NULL
  const tx_pool *pool;
  tx_strided_accesses reads; // with a product, those of its rows' operand come first,
  int row_reads;             // and are so many
  tx_strided_access store;
  tx_exprs tests; // the guard's conjuncts
  int words;      // of an accumulator

  tx_direct_params params; // that are being tried
  int64_t tiles[TX_MAX_DOMAIN];
  tx_direct_params best; // with the tile at hand
  double least, least_of_all;
} tx_tile_search;

// What the parameters at hand ask of the threads.
typedef struct {
  double threads, rounds;
  double round, stores; // the cost of one round, and of a tile's stores
  double registers;
} tx_tile_cost;

tx_tile_cost tx_cost_by_threads(const tx_tile_search *search);
// Its `threads` are 0 if the tensor cores cannot take the tile.
tx_tile_cost tx_cost_by_warps(const tx_tile_search *search);
