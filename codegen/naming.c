// Decides which parts of an expression get a name: those that are shared, long, or the user's own.
#include "codegen/c_expr.h"
#include <string.h>

enum { LONGEST_UNNAMED = 72, SHORTEST_SHARED = 24 };

static int operand_count(const tx_emitter *emitter, tx_expr node) {
  return node->op == TX_OP_INDEX || tx_declaration_of(emitter, node) ? 0 : node->count;
}

static void count_use(tx_emitter *emitter, tx_map *uses, tx_expr node) {
  tx_map_put(emitter->context, uses, node, (void *)((uintptr_t)tx_map_get(uses, node) + 1));
}

// By node, how often it is used by the roots, not looking into what has a name.
static tx_map count_uses(tx_emitter *emitter, tx_exprs roots, tx_exprs nodes) {
  tx_map uses = {0};
  TX_EACH (root, roots)
    count_use(emitter, &uses, *root);
  for (int at = nodes.count - 1; at >= 0; at--)
    for (int k = 0; tx_map_get(&uses, nodes.items[at]) && k < operand_count(emitter, nodes.items[at]); k++)
      count_use(emitter, &uses, nodes.items[at]->operands[k]);
  return uses;
}

static tx_c_expr declare(tx_emitter *emitter, tx_expr node, tx_c_expr c_expr) {
  const char *own = tx_map_get(&emitter->user_names, node);
  const char *name = own ? tx_users_name(emitter, own, "value")
                         : tx_unique_name(emitter, node->type == TX_BOOL     ? "is"
                                                   : tx_is_float(node->type) ? "v"
                                                                             : "n");
  bool is_vector = node->op == TX_OP_LOAD && tx_load_width(node) > 1;
  TX_LINE(emitter, "const %s %s = %s;", is_vector ? "auto" : tx_cuda_type(c_expr.type), name, c_expr.text);
  tx_name_as(emitter, node, name, tx_open_loops(emitter));
  return tx_declaration_of(emitter, node)->c_expr;
}

static bool deserves_name(const tx_emitter *emitter, tx_expr node, tx_c_expr c_expr, bool shared) {
  if (node->count == 0 || node->op == TX_OP_INDEX)
    return false;
  size_t length = strlen(c_expr.text);
  bool is_trivial = !tx_is_float(node->type) && !(node->contents & TX_HAS_CHECK) && length < SHORTEST_SHARED;
  return (shared && !is_trivial) || length > LONGEST_UNNAMED || tx_map_get(&emitter->user_names, node);
}

tx_c_expr tx_to_c(tx_emitter *emitter, tx_expr root) {
  const tx_declared *known = tx_declaration_of(emitter, root);
  if (known)
    return known->c_expr;
  tx_exprs nodes = tx_nodes(emitter->graph, &root, 1);
  tx_map uses = count_uses(emitter, (tx_exprs){&root, 1, 1}, nodes), printed = {0};
  tx_c_expr c_expr = {.text = ""};
  TX_EACH (at, nodes) {
    tx_expr node = *at;
    uintptr_t count = (uintptr_t)tx_map_get(&uses, node);
    if (count == 0)
      continue;
    tx_c_expr operands[TX_MAX_RANK];
    for (int k = 0; k < operand_count(emitter, node); k++)
      operands[k] = *(const tx_c_expr *)tx_map_get(&printed, node->operands[k]);
    const tx_declared *declared = tx_declaration_of(emitter, node);
    c_expr = declared ? declared->c_expr : tx_node_to_c(emitter, node, operands);
    if (!declared && node != root && deserves_name(emitter, node, c_expr, count > 1))
      c_expr = declare(emitter, node, c_expr);
    tx_map_put(emitter->context, &printed, node, tx_duplicate(emitter->context, &c_expr, 1, sizeof c_expr));
  }
  return c_expr;
}

const char *tx_text(tx_emitter *emitter, tx_expr node) { return tx_to_c(emitter, node).text; }

static void give_name(tx_emitter *emitter, tx_expr node) {
  if (operand_count(emitter, node) == 0)
    return;
  tx_c_expr c_expr = tx_to_c(emitter, node);
  if (deserves_name(emitter, node, c_expr, true))
    declare(emitter, node, c_expr);
}

void tx_declare_shared(tx_emitter *emitter, tx_exprs roots) {
  if (roots.count < 2)
    return;
  tx_exprs nodes = tx_nodes(emitter->graph, roots.items, roots.count);
  tx_map uses = count_uses(emitter, roots, nodes), loops = tx_find_loops(emitter, nodes);
  TX_EACH (node, nodes)
    if ((uintptr_t)tx_map_get(&uses, *node) > 1 && !(tx_bits_at(&loops, *node) & TX_LOOP_UNKNOWN))
      give_name(emitter, *node);
}

tx_map tx_find_loops(tx_emitter *emitter, tx_exprs nodes) {
  tx_map loops = {0};
  TX_EACH (at, nodes) {
    tx_expr node = *at;
    const tx_declared *declared = tx_declaration_of(emitter, node);
    uintptr_t found = declared ? declared->loops : tx_loop_of(node);
    if (!declared && !found &&
        (node->op == TX_OP_VARIABLE || (node->op == TX_OP_INDEX && node->range.high > 0)))
      found = TX_LOOP_UNKNOWN;
    for (int k = 0; k < operand_count(emitter, node); k++)
      found |= tx_bits_at(&loops, node->operands[k]);
    tx_map_put(emitter->context, &loops, node, (void *)found);
  }
  return loops;
}

// The CUDA compiler would find these too, but only after unrolling has made many copies of them.
void tx_declare_invariant(tx_emitter *emitter, tx_exprs roots) {
  tx_exprs nodes = tx_nodes(emitter->graph, roots.items, roots.count);
  tx_map loops = tx_find_loops(emitter, nodes), uses = count_uses(emitter, roots, nodes);
  unsigned closed = ~tx_open_loops(emitter);
  tx_exprs invariant = {0};
  TX_EACH (node, nodes)
    for (int k = 0;
         tx_map_get(&uses, *node) && tx_bits_at(&loops, *node) & closed && k < operand_count(emitter, *node);
         k++)
      if ((tx_is_float((*node)->operands[k]->type) || (*node)->op == TX_OP_ELEMENT) &&
          !(tx_bits_at(&loops, (*node)->operands[k]) & closed))
        TX_PUSH(emitter->context, invariant, (*node)->operands[k]);
  tx_declare_shared(emitter, invariant);
  TX_EACH (node, invariant)
    give_name(emitter, *node);
}
