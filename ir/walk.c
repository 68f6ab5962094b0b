#include "ir/walk.h"
#include "ir/graph.h"

typedef struct {
  tx_expr node;
  int next_operand;
} visit;

// Walks are many and a context frees nothing, so all those of a graph use the same memory.
struct tx_walker {
  uintptr_t walks;
  tx_map last_walk; // by node
  TX_VECTOR(visit) stack;
  tx_exprs order;
};

tx_exprs tx_nodes(tx_graph *graph, const tx_expr *roots, int count) {
  if (!graph->walker)
    graph->walker = TX_NEW(graph->context, struct tx_walker);
  struct tx_walker *walker = graph->walker;
  const void *walk = (void *)++walker->walks;
  walker->stack.count = walker->order.count = 0;
  for (int k = 0; k < count || walker->stack.count > 0;) {
    visit *top = walker->stack.count ? &walker->stack.items[walker->stack.count - 1] : NULL;
    if (top && top->next_operand == top->node->count) {
      TX_PUSH(graph->context, walker->order, top->node);
      walker->stack.count--;
      continue;
    }
    tx_expr node = top ? top->node->operands[top->next_operand++] : roots[k++];
    if (node && tx_map_get(&walker->last_walk, node) != walk) {
      tx_map_put(graph->context, &walker->last_walk, node, walk);
      TX_PUSH(graph->context, walker->stack, (visit){node, 0});
    }
  }
  tx_exprs order = walker->order;
  TX_UNSHARE(graph->context, order);
  return order;
}

void tx_rewrite(tx_graph *graph, tx_expr *roots, int count, tx_rule *rule, void *state) {
  tx_map results = {0};
  tx_exprs nodes = tx_nodes(graph, roots, count);
  TX_EACH (node, nodes) {
    tx_expr operands[TX_MAX_RANK];
    bool changed = false;
    for (int k = 0; k < (*node)->count; k++) {
      operands[k] = tx_map_get(&results, (*node)->operands[k]);
      changed |= operands[k] != (*node)->operands[k];
    }
    tx_map_put(graph->context, &results, *node,
               rule(state, *node, changed ? tx_rebuild(graph, *node, operands) : *node));
  }
  for (int k = 0; k < count; k++)
    roots[k] = roots[k] ? tx_map_get(&results, roots[k]) : NULL;
}

typedef struct {
  const tx_expr *from, *to;
  int count;
} substitution;

static tx_expr substitute(void *state, tx_expr original, tx_expr rebuilt) {
  const substitution *pairs = state;
  for (int k = 0; k < pairs->count; k++)
    if (original == pairs->from[k])
      return pairs->to[k];
  return rebuilt;
}

tx_expr tx_substitute(tx_graph *graph, tx_expr root, const tx_expr *from, const tx_expr *to, int count) {
  int same = 0;
  while (same < count && from[same] == to[same])
    same++;
  if (same < count)
    tx_rewrite(graph, &root, 1, substitute, &(substitution){from, to, count});
  return root;
}

bool tx_mentions(tx_graph *graph, tx_expr root, tx_expr part) {
  if (root->id <= part->id || part->contents & ~root->contents)
    return root == part;
  tx_exprs nodes = tx_nodes(graph, &root, 1);
  TX_EACH (node, nodes)
    if (*node == part)
      return true;
  return false;
}
