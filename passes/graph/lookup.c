// Costly work on what a byte of data looks up is done once for each of the byte's values:
//
//   y[i] = f(table[x[i]])  =>  t[v < 256] = f(table[v]); y[i] = t[x[i]]
//
// The stage gathers either way, so all the arithmetic is saved.
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"

// A read and the conversion of its subscript, which the table needs too.
enum { LOOKUP_COST = 2 };

// What an expression varies with.
typedef struct {
  tx_expr byte;  // a read, or NULL
  bool is_mixed; // it varies with something else too, or has a check
  bool gathers;  // the byte is in a subscript
} dependence;

typedef struct {
  tx_graph *graph;
  const tx_stage *stage;
  tx_map dependences; // by node
  tx_map largest;     // the nodes that vary with one byte, and have a user that does not
} lookup_finder;

static dependence dependence_of(const lookup_finder *finder, tx_expr node) {
  if (node->op == TX_OP_READ && node->indices && (node->type == TX_U8 || node->type == TX_I8) &&
      !(node->contents & TX_HAS_CHECK))
    return (dependence){.byte = node};
  dependence found = {.is_mixed = node->op == TX_OP_INDEX || node->op == TX_OP_CHECK};
  for (int k = 0; k < node->count; k++) {
    const dependence *own = tx_map_get(&finder->dependences, node->operands[k]);
    found.is_mixed |= own->is_mixed || (own->byte && found.byte && own->byte != found.byte);
    found.gathers |= own->gathers || (own->byte && node->op == TX_OP_READ);
    found.byte = own->byte ? own->byte : found.byte;
  }
  return found;
}

static void note_if_largest(lookup_finder *finder, tx_expr node) {
  const dependence *own = tx_map_get(&finder->dependences, node);
  if (own->gathers && !own->is_mixed)
    tx_map_put(finder->graph->context, &finder->largest, node, own->byte);
}

static void find_lookups(lookup_finder *finder) {
  tx_context *context = finder->graph->context;
  tx_exprs nodes = tx_stage_nodes(finder->graph, finder->stage);
  TX_EACH (node, nodes) {
    dependence found = dependence_of(finder, *node);
    tx_map_put(context, &finder->dependences, *node, tx_duplicate(context, &found, 1, sizeof found));
    for (int k = 0; found.is_mixed && k < (*node)->count; k++)
      note_if_largest(finder, (*node)->operands[k]);
  }
  note_if_largest(finder, finder->stage->body);
}

static tx_expr look_up(void *state, tx_expr original, tx_expr node) {
  const lookup_finder *finder = state;
  tx_graph *graph = finder->graph;
  tx_expr byte = tx_map_get(&finder->largest, original);
  if (!byte)
    return node;
  double cost = tx_nodes_cost(tx_nodes(graph, &original, 1)) - tx_nodes_cost(tx_nodes(graph, &byte, 1));
  if (tx_compute_time(tx_evaluations(finder->stage, byte->indices) * (cost - LOOKUP_COST)) <=
      2 * tx_launch_time(graph))
    return node;
  int64_t lowest = tx_type_interval(byte->type).low;
  tx_expr value = tx_fresh_index(graph, tx_integer(graph, 256)),
          as_byte = tx_convert(graph, tx_plus(graph, value, lowest), byte->type);
  tx_expr entry = tx_substitute(graph, original, &byte, &as_byte, 1);
  tx_stage *table = tx_placed_like(tx_stage_map(graph, entry->type, &value, 1, entry), finder->stage);
  return tx_read(graph, table, (tx_expr[]){tx_plus(graph, tx_convert(graph, byte, TX_I64), -lowest)});
}

void tx_tabulate_lookups(tx_graph *graph) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if ((*stage)->kind == TX_STAGE_MAP) {
      lookup_finder finder = {.graph = graph, .stage = *stage};
      find_lookups(&finder);
      if (finder.largest.count > 0)
        tx_stage_rewrite(graph, *stage, look_up, &finder);
    }
    tx_put_stage(graph, *stage);
  }
}
