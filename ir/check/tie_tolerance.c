// Tie tolerances are computed by more stages beside the program's own, so the reference evaluator does the
// work. NULL stands for a tolerance that is zero everywhere.
//
// An integer whose tolerance cannot be bounded gets an infinite one. A float gets none in that case, and none
// through a reduction, or else one `where(x > 0, ...)` in a network would excuse all that follows it.
#include "ir/check/tie_tolerance.h"
#include "ir/domain.h"

typedef struct {
  tx_graph *graph;
  const tx_precisions *precisions;
  tx_stage **of_stage; // by id
  tx_expr *of_node;    // by id, within `stage`
  tx_stage *stage;
} tie_tracer;

static tx_expr number(const tie_tracer *trace, double value) { return tx_real(trace->graph, TX_F64, value); }
static tx_expr real(const tie_tracer *trace, tx_expr value) {
  return tx_convert(trace->graph, value, TX_F64);
}
static tx_expr tolerance_of(const tie_tracer *trace, tx_expr node) { return trace->of_node[node->id]; }
static tx_expr or_zero(const tie_tracer *trace, tx_expr tolerance) {
  return tolerance ? tolerance : number(trace, 0);
}

static tx_expr magnitude(const tie_tracer *trace, tx_expr value) {
  return tx_unary(trace->graph, TX_OP_ABS, real(trace, value));
}

static tx_expr distance(const tie_tracer *trace, tx_expr a, tx_expr b) {
  return magnitude(trace, tx_subtract(trace->graph, real(trace, a), real(trace, b)));
}

static tx_expr both(const tie_tracer *trace, tx_op op, tx_expr a, tx_expr b) {
  return a && b ? tx_binary(trace->graph, op, a, b) : a ? a : b;
}

static tx_expr only_if(const tie_tracer *trace, tx_expr condition, tx_expr amount) {
  return tx_select(trace->graph, condition, amount, number(trace, 0));
}

// `amount` wherever there is any `doubt`.
static tx_expr if_doubtful(const tie_tracer *trace, tx_expr doubt, tx_expr amount) {
  return doubt ? only_if(trace, tx_below(trace->graph, number(trace, 0), doubt), amount) : NULL;
}

static tx_expr any_tolerance(const tie_tracer *trace, const tx_expr *nodes, int count) {
  tx_expr tolerance = NULL;
  for (int k = 0; k < count; k++)
    tolerance = both(trace, TX_OP_MAX, tolerance, tolerance_of(trace, nodes[k]));
  return tolerance;
}

// A read, within the present stage, of `body` combined over all but its first `rank` indices.
static tx_expr reduced(const tie_tracer *trace, tx_combine combine, int rank, tx_expr body) {
  const tx_stage *stage = trace->stage;
  tx_graph *graph = trace->graph;
  int depth = stage->depth;
  if (stage->length) {
    tx_stage *segments = tx_stage_reduce(graph, TX_F64, combine, stage->domain, depth - 1, depth, body);
    body = tx_read(graph, tx_set_length(graph, segments, stage->domain, stage->length, stage->mean_length),
                   stage->domain);
    if (--depth == rank)
      return body;
  }
  return tx_read(graph, tx_stage_reduce(graph, TX_F64, combine, stage->domain, rank, depth, body),
                 stage->domain);
}

// The error that a float may have, measured as an output's is: against itself or its root mean square.
static tx_expr rounding_error(const tie_tracer *trace, tx_expr value, tx_dtype narrowest) {
  tx_graph *graph = trace->graph;
  tx_expr size = magnitude(trace, value), finite = tx_below(graph, size, number(trace, INFINITY));
  size = only_if(trace, finite, size);
  tx_expr mean_square =
      tx_binary(graph, TX_OP_DIVIDE, reduced(trace, TX_COMBINE_SUM, 0, tx_multiply(graph, size, size)),
                reduced(trace, TX_COMBINE_SUM, 0, real(trace, finite)));
  tx_expr scale = tx_binary(graph, TX_OP_MAX, size, tx_unary(graph, TX_OP_SQRT, mean_square));
  return only_if(trace, finite, tx_multiply(graph, scale, number(trace, tx_tolerance(narrowest))));
}

