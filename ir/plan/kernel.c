#include "ir/plan/kernel.h"

tx_expr tx_result_of(const tx_kernel *kernel, const tx_stage *stage) {
  TX_EACH (reduction, kernel->reductions)
    if (reduction->stage == stage)
      return reduction->result;
  return NULL;
}

typedef TX_VECTOR(tx_expr *) places;

static places places_of_roots(tx_context *context, tx_kernel *kernel) {
  places found = {0};
  TX_EACH (inner, kernel->inner_values)
    TX_PUSH(context, found, &inner->value);
  TX_EACH (reduction, kernel->reductions) {
    TX_PUSH(context, found, &reduction->term);
    TX_PUSH(context, found, &reduction->length);
    TX_PUSH(context, found, &reduction->nth);
  }
  TX_PUSH(context, found, &kernel->length);
  TX_EACH (carried, kernel->carried)
    TX_PUSH(context, found, &carried->first);
  TX_EACH (store, kernel->stores) {
    TX_PUSH(context, found, &store->value);
    TX_PUSH(context, found, &store->offset);
    TX_PUSH(context, found, &store->wanted);
  }
  return found;
}

static tx_expr *roots_at(tx_context *context, places found) {
  tx_expr *roots = TX_NEW_ARRAY(context, tx_expr, found.count);
  for (int k = 0; k < found.count; k++)
    roots[k] = *found.items[k];
  return roots;
}

tx_exprs tx_kernel_nodes(tx_graph *graph, const tx_kernel *kernel) {
  tx_kernel copy = *kernel;
  places found = places_of_roots(graph->context, &copy);
  return tx_nodes(graph, roots_at(graph->context, found), found.count);
}

typedef struct {
  tx_context *context;
  tx_map old_names, *names;
  tx_rule *rule;
  void *state;
} renaming;

static tx_expr keep_name(void *state, tx_expr original, tx_expr rebuilt) {
  renaming *renaming = state;
  tx_expr result = renaming->rule(renaming->state, original, rebuilt);
  const char *name = tx_map_get(&renaming->old_names, original);
  if (name)
    tx_map_put(renaming->context, renaming->names, result, name);
  return result;
}

void tx_kernel_rewrite(tx_graph *graph, tx_kernel *kernel, tx_rule *rule, void *state) {
  tx_context *context = graph->context;
  TX_UNSHARE(context, kernel->reductions);
  TX_UNSHARE(context, kernel->stores);
  TX_UNSHARE(context, kernel->inner_values);
  TX_UNSHARE(context, kernel->carried);
  places found = places_of_roots(context, kernel);
  tx_expr *roots = roots_at(context, found);
  renaming renaming = {context, kernel->names, &kernel->names, rule, state};
  kernel->names = (tx_map){0};
  tx_rewrite(graph, roots, found.count, keep_name, &renaming);
  for (int k = 0; k < found.count; k++)
    *found.items[k] = roots[k];
}

void tx_kernel_substitute(tx_graph *graph, tx_kernel *kernel, const tx_expr *from, const tx_expr *to,
                          int count) {
  tx_kernel_rewrite(graph, kernel, tx_substitute_node, &(tx_substitution){from, to, count});
}

void tx_kernel_unroll(tx_graph *graph, tx_kernel *kernel, tx_expr index, tx_exprs values) {
  const tx_kernel whole = *kernel;
  int count = whole.reductions.count;
  tx_expr *from = TX_NEW_ARRAY(graph->context, tx_expr, count + 1),
          *to = TX_NEW_ARRAY(graph->context, tx_expr, count + 1);
  kernel->reductions.count = kernel->stores.count = 0;
  TX_UNSHARE(graph->context, kernel->reductions);
  TX_UNSHARE(graph->context, kernel->stores);
  from[count] = index;
  TX_EACH (value, values) {
    to[count] = *value;
    for (int k = 0; k < count; k++) {
      from[k] = whole.reductions.items[k].result;
      to[k] = tx_variable(graph, from[k]->type);
    }
    tx_kernel one = whole;
    tx_kernel_substitute(graph, &one, from, to, count + 1);
    for (int k = 0, earlier = kernel->reductions.count; k < count; k++) {
      tx_reduction reduction = one.reductions.items[k];
      reduction.result = to[k];
      reduction.statistic += reduction.statistic < 0 ? 0 : earlier;
      reduction.center = tx_substitute(graph, reduction.center, from, to, count + 1);
      TX_PUSH(graph->context, kernel->reductions, reduction);
    }
    TX_EACH (store, one.stores)
      TX_PUSH(graph->context, kernel->stores, *store);
    kernel->names = one.names;
  }
}

bool tx_is_dense(tx_graph *graph, const tx_kernel *kernel, tx_expr offset, tx_expr wanted) {
  return tx_equals(wanted, 1) &&
         offset == tx_add(graph, tx_multiply(graph, kernel->row, tx_extent(kernel->column)), kernel->column);
}

tx_expr tx_inner_value_of(const tx_kernel *kernel, const tx_stage *stage) {
  TX_EACH (inner, kernel->inner_values)
    if (inner->stage == stage)
      return inner->value;
  return NULL;
}

const tx_kernel_store *tx_carried_store(const tx_kernel *kernel, const tx_stage *final) {
  TX_EACH (store, kernel->stores)
    if (store->stage == final->base && !store->stage->target)
      return store;
  return NULL;
}
