#include "passes/partition/partition.h"
#include "ir/loop/loop.h"
#include "passes/partition/exchange.h"
#include <inttypes.h>

typedef struct {
  tx_collective_kind from;
  int64_t width;
  tx_stage *stage;
} fetched_edge;

// The forms in which a rank has a stage of the graph before.
typedef struct {
  tx_stage *own;   // cut as was chosen
  tx_stage *whole; // once something needs it
  TX_VECTOR(fetched_edge) edges;
} stage_forms;

typedef struct {
  tx_axis_cuts axis;
  tx_graph *graph;
  stage_forms *forms;    // by the old id
  const tx_stage *stage; // that is being cut
  tx_map *noted;         // the lines that have a note
} partitioner;

static const tx_stage_cut *cut_of(const partitioner *p, const tx_stage *stage) {
  return &p->axis.cuts[stage->id];
}

// ---- Operands

static tx_stage *whole_of(const partitioner *p, const tx_stage *stage) {
  stage_forms *forms = &p->forms[stage->id];
  int dimension = cut_of(p, stage)->dimension;
  if (!forms->whole)
    forms->whole = dimension == TX_WHOLE ? forms->own : tx_gather_blocks(&p->axis, forms->own, dimension);
  return forms->whole;
}

static tx_stage *cut_along(const partitioner *p, const tx_stage *stage, int dimension) {
  if (dimension == cut_of(p, stage)->dimension)
    return p->forms[stage->id].own;
  return dimension == TX_WHOLE ? whole_of(p, stage) : tx_own_block(&p->axis, whole_of(p, stage), dimension);
}

static tx_stage *edge_of(const partitioner *p, const tx_stage *stage, tx_collective_kind from,
                         int64_t width) {
  stage_forms *forms = &p->forms[stage->id];
  TX_EACH (edge, forms->edges)
    if (edge->from == from && edge->width == width)
      return edge->stage;
  tx_stage *edge =
      width ? tx_fetch_edge(&p->axis, forms->own, cut_of(p, stage)->dimension, width, from) : NULL;
  TX_PUSH(p->graph->context, forms->edges, (fetched_edge){from, width, edge});
  return edge;
}

static void note_gathering(const partitioner *p, const tx_stage *operand) {
  tx_context *context = p->graph->context;
  tx_span span = p->stage->span;
  if (!span.source || p->forms[operand->id].whole || tx_is_marked(&p->stage->layout, p->axis.axis))
    return;
  const char *line = tx_format(context, "%s:%d", span.source->path, tx_span_line(span));
  if (tx_map_get_text(p->noted, line))
    return;
  tx_map_put_text(context, p->noted, line, line);
  const char *message =
      tx_format(context, "%s is cut along `%s`, but is needed whole here, so every rank gathers it",
                operand->name ? tx_format(context, "`%s`", tx_printable(context, operand->name)) : "a tensor",
                p->graph->mesh.axes[p->axis.axis].name);
  tx_remark_add(context,
                tx_describe_at(context, span, "note", message, "if that is meant, say so with `shard(x)`"));
}

// ---- Reads

// The same subscripts, counted from `start` along the dimension that is cut.
static tx_expr read_from(const partitioner *p, tx_stage *block, tx_expr read, tx_expr subscript,
                         tx_expr start) {
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k < read->count; k++)
    subscripts[k] =
        k == cut_of(p, read->stage)->dimension ? tx_subtract(p->graph, subscript, start) : read->operands[k];
  return tx_read(p->graph, block, subscripts);
}

static tx_expr read_near(const partitioner *p, tx_expr read, tx_reach reach) {
  const tx_stage *stage = read->stage;
  int dimension = cut_of(p, stage)->dimension;
  tx_stage *block = p->forms[stage->id].own;
  if (!tx_is_local(reach)) {
    tx_stage *before = edge_of(p, stage, TX_FROM_PREVIOUS, reach.before);
    block = tx_add_halo(&p->axis, before, block, edge_of(p, stage, TX_FROM_NEXT, reach.after), dimension,
                        reach.unwrapped != NULL);
  }
  return read_from(p, block, read, reach.unwrapped ? reach.unwrapped : read->operands[dimension],
                   tx_plus(p->graph, tx_block_start(&p->axis, stage->shape[dimension]), -reach.before));
}

// As from an embedding's table, or at a token's target among its logits. A loop would take them in every
// round, where one gather before it may serve all.
static bool takes_few(const partitioner *p, tx_expr read) {
  double times = tx_repetitions(p->stage->runs_in) / tx_repetitions(read->stage->runs_in);
  return cut_of(p, p->stage)->index == TX_WHOLE && !p->stage->length && tx_is_float(read->type) &&
         !p->forms[read->stage->id].whole && __builtin_popcount(read->indices) <= TX_MAX_RANK &&
         2 * times * tx_most_points(p->stage, read->indices) * tx_type_bytes(read->type) <
             tx_stage_size(read->stage);
}