// How far the operand of a decision may be off.
static tx_expr margin(const tie_tracer *trace, tx_expr node) {
  tx_precision precision = trace->precisions->of_node[node->id];
  return both(trace, TX_OP_ADD, tolerance_of(trace, node),
              precision.exact ? NULL : rounding_error(trace, node, precision.narrowest));
}

static tx_expr of_comparison(const tie_tracer *trace, tx_expr gap, tx_expr reach) {
  return reach ? if_doubtful(trace, reach, real(trace, tx_binary(trace->graph, TX_OP_LESS_EQUAL, gap, reach)))
               : NULL;
}

// For a rounding `op`, which never falls as its operand rises.
static tx_expr of_rounding(const tie_tracer *trace, tx_op op, tx_expr operand, tx_expr reach) {
  if (!reach)
    return NULL;
  tx_graph *graph = trace->graph;
  tx_expr x = real(trace, operand), middle = tx_unary(graph, op, x);
  return if_doubtful(trace, reach,
                     both(trace, TX_OP_MAX,
                          distance(trace, tx_unary(graph, op, tx_add(graph, x, reach)), middle),
                          distance(trace, tx_unary(graph, op, tx_subtract(graph, x, reach)), middle)));
}

static tx_expr of_conversion(const tie_tracer *trace, tx_expr node) {
  tx_expr operand = node->operands[0];
  if (node->type == TX_BOOL)
    return of_comparison(trace, magnitude(trace, operand), margin(trace, operand));
  if (tx_is_float(operand->type) && !tx_is_float(node->type))
    return of_rounding(trace, TX_OP_TRUNC, operand, margin(trace, operand));
  return tolerance_of(trace, operand);
}

// (|a| + da) * db + |b| * da, where da and db are the tolerances
static tx_expr of_product(const tie_tracer *trace, tx_expr a, tx_expr b) {
  tx_expr a_tolerance = tolerance_of(trace, a), b_tolerance = tolerance_of(trace, b);
  tx_expr largest_a = both(trace, TX_OP_ADD, magnitude(trace, a), a_tolerance);
  return both(trace, TX_OP_ADD,
              if_doubtful(trace, b_tolerance, both(trace, TX_OP_MULTIPLY, largest_a, b_tolerance)),
              if_doubtful(trace, a_tolerance, both(trace, TX_OP_MULTIPLY, magnitude(trace, b), a_tolerance)));
}

static tx_expr of_selection(const tie_tracer *trace, tx_expr condition, tx_expr a, tx_expr b) {
  tx_expr either = both(trace, TX_OP_MAX, tolerance_of(trace, a), tolerance_of(trace, b));
  tx_expr chosen = either ? tx_select(trace->graph, condition, or_zero(trace, tolerance_of(trace, a)),
                                      or_zero(trace, tolerance_of(trace, b)))
                          : NULL;
  return both(trace, TX_OP_MAX, chosen,
              if_doubtful(trace, tolerance_of(trace, condition),
                          both(trace, TX_OP_ADD, distance(trace, a, b), either)));
}

