#include "passes/plan/kernel.h"
#include "ir/analysis/rounding.h"
#include "passes/graph/online_reduction.h"
#include "passes/plan/placement.h"

typedef struct {
  tx_graph *graph;
  tx_kernel *kernel;
  tx_placements placements;
  const tx_placement *current;
  tx_expr *values; // for each placement, what the kernel's other stages see of it
} builder;

// A multi-output row lacks an element that is read only on a branch that its reader's place rules out.
static tx_expr inner_value(const builder *builder, tx_expr written, tx_expr read) {
  const tx_kernel *kernel = builder->kernel;
  tx_expr offset = tx_flatten(builder->graph, read->operands, read->stage->shape, read->count);
  TX_EACH (placement, builder->placements) {
    if (placement->stage != read->stage || (kernel->is_multi_output && placement->offset != offset))
      continue;
    tx_expr value = builder->values[placement - builder->placements.items];
    return kernel->partner_distance
               ? tx_read_within_pair(builder->graph, kernel, builder->current, written, placement, value)
               : value;
  }
  return tx_zero(builder->graph, read->type);
}

tx_expr tx_read_as_load(void *graph, tx_expr original, tx_expr node) {
  if (original->op != TX_OP_READ)
    return node;
  tx_stage *stage = original->stage;
  tx_expr offset = tx_stored_offset(graph, stage, node->operands);
  return tx_load(graph, stage, offset, tx_is_inside(graph, stage, original->operands, node->operands), 1,
                 tx_integer(graph, 0));
}

static tx_expr translate_node(void *state, tx_expr original, tx_expr node) {
  const builder *builder = state;
  if (original->op == TX_OP_INDEX)
    return builder->current->point[original->number];
  if (original->op == TX_OP_READ && tx_find_stage(builder->kernel->stages, original->stage) >= 0)
    return inner_value(builder, original, node);
  return tx_read_as_load(builder->graph, original, node);
}

static tx_expr translate(builder *builder, tx_expr expr) {
  tx_rewrite(builder->graph, &expr, 1, translate_node, builder);
  return expr;
}

// The first pass in which all that `expr` needs is there. An online term does not wait for its statistic.
static tx_pass_number earliest_pass(const builder *builder, tx_expr expr, int statistic) {
  tx_pass_number pass = {0, 0};
  const tx_kernel *kernel = builder->kernel;
  for (int k = 0; k < kernel->reductions.count; k++) {
    const tx_reduction *earlier = &kernel->reductions.items[k];
    if (earlier->stage->kind == TX_STAGE_REDUCE && tx_mentions(builder->graph, expr, earlier->result)) {
      pass.plain = TX_MAX(pass.plain, earlier->pass.plain + 1);
      pass.online = TX_MAX(pass.online, earlier->pass.online + (k != statistic));
    }
  }
  return pass;
}

static void count_pass(tx_kernel *kernel, tx_pass_number pass) {
  kernel->passes.plain = TX_MAX(kernel->passes.plain, pass.plain + 1);
  kernel->passes.online = TX_MAX(kernel->passes.online, pass.online + 1);
}

// A sum is carried along only if it sees its statistic through the center alone, and can start as early.
static void try_online(const builder *builder, tx_reduction *sum, int position) {
  tx_graph *graph = builder->graph;
  const tx_reduction *statistic = &builder->kernel->reductions.items[position];
  tx_expr center =
      tx_online_center(graph, sum->stage->online, statistic->result, tx_extent(builder->kernel->column));
  tx_expr rest = tx_substitute(graph, sum->term, &center, (tx_expr[]){tx_variable(graph, center->type)}, 1);
  if (rest == sum->term || tx_mentions(graph, rest, statistic->result) ||
      earliest_pass(builder, sum->term, position).online != statistic->pass.online)
    return;
  sum->statistic = position;
  sum->center = center;
}

