#include "ir/walk.h"
#include "ir/graph.h"
#include <stdlib.h>
#include <string.h>

typedef struct {
  tx_expr node;
  int next_operand;
} visit;

typedef struct {
  tx_expr node;
  int64_t number; // it is vacant if this is below the walk's first
} walk_slot;

enum { FEWEST_SLOTS = 64, NEIGHBOURS = 8 };

// Walks are many and a context frees nothing, so all those of a graph use the same memory.
struct tx_walker {
  // A hash table of this walk's nodes. It uses only the slots that it needs, so a short walk stays in the
  // cache.
  walk_slot *slots;
  size_t width, capacity;
  int64_t first; // the number of this walk's first node
  TX_VECTOR(visit) stack;
  tx_exprs order;

  // A rule may start another rewrite, so these are stacks.
  tx_exprs results;
  TX_VECTOR(int) links; // the places among the results of each node's operands, and then of the roots
};

// Nodes that were made together are mostly walked together, so they get neighbouring slots.
static walk_slot *slot_of(const struct tx_walker *walker, tx_expr node) {
  for (size_t at = tx_hash_mix(0, (uint64_t)node->id / NEIGHBOURS) + (size_t)node->id % NEIGHBOURS;; at++) {
    walk_slot *found = &walker->slots[at & (walker->width - 1)];
    if (found->number < walker->first || found->node == node)
      return found;
  }
}

static void number_node(struct tx_walker *walker, int position) {
  tx_expr node = walker->order.items[position];
  *slot_of(walker, node) = (walk_slot){node, walker->first + position};
}

static void vacate_slots(tx_context *context, struct tx_walker *walker, size_t width) {
  if (width > walker->capacity) {
    walker->slots = TX_NEW_ARRAY(context, walk_slot, width);
    walker->capacity = width;
  }
  walker->width = width;
  walker->first += walker->order.count + 1;
}

static void append_node(tx_context *context, struct tx_walker *walker, tx_expr node) {
  if (2 * (size_t)walker->order.count >= walker->width) {
    vacate_slots(context, walker, 4 * walker->width);
    for (int k = 0; k < walker->order.count; k++)
      number_node(walker, k);
  }
  TX_PUSH(context, walker->order, node);
  number_node(walker, walker->order.count - 1);
}

// In the order of the latest walk; negative if that has not come by.
static int64_t position_of(const struct tx_walker *walker, tx_expr node) {
  return slot_of(walker, node)->number - walker->first;
}

// The order lasts until the next walk.
static struct tx_walker *walk(tx_graph *graph, const tx_expr *roots, int count) {
  if (!graph->walker)
    graph->walker = TX_NEW(graph->context, struct tx_walker);
  struct tx_walker *walker = graph->walker;
  vacate_slots(graph->context, walker, FEWEST_SLOTS);
  walker->stack.count = walker->order.count = 0;
  for (int k = 0; k < count || walker->stack.count > 0;) {
    visit *top = walker->stack.count ? &walker->stack.items[walker->stack.count - 1] : NULL;
    if (top && top->next_operand == top->node->count) {
      append_node(graph->context, walker, top->node);
      walker->stack.count--;
      continue;
    }
    tx_expr node = top ? top->node->operands[top->next_operand++] : roots[k++];
    if (node && position_of(walker, node) < 0)
      TX_PUSH(graph->context, walker->stack, (visit){node, 0});
  }
  return walker;
}

tx_exprs tx_nodes(tx_graph *graph, const tx_expr *roots, int count) {
  tx_exprs order = walk(graph, roots, count)->order;
  TX_UNSHARE(graph->context, order);
  return order;
}

tx_exprs tx_find_nodes(tx_graph *graph, tx_expr root, tx_op op) {
  tx_exprs order = walk(graph, &root, 1)->order, found = {0};
  TX_EACH (node, order)
    if ((*node)->op == op)
      TX_PUSH(graph->context, found, *node);
  return found;
}

