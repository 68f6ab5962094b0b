// What random integers may be. Interval arithmetic through the graph tells whether a choice of ranges lets a
// subscript stray, however it is computed: `pos + t`, `ids[i] - 1`, `2 * row`. Each range starts as one
// value, and they take turns to grow for as long as no more subscripts stray than before.
#include "ir/check/input_ranges.h"
#include "ir/affine.h"
#include "ir/loop/loop.h"

// An integer that subscripts nothing is a count or a code, for which small values are the likeliest to suit.
enum { USUAL_HIGHEST = 99, FURTHEST_START = 1 << 20 };

typedef struct {
  const tx_graph *graph;
  tx_exprs *nodes;         // by stage
  tx_interval *parameters; // the choice on trial
  tx_interval *of_stage, *of_node;
} range_analysis;

typedef struct {
  int count;         // of subscripts that may be out of range
  int64_t shortfall; // how far the lowest is below zero
} strays;

static tx_interval of_stage(const range_analysis *all, const tx_stage *stage) {
  if (tx_is_float(stage->type))
    return tx_type_interval(stage->type);
  if (stage->kind == TX_STAGE_PARAMETER)
    return all->parameters[stage->parameter];
  if (stage->loop)
    return tx_mark_interval(stage);
  if (stage->kind == TX_STAGE_TABLE)
    return tx_elements_interval(stage, TX_I64, stage->table);
  return tx_stage_interval(stage, all->of_node[stage->body->id],
                           stage->base ? all->of_stage[stage->base->id] : (tx_interval){0, 0});
}

static void count_stray(const range_analysis *all, tx_expr subscript, tx_expr extent, strays *found) {
  tx_interval range = all->of_node[subscript->id];
  if (!(subscript->contents & TX_HAS_DATA))
    return;
  found->count += (range.low < 0) + (range.high >= extent->range.high);
  if (range.low > -FURTHEST_START)
    found->shortfall = TX_MAX(found->shortfall, -range.low);
}

// An index from the clamped start of a range. Intervals cannot see where that ends, but its checks can.
static bool runs_along_range(tx_expr subscript) {
  tx_affine sum = tx_affine_of(subscript);
  for (int k = 0; sum.count == 2 && k < 2; k++)
    if (sum.terms[k].atom->op == TX_OP_INDEX && sum.terms[1 - k].atom->op == TX_OP_MIN)
      return true;
  return false;
}

static void count_strays(const range_analysis *all, const tx_stage *tensor, const tx_expr *subscripts,
                         strays *found) {
  for (int k = 0; k < tensor->rank; k++) {
    tx_expr subscript = tx_may_be_dropped(subscripts[k]) ? subscripts[k]->operands[1] : subscripts[k];
    if (!runs_along_range(subscript))
      count_stray(all, subscript, tensor->shape[k], found);
  }
}

static strays find_strays(const range_analysis *all) {
  strays found = {0};
  TX_EACH (stage, all->graph->stages) {
    TX_EACH (item, all->nodes[(*stage)->id]) {
      tx_expr node = *item;
      if (node->op == TX_OP_READ) {
        count_strays(all, node->stage, node->operands, &found);
        all->of_node[node->id] = all->of_stage[node->stage->id];
        continue;
      }
      if (node->op == TX_OP_CHECK)
        count_stray(all, node->operands[2], node->operands[3], &found);
      tx_interval operands[TX_MAX_RANK] = {{0}};
      for (int k = 0; k < node->count; k++)
        operands[k] = all->of_node[node->operands[k]->id];
      all->of_node[node->id] = tx_interval_of(node, operands);
    }
    if ((*stage)->kind == TX_STAGE_UPDATE)
      count_strays(all, *stage, (*stage)->target, &found);
    all->of_stage[(*stage)->id] = of_stage(all, *stage);
  }
  return found;
}

// Keeps the range if at most `allowed` subscripts then stray.
static bool try_range(const range_analysis *all, int parameter, tx_interval range, int allowed) {
  tx_interval before = all->parameters[parameter];
  all->parameters[parameter] = range;
  if (find_strays(all).count <= allowed)
    return true;
  all->parameters[parameter] = before;
  return false;
}

