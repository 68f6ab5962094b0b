// Lays the steps out along each axis in turn, and keeps the axis that a rough model of time likes best: a
// long one, along which memory is contiguous.
#include "ir/evaluate/routine.h"

// Keeps slopes, and their products with lanes and with each other, far from overflow.
static const int64_t STEEPEST_SLOPE = INT32_MAX;

// The most lanes of all steps together, which bounds a thread's memory for a huge expression.
enum { LANE_BUDGET = 1 << 18 };

// In nanoseconds: starting a step; and for a lane, a simple loop, an access that skips a little, and one that
// takes a cache line to itself.
static const double STEP_TIME = 5, LANE_TIME = 0.25, NEAR_TIME = 0.7, FAR_TIME = 3;

double tx_volume(const int64_t *extents, int count) {
  double volume = 1;
  for (int k = 0; k < count; k++)
    volume = extents[k] > 0 ? volume * (double)extents[k] : 0;
  return volume;
}

static void list_steps(tx_graph *graph, tx_routine *routine) {
  tx_context *context = graph->context;
  const tx_stage *stage = routine->stage;
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  tx_map places = {0};
  tx_step *steps = routine->steps.items = TX_NEW_ARRAY(context, tx_step, nodes.count);
  TX_EACH (node, nodes) {
    int *operands = TX_NEW_ARRAY(context, int, (*node)->count);
    uint32_t axes = (*node)->op == TX_OP_INDEX ? 1U << (*node)->number : 0;
    for (int k = 0; k < (*node)->count; k++) {
      operands[k] = (int)((tx_expr *)tx_map_get(&places, (*node)->operands[k]) - nodes.items);
      axes |= steps[operands[k]].axes;
    }
    tx_map_put(context, &places, *node, node);
    steps[routine->steps.count++] = (tx_step){.node = *node, .operands = operands, .axes = axes};
  }
  routine->body = (int)((tx_expr *)tx_map_get(&places, stage->body) - nodes.items);
  for (int k = 0; stage->kind == TX_STAGE_UPDATE && k < stage->rank; k++)
    routine->target[k] = (int)((tx_expr *)tx_map_get(&places, stage->target[k]) - nodes.items);
}

static tx_step *operand(const tx_routine *routine, const tx_step *step, int k) {
  return &routine->steps.items[step->operands[k]];
}

static bool all_uniform(const tx_routine *routine, const tx_step *step, int first) {
  for (int k = first; k < step->node->count; k++)
    if (!tx_is_uniform(operand(routine, step, k)))
      return false;
  return true;
}

static bool none_by_lane(const tx_routine *routine, const tx_step *step) {
  for (int k = 0; k < step->node->count; k++)
    if (operand(routine, step, k)->by_lane)
      return false;
  return true;
}

static bool scale_slope(const tx_routine *routine, const tx_step *step, int factor, int64_t *slope) {
  tx_expr node = step->node->operands[factor];
  return (node->op == TX_OP_CONSTANT || node->op == TX_OP_SIZE) &&
         !__builtin_mul_overflow(operand(routine, step, 1 - factor)->slope,
                                 tx_evaluate_size(node, routine->sizes), slope);
}

// Whether a step that is not uniform still rises evenly along the strip.
static bool find_slope(const tx_routine *routine, const tx_step *step, int64_t *slope) {
  if (step->node->type != TX_I64 || !none_by_lane(routine, step))
    return false;
  int64_t a = operand(routine, step, 0)->slope, b = operand(routine, step, step->node->count - 1)->slope;
  switch (step->node->op) {
  case TX_OP_ADD: *slope = a + b; return true;
  case TX_OP_SUBTRACT: *slope = a - b; return true;
  case TX_OP_NEGATE: *slope = -a; return true;
  case TX_OP_MULTIPLY: return scale_slope(routine, step, 0, slope) || scale_slope(routine, step, 1, slope);
  default: return false;
  }
}

static void spread(tx_step *step) { step->spread = !step->by_lane; }

static void spread_operands(const tx_routine *routine, const tx_step *step, int first) {
  for (int k = first; k < step->node->count; k++)
    spread(operand(routine, step, k));
}

