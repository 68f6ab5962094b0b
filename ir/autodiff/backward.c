// Goes through the stages between a scalar and what it is differentiated by, from last to first, and adds up
// what flows to each from its readers.
#include "ir/autodiff/autodiff.h"
#include "ir/autodiff/loop.h"

typedef struct {
  bool feeds, is_wanted, has_adjoint, has_flowed;
  tx_adjoint adjoint;
  tx_outflows outflows;
} derivation;

struct tx_backward {
  tx_graph *graph;
  const tx_stage *scalar;
  derivation *stages; // by stage id, up to the scalar's
  tx_stages *readers; // likewise: those that feed the scalar. A loop reads through its exits.
  tx_map loops;       // their derivatives
};

tx_backward *tx_backward_new(tx_graph *graph, tx_stage *scalar) {
  tx_find_nesting(graph);
  tx_backward *backward = TX_NEW(graph->context, tx_backward);
  *backward = (tx_backward){graph,
                            scalar,
                            TX_NEW_ARRAY(graph->context, derivation, scalar->id + 1),
                            TX_NEW_ARRAY(graph->context, tx_stages, scalar->id + 1),
                            {0}};
  backward->stages[scalar->id] =
      (derivation){.feeds = true,
                   .has_adjoint = true,
                   .adjoint.flow = tx_flow_of(graph, tx_real(graph, tx_compute_type(scalar->type), 1))};
  for (int id = scalar->id; id >= 0; id--) {
    tx_stage *stage = graph->stages.items[id];
    tx_stages inputs = backward->stages[id].feeds ? tx_differentiated_inputs(graph, stage) : (tx_stages){0};
    TX_EACH (input, inputs)
      if (tx_is_float((*input)->type)) {
        backward->stages[(*input)->id].feeds = true;
        TX_PUSH(graph->context, backward->readers[(*input)->id], stage);
      }
  }
  return backward;
}

bool tx_feeds(const tx_backward *backward, const tx_stage *stage) {
  return stage->id <= backward->scalar->id && backward->stages[stage->id].feeds;
}

static tx_outflows outflows_of(tx_backward *backward, tx_stage *stage) {
  derivation *own = &backward->stages[stage->id];
  if (!own->has_flowed && tx_stage_points(stage) > 0)
    own->outflows =
        tx_flow_through(backward->graph, stage, tx_seed_body(backward->graph, stage, &own->adjoint));
  own->has_flowed = true;
  return own->outflows;
}

typedef struct {
  const tx_stage *reader;
  tx_outflow outflow;
} scattering;

typedef struct {
  tx_backward *backward;
  tx_stage *stage;
  tx_adjoint *adjoint;
  TX_VECTOR(scattering) scatterings;
  tx_map loops; // that have been collected from
} adjoint_builder;

// All its exits that feed the scalar have their adjoints by now.
static tx_loop_derivative *derivative_of(tx_backward *backward, tx_loop *loop) {
  tx_context *context = backward->graph->context;
  if (!tx_map_get(&backward->loops, loop)) {
    const tx_adjoint **adjoints = TX_NEW_ARRAY(context, const tx_adjoint *, loop->exits.count);
    for (int k = 0; k < loop->exits.count; k++) {
      const tx_stage *exit = loop->exits.items[k];
      bool has_flow = tx_feeds(backward, exit) && backward->stages[exit->id].adjoint.flow.value;
      adjoints[k] = has_flow ? &backward->stages[exit->id].adjoint : NULL;
    }
    tx_map_put(context, &backward->loops, loop, tx_derive_loop(backward->graph, loop, adjoints));
  }
  return tx_map_get(&backward->loops, loop);
}

static void collect_from_loop(adjoint_builder *builder, tx_loop *loop) {
  tx_graph *graph = builder->backward->graph;
  tx_adjoint *adjoint = builder->adjoint;
  if (tx_map_get(&builder->loops, loop))
    return;
  tx_map_put(graph->context, &builder->loops, loop, loop);
  tx_flow flow = tx_flow_from_loop(derivative_of(builder->backward, loop), builder->stage, adjoint->indices);
  adjoint->flow = tx_join_flows(graph, adjoint->flow, flow);
}

