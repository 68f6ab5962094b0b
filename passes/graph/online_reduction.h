#pragma once

#include "ir/graph.h"

// What a chained sum measures its terms from, given its leader's value over `count` elements.
tx_expr tx_chain_center(tx_graph *graph, tx_chain chain, tx_expr leader, tx_expr count);
