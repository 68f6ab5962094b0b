// Visiting and rewriting expressions. Nothing here recurses, and a shared node is seen once.
#pragma once

#include "ir/expression.h"

// Every node under the roots, operands before their users. NULL roots are skipped.
tx_exprs tx_nodes(tx_graph *graph, const tx_expr *roots, int count);
// Those under one root that have this op.
tx_exprs tx_find_nodes(tx_graph *graph, tx_expr root, tx_op op);

// Is given each node, already rebuilt over its rewritten operands, and returns what stands for it.
typedef tx_expr tx_rule(void *state, tx_expr original, tx_expr rebuilt);

// Rewrites the roots in place, from the leaves up.
void tx_rewrite(tx_graph *graph, tx_expr *roots, int count, tx_rule *rule, void *state);

// Replaces each `from[k]` by `to[k]`, all at once: as a rule, or in one root.
typedef struct {
  const tx_expr *from, *to;
  int count;
} tx_substitution;

tx_rule tx_substitute_node;
tx_expr tx_substitute(tx_graph *graph, tx_expr root, const tx_expr *from, const tx_expr *to, int count);

// Rewrites the root over and over, at most so many times, until it stays the same or would have more nodes.
tx_expr tx_expand(tx_graph *graph, tx_expr root, tx_rule *rule, void *state, int rounds, int most_nodes);

tx_expr tx_without_checks(tx_graph *graph, tx_expr expr);

bool tx_mentions(tx_graph *graph, tx_expr root, tx_expr part);
bool tx_mentions_any(tx_graph *graph, tx_expr root, tx_exprs parts);
bool tx_is_among(tx_exprs list, tx_expr wanted);
bool tx_are_same(const tx_expr *a, const tx_expr *b, int count);

// Sorts the list in place by id, which also puts operands before their users.
tx_exprs tx_oldest_first(tx_exprs list);
