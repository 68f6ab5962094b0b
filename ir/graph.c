#include "ir/graph.h"
#include "ir/loop/loop.h"
#include <inttypes.h>
#include <string.h>

tx_graph *tx_graph_new(tx_context *context) {
  tx_graph *graph = TX_NEW(context, tx_graph);
  graph->context = context;
  graph->threshold_scale = 1;
  return graph;
}

tx_graph *tx_graph_layer(tx_context *context, const tx_graph *graph) {
  tx_graph *layer = tx_duplicate(context, graph, 1, sizeof *graph);
  layer->context = context;
  layer->nodes = (tx_map){0};
  layer->under = graph;
  layer->walker = NULL;
  return layer;
}

tx_stages tx_outer_stages(const tx_graph *graph) {
  tx_stages stages = {TX_NEW_ARRAY(graph->context, tx_stage *, graph->stages.count), 0, graph->stages.count};
  TX_EACH (stage, graph->stages)
    if (tx_outermost(*stage)->id == (*stage)->id)
      stages.items[stages.count++] = tx_outermost(*stage);
  return stages;
}

tx_stages tx_take_stages(tx_graph *graph) {
  tx_stages stages = tx_outer_stages(graph);
  graph->stages.count = 0;
  return stages;
}

void tx_put_stage(tx_graph *graph, tx_stage *stage) {
  TX_EACH (inner, stage->inner)
    tx_put_stage(graph, *inner);
  if (!tx_is_composite(stage))
    TX_PUSH(graph->context, graph->stages, stage);
  stage->id = graph->stages.count - 1;
}

static tx_stage *append(tx_graph *graph, tx_stage stage) {
  stage.shape = tx_duplicate(graph->context, stage.shape, (size_t)stage.rank, sizeof(tx_expr));
  tx_stage *made = tx_duplicate(graph->context, &stage, 1, sizeof stage);
  tx_put_stage(graph, made);
  return made;
}

tx_stage *tx_stage_parameter(tx_graph *graph, tx_parameter parameter, tx_dtype type, const tx_expr *shape,
                             int rank) {
  parameter.stage = append(graph, (tx_stage){.kind = TX_STAGE_PARAMETER,
                                             .type = type,
                                             .name = parameter.name,
                                             .rank = rank,
                                             .shape = shape,
                                             .parameter = graph->parameters.count});
  TX_PUSH(graph->context, graph->parameters, parameter);
  return parameter.stage;
}

tx_stage *tx_stage_table(tx_graph *graph, tx_dtype type, const tx_expr *shape, int rank,
                         const tx_scalar *values) {
  tx_stage *stage =
      append(graph, (tx_stage){.kind = TX_STAGE_TABLE, .type = type, .rank = rank, .shape = shape});
  stage->table = tx_duplicate(graph->context, values, (size_t)tx_stage_elements(stage), sizeof *values);
  return stage;
}

// With no shape given, it is that of the first indices.
static tx_stage *append_computed(tx_graph *graph, tx_stage stage, const tx_expr *indices, tx_expr body) {
  if (stage.rank > TX_MAX_RANK || stage.depth > TX_MAX_DOMAIN)
    TX_BUG(graph->context, "a stage of rank %d over %d indices", stage.rank, stage.depth);
  tx_expr extents[TX_MAX_DOMAIN], *domain = TX_NEW_ARRAY(graph->context, tx_expr, stage.depth);
  for (int k = 0; k < stage.depth; k++) {
    extents[k] = tx_extent(indices[k]);
    domain[k] = tx_index(graph, k, extents[k]);
  }
  stage.shape = stage.base ? stage.base->shape : extents;
  stage.domain = domain;
  stage.taken = graph->taken;
  stage.span = graph->span;
  stage.is_derived = graph->is_derived;
  stage.body = tx_substitute(graph, body, indices, domain, stage.depth);
  return append(graph, stage);
}

