// Copies a graph into another context, narrowing its bounded sizes on the way.
#include "ir/attention_backward.h"
#include "ir/loop/loop.h"

typedef struct {
  tx_graph *graph;
  const tx_interval *sizes;
  tx_map copies; // of nodes and of stages
} cloner;

static tx_expr copy_node(cloner *cloner, tx_expr node) {
  tx_expr operands[TX_MAX_RANK];
  for (int k = 0; k < node->count; k++)
    operands[k] = tx_map_get(&cloner->copies, node->operands[k]);
  if (node->op == TX_OP_READ)
    return tx_read(cloner->graph, tx_map_get(&cloner->copies, node->stage), operands);
  if (node->op == TX_OP_SIZE && cloner->sizes) {
    tx_interval range = cloner->sizes[node->number];
    return range.low == range.high ? tx_integer(cloner->graph, range.low)
                                   : tx_size(cloner->graph, (int)node->number, range);
  }
  return tx_rebuild(cloner->graph, node, operands);
}

static tx_expr *copy_all(cloner *cloner, const tx_expr *roots, int count) {
  tx_context *context = cloner->graph->context;
  tx_exprs nodes = tx_nodes(cloner->graph, roots, count);
  TX_EACH (node, nodes)
    if (!tx_map_get(&cloner->copies, *node))
      tx_map_put(context, &cloner->copies, *node, copy_node(cloner, *node));
  tx_expr *copies = TX_NEW_ARRAY(context, tx_expr, count);
  for (int k = 0; k < count; k++)
    copies[k] = tx_map_get(&cloner->copies, roots[k]);
  return copies;
}

static void copy_stage(cloner *cloner, const tx_stage *original) {
  tx_context *context = cloner->graph->context;
  tx_stage *stage = tx_duplicate(context, original, 1, sizeof *original);
  stage->shape = copy_all(cloner, stage->shape, stage->rank);
  stage->domain = copy_all(cloner, stage->domain, stage->depth);
  stage->body = stage->body ? *copy_all(cloner, &stage->body, 1) : NULL;
  stage->length = stage->length ? *copy_all(cloner, &stage->length, 1) : NULL;
  stage->target = stage->target ? copy_all(cloner, stage->target, stage->rank) : NULL;
  stage->base = tx_map_get(&cloner->copies, stage->base);
  stage->operand = tx_map_get(&cloner->copies, stage->operand);
  stage->taken = NULL;
  stage->loop = tx_map_get(&cloner->copies, stage->loop);
  stage->runs_in = tx_map_get(&cloner->copies, stage->runs_in);
  stage->statistic = tx_map_get(&cloner->copies, stage->statistic);
  tx_map_put(context, &cloner->copies, original, stage);
  tx_put_stage(cloner->graph, stage);
}

// Its inner stages are the last that were copied.
static void copy_composite(cloner *cloner, const tx_stage *original) {
  tx_graph *graph = cloner->graph;
  int first = graph->stages.count - original->inner.count;
  tx_stages results = {0};
  TX_EACH (result, original->results)
    TX_PUSH(graph->context, results, tx_map_get(&cloner->copies, *result));
  tx_stage *composite = tx_stage_composite(graph, original->kind, first, results);
  composite->rounds_to = original->rounds_to;
  if (original->kind == TX_STAGE_ATTENTION)
    composite->attention = tx_clone_attention(graph->context, original->attention, &cloner->copies);
  if (original->kind == TX_STAGE_ATTENTION_BACKWARD)
    composite->backward = tx_clone_attention_backward(graph->context, original->backward, &cloner->copies);
}

static void begin_loop(cloner *cloner, const tx_loop *original) {
  tx_context *context = cloner->graph->context;
  tx_loop *loop = tx_duplicate(context, original, 1, sizeof *original);
  loop->bound = *copy_all(cloner, &loop->bound, 1);
  loop->parent = tx_map_get(&cloner->copies, loop->parent);
  tx_map_put(context, &cloner->copies, original, loop);
  TX_PUSH(context, cloner->graph->loops, loop);
}

static void end_loop(const cloner *cloner, tx_loop *loop) {
  loop->counter = tx_map_get(&cloner->copies, loop->counter);
  loop->condition = tx_map_get(&cloner->copies, loop->condition);
  loop->rounds = NULL;
  TX_UNSHARE(cloner->graph->context, loop->exits);
  TX_EACH (at, loop->exits) {
    tx_stage *exit = *at = tx_map_get(&cloner->copies, *at);
    exit->twin = tx_map_get(&cloner->copies, exit->twin);
    if (exit->twin)
      exit->twin->twin = exit;
  }
}

tx_graph *tx_graph_clone(tx_context *context, const tx_graph *graph, const tx_interval *sizes) {
  tx_graph *copy = tx_graph_new(context);
  copy->mesh = graph->mesh;
  cloner cloner = {.graph = copy, .sizes = sizes};
  TX_EACH (loop, graph->loops)
    begin_loop(&cloner, *loop);
  TX_EACH (stage, graph->stages) {
    copy_stage(&cloner, *stage);
    if ((*stage)->owner && (*stage)->owner->id == (*stage)->id)
      copy_composite(&cloner, (*stage)->owner);
  }
  TX_EACH (loop, copy->loops)
    end_loop(&cloner, *loop);
  TX_EACH (parameter, graph->parameters) {
    TX_PUSH(context, copy->parameters, *parameter);
    copy->parameters.items[copy->parameters.count - 1].stage = tx_map_get(&cloner.copies, parameter->stage);
  }
  TX_EACH (result, graph->results)
    TX_PUSH(
        context, copy->results,
        (tx_result){result->name, tx_map_get(&cloner.copies, result->stage), result->state, result->layout});
  copy->requirement = tx_map_get(&cloner.copies, graph->requirement);
  TX_EACH (size, graph->sizes)
    TX_PUSH(context, copy->sizes,
            (tx_bounded_size){size->name, *copy_all(&cloner, &size->value, 1), size->initial,
                              size->is_coordinate});
  TX_EACH (site, graph->sites)
    TX_PUSH(context, copy->sites, *site);
  return copy;
}
