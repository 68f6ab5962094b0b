// Lays the instructions out along each axis in turn, and keeps the axis that a rough model of time likes
// best: a long one, along which memory is contiguous.
#include "ir/evaluate/routine.h"

// Keeps slopes, and their products with lanes and with each other, far from overflow.
static const int64_t STEEPEST_SLOPE = INT32_MAX;

// The most lanes of all instructions together, which bounds a thread's memory for a huge expression.
enum { LANE_BUDGET = 1 << 18 };

// Most segments are short, and each pays for all the lanes.
enum { WIDEST_SEGMENT_STRIP = 32 };

// In nanoseconds: starting an instruction; and for a lane, a simple loop, an access that skips a little, and
// one that takes a cache line to itself.
static const double DISPATCH_TIME = 5, LANE_TIME = 0.25, NEAR_TIME = 0.7, FAR_TIME = 3;

double tx_volume(const int64_t *extents, int count) {
  double volume = 1;
  for (int k = 0; k < count; k++)
    volume = extents[k] > 0 ? volume * (double)extents[k] : 0;
  return volume;
}

// A segment's length comes first, since it says how many lanes the rest have.
static void list_instructions(tx_graph *graph, tx_routine *routine) {
  tx_context *context = graph->context;
  const tx_stage *stage = routine->stage;
  tx_expr roots[2 + TX_MAX_RANK] = {stage->length, stage->body};
  for (int k = 0; stage->target && k < stage->rank; k++)
    roots[2 + k] = stage->target[k];
  tx_exprs nodes = tx_nodes(graph, roots, TX_COUNT(roots));
  tx_map places = {0};
  tx_instruction *instructions = routine->instructions.items =
      TX_NEW_ARRAY(context, tx_instruction, nodes.count);
  TX_EACH (node, nodes) {
    int *operands = TX_NEW_ARRAY(context, int, (*node)->count);
    for (int k = 0; k < (*node)->count; k++)
      operands[k] = (int)((tx_expr *)tx_map_get(&places, (*node)->operands[k]) - nodes.items);
    tx_map_put(context, &places, *node, node);
    instructions[routine->instructions.count++] = (tx_instruction){.node = *node, .operands = operands};
  }
  routine->length = stage->length ? (int)((tx_expr *)tx_map_get(&places, stage->length) - nodes.items) : -1;
  routine->body = (int)((tx_expr *)tx_map_get(&places, stage->body) - nodes.items);
  for (int k = 0; stage->target && k < stage->rank; k++)
    routine->target[k] = (int)((tx_expr *)tx_map_get(&places, stage->target[k]) - nodes.items);
}

static tx_instruction *operand(const tx_routine *routine, const tx_instruction *instruction, int k) {
  return &routine->instructions.items[instruction->operands[k]];
}

static bool all_uniform(const tx_routine *routine, const tx_instruction *instruction, int first) {
  for (int k = first; k < instruction->node->count; k++)
    if (operand(routine, instruction, k)->by_lane || operand(routine, instruction, k)->slope != 0)
      return false;
  return true;
}

static bool none_by_lane(const tx_routine *routine, const tx_instruction *instruction) {
  for (int k = 0; k < instruction->node->count; k++)
    if (operand(routine, instruction, k)->by_lane)
      return false;
  return true;
}

static bool scale_slope(const tx_routine *routine, const tx_instruction *instruction, int factor,
                        int64_t *slope) {
  tx_expr node = instruction->node->operands[factor];
  return (node->op == TX_OP_CONSTANT || node->op == TX_OP_SIZE) &&
         !__builtin_mul_overflow(operand(routine, instruction, 1 - factor)->slope,
                                 tx_evaluate_size(node, routine->sizes), slope);
}

// Whether an instruction that is not uniform still rises evenly along the strip. The normal form of i64 has
// no differences or negations.
static bool find_slope(const tx_routine *routine, const tx_instruction *instruction, int64_t *slope) {
  tx_op op = instruction->node->op;
  if (instruction->node->type != TX_I64 || !none_by_lane(routine, instruction))
    return false;
  if (op == TX_OP_ADD)
    *slope = operand(routine, instruction, 0)->slope + operand(routine, instruction, 1)->slope;
  return op == TX_OP_ADD || (op == TX_OP_MULTIPLY && (scale_slope(routine, instruction, 0, slope) ||
                                                      scale_slope(routine, instruction, 1, slope)));
}

static void spread(tx_instruction *instruction) { instruction->spread = !instruction->by_lane; }

static void spread_operands(const tx_routine *routine, tx_instruction *instruction, int first) {
  instruction->takes_lanes = true;
  for (int k = first; k < instruction->node->count; k++)
    spread(operand(routine, instruction, k));
}