tx_stage *tx_stage_map(tx_graph *graph, tx_dtype type, const tx_expr *indices, int rank, tx_expr body) {
  return append_computed(graph, (tx_stage){.kind = TX_STAGE_MAP, .type = type, .rank = rank, .depth = rank},
                         indices, body);
}

tx_stage *tx_stage_reduce(tx_graph *graph, tx_dtype type, tx_combine combine, const tx_expr *indices,
                          int rank, int depth, tx_expr body) {
  tx_stage stage = {.kind = TX_STAGE_REDUCE, .type = type, .combine = combine, .rank = rank, .depth = depth};
  return append_computed(graph, stage, indices, body);
}

tx_stage *tx_stage_segmented(tx_graph *graph, tx_combine combine, const tx_expr *indices, int rank,
                             tx_expr length, tx_expr body) {
  return tx_set_length(graph, tx_stage_reduce(graph, body->type, combine, indices, rank, rank + 1, body),
                       indices, length, 0);
}

tx_stage *tx_stage_scan(tx_graph *graph, tx_dtype type, tx_combine combine, const tx_expr *indices, int rank,
                        int axis, tx_expr body) {
  tx_stage stage = {
      .kind = TX_STAGE_SCAN, .type = type, .combine = combine, .rank = rank, .depth = rank, .axis = axis};
  return append_computed(graph, stage, indices, body);
}

tx_stage *tx_stage_sort(tx_graph *graph, tx_dtype type, tx_combine combine, const tx_expr *indices, int rank,
                        int axis, tx_expr body) {
  tx_stage stage = {
      .kind = TX_STAGE_SORT, .type = type, .combine = combine, .rank = rank, .depth = rank, .axis = axis};
  return append_computed(graph, stage, indices, body);
}

tx_stage *tx_stage_ranked(tx_graph *graph, const tx_expr *indices, int rank, tx_expr nth, tx_ranking ranking,
                          tx_expr body) {
  tx_stage fields = {.kind = TX_STAGE_RANKED,
                     .type = body->type,
                     .combine = TX_COMBINE_MIN,
                     .rank = rank,
                     .depth = rank + 1,
                     .axis = rank - 1,
                     .ranking = ranking};
  tx_stage *stage = append_computed(graph, fields, indices, body);
  stage->nth = tx_substitute(graph, nth, indices, stage->domain, rank);
  return stage;
}

tx_stage *tx_stage_update(tx_graph *graph, tx_stage *base, tx_combine combine, const tx_expr *indices,
                          int depth, const tx_expr *target, tx_expr body) {
  tx_stage fields = {.kind = TX_STAGE_UPDATE,
                     .type = base->type,
                     .combine = combine,
                     .rank = base->rank,
                     .depth = depth,
                     .base = base};
  tx_stage *stage = append_computed(graph, fields, indices, body);
  stage->target = TX_NEW_ARRAY(graph->context, tx_expr, stage->rank);
  for (int k = 0; k < stage->rank; k++)
    stage->target[k] = tx_substitute(graph, target[k], indices, stage->domain, depth);
  return stage;
}

tx_stage *tx_set_length(tx_graph *graph, tx_stage *stage, const tx_expr *indices, tx_expr length,
                        double mean) {
  if (length) {
    stage->length = tx_substitute(graph, length, indices, stage->domain, stage->depth);
    stage->mean_length = mean;
  }
  return stage;
}

tx_stage *tx_reduce_like(tx_graph *graph, const tx_stage *model, tx_dtype type, tx_combine combine,
                         tx_expr body) {
  tx_stage *stage = tx_stage_reduce(graph, type, combine, model->domain, model->rank, model->depth, body);
  return tx_set_length(graph, stage, model->domain, model->length, model->mean_length);
}