static tx_dtype type_of(const range_analysis *all, int parameter) {
  return all->graph->parameters.items[parameter].stage->type;
}

static int64_t highest_tried(tx_dtype type) { return TX_MIN(tx_type_interval(type).high, INT64_MAX / 4); }

typedef struct {
  int parameter;
  int64_t step;
  bool blocked;
} grower;

// The step doubles until one is refused, and halves from then on.
static void grow(const range_analysis *all, grower *next, int allowed) {
  tx_interval range = all->parameters[next->parameter];
  next->step = TX_MIN(next->step, highest_tried(type_of(all, next->parameter)) - range.high);
  range.high += next->step;
  next->blocked |= !try_range(all, next->parameter, range, allowed);
  next->step = next->blocked ? next->step / 2 : next->step * 2;
}

static void choose(const range_analysis *all, grower *growers, int count) {
  for (int k = 0; k < count; k++) {
    strays found = find_strays(all);
    if (found.shortfall <= highest_tried(type_of(all, growers[k].parameter)))
      try_range(all, growers[k].parameter, (tx_interval){found.shortfall, found.shortfall}, found.count - 1);
  }
  int allowed = find_strays(all).count;
  for (bool growing = true; growing;) {
    growing = false;
    for (int k = 0; k < count; k++)
      if (growers[k].step) {
        grow(all, &growers[k], allowed);
        growing = true;
      }
  }
  for (int k = 0; k < count; k++) {
    tx_dtype type = type_of(all, growers[k].parameter);
    tx_interval found = all->parameters[growers[k].parameter];
    if (tx_type_bytes(type) == 1)
      try_range(all, growers[k].parameter, tx_type_interval(type), allowed);
    else if (!growers[k].blocked)
      all->parameters[growers[k].parameter].high = TX_MIN(found.high, found.low + USUAL_HIGHEST);
  }
}

const tx_interval *tx_random_ranges(tx_context *context, const tx_graph *graph, const int64_t *sizes,
                                    const bool *random, const void *const *values) {
  tx_interval *ranges = TX_NEW_ARRAY(context, tx_interval, graph->parameters.count);
  TX_VECTOR(grower) growers = {0};
  for (int k = 0; k < graph->parameters.count; k++)
    if (random[k] && !tx_is_float(graph->parameters.items[k].stage->type))
      TX_PUSH(context, growers, (grower){.parameter = k, .step = 1});
  if (growers.count == 0)
    return ranges;

  tx_interval *exact_sizes = TX_NEW_ARRAY(context, tx_interval, graph->sizes.count);
  for (int k = 0; k < graph->sizes.count; k++)
    exact_sizes[k] = (tx_interval){sizes[k], sizes[k]};
  tx_graph *sized = tx_graph_clone(context, graph, exact_sizes);
  range_analysis all = {.graph = sized,
                        .nodes = TX_NEW_ARRAY(context, tx_exprs, sized->stages.count),
                        .parameters = ranges,
                        .of_stage = TX_NEW_ARRAY(context, tx_interval, sized->stages.count),
                        .of_node = TX_NEW_ARRAY(context, tx_interval, sized->node_count)};
  TX_EACH (stage, sized->stages)
    all.nodes[(*stage)->id] = tx_stage_nodes(sized, *stage);
  for (int k = 0; k < sized->parameters.count; k++)
    if (values[k] && !tx_is_float(type_of(&all, k)))
      ranges[k] = tx_elements_interval(sized->parameters.items[k].stage, type_of(&all, k), values[k]);
  choose(&all, growers.items, growers.count);
  return ranges;
}

bool tx_bounds_a_range(tx_context *context, const tx_graph *program, const tx_stage *parameter) {
  tx_graph *graph = tx_graph_layer(context, program);
  TX_EACH (stage, program->stages) {
    tx_exprs nodes = tx_nodes(graph, &(*stage)->length, 1);
    TX_EACH (node, nodes)
      if ((*node)->op == TX_OP_READ && (*node)->stage == parameter)
        return true;
  }
  return false;
}
