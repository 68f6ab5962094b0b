// A costly part of an expression that uses only some of its stage's indices becomes a small table, computed
// once: the `cos(angle[t, d])` of a stage over b, t, h and d.
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/graph/prepack.h"
#include "passes/passes.h"

// A table is read through the cache, which is not free either.
enum { LOOKUP_COST = 6, LARGEST_TABLE = 1 << 22 };

typedef struct {
  tx_graph *graph;
  const tx_stage *stage;
  tx_map needs;        // see passes/graph/prepack.h
  tx_map tables;       // by their bodies
  tx_map evaluations;  // likewise, a double: how often all the stages compute what a table could hold
  const tx_map *parts; // those of the stage at hand, with their counts there
} tabulator;

// Such as the cosine of an angle that is f64 because a large integer may enter it. Most GPUs take longer over
// one of these than over a launch, however few there are.
static bool narrows_a_slow_function(tx_expr root, tx_exprs nodes) {
  TX_EACH (node, nodes)
    if ((*node)->type == TX_F64 && tx_is_table_op((*node)->op) &&
        tx_ops[(*node)->op].cost > tx_ops[TX_OP_DIVIDE].cost)
      return root->type != TX_F64;
  return false;
}

// The layers of a model share one.
static tx_stage *table_of(tabulator *tabulator, tx_expr node, const tx_expr *indices, int rank) {
  tx_graph *graph = tabulator->graph;
  tx_stage *table = tx_placed_like(tx_stage_map(graph, node->type, indices, rank, node), tabulator->stage),
           *earlier = tx_map_get(&tabulator->tables, table->body);
  if (earlier)
    return earlier;
  tx_map_put(graph->context, &tabulator->tables, table->body, table);
  tx_note_needs(graph, &tabulator->needs, table, false);
  return table;
}

static tx_expr tabulate_node(void *state, tx_expr original, tx_expr node) {
  tabulator *tabulator = state;
  tx_graph *graph = tabulator->graph;
  const tx_stage *stage = tabulator->stage;
  const double *evaluations = tx_map_get(tabulator->parts, original);
  if (!evaluations)
    return node;
  unsigned used = original->indices;
  tx_expr indices[TX_MAX_DOMAIN];
  int rank = tx_pick_indices(stage, used, indices);
  double size = tx_most_points(stage, used);
  tx_exprs nodes = tx_nodes(graph, &node, 1);
  double cost = tx_nodes_cost(nodes), bytes = size * tx_type_bytes(node->type);
  double making = tx_needs_of(graph, &tabulator->needs, nodes) == TX_NEEDS_WEIGHTS
                      ? tx_keeping_time(graph, bytes)
                      : 2 * tx_launch_time(graph) + tx_compute_time(size * cost) + tx_memory_time(bytes);
  double saved = tx_compute_time(*evaluations * (cost - LOOKUP_COST));
  bool pays = saved > making + tx_memory_time(bytes) ||
              (size < tx_stage_points(stage) && narrows_a_slow_function(node, nodes));
  if (rank > TX_MAX_RANK || size > LARGEST_TABLE || !pays)
    return node;
  return tx_read(graph, table_of(tabulator, node, indices, rank), indices);
}

// An online sum must go on reading its statistic itself.
static bool is_center(const tx_stage *stage, unsigned used) {
  return stage->online && used >> stage->rank == 0;
}

// What a table of it would have for a body.
static tx_expr renumbered(tx_graph *graph, const tx_stage *stage, tx_expr part) {
  tx_expr from[TX_MAX_DOMAIN], to[TX_MAX_DOMAIN];
  int rank = tx_pick_indices(stage, part->indices, from);
  for (int k = 0; k < rank; k++)
    to[k] = tx_index(graph, k, tx_extent(from[k]));
  return tx_substitute(graph, part, from, to, rank);
}

static double *count_part(tabulator *tabulator, const tx_stage *stage, tx_expr part) {
  tx_graph *graph = tabulator->graph;
  tx_expr body = renumbered(graph, stage, part);
  double *count = tx_map_get(&tabulator->evaluations, body);
  if (!count) {
    count = TX_NEW(graph->context, double);
    tx_map_put(graph->context, &tabulator->evaluations, body, count);
  }
  *count += tx_evaluations(stage, part->indices);
  return count;
}

// The floats with a user that uses more indices, so that no larger part could be taken. The tensor cores'
// operands stay as they are, however long their subscripts.
static tx_map find_parts(tabulator *tabulator, const tx_stage *stage) {
  tx_map parts = {0};
  tx_exprs nodes = tx_stage_nodes(tabulator->graph, stage);
  TX_EACH (node, nodes)
    for (int k = 0; k < (*node)->count; k++) {
      tx_expr part = (*node)->operands[k];
      if (tx_is_float(part->type) && part->indices != (*node)->indices && !is_center(stage, part->indices) &&
          !tx_is_constant(part) && !(stage->precision_parts && part->op == TX_OP_READ) &&
          !tx_map_get(&parts, part))
        tx_map_put(tabulator->graph->context, &parts, part, count_part(tabulator, stage, part));
    }
  return parts;
}

// In a loop, a table would be one more kernel in every round. A convolution keeps its term a product,
// and a product the conversions that it has chosen.
static bool may_use_tables(const tx_stage *stage) {
  return stage->body && !stage->runs_in && !stage->is_direct && !stage->converts_operands &&
         !stage->scales_blocks && !tx_guard_of(stage);
}

// A table pays by all the stages that would read it, as a bias correction does by all of a model's tensors.
void tx_tabulate(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  tx_stages stages = tx_take_stages(graph);
  tabulator tabulator = {.graph = graph};
  tx_map *parts = TX_NEW_ARRAY(graph->context, tx_map, stages.count);
  for (int k = 0; k < stages.count; k++)
    if (may_use_tables(stages.items[k]))
      parts[k] = find_parts(&tabulator, stages.items[k]);
  for (int k = 0; k < stages.count; k++) {
    tx_stage *stage = stages.items[k];
    tabulator.stage = stage;
    tabulator.parts = &parts[k];
    if (may_use_tables(stage))
      tx_stage_rewrite(graph, stage, tabulate_node, &tabulator);
    tx_note_needs(graph, &tabulator.needs, stage, usage[stage->id].is_result);
    tx_put_stage(graph, stage);
  }
}