static tx_expr of_operation(const tie_tracer *trace, tx_expr node) {
  tx_expr a = node->operands[0], b = node->operands[node->count - 1];
  switch (node->op) {
  case TX_OP_CHECK:
  case TX_OP_NEGATE:
  case TX_OP_ABS: return tolerance_of(trace, a);
  case TX_OP_ADD:
  case TX_OP_SUBTRACT: return both(trace, TX_OP_ADD, tolerance_of(trace, a), tolerance_of(trace, b));
  case TX_OP_MIN:
  case TX_OP_MAX: return any_tolerance(trace, node->operands, node->count);
  case TX_OP_MULTIPLY: return of_product(trace, a, b);
  case TX_OP_SELECT: return of_selection(trace, a, node->operands[1], b);
  case TX_OP_CONVERT: return of_conversion(trace, node);
  case TX_OP_FLOOR:
  case TX_OP_CEIL:
  case TX_OP_ROUND:
  case TX_OP_TRUNC:
  case TX_OP_SIGN: return of_rounding(trace, node->op, a, margin(trace, a));
  case TX_OP_LESS:
  case TX_OP_LESS_EQUAL:
  case TX_OP_EQUAL:
  case TX_OP_NOT_EQUAL:
    return of_comparison(trace, distance(trace, a, b),
                         both(trace, TX_OP_ADD, margin(trace, a), margin(trace, b)));
  default: break;
  }
  if (!tx_is_float(node->type))
    return if_doubtful(trace, any_tolerance(trace, node->operands, node->count),
                       number(trace, node->type == TX_BOOL ? 1 : INFINITY));
  if (node->op != TX_OP_FLOOR_DIVIDE)
    return NULL;
  tx_expr quotient = tx_binary(trace->graph, TX_OP_DIVIDE, a, b);
  return of_rounding(trace, TX_OP_FLOOR, quotient,
                     rounding_error(trace, quotient, trace->precisions->of_node[node->id].narrowest));
}

static tx_expr of_node(const tie_tracer *trace, tx_expr node) {
  if (node->op != TX_OP_READ)
    return node->count && node->op != TX_OP_INDEX ? of_operation(trace, node) : NULL;
  tx_stage *tolerance = trace->of_stage[node->stage->id];
  return both(trace, TX_OP_MAX, tolerance ? tx_read(trace->graph, tolerance, node->operands) : NULL,
              if_doubtful(trace, any_tolerance(trace, node->operands, node->count), number(trace, INFINITY)));
}

// A rival is a position that could win if each value moved within its margin. The tolerance is the distance
// to the farthest rival, or with `claims`, to the one that is claimed.
static tx_expr of_position(const tie_tracer *trace, tx_stage *claims) {
  tx_graph *graph = trace->graph;
  tx_stage *stage = trace->stage;
  tx_expr reach = margin(trace, stage->body);
  if (!reach)
    return NULL;
  tx_expr position = tx_position(graph, stage->domain + stage->rank, stage->depth - stage->rank);
  tx_expr score = tx_multiply(graph, real(trace, stage->body),
                              number(trace, stage->combine == TX_COMBINE_ARGMAX ? 1 : -1));
  tx_expr to_beat = reduced(trace, TX_COMBINE_MAX, stage->rank, tx_subtract(graph, score, reach));
  tx_expr rival = tx_below(graph, to_beat, tx_add(graph, score, reach));
  if (claims)
    rival =
        tx_and(graph, rival, tx_binary(graph, TX_OP_EQUAL, position, tx_read(graph, claims, stage->domain)));
  return reduced(trace, TX_COMBINE_MAX, stage->rank,
                 only_if(trace, rival, distance(trace, position, tx_read(graph, stage, stage->domain))));
}

// A read of `body` reduced, scanned or sorted as the present stage's own body is.
static tx_expr combined(const tie_tracer *trace, tx_combine combine, tx_expr body) {
  const tx_stage *stage = trace->stage;
  if (stage->kind == TX_STAGE_REDUCE)
    return reduced(trace, combine, stage->rank, body);
  return tx_read(trace->graph,
                 (stage->kind == TX_STAGE_SORT ? tx_stage_sort : tx_stage_scan)(
                     trace->graph, TX_F64, combine, stage->domain, stage->rank, stage->axis, body),
                 stage->domain);
}