// Each rank takes the elements that it has, and they are added up. Adding -0 changes nothing, not even a
// sign.
static tx_expr read_few(const partitioner *p, tx_expr read) {
  tx_graph *graph = p->graph;
  int dimension = cut_of(p, read->stage)->dimension;
  tx_stage *block = p->forms[read->stage->id].own;
  tx_expr subscript = read->operands[dimension], extent = read->stage->shape[dimension],
          start = tx_block_start(&p->axis, extent), indices[TX_MAX_DOMAIN];
  tx_expr elsewhere =
      tx_and(graph, tx_within(graph, subscript, extent),
             tx_unary(graph, TX_OP_NOT,
                      tx_within(graph, tx_subtract(graph, subscript, start), block->shape[dimension])));
  tx_expr value = tx_select(graph, elsewhere, tx_real(graph, read->type, -0.0),
                            read_from(p, block, read, subscript, start));
  int rank = tx_pick_indices(p->stage, read->indices, indices);
  tx_stage *own = tx_placed_like(tx_stage_map(graph, block->type, indices, rank, value), p->stage);
  own->unrounded = block->unrounded;
  return tx_read(graph, tx_add_partials(&p->axis, own, TX_WHOLE), indices);
}

static tx_expr cut_node(void *state, tx_expr original, tx_expr node) {
  const partitioner *p = state;
  int index = cut_of(p, p->stage)->index;
  if (original->op == TX_OP_INDEX && original->number == index)
    return tx_within_block(&p->axis, original, original);
  if (original->op != TX_OP_READ || node->op != TX_OP_READ)
    return node;
  const tx_stage *stage = original->stage;
  const tx_stage_cut *cut = cut_of(p, stage);
  if (cut->is_passed_on || cut->dimension == TX_WHOLE)
    return tx_read(p->graph, p->forms[stage->id].own, node->operands);
  tx_reach reach = tx_reach_of(&p->axis, p->stage, index, original->operands[cut->dimension],
                               stage->shape[cut->dimension]);
  if (reach.is_near)
    return read_near(p, node, reach);
  if (takes_few(p, node))
    return read_few(p, node);
  note_gathering(p, stage);
  return tx_read(p->graph, whole_of(p, stage), node->operands);
}

// ---- Stages

// Only one rank's partial sum has the base in it.
static tx_stage *base_of_partial(const partitioner *p, const tx_stage *base) {
  tx_graph *graph = p->graph;
  tx_stage *own = p->forms[base->id].own;
  tx_expr zero = tx_zero(graph, tx_compute_type(base->type));
  if (cut_of(p, base)->is_passed_on || (own->kind == TX_STAGE_MAP && own->body == zero))
    return own;
  tx_stage *copy = tx_copy_stage(graph, own, own->type);
  copy->body = tx_select(graph, tx_binary(graph, TX_OP_EQUAL, p->axis.coordinate, tx_integer(graph, 0)),
                         copy->body, zero);
  copy->unrounded = own->unrounded;
  return copy;
}

// A write to another rank's block is out of range, and so is dropped.
static void shift_target(const partitioner *p, tx_stage *update, int dimension) {
  tx_graph *graph = p->graph;
  tx_expr target = update->target[dimension], start = tx_block_start(&p->axis, p->stage->shape[dimension]);
  update->target[dimension] =
      tx_may_be_dropped(target)
          ? tx_select(graph, target->operands[0], tx_subtract(graph, target->operands[1], start),
                      target->operands[2])
          : tx_subtract(graph, target, start);
}

static void cut_expressions(partitioner *p, tx_stage *own) {
  const tx_stage_cut *cut = cut_of(p, p->stage);
  tx_expr *domain = tx_duplicate(p->graph->context, own->domain, (size_t)own->depth, sizeof *domain);
  if (cut->index != TX_WHOLE)
    domain[cut->index] = tx_index_in_block(&p->axis, domain[cut->index]);
  own->domain = domain;
  own->smooth_body = NULL;
  tx_stage_rewrite(p->graph, own, cut_node, p);
  if (own->target && !cut->is_partial && cut->dimension != TX_WHOLE)
    shift_target(p, own, cut->dimension);
}

static void cut_shape(const partitioner *p, tx_stage *own, int dimension) {
  tx_expr *shape = tx_duplicate(p->graph->context, own->shape, (size_t)own->rank, sizeof *shape);
  if (shape[dimension]->value.integer % p->axis.ranks != 0)
    tx_fail_at(p->graph->context, own->span, "cut another dimension",
               "an earlier axis leaves %" PRId64
               " elements of dimension %d, which the %d ranks of `%s` do not divide",
               shape[dimension]->value.integer, dimension, p->axis.ranks,
               p->graph->mesh.axes[p->axis.axis].name);
  shape[dimension] = tx_block_extent(&p->axis, shape[dimension]);
  own->shape = shape;
}