tx_stage *tx_update_like(tx_graph *graph, const tx_stage *model, tx_stage *base, tx_combine combine,
                         tx_expr body) {
  tx_stage *stage = tx_stage_update(graph, base, combine, model->domain, model->depth, model->target, body);
  return tx_set_length(graph, stage, model->domain, model->length, model->mean_length);
}

tx_stage *tx_stage_collective(tx_graph *graph, tx_collective collective, tx_stage *operand,
                              const tx_expr *shape, int rank) {
  return append(graph, (tx_stage){.kind = TX_STAGE_COLLECTIVE,
                                  .type = operand->type,
                                  .name = operand->name,
                                  .span = operand->span,
                                  .rank = rank,
                                  .shape = shape,
                                  .collective = collective,
                                  .operand = operand,
                                  .unrounded = operand->unrounded});
}

tx_stage *tx_stage_composite(tx_graph *graph, tx_stage_kind kind, int first, tx_stages results) {
  tx_stage *composite = TX_NEW(graph->context, tx_stage);
  *composite = (tx_stage){.kind = kind, .id = graph->stages.count - 1, .results = results};
  for (int id = first; id < graph->stages.count; id++) {
    TX_PUSH(graph->context, composite->inner, graph->stages.items[id]);
    graph->stages.items[id]->owner = composite;
  }
  return composite;
}

void tx_move_into_composite(tx_graph *graph, tx_stage *composite) {
  tx_stage *stage = graph->stages.items[--graph->stages.count];
  stage->owner = composite;
  TX_PUSH(graph->context, composite->inner, stage);
}

int tx_find_stage(tx_stages list, const tx_stage *stage) {
  for (int k = 0; k < list.count; k++)
    if (list.items[k] == stage)
      return k;
  return -1;
}

tx_expr tx_last_axis(tx_graph *graph, const tx_stage *first, tx_expr extent) {
  return tx_index(graph, first->depth, extent);
}

static bool same_text(const char *a, const char *b) { return a == b || (a && b && strcmp(a, b) == 0); }

static bool same_place(tx_span a, tx_span b) { return a.source == b.source && a.offset == b.offset; }

void tx_note_refusal(tx_graph *graph, tx_refusal refusal) {
  TX_EACH (old, graph->refusals)
    if (same_place(old->span, refusal.span) && same_text(old->message, refusal.message))
      return;
  TX_PUSH(graph->context, graph->refusals, refusal);
}

int tx_site_add(tx_graph *graph, tx_site site) {
  TX_EACH (old, graph->sites)
    if (same_place(old->span, site.span) && old->dimension == site.dimension &&
        same_text(old->tensor, site.tensor) && same_text(old->message, site.message))
      return (int)(old - graph->sites.items);
  TX_PUSH(graph->context, graph->sites, site);
  return graph->sites.count - 1;
}

void tx_site_fail(tx_context *context, const tx_site *site, int64_t subscript, int64_t extent) {
  if (!site->tensor)
    tx_fail_at(context, site->span, NULL, "%s", site->message);
  // A kernel reports a subscript in 32 bits.
  const char *value = subscript == INT32_MAX   ? tx_format(context, "%d or more", INT32_MAX)
                      : subscript == INT32_MIN ? tx_format(context, "%d or less", INT32_MIN)
                                               : tx_format(context, "%" PRId64, subscript);
  const char *limit = extent < 0 ? "" : tx_format(context, ", which has %" PRId64 " elements", extent);
  tx_fail_at(context, site->span, site->message, "subscript %s is out of range in dimension %d of `%s`%s",
             value, site->dimension, site->tensor, limit);
}

enum { SCALAR_ROOTS = TX_MOST_STAGE_ROOTS - TX_MAX_RANK }; // those before the target

int tx_stage_roots(const tx_stage *stage, tx_expr *roots) {
  roots[0] = stage->body;
  roots[1] = stage->length;
  roots[2] = stage->nth;
  for (int k = 0; stage->target && k < stage->rank; k++)
    roots[SCALAR_ROOTS + k] = stage->target[k];
  return SCALAR_ROOTS + (stage->target ? stage->rank : 0);
}