static void link_to(tx_graph *graph, const tx_expr *nodes, int count, int base) {
  struct tx_walker *walker = graph->walker;
  for (int k = 0; k < count; k++)
    if (nodes[k])
      TX_PUSH(graph->context, walker->links, base + (int)position_of(walker, nodes[k]));
}

void tx_rewrite(tx_graph *graph, tx_expr *roots, int count, tx_rule *rule, void *state) {
  struct tx_walker *walker = walk(graph, roots, count);
  int base = walker->results.count, first_link = walker->links.count, link = first_link;
  TX_EACH (node, walker->order) {
    TX_PUSH(graph->context, walker->results, *node);
    link_to(graph, (*node)->operands, (*node)->count, base);
  }
  link_to(graph, roots, count, base);
  for (int at = base, end = walker->results.count; at < end; at++) {
    tx_expr node = walker->results.items[at], operands[TX_MAX_RANK];
    bool changed = false;
    for (int k = 0; k < node->count; k++) {
      operands[k] = walker->results.items[walker->links.items[link++]];
      changed |= operands[k] != node->operands[k];
    }
    tx_expr result = rule(state, node, changed ? tx_rebuild(graph, node, operands) : node);
    walker->results.items[at] = result;
  }
  for (int k = 0; k < count; k++)
    roots[k] = roots[k] ? walker->results.items[walker->links.items[link++]] : NULL;
  walker->results.count = base;
  walker->links.count = first_link;
}

tx_expr tx_substitute_node(void *state, tx_expr original, tx_expr rebuilt) {
  const tx_substitution *pairs = state;
  for (int k = 0; k < pairs->count; k++)
    if (original == pairs->from[k])
      return pairs->to[k];
  return rebuilt;
}

tx_expr tx_substitute(tx_graph *graph, tx_expr root, const tx_expr *from, const tx_expr *to, int count) {
  if (!tx_are_same(from, to, count))
    tx_rewrite(graph, &root, 1, tx_substitute_node, &(tx_substitution){from, to, count});
  return root;
}

tx_expr tx_expand(tx_graph *graph, tx_expr root, tx_rule *rule, void *state, int rounds, int most_nodes) {
  for (int round = 0; round < rounds; round++) {
    tx_expr larger = root;
    tx_rewrite(graph, &larger, 1, rule, state);
    if (larger == root || walk(graph, &larger, 1)->order.count > most_nodes)
      break;
    root = larger;
  }
  return root;
}

bool tx_mentions(tx_graph *graph, tx_expr root, tx_expr part) {
  if (root->id <= part->id || part->contents & ~root->contents)
    return root == part;
  return position_of(walk(graph, &root, 1), part) >= 0;
}

bool tx_mentions_any(tx_graph *graph, tx_expr root, tx_exprs parts) {
  TX_EACH (part, parts)
    if (tx_mentions(graph, root, *part))
      return true;
  return false;
}

bool tx_is_among(tx_exprs list, tx_expr wanted) {
  TX_EACH (item, list)
    if (*item == wanted)
      return true;
  return false;
}

static tx_expr drop_check(void *state, tx_expr original, tx_expr node) {
  (void)state;
  return original->op == TX_OP_CHECK && node->op == TX_OP_CHECK ? node->operands[0] : node;
}

tx_expr tx_without_checks(tx_graph *graph, tx_expr expr) {
  if (expr->contents & TX_HAS_CHECK)
    tx_rewrite(graph, &expr, 1, drop_check, NULL);
  return expr;
}

bool tx_are_same(const tx_expr *a, const tx_expr *b, int count) {
  return count == 0 || memcmp(a, b, (size_t)count * sizeof *a) == 0;
}

static int by_id(const void *a, const void *b) {
  return (*(const tx_expr *)a)->id - (*(const tx_expr *)b)->id;
}

tx_exprs tx_oldest_first(tx_exprs list) {
  if (list.count > 1)
    qsort(list.items, (size_t)list.count, sizeof *list.items, by_id);
  return list;
}