// If each key moves within its margin, the key of a rank stays between the sorted lower and upper ends. A
// position is in doubt where those of neighbouring ranks overlap. With `claims`, it is only if the key at the
// claimed position could have that rank too.
static tx_expr of_order(const tie_tracer *trace, tx_stage *claims) {
  tx_graph *graph = trace->graph;
  const tx_stage *stage = trace->stage;
  tx_expr reach = margin(trace, stage->body), rank = stage->domain[stage->axis];
  if (!reach)
    return NULL;
  tx_expr key = real(trace, stage->body), low = tx_subtract(graph, key, reach),
          high = tx_add(graph, key, reach), length = tx_extent(rank);
  tx_expr lowest = combined(trace, TX_COMBINE_MIN, low), highest = combined(trace, TX_COMBINE_MIN, high);
  tx_expr next = tx_plus(graph, rank, 1), before = tx_plus(graph, rank, -1);
  tx_expr meets_next = tx_and(graph, tx_within(graph, rank, tx_plus(graph, length, -1)),
                              tx_below(graph, tx_substitute(graph, lowest, &rank, &next, 1), highest));
  tx_expr doubt = tx_binary(graph, TX_OP_OR, meets_next, tx_substitute(graph, meets_next, &rank, &before, 1));
  if (claims) {
    tx_expr claimed = tx_read(graph, claims, stage->domain),
            fits = tx_and(graph, tx_below(graph, tx_substitute(graph, low, &rank, &claimed, 1), highest),
                          tx_below(graph, lowest, tx_substitute(graph, high, &rank, &claimed, 1)));
    doubt = tx_and(graph, doubt, tx_and(graph, tx_within(graph, claimed, length), fits));
  }
  return only_if(trace, doubt, real(trace, tx_plus(graph, length, -1)));
}

static tx_expr of_positions(const tie_tracer *trace, tx_stage *claims) {
  return trace->stage->kind == TX_STAGE_SORT ? of_order(trace, claims) : of_position(trace, claims);
}

static tx_expr of_combination(const tie_tracer *trace) {
  tx_stage *stage = trace->stage;
  tx_expr tolerance = tolerance_of(trace, stage->body);
  if (tx_finds_position(stage->combine))
    return of_positions(trace, NULL);
  if (!tolerance || tx_is_float(stage->type))
    return NULL;
  if (stage->combine == TX_COMBINE_SUM)
    return combined(trace, TX_COMBINE_SUM, tolerance);
  if (stage->combine == TX_COMBINE_PRODUCT)
    return if_doubtful(trace, combined(trace, TX_COMBINE_MAX, tolerance), number(trace, INFINITY));
  tx_graph *graph = trace->graph;
  tx_expr value = tx_read(graph, stage, stage->domain), body = real(trace, stage->body);
  tx_expr low = tx_subtract(graph, body, tolerance), high = tx_add(graph, body, tolerance);
  if (stage->type == TX_BOOL) {
    low = tx_binary(graph, TX_OP_MAX, low, number(trace, 0));
    high = tx_binary(graph, TX_OP_MIN, high, number(trace, 1));
  }
  return both(trace, TX_OP_MAX, distance(trace, combined(trace, stage->combine, low), value),
              distance(trace, combined(trace, stage->combine, high), value));
}

// A write whose place is in doubt might have gone to any element.
static tx_stage *of_update(const tie_tracer *trace) {
  tx_graph *graph = trace->graph;
  const tx_stage *stage = trace->stage;
  tx_stage *base = trace->of_stage[stage->base->id];
  tx_expr written = tolerance_of(trace, stage->body);
  tx_expr effect = stage->combine == TX_COMBINE_SUM ? magnitude(trace, stage->body) : number(trace, INFINITY);
  tx_expr astray = if_doubtful(trace, any_tolerance(trace, stage->target, stage->rank), effect);
  if (tx_is_float(stage->type) && stage->combine == TX_COMBINE_SUM)
    written = astray = NULL;
  if (!written && !astray)
    return base;
  const tx_expr *indices = tx_indices_of_shape(graph, stage);
  tx_expr start = both(trace, TX_OP_ADD, base ? tx_read(graph, base, indices) : NULL,
                       astray ? reduced(trace, TX_COMBINE_SUM, 0, astray) : NULL);
  base = tx_stage_map(graph, TX_F64, indices, stage->rank, or_zero(trace, start));
  return written ? tx_update_like(graph, stage, base, TX_COMBINE_SUM, written) : base;
}