tx_exprs tx_stage_nodes(tx_graph *graph, const tx_stage *stage) {
  tx_expr roots[TX_MOST_STAGE_ROOTS];
  return tx_nodes(graph, roots, tx_stage_roots(stage, roots));
}

tx_exprs tx_stage_reads(tx_graph *graph, const tx_stage *stage) {
  tx_exprs nodes = tx_stage_nodes(graph, stage), reads = {nodes.items, 0, nodes.capacity};
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_READ)
      reads.items[reads.count++] = *node;
  return reads;
}

void tx_stage_rewrite(tx_graph *graph, tx_stage *stage, tx_rule *rule, void *state) {
  TX_EACH (inner, stage->inner)
    tx_stage_rewrite(graph, *inner, rule, state);
  tx_expr roots[TX_MOST_STAGE_ROOTS];
  int count = tx_stage_roots(stage, roots);
  tx_rewrite(graph, roots, count, rule, state);
  stage->body = roots[0];
  stage->length = roots[1];
  stage->nth = roots[2];
  if (stage->target)
    stage->target = tx_duplicate(graph->context, roots + SCALAR_ROOTS, (size_t)stage->rank, sizeof(tx_expr));
}

void tx_add_first_index(tx_graph *graph, tx_stage *stage, tx_expr index) {
  int depth = ++stage->depth, rank = stage->rank;
  tx_expr from[TX_MAX_DOMAIN] = {index}, *domain = TX_NEW_ARRAY(graph->context, tx_expr, depth),
          *shape = TX_NEW_ARRAY(graph->context, tx_expr, rank + 1),
          *target = TX_NEW_ARRAY(graph->context, tx_expr, rank + 1);
  for (int k = 0; k < depth; k++) {
    from[k] = k ? stage->domain[k - 1] : index;
    domain[k] = tx_index(graph, k, tx_extent(from[k]));
  }
  for (int k = 0; k <= rank; k++) {
    shape[k] = k ? stage->shape[k - 1] : tx_extent(index);
    target[k] = k && stage->target ? stage->target[k - 1] : index;
  }
  stage->rank++;
  stage->axis += tx_has_lines(stage);
  for (int axis = 0; axis < TX_MOST_MESH_AXES; axis++)
    stage->layout.dimensions[axis] += tx_cut_dimension(&stage->layout, axis) != TX_WHOLE;
  stage->shape = shape;
  stage->domain = domain;
  stage->target = stage->base ? target : NULL;
  tx_stage_rewrite(graph, stage, tx_substitute_node, &(tx_substitution){from, domain, depth});
  stage->smooth_body = tx_substitute(graph, stage->smooth_body, from, domain, depth);
}

// Most stages have so few inputs that a map of them would be most of a compilation's garbage.
enum { FEW_INPUTS = 8 };

static void add_input(tx_context *context, tx_stages *inputs, tx_map *later, tx_stage *input) {
  tx_stages few = {inputs->items, TX_MIN(inputs->count, FEW_INPUTS), 0};
  if (tx_find_stage(few, input) >= 0 || tx_map_get(later, input))
    return;
  if (inputs->count >= FEW_INPUTS)
    tx_map_put(context, later, input, input);
  TX_PUSH(context, *inputs, input);
}

static void add_reads(tx_graph *graph, const tx_stage *reader, const tx_stage *whole, tx_stages *inputs,
                      tx_map *later) {
  tx_exprs reads = tx_stage_reads(graph, reader);
  TX_EACH (read, reads)
    if ((*read)->stage->owner != whole)
      add_input(graph->context, inputs, later, (*read)->stage);
}