static tx_expr add_reduction(builder *builder, tx_stage *stage, tx_expr term) {
  tx_kernel *kernel = builder->kernel;
  TX_EACH (earlier, kernel->reductions)
    if (earlier->term == term && tx_is_plain_sum(earlier->stage) && tx_is_plain_sum(stage))
      return earlier->result;
  tx_reduction reduction = {.stage = stage,
                            .point = builder->current->point,
                            .term = term,
                            .length = translate(builder, stage->length),
                            .nth = translate(builder, stage->nth),
                            .result = tx_variable(builder->graph, tx_compute_type(stage->type)),
                            .statistic = -1};
  reduction.partner = kernel->partner_distance ? tx_variable(builder->graph, reduction.result->type) : NULL;
  for (int k = 0; k < kernel->reductions.count; k++)
    if (kernel->reductions.items[k].stage == stage->statistic)
      try_online(builder, &reduction, k);
  reduction.pass = earliest_pass(builder, term, reduction.statistic);
  count_pass(kernel, reduction.pass);
  TX_PUSH(builder->graph->context, kernel->reductions, reduction);
  return reduction.result;
}

static void add_store(builder *builder, tx_expr value) {
  tx_graph *graph = builder->graph;
  tx_stage *stage = builder->current->stage;
  tx_kernel_store store = {stage,
                           stage->pitch ? tx_stored_offset(graph, stage, builder->current->point)
                                        : builder->current->offset,
                           tx_boolean(graph, true),
                           value,
                           builder->current->per_row,
                           earliest_pass(builder, value, -1),
                           builder->current->is_summed};
  if (builder->current->is_last) {
    tx_expr column = builder->kernel->column;
    store.wanted = tx_binary(graph, TX_OP_EQUAL, column, tx_plus(graph, tx_extent(column), -1));
  }
  if (stage->target) {
    tx_expr target[TX_MAX_RANK];
    for (int k = 0; k < stage->rank; k++)
      target[k] = translate(builder, stage->target[k]);
    store.offset = tx_flatten(graph, target, stage->shape, stage->rank);
    store.wanted = tx_is_inside(graph, stage, stage->target, target);
  }
  builder->kernel->stores_in_passes |= !store.per_row;
  if (!store.per_row)
    count_pass(builder->kernel, store.pass);
  TX_PUSH(graph->context, builder->kernel->stores, store);
}

static double count_flops(tx_graph *graph, const tx_stage *stage) {
  if (stage->precision_parts) // the products of parts are how it is done, not what was asked
    return 2 * tx_stage_points(stage);
  if (stage->length) // only the data can tell how many terms there are
    return 0;
  if (stage->kind == TX_STAGE_RANKED)
    return 0;
  int flops = stage->kind == TX_STAGE_REDUCE || stage->kind == TX_STAGE_SCAN;
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  TX_EACH (node, nodes)
    if (tx_is_table_op((*node)->op) && (*node)->type != TX_BOOL &&
        ((*node)->contents & TX_HAS_DATA || tx_is_float((*node)->type)))
      flops += (*node)->op == TX_OP_FMA ? 2 : 1;
  double points = tx_stage_points(stage);
  // A folded norm is the same for all of its product's outputs, and counts once.
  for (int k = 0; tx_is_plain_sum(stage) && k < stage->rank; k++)
    if (!tx_mentions(graph, stage->body, stage->domain[k]))
      points /= (double)TX_MAX(stage->shape[k]->range.high, 1);
  return flops * points;
}