static void collect_from(adjoint_builder *builder, tx_stage *reader) {
  tx_graph *graph = builder->backward->graph;
  tx_adjoint *adjoint = builder->adjoint;
  const tx_adjoint *theirs = &builder->backward->stages[reader->id].adjoint;
  if (!theirs->flow.value)
    return;
  if (reader->loop) {
    collect_from_loop(builder, reader->loop);
    return;
  }
  if (reader->base == builder->stage)
    adjoint->flow =
        tx_join_flows(graph, adjoint->flow, tx_seed_base(graph, reader, theirs, adjoint->indices));
  // A branch that is not taken may hold infinities, and a product would not keep a zero apart from those.
  tx_expr taken = reader->taken ? tx_read(graph, reader->taken, NULL) : tx_boolean(graph, true);
  graph->taken = reader->taken;
  tx_outflows outflows = outflows_of(builder->backward, reader);
  TX_EACH (outflow, outflows) {
    if (outflow->read->stage != builder->stage)
      continue;
    tx_flow gathered = tx_gather(graph, reader, outflow, adjoint->indices);
    if (gathered.value)
      adjoint->flow = tx_join_flows(graph, adjoint->flow, tx_restrict_flow(graph, gathered, taken));
    else
      TX_PUSH(graph->context, builder->scatterings,
              (scattering){reader, {outflow->read, tx_restrict_flow(graph, outflow->flow, taken)}});
  }
  graph->taken = NULL;
}

// Whether some factor is an exponential of another product, by way of a few maps.
static bool weighs_scores(tx_graph *graph, const tx_stage *stage, bool is_in_exponent, int room) {
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  TX_EACH (node, nodes)
    is_in_exponent |= (*node)->op == TX_OP_EXP || (*node)->op == TX_OP_EXP2;
  tx_stages inputs = room > 0 ? tx_stage_inputs(graph, stage) : (tx_stages){0};
  TX_EACH (input, inputs)
    if ((*input)->kind == TX_STAGE_MAP ? weighs_scores(graph, *input, is_in_exponent, room - 1)
                                       : is_in_exponent && tx_is_product(graph, *input))
      return true;
  return false;
}

// A constant gradient turns a product's derivatives into plain sums. An attention's must stay products, or
// they would need its scores in memory. A small constant would take the weights out of the range of f16.
static tx_expr as_operand(tx_graph *graph, const tx_stage *stage, const tx_expr *indices, tx_expr constant) {
  enum { MOST_MAPS = 6 };
  bool keeps_range = stage->type == TX_F32 || stage->type == TX_BF16 ||
                     (stage->type == TX_F16 && fabs(constant->value.real) >= 1);
  if (!keeps_range || !tx_is_product(graph, stage) || !weighs_scores(graph, stage, false, MOST_MAPS))
    return constant;
  tx_stage *ones = tx_stage_map(graph, stage->type, indices, stage->rank, tx_real(graph, constant->type, 1));
  return tx_scale_flow(graph, tx_flow_of(graph, tx_read(graph, ones, indices)), TX_OP_MULTIPLY, constant)
      .value;
}

static bool tests_own_value(tx_graph *graph, const tx_stage *stage, tx_expr condition) {
  tx_exprs reads = tx_find_nodes(graph, condition, TX_OP_READ);
  TX_EACH (read, reads)
    if ((*read)->stage == stage)
      return true;
  return false;
}

static void store_adjoint(const adjoint_builder *builder) {
  tx_graph *graph = builder->backward->graph;
  const tx_stage *stage = builder->stage;
  tx_adjoint *adjoint = builder->adjoint;
  tx_flow flow = adjoint->flow.value ? adjoint->flow : tx_flow_of(graph, tx_zero(graph, stage->type));
  tx_expr value = tx_masked(graph, flow.mask, flow.value),
          live = adjoint->flow.value ? tx_and(graph, flow.mask, flow.live) : tx_boolean(graph, false);
  bool scatters = builder->scatterings.count > 0;
  tx_stage *marks = (scatters ? tx_equals(live, 1) : tx_is_constant(live))
                        ? NULL
                        : tx_stage_map(graph, TX_BOOL, adjoint->indices, stage->rank, live);
  // Where the marks are stored, what an activation tests then need not be. Any other condition may be a
  // mask, which ir/mask/ would not recognise under a second name.
  if (marks && live == flow.mask && !tx_is_constant(flow.value) && tests_own_value(graph, stage, live))
    value = tx_masked(graph, tx_read(graph, marks, adjoint->indices), flow.value);
  if (!tx_is_constant(value) || scatters) {
    tx_stage *total =
        tx_stage_map(graph, tx_gradient_type(stage->type), adjoint->indices, stage->rank, value);
    total->is_named = stage->is_named || !stage->body;
    TX_EACH (each, builder->scatterings)
      tx_scatter(graph, each->reader, &each->outflow, &total, &marks);
    total->name = stage->name ? tx_format(graph->context, "d_%s", stage->name) : NULL;
    value = tx_read(graph, total, adjoint->indices);
  } else {
    value = as_operand(graph, stage, adjoint->indices, value);
  }
  if (marks)
    live = tx_read(graph, marks, adjoint->indices);
  adjoint->flow = (tx_flow){value, tx_boolean(graph, true), live, flow.divides};
}

