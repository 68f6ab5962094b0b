// The IR as text, for people and for tests.
#pragma once

#include "base/writer.h"
#include "ir/graph.h"

void tx_print_graph(tx_writer *writer, tx_graph *graph);

// One expression on one line; an extent reads as the user would write it, such as `2 * T`.
const char *tx_expr_text(tx_graph *graph, tx_expr expr);