static tx_stage *as_stage(const tie_tracer *trace, tx_expr tolerance) {
  return tolerance ? tx_stage_map(trace->graph, TX_F64, trace->stage->domain, trace->stage->rank, tolerance)
                   : NULL;
}

static void enter(tie_tracer *trace, tx_stage *stage) {
  trace->stage = stage;
  tx_exprs nodes = tx_stage_nodes(trace->graph, stage);
  TX_EACH (node, nodes)
    trace->of_node[(*node)->id] = of_node(trace, *node);
}

static tx_stage *of_stage(tie_tracer *trace, tx_stage *stage) {
  enter(trace, stage);
  if (stage->kind == TX_STAGE_UPDATE)
    return of_update(trace);
  if (stage->kind == TX_STAGE_MAP)
    return as_stage(trace, tolerance_of(trace, stage->body));
  tx_expr of_length = stage->length && !tx_is_float(stage->type) ? tolerance_of(trace, stage->length) : NULL;
  return as_stage(trace, both(trace, TX_OP_MAX, of_combination(trace),
                              if_doubtful(trace, of_length, number(trace, INFINITY))));
}

static tx_stage *parameter_like(tx_graph *graph, tx_result result, tx_parameter_kind kind, tx_dtype type) {
  return tx_stage_parameter(graph, (tx_parameter){.name = result.name, .kind = kind}, type,
                            result.stage->shape, result.stage->rank);
}

// A position that is an output can be judged by itself, and not just by how far off it is.
static tx_stage *of_result(tie_tracer *trace, tx_result result) {
  tx_stage *source = result.stage;
  while (tx_copied_stage(source))
    source = tx_copied_stage(source);
  if (result.state >= 0 || !tx_finds_position(source->combine) || !trace->of_stage[source->id])
    return trace->of_stage[result.stage->id];
  enter(trace, source);
  return as_stage(
      trace, of_positions(trace, parameter_like(trace->graph, result, TX_PARAMETER_INPUT, source->type)));
}

const int *tx_add_tie_tolerances(tx_graph *graph, const tx_precisions *precisions) {
  tx_context *context = graph->context;
  int stage_count = graph->stages.count, result_count = graph->results.count;
  tie_tracer trace = {.graph = graph,
                      .precisions = precisions,
                      .of_stage = TX_NEW_ARRAY(context, tx_stage *, stage_count),
                      .of_node = TX_NEW_ARRAY(context, tx_expr, graph->node_count)};
  TX_EACH (result, graph->results)
    if (result->state >= 0 && !tx_is_float(result->stage->type))
      trace.of_stage[graph->parameters.items[result->state].stage->id] =
          parameter_like(graph, *result, TX_PARAMETER_STATE, TX_F64);
  for (int k = 0; k < stage_count; k++)
    if (graph->stages.items[k]->body)
      trace.of_stage[k] = of_stage(&trace, graph->stages.items[k]);

  int *positions = TX_NEW_ARRAY(context, int, result_count);
  for (int k = 0; k < result_count; k++) {
    tx_result result = graph->results.items[k];
    tx_stage *tolerance = of_result(&trace, result);
    const tx_stage *old =
        result.state < 0 ? NULL : trace.of_stage[graph->parameters.items[result.state].stage->id];
    positions[k] = tolerance ? graph->results.count : -1;
    if (tolerance)
      TX_PUSH(context, graph->results,
              (tx_result){result.name, tolerance, .state = old ? old->parameter : -1});
  }
  return positions;
}