// Only these are worth the question.
static bool may_be_a_shift(tx_graph *graph, const tx_stage *stage) {
  if (stage->kind != TX_STAGE_MAP)
    return stage->kind == TX_STAGE_REDUCE &&
           (stage->combine == TX_COMBINE_MAX || stage->combine == TX_COMBINE_MIN);
  tx_stages inputs = tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs)
    if ((inputs.count == 1 || tx_is_extreme(stage->body)) && (*input)->kind == TX_STAGE_REDUCE &&
        may_be_a_shift(graph, *input))
      return true;
  return false;
}

static void find_adjoint(tx_backward *backward, tx_stage *stage) {
  tx_graph *graph = backward->graph;
  adjoint_builder builder = {backward, stage, &backward->stages[stage->id].adjoint, {0}, {0}};
  if (tx_stage_elements(stage) == 0 ||
      (may_be_a_shift(graph, stage) && tx_is_only_a_shift(graph, stage, backward->readers, backward->scalar)))
    return;
  for (int k = 0; k < stage->rank; k++)
    builder.adjoint->indices[k] = tx_fresh_index(graph, stage->shape[k]);
  TX_EACH (reader, backward->readers[stage->id]) {
    graph->span = (*reader)->span; // new stages belong to the line of the one that they differentiate
    collect_from(&builder, *reader);
  }
  if (builder.adjoint->flow.value || builder.scatterings.count > 0)
    store_adjoint(&builder);
}

// A loop is derived once, for all its exits.
static void want(const tx_backward *backward, const tx_stage *stage) {
  backward->stages[stage->id].is_wanted = true;
  for (int k = 0; stage->loop && k < stage->loop->exits.count; k++)
    if (tx_feeds(backward, stage->loop->exits.items[k]))
      backward->stages[stage->loop->exits.items[k]->id].is_wanted = true;
}

// Those of a stage and of all that it feeds.
static void find_adjoints(tx_backward *backward, int first) {
  derivation *stages = backward->stages;
  stages[first].is_wanted = true;
  for (int id = first; id < backward->scalar->id; id++)
    if (stages[id].is_wanted && !stages[id].has_adjoint)
      TX_EACH (reader, backward->readers[id])
        want(backward, *reader);
  for (int id = backward->scalar->id; id >= first; id--)
    if (stages[id].is_wanted && !stages[id].has_adjoint) {
      find_adjoint(backward, backward->graph->stages.items[id]);
      stages[id].has_adjoint = true;
    }
}

tx_flow tx_gradient_flow(tx_backward *backward, tx_stage *stage, const tx_expr *subscripts) {
  tx_graph *graph = backward->graph;
  if (!tx_feeds(backward, stage))
    return (tx_flow){0};
  tx_stage *taken = graph->taken; // the pass is shared, whichever branch asks for it first
  tx_span span = graph->span;
  bool is_derived = graph->is_derived;
  graph->taken = NULL;
  graph->is_derived = true;
  find_adjoints(backward, stage->id);
  graph->taken = taken;
  graph->span = span;
  graph->is_derived = is_derived;
  const tx_adjoint *adjoint = &backward->stages[stage->id].adjoint;
  return adjoint->flow.value ? tx_flow_at(graph, adjoint->flow, adjoint->indices, subscripts, stage->rank)
                             : (tx_flow){0};
}

tx_expr tx_gradient(tx_backward *backward, tx_stage *stage, const tx_expr *subscripts) {
  tx_expr value = tx_gradient_flow(backward, stage, subscripts).value;
  return value ? value : tx_zero(backward->graph, stage->type);
}

bool tx_feeds_through_rounds(const tx_backward *backward, const tx_stage *stage) {
  tx_graph *graph = backward->graph;
  tx_find_nesting(graph);
  TX_EACH (each, graph->stages)
    if ((*each)->kind == TX_STAGE_CARRIED && tx_feeds(backward, *each) &&
        !tx_is_within(tx_varies_in(stage), (*each)->loop))
      return true;
  return false;
}
