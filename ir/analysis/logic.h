// Conditions as sets of conjuncts, and conditions on some of their indices.
#pragma once

#include "ir/graph.h"

// Distinct and in the order of their ids, so that equal sets make one expression. `not (a or b)` has two, and
// `true` has none.
tx_exprs tx_conjuncts(tx_graph *graph, tx_expr condition);

// The conjuncts of either condition, and those of both, in that order too.
tx_expr tx_all_conjuncts(tx_graph *graph, tx_expr a, tx_expr b);
tx_expr tx_common_conjuncts(tx_graph *graph, tx_expr a, tx_expr b);
// Those of the first alone, and those that depend on any of the indices. They stay in the order in which they
// are written, since a kernel that only a later one needs may be skipped where an earlier one fails.
tx_expr tx_other_conjuncts(tx_graph *graph, tx_expr a, tx_expr b);
tx_expr tx_varying_conjuncts(tx_graph *graph, tx_expr condition, tx_exprs indices);

// With the maps of integers and bools that it reads inlined, as far as it stays short.
tx_expr tx_inline_integer_maps(tx_graph *graph, tx_expr condition);

// Whether the condition holds for some values of the indices. That is a formula where one is known, and
// otherwise a read of a new stage. It may hold needlessly where the condition's arithmetic wraps.
tx_expr tx_for_some(tx_graph *graph, tx_expr condition, tx_exprs indices);

// The same over all that the value does not depend on, such as a head's place in its group.
tx_expr tx_for_some_user(tx_graph *graph, tx_expr condition, tx_expr value);
// A check that is made wherever some user of its value needs it, and so varies no more than that value does.
tx_expr tx_check_for_all_users(tx_graph *graph, tx_expr check);