static void lay_out_step(const tx_routine *routine, tx_step *step) {
  int64_t slope = 0;
  step->by_lane = step->spread = false;
  if (step->node->op == TX_OP_INDEX) {
    slope = step->node->number == routine->axis;
  } else if (step->node->op == TX_OP_CHECK) { // its value passes through, whatever it tests
    step->by_lane = operand(routine, step, 0)->by_lane;
    slope = operand(routine, step, 0)->slope;
    if (!all_uniform(routine, step, 1))
      spread_operands(routine, step, 1);
  } else if (!all_uniform(routine, step, 0)) {
    step->by_lane = !find_slope(routine, step, &slope) || slope > STEEPEST_SLOPE || slope < -STEEPEST_SLOPE;
    if (step->by_lane && !(step->node->op == TX_OP_READ && none_by_lane(routine, step)))
      spread_operands(routine, step, 0);
  }
  step->slope = step->by_lane ? 0 : slope;
}

static void lay_out(tx_routine *routine, int axis) {
  int64_t widest = TX_MIN(TX_MAX_STRIP, LANE_BUDGET / TX_MAX(routine->steps.count, 1));
  routine->axis = axis;
  routine->width = (int)TX_MAX(1, TX_MIN(widest, routine->extents[axis]));
  TX_EACH (step, routine->steps)
    lay_out_step(routine, step);
  spread(&routine->steps.items[routine->body]);
  for (int k = 0; routine->stage->kind == TX_STAGE_UPDATE && k < routine->stage->rank; k++)
    spread(&routine->steps.items[routine->target[k]]);
}

static double access_time(double stride) {
  return fabs(stride) <= 1 ? LANE_TIME : fabs(stride) < 8 ? NEAR_TIME : FAR_TIME;
}

static double read_time(const tx_routine *routine, const tx_step *step) {
  if (!none_by_lane(routine, step))
    return FAR_TIME + NEAR_TIME * step->node->count;
  const tx_storage *source = &routine->storage[step->node->stage->id];
  double stride = 0;
  for (int k = 0; k < source->rank; k++)
    stride += (double)operand(routine, step, k)->slope * (double)source->strides[k];
  return access_time(stride);
}

static double lane_time(const tx_routine *routine, const tx_step *step) {
  tx_op op = step->node->op;
  if (!step->by_lane)
    return step->spread && step->axes ? LANE_TIME : 0;
  if (op == TX_OP_READ)
    return read_time(routine, step);
  return tx_is_table_op(op) ? LANE_TIME * TX_MAX(1, tx_ops[op].cost) : NEAR_TIME;
}

// What becomes of the body's value, for each position of the domain.
static double sink_time(const tx_routine *routine) {
  const tx_stage *stage = routine->stage;
  bool along_combined = tx_has_axis(routine->combined, routine->axis);
  if (stage->kind == TX_STAGE_UPDATE || (stage->kind == TX_STAGE_SCAN && along_combined))
    return STEP_TIME;
  double store = along_combined ? 8 * STEP_TIME + 2 * LANE_TIME * routine->width
                                : access_time((double)routine->storage[stage->id].strides[routine->axis]);
  double terms = tx_volume(routine->extents + stage->rank, stage->depth - stage->rank);
  return LANE_TIME + store / fmax(terms, 1);
}

static double estimate(const tx_routine *routine) {
  double time = sink_time(routine) + 2 * STEP_TIME / routine->width;
  TX_EACH (step, routine->steps)
    time += lane_time(routine, step) + (step->axes ? STEP_TIME / routine->width : 0);
  return time * tx_volume(routine->extents, routine->depth);
}

static void describe_domain(tx_routine *routine) {
  const tx_stage *stage = routine->stage;
  routine->depth = TX_MAX(stage->depth, 1);
  routine->extents[0] = 1;
  for (int k = 0; k < stage->depth; k++) {
    int64_t extent = tx_evaluate_size(tx_extent(stage->domain[k]), routine->sizes);
    routine->extents[k] = TX_MAX(extent, 0);
    if (stage->kind == TX_STAGE_REDUCE ? k >= stage->rank : stage->kind == TX_STAGE_SCAN && k == stage->axis)
      routine->combined |= 1U << k;
  }
}

tx_routine *tx_routine_new(tx_graph *graph, const tx_stage *stage, const tx_storage *storage,
                           const int64_t *sizes) {
  tx_routine *routine = TX_NEW(graph->context, tx_routine);
  *routine = (tx_routine){.stage = stage, .storage = storage, .sizes = sizes, .nanoseconds = INFINITY};
  describe_domain(routine);
  list_steps(graph, routine);
  int best = 0;
  for (int axis = 0; axis < routine->depth; axis++) {
    lay_out(routine, axis);
    double time = estimate(routine);
    if (time <= routine->nanoseconds) {
      best = axis;
      routine->nanoseconds = time;
    }
  }
  lay_out(routine, best);
  return routine;
}