tx_stages tx_stage_inputs(tx_graph *graph, const tx_stage *stage) {
  tx_stages inputs = {0};
  tx_map later = {0}; // the inputs after the first few
  if (stage->base || stage->operand)
    TX_PUSH(graph->context, inputs, stage->base ? stage->base : stage->operand);
  add_reads(graph, stage, stage, &inputs, &later);
  TX_EACH (inner, stage->inner)
    add_reads(graph, *inner, stage, &inputs, &later);
  return inputs;
}

tx_stages tx_stage_dependencies(tx_graph *graph, const tx_stage *stage) {
  tx_stages inputs = tx_stage_inputs(graph, stage);
  if (stage->taken)
    TX_PUSH(graph->context, inputs, stage->taken);
  if (!stage->loop || stage->kind == TX_STAGE_COUNTER)
    return inputs;
  TX_PUSH(graph->context, inputs, stage->loop->counter);
  for (int k = 0; tx_is_exit(stage) && k < stage->loop->exits.count; k++) {
    const tx_stage *exit = stage->loop->exits.items[k];
    TX_PUSH(graph->context, inputs, exit->base);
    if (exit->twin)
      TX_PUSH(graph->context, inputs, exit->twin);
  }
  return inputs;
}

int64_t tx_stage_elements(const tx_stage *stage) {
  int64_t elements = 1;
  for (int k = 0; k < stage->rank; k++)
    if (__builtin_mul_overflow(elements, TX_MAX(stage->shape[k]->range.high, 0), &elements))
      elements = INT64_MAX;
  return elements;
}

tx_expr tx_stored_extent(tx_graph *graph, const tx_stage *stage, int dimension) {
  return stage->pitch && dimension == stage->rank - 1 ? tx_integer(graph, stage->pitch)
                                                      : stage->shape[dimension];
}

static const tx_expr *stored_shape(tx_graph *graph, const tx_stage *stage, tx_expr *room) {
  for (int k = 0; k < stage->rank; k++)
    room[k] = tx_stored_extent(graph, stage, k);
  return room;
}

tx_expr tx_stored_offset(tx_graph *graph, const tx_stage *stage, const tx_expr *subscripts) {
  return tx_flatten(graph, subscripts, stored_shape(graph, stage, (tx_expr[TX_MAX_RANK]){0}), stage->rank);
}

tx_expr tx_stored_elements(tx_graph *graph, const tx_stage *stage) {
  return tx_product(graph, stored_shape(graph, stage, (tx_expr[TX_MAX_RANK]){0}), stage->rank);
}

double tx_most_points(const tx_stage *stage, unsigned indices) {
  double points = 1;
  for (int k = 0; k < stage->depth; k++)
    points *= indices >> k & 1 ? (double)TX_MAX(tx_extent(stage->domain[k])->range.high, 0) : 1;
  return points;
}

tx_expr tx_stage_has(tx_graph *graph, const tx_stage *stage, const tx_expr *subscripts) {
  tx_expr inside = tx_boolean(graph, true);
  for (int k = 0; k < stage->rank; k++)
    inside = tx_and(graph, inside, tx_within(graph, subscripts[k], stage->shape[k]));
  return inside;
}

bool tx_stays_inside(tx_graph *graph, tx_expr read) {
  return tx_equals(tx_stage_has(graph, read->stage, read->operands), 1);
}

bool tx_reads_map(tx_graph *graph, tx_expr node) {
  return node->op == TX_OP_READ && node->stage->kind == TX_STAGE_MAP && tx_stays_inside(graph, node);
}

tx_expr tx_at_read(tx_graph *graph, tx_expr read, tx_expr expr) {
  return tx_substitute(graph, expr, read->stage->domain, read->operands, read->count);
}

static const struct {
  const char *name;
  tx_op op;
} combines[] = {{"sum", TX_OP_ADD},    {"prod", TX_OP_MULTIPLY}, {"max", TX_OP_MAX},       {"min", TX_OP_MIN},
                {"argmax", TX_OP_MAX}, {"argmin", TX_OP_MIN},    {"replace", TX_OP_SELECT}};