static tx_stage *base_for(const partitioner *p, const tx_stage *stage) {
  const tx_stage_cut *cut = cut_of(p, stage);
  if (cut->is_partial)
    return base_of_partial(p, stage->base);
  return cut_along(p, stage->base,
                   stage->kind == TX_STAGE_STACKED ? cut_of(p, stage->base)->dimension : cut->dimension);
}

static tx_stage *cut_stage(partitioner *p, const tx_stage *stage) {
  const tx_stage_cut *cut = cut_of(p, p->stage = stage);
  tx_stage *own = tx_duplicate(p->graph->context, stage, 1, sizeof *stage);
  if (cut->dimension != TX_WHOLE && !cut->is_partial)
    cut_shape(p, own, cut->dimension);
  if (stage->body)
    cut_expressions(p, own);
  if (stage->base)
    own->base = base_for(p, stage);
  if (stage->operand)
    own->operand =
        cut->dimension == TX_WHOLE ? whole_of(p, stage->operand) : p->forms[stage->operand->id].own;
  tx_put_stage(p->graph, own);
  own->unrounded |= cut->is_passed_on && tx_is_narrow_float(own->type);
  if (!cut->is_partial || cut->is_passed_on)
    return own;
  return own->combine == TX_COMBINE_SUM ? tx_add_partials(&p->axis, own, cut->dimension)
                                        : tx_combine_partials(&p->axis, own, cut->index);
}

// ---- The graph

static tx_stage *own_form(const partitioner *p, const tx_stage *stage) {
  return stage ? p->forms[stage->id].own : NULL;
}

static void relink_loop(const partitioner *p, tx_loop *loop) {
  loop->counter = own_form(p, loop->counter);
  loop->condition = own_form(p, loop->condition);
  TX_EACH (at, loop->exits) {
    tx_stage *exit = *at = p->forms[(*at)->id].own;
    exit->twin = own_form(p, exit->twin);
    if (exit->twin)
      exit->twin->twin = exit;
  }
}

// A state ends as it began, and an output stays as it is cut.
static void relink_result(const partitioner *p, tx_result *result) {
  const tx_stage *model = result->state < 0 ? result->stage : p->graph->parameters.items[result->state].stage;
  int dimension = cut_of(p, model)->dimension;
  tx_mark(&result->layout, p->axis.axis, dimension);
  result->stage = cut_along(p, result->stage, dimension);
}

static void cut_graph(partitioner *p) {
  tx_graph *graph = p->graph;
  tx_choose_cuts(&p->axis);
  tx_stages stages = tx_take_stages(graph);
  p->forms = TX_NEW_ARRAY(graph->context, stage_forms, stages.count);
  TX_EACH (stage, stages)
    p->forms[(*stage)->id].own = cut_stage(p, *stage);
  TX_EACH (loop, graph->loops)
    relink_loop(p, *loop);
  TX_EACH (result, graph->results)
    relink_result(p, result);
  TX_EACH (parameter, graph->parameters)
    parameter->stage = own_form(p, parameter->stage);
  graph->requirement = own_form(p, graph->requirement);
  tx_graph_prune(graph);
}

static bool is_no_larger_than_an_input(tx_graph *graph, const tx_stage *stage) {
  tx_stages inputs = tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs)
    if (tx_stage_elements(stage) <= tx_stage_elements(*input))
      return true;
  return false;
}

// So `shard(bf16(w))` is converted block by block, and what travels is its value and not its operands.
static void compute_before_marks(tx_graph *graph) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (at, stages) {
    tx_stage *stage = *at;
    if (stage->layout.marked && stage->kind == TX_STAGE_MAP && stage->body->op != TX_OP_READ &&
        is_no_larger_than_an_input(graph, stage)) {
      tx_stage *value = tx_duplicate(graph->context, stage, 1, sizeof *stage);
      value->layout = (tx_layout){0};
      tx_put_stage(graph, value);
      stage->body = tx_read(graph, value, stage->domain);
    }
    tx_put_stage(graph, stage);
  }
  tx_graph_prune(graph);
}

tx_graph *tx_partition(tx_context *context, const tx_graph *whole, int rank) {
  tx_graph *graph = tx_graph_clone(context, whole, NULL);
  tx_map noted = {0};
  compute_before_marks(graph);
  for (int axis = 0; axis < graph->mesh.count; axis++) {
    const tx_mesh_axis *along = &graph->mesh.axes[axis];
    if (along->size == 1)
      continue;
    tx_expr coordinate = tx_size(graph, graph->sizes.count, (tx_interval){0, along->size - 1});
    TX_PUSH(context, graph->sizes,
            (tx_bounded_size){tx_format(context, "%s.rank", along->name), coordinate,
                              tx_mesh_coordinate(&graph->mesh, axis, rank), .is_coordinate = true});
    cut_graph(&(partitioner){{graph, axis, along->size, coordinate, NULL}, graph, .noted = &noted});
  }
  return graph;
}