static void lay_out_instruction(const tx_routine *routine, tx_instruction *instruction) {
  int64_t slope = 0;
  instruction->by_lane = instruction->spread = instruction->takes_lanes = false;
  if (instruction->node->op == TX_OP_INDEX) {
    slope = instruction->node->number == routine->axis;
  } else if (instruction->node->op == TX_OP_CHECK) { // its value passes through, whatever it tests
    instruction->by_lane = operand(routine, instruction, 0)->by_lane;
    slope = operand(routine, instruction, 0)->slope;
    if (!all_uniform(routine, instruction, 1))
      spread_operands(routine, instruction, 1);
  } else if (!all_uniform(routine, instruction, 0)) {
    instruction->by_lane =
        !find_slope(routine, instruction, &slope) || slope > STEEPEST_SLOPE || slope < -STEEPEST_SLOPE;
    if (instruction->by_lane && !(instruction->node->op == TX_OP_READ && none_by_lane(routine, instruction)))
      spread_operands(routine, instruction, 0);
  }
  instruction->slope = instruction->by_lane ? 0 : slope;
}

static void lay_out(tx_routine *routine, int axis) {
  int64_t widest = TX_MIN(TX_MAX_STRIP, LANE_BUDGET / TX_MAX(routine->instructions.count, 1));
  if (routine->stage->length)
    widest = TX_MIN(widest, WIDEST_SEGMENT_STRIP);
  routine->axis = axis;
  routine->width = (int)TX_MAX(1, TX_MIN(widest, routine->extents[axis]));
  TX_EACH (instruction, routine->instructions)
    lay_out_instruction(routine, instruction);
  spread(&routine->instructions.items[routine->body]);
  for (int k = 0; routine->stage->kind == TX_STAGE_UPDATE && k < routine->stage->rank; k++)
    spread(&routine->instructions.items[routine->target[k]]);
}

static double access_time(double stride) {
  return fabs(stride) <= 1 ? LANE_TIME : fabs(stride) < 8 ? NEAR_TIME : FAR_TIME;
}

static double read_time(const tx_routine *routine, const tx_instruction *instruction) {
  if (instruction->takes_lanes)
    return FAR_TIME + NEAR_TIME * instruction->node->count;
  const tx_host_tensor *source = &routine->storage[instruction->node->stage->id];
  double stride = 0;
  for (int k = 0; k < source->rank; k++)
    stride += (double)operand(routine, instruction, k)->slope * (double)source->strides[k];
  return access_time(stride);
}

static double lane_time(const tx_routine *routine, const tx_instruction *instruction) {
  tx_op op = instruction->node->op;
  if (!instruction->by_lane)
    return instruction->spread && instruction->node->indices ? LANE_TIME : 0;
  if (op == TX_OP_READ)
    return read_time(routine, instruction);
  return tx_is_table_op(op) ? LANE_TIME * TX_MAX(1, tx_ops[op].cost) : NEAR_TIME;
}

// What becomes of the body's value, for each position of the domain.
static double sink_time(const tx_routine *routine) {
  const tx_stage *stage = routine->stage;
  bool along_combined = tx_has_axis(routine->combined, routine->axis);
  if (stage->kind == TX_STAGE_UPDATE || (stage->kind == TX_STAGE_SCAN && along_combined))
    return DISPATCH_TIME;
  if (stage->kind == TX_STAGE_SORT)
    return DISPATCH_TIME * log2((double)routine->extents[stage->axis] + 1);
  double store = along_combined ? 8 * DISPATCH_TIME + 2 * LANE_TIME * routine->width
                                : access_time((double)routine->storage[stage->id].strides[routine->axis]);
  double terms = tx_volume(routine->extents + stage->rank, stage->depth - stage->rank);
  return LANE_TIME + store / fmax(terms, 1);
}

static double estimate(const tx_routine *routine) {
  double time = sink_time(routine) + 2 * DISPATCH_TIME / routine->width;
  TX_EACH (instruction, routine->instructions)
    time +=
        lane_time(routine, instruction) + (instruction->node->indices ? DISPATCH_TIME / routine->width : 0);
  if (routine->stage->mean_length)
    return time * tx_volume(routine->extents, routine->depth - 1) *
           (routine->stage->mean_length + routine->width);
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
  if (stage->length)
    routine->combined |= 1U << (stage->depth - 1);
}

tx_routine *tx_routine_new(tx_graph *graph, const tx_stage *stage, const tx_host_tensor *storage,
                           const int64_t *sizes) {
  tx_routine *routine = TX_NEW(graph->context, tx_routine);
  *routine = (tx_routine){.stage = stage, .storage = storage, .sizes = sizes, .nanoseconds = INFINITY};
  describe_domain(routine);
  list_instructions(graph, routine);
  int best = 0;
  for (int axis = stage->length ? stage->depth - 1 : 0; axis < routine->depth; axis++) {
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