tx_op tx_combine_op(tx_combine combine) { return combines[combine].op; }
const char *tx_combine_name(tx_combine combine) { return combines[combine].name; }

tx_scalar tx_combine_identity(tx_combine combine, tx_dtype type) {
  switch (tx_combine_op(combine)) {
  case TX_OP_MULTIPLY: return tx_convert_scalar((tx_scalar){.integer = 1}, TX_I64, type);
  case TX_OP_MAX: return tx_type_lowest(type);
  case TX_OP_MIN: return tx_type_highest(type);
  default: return (tx_scalar){0};
  }
}

// An exit does not keep the others, but a carried value keeps what is left for it.
static tx_stages kept_by(tx_graph *graph, const tx_stage *stage) {
  if (!stage->loop)
    return tx_stage_dependencies(graph, stage);
  tx_stages kept = {0};
  tx_stage *links[] = {stage->base, stage->twin, stage->loop->counter, stage->loop->condition};
  for (int k = 0; k < TX_COUNT(links); k++)
    if (links[k])
      TX_PUSH(graph->context, kept, links[k]);
  return kept;
}

static const bool *find_live(tx_graph *graph) {
  bool *is_live = TX_NEW_ARRAY(graph->context, bool, graph->stages.count);
  tx_stages pending = {0};
  TX_EACH (result, graph->results)
    TX_PUSH(graph->context, pending, result->stage);
  if (graph->requirement)
    TX_PUSH(graph->context, pending, graph->requirement);
  while (pending.count > 0) {
    const tx_stage *stage = tx_outermost(pending.items[--pending.count]);
    tx_stages kept = is_live[stage->id] ? (tx_stages){0} : kept_by(graph, stage);
    is_live[stage->id] = true;
    TX_EACH (each, kept)
      TX_PUSH(graph->context, pending, *each);
  }
  return is_live;
}

void tx_graph_prune(tx_graph *graph) {
  if (graph->requirement && graph->requirement->body &&
      tx_is_constant(graph->requirement->body)) // these sizes meet it
    graph->requirement = NULL;
  const bool *is_live = find_live(graph);
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages)
    if ((*stage)->kind == TX_STAGE_PARAMETER || is_live[(*stage)->id])
      tx_put_stage(graph, *stage);
  if (graph->loops.count > 0)
    tx_arrange_loops(graph);
}

bool tx_shares_a_factor(tx_graph *graph, const tx_stage *reduction) {
  tx_exprs reads = tx_find_nodes(graph, reduction->body, TX_OP_READ);
  TX_EACH (read, reads)
    for (int k = 0; (*read)->indices >> reduction->rank && k < reduction->rank; k++)
      if (!((*read)->indices >> k & 1) && reduction->domain[k]->range.high > 0)
        return true;
  return false;
}

void tx_restore_order(tx_graph *graph) {
  tx_stages old = tx_take_stages(graph), pending = {0};
  tx_map placed = {0}, waited = {0};
  TX_EACH (stage, old) {
    TX_PUSH(graph->context, pending, *stage);
    while (pending.count > 0) {
      int waiting = pending.count;
      tx_stage *next = pending.items[waiting - 1];
      tx_stages inputs = tx_map_get(&placed, next) ? (tx_stages){0} : tx_stage_dependencies(graph, next);
      TX_EACH (input, inputs)
        if (!tx_map_get(&placed, tx_outermost(*input)))
          TX_PUSH(graph->context, pending, tx_outermost(*input));
      if (pending.count > waiting) {
        if (tx_map_get(&waited, next))
          TX_BUG(graph->context, "stage %d depends on itself", next->id);
        tx_map_put(graph->context, &waited, next, next);
        continue;
      }
      if (!tx_map_get(&placed, next))
        tx_put_stage(graph, next);
      tx_map_put(graph->context, &placed, next, next);
      pending.count--;
    }
  }
}
