#pragma once

#include "ir/graph.h"

// What an online sum measures its terms from, given its statistic's value over `count` elements.
tx_expr tx_online_center(tx_graph *graph, tx_online_form online, tx_expr statistic, tx_expr count);

// Whether the pass will carry this sum along with a maximum.
bool tx_is_softmax_sum(tx_graph *graph, tx_stage *stage);
