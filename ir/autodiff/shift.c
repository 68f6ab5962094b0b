// A softmax subtracts a maximum that cancels in the end, so its derivative is a sum that comes to zero. To
// see that, this follows a small shift of the maximum forwards, until all that it moved has come to rest.
#include "ir/autodiff/flow.h"
#include "ir/domain.h"

typedef enum { STILL, ADDED, SCALED, TANGLED } motion_kind;

// A value becomes itself plus `rate * unit`, or times the exponential of that. The unit is a read of the
// shifted stage, perhaps times values that are still.
typedef struct {
  motion_kind kind;
  double rate;
  tx_expr unit;
} motion;

static const motion TANGLE = {.kind = TANGLED};

typedef struct {
  tx_graph *graph;
  tx_map motions; // by stage, over its domain; and by node, in the stage at hand
} shift_tracer;

static motion motion_of(const shift_tracer *tracer, const void *key) {
  const motion *known = tx_map_get(&tracer->motions, key);
  return known ? *known : (motion){.kind = STILL};
}

static void note(shift_tracer *tracer, const void *key, motion motion) {
  tx_context *context = tracer->graph->context;
  tx_map_put(context, &tracer->motions, key, tx_duplicate(context, &motion, 1, sizeof motion));
}

// `a`, which must be of one kind, as the other with its rate multiplied.
static motion turned(motion a, motion_kind from, motion_kind to, double factor) {
  return a.kind == STILL ? a : a.kind == from ? (motion){to, a.rate * factor, a.unit} : TANGLE;
}

static bool cancel(motion a, motion b, double sign) {
  return a.unit == b.unit && fabs(a.rate + sign * b.rate) <= 1e-12 * fabs(a.rate);
}

// Of a sum of ADDED values, or a product of SCALED ones.
static motion combined(motion a, motion b, motion_kind kind, double sign) {
  a = turned(a, kind, kind, 1);
  b = turned(b, kind, kind, sign);
  if (a.kind == STILL || b.kind == STILL)
    return a.kind == STILL ? b : a;
  if (a.kind == TANGLED || b.kind == TANGLED || a.unit != b.unit)
    return TANGLE;
  return cancel(a, b, 1) ? (motion){.kind = STILL} : (motion){kind, a.rate + b.rate, a.unit};
}

static motion common(motion a, motion b) {
  return a.kind == b.kind && (a.kind == STILL || cancel(a, b, -1)) ? a : TANGLE;
}

// Scaling leaves a zero as it is, and adding an infinity.
static bool takes_any(tx_expr value, motion_kind kind) {
  return kind == SCALED ? tx_equals_real(value, 0) : tx_is_constant(value) && isinf(value->value.real);
}

static motion stretched(tx_graph *graph, motion a, tx_op op, tx_expr by) {
  if (tx_is_constant(by))
    a.rate *= op == TX_OP_MULTIPLY ? by->value.real : 1 / by->value.real;
  else if (by->type == a.unit->type)
    a.unit = tx_binary(graph, op, a.unit, by);
  else
    return TANGLE;
  return a;
}

static motion move_node(const shift_tracer *tracer, tx_expr node) {
  tx_graph *graph = tracer->graph;
  const tx_expr *operands = node->operands;
  int first = node->op == TX_OP_SELECT;
  motion a = motion_of(tracer, operands[first]),
         b = motion_of(tracer, operands[TX_MIN(first + 1, node->count - 1)]);
  if ((a.kind == STILL && b.kind == STILL) || tx_is_step(node->op))
    return (motion){.kind = STILL};
  switch (node->op) {
  case TX_OP_ADD:
  case TX_OP_SUBTRACT:
    return a.kind == SCALED ? common(a, b) : combined(a, b, ADDED, node->op == TX_OP_ADD ? 1 : -1);
  case TX_OP_MULTIPLY:
  case TX_OP_DIVIDE:
    if (a.kind == ADDED && b.kind == STILL)
      return stretched(graph, a, node->op, operands[1]);
    if (a.kind == STILL && b.kind == ADDED && node->op == TX_OP_MULTIPLY)
      return stretched(graph, b, node->op, operands[0]);
    return combined(a, b, SCALED, node->op == TX_OP_MULTIPLY ? 1 : -1);
  case TX_OP_NEGATE: return a.kind == SCALED ? a : turned(a, ADDED, ADDED, -1);
  case TX_OP_EXP: return turned(a, ADDED, SCALED, 1);
  case TX_OP_EXP2: return turned(a, ADDED, SCALED, M_LN2);
  case TX_OP_LOG: return turned(a, SCALED, ADDED, 1);
  case TX_OP_LOG2: return turned(a, SCALED, ADDED, M_LOG2E);
  case TX_OP_LOG10: return turned(a, SCALED, ADDED, M_LOG10E);
  case TX_OP_SELECT:
    return a.kind != STILL && takes_any(operands[2], a.kind)   ? a
           : b.kind != STILL && takes_any(operands[1], b.kind) ? b
                                                               : common(a, b);
  case TX_OP_CONVERT:
  case TX_OP_CHECK: return a;
  default: return TANGLE;
  }
}

static motion move_read(const shift_tracer *tracer, tx_expr read) {
  motion moved = motion_of(tracer, read->stage);
  if (moved.kind == STILL)
    return moved;
  moved.unit = tx_at_read(tracer->graph, read, moved.unit);
  return tx_stays_inside(tracer->graph, read) ? moved : TANGLE;
}

static motion move_stage(shift_tracer *tracer, const tx_stage *stage) {
  if (stage->loop)
    return TANGLE;
  tx_expr body = tx_differentiated_body(stage);
  tx_exprs nodes = tx_nodes(tracer->graph, &body, 1);
  TX_EACH (node, nodes)
    if (tx_is_float((*node)->type) && ((*node)->count > 0 || (*node)->op == TX_OP_READ))
      note(tracer, *node, (*node)->op == TX_OP_READ ? move_read(tracer, *node) : move_node(tracer, *node));
  motion moved = motion_of(tracer, body);
  if (stage->base && motion_of(tracer, stage->base).kind != STILL)
    return TANGLE;
  if (moved.kind == STILL || moved.kind == TANGLED || stage->kind == TX_STAGE_MAP)
    return moved;
  if (stage->kind != TX_STAGE_REDUCE || stage->combine != TX_COMBINE_SUM || moved.kind != SCALED)
    return TANGLE;
  return tx_varies_by_term(stage, moved.unit) ? TANGLE : moved;
}

bool tx_is_only_a_shift(tx_graph *graph, tx_stage *stage, const tx_stages *readers, const tx_stage *last) {
  shift_tracer tracer = {graph, {0}};
  note(&tracer, stage, (motion){ADDED, 1, tx_read(graph, stage, stage->domain)});
  for (int id = stage->id, farthest = id; id <= farthest; id++) {
    const tx_stage *next = graph->stages.items[id];
    if (next != stage && tx_map_get(&tracer.motions, next))
      note(&tracer, next, move_stage(&tracer, next));
    motion_kind kind = motion_of(&tracer, next).kind;
    if (kind == STILL)
      continue;
    if (kind == TANGLED || next == last)
      return false;
    TX_EACH (reader, readers[id]) {
      note(&tracer, *reader, TANGLE); // until its turn comes
      farthest = TX_MAX(farthest, (*reader)->id);
    }
  }
  return true;
}