static void add_stage(builder *builder, int position, const tx_usage *usage) {
  tx_kernel *kernel = builder->kernel;
  builder->current = &builder->placements.items[position];
  tx_stage *stage = builder->current->stage;
  tx_expr value = translate(builder, stage->body);
  if ((stage->kind == TX_STAGE_REDUCE && !builder->current->is_summed) || stage->kind == TX_STAGE_SCAN ||
      stage->kind == TX_STAGE_RANKED)
    value = add_reduction(builder, stage, value);
  kernel->is_segmented |= stage->length != NULL;
  if (stage->length && stage->target)
    kernel->length = translate(builder, stage->length);
  bool used_outside = usage && tx_is_read_outside(kernel, &usage[stage->id]);
  if (!builder->current->inner && (!usage || used_outside || stage->is_part || usage[stage->id].is_result))
    add_store(builder, value);
  if (stage->name && value->op != TX_OP_LOAD)
    tx_map_put(builder->graph->context, &kernel->names, value, stage->name);
  // If other kernels will see it rounded, so must this one.
  builder->values[position] = used_outside && tx_is_narrow_float(stage->type)
                                  ? tx_convert(builder->graph, value, stage->type)
                                  : value;
  bool is_roundable = !used_outside && stage->type == TX_BF16 && tx_may_round(stage) &&
                      kernel->reductions.count > 0 && kernel->reductions.items[0].stage->precision_parts;
  if (stage->owner ? stage->kind == TX_STAGE_MAP : is_roundable)
    TX_PUSH(builder->graph->context, kernel->inner_values,
            (tx_inner_value){stage, builder->values[position]});
  kernel->name = stage->name ? stage->name : kernel->name;
  kernel->span = stage->span.source ? stage->span : kernel->span;
}

static bool scans_a_scan(tx_graph *graph, const tx_kernel *kernel) {
  TX_EACH (scan, kernel->reductions)
    TX_EACH (other, kernel->reductions)
      if (scan->stage->kind == TX_STAGE_SCAN && tx_mentions(graph, scan->term, other->result))
        return true;
  return false;
}

tx_kernel *tx_build_kernel(tx_graph *graph, tx_stages stages, const tx_usage *usage, const char **refusal) {
  tx_kernel *kernel = TX_NEW(graph->context, tx_kernel);
  kernel->stages = stages;
  builder builder = {
      .graph = graph, .kernel = kernel, .placements = tx_place_stages(graph, kernel, usage, refusal)};
  if (builder.placements.count == 0)
    return NULL;
  builder.values = TX_NEW_ARRAY(graph->context, tx_expr, builder.placements.count);
  for (int k = 0; k < builder.placements.count; k++)
    add_stage(&builder, k, usage);
  TX_EACH (stage, stages)
    kernel->flops += count_flops(graph, *stage);
  if (!kernel->name)
    kernel->name =
        kernel->reductions.count ? tx_combine_name(kernel->reductions.items[0].stage->combine) : "table";
  *refusal = scans_a_scan(graph, kernel) ? "one scan needs the other's result" : NULL;
  return *refusal ? NULL : kernel;
}

static tx_expr first_value(tx_graph *graph, tx_stage *carried, tx_expr offset) {
  const tx_stage *first = carried->base;
  if (!first->is_blank)
    return tx_load(graph, carried, offset, tx_boolean(graph, true), 1, tx_integer(graph, 0));
  tx_expr element[TX_MAX_RANK];
  tx_unflatten(graph, offset, first->shape, first->rank, element);
  tx_expr value = first->body;
  tx_rewrite(graph, &value, 1, tx_read_as_load, graph);
  value = tx_substitute(graph, value, first->domain, element, first->rank);
  return tx_is_narrow_float(first->type) ? tx_convert(graph, value, first->type) : value;
}

void tx_take_rounds(tx_graph *graph, tx_kernel *kernel, const tx_loop *loop, const tx_usage *usage) {
  kernel->loop = loop;
  kernel->flops *= tx_repetitions(loop) / tx_repetitions(loop->parent);
  TX_EACH (exit, loop->exits) {
    const tx_kernel_store *store = tx_carried_store(kernel, *exit);
    const tx_usage *after = &usage[(*exit)->id];
    if (store)
      TX_PUSH(graph->context, kernel->carried,
              (tx_carried_value){*exit, first_value(graph, (*exit)->twin, store->offset),
                                 after->is_result || after->uses.count > 0});
  }
}
