// From a program with marks to the one that each rank runs, as in GSPMD: every stage computes a block, and
// collectives stand where a block is not enough. All ranks have the same graph, in which a rank's place along
// each axis is a size.
#pragma once

#include "ir/graph.h"

// Its parameters and results are the blocks of those of `whole`, in the same order, and its sizes begin with
// those of `whole`. Notes become remarks of the context.
tx_graph *tx_partition(tx_context *context, const tx_graph *whole, int rank);
