// The axes of a domain make two nests of loops: the outer over what the stage keeps, and the inner over what
// it combines. Along the strip's axis, in whichever nest, a loop goes a strip at a time. A task is one trip
// of the outer nest. A reduction with few of those cuts its inner nest into splits too, and merges them in
// order.
#include "ir/evaluate/loop_nest.h"
#include "base/machine.h"
#include "ir/evaluate/sort.h"
#include "ir/lanes.h"

enum { ENOUGH_TASKS = 2 * TX_MAX_WORKERS, SHORTEST_SPLIT = 16 };

// The least work that pays for starting a thread.
static const double WORKER_NANOSECONDS = 200e3;

typedef struct {
  int depth;
  int axes[TX_MAX_DOMAIN]; // outermost first
  int64_t trips;           // of the whole nest
} nest;

// A reduction under way in each lane. Under ARGMAX and ARGMIN it also has the positions of its values.
typedef struct {
  tx_scalar values[TX_MAX_STRIP], positions[TX_MAX_STRIP];
} accumulator;

typedef struct {
  const tx_routine *routine;
  const tx_stage *stage;
  const tx_host_tensor *out;
  nest outer, inner;
  bool along_inner; // the strip's axis is in the inner nest
  int64_t splits;
  accumulator *partials; // by task, if there are several splits
  tx_strip *strips[TX_MAX_WORKERS];
} loop_plan;

static int64_t pace(const tx_routine *routine, int axis) {
  return axis == routine->axis ? routine->width : 1;
}

static int64_t trips_along(const tx_routine *routine, int axis) {
  return routine->extents[axis] ? (routine->extents[axis] - 1) / pace(routine, axis) + 1 : 0;
}

static void add_loop(const tx_routine *routine, nest *loops, int axis) {
  loops->axes[loops->depth++] = axis;
  loops->trips = tx_wrapping_multiply(loops->trips, trips_along(routine, axis));
}

static void seek(const tx_routine *routine, const nest *loops, int64_t trip, int64_t *position) {
  for (int k = loops->depth - 1; k >= 0; k--) {
    int axis = loops->axes[k];
    int64_t trips = trips_along(routine, axis);
    position[axis] = trip ? trip % trips * pace(routine, axis) : 0;
    trip = trip ? trip / trips : 0;
  }
}

// After the last trip comes the first.
static void advance(const tx_routine *routine, const nest *loops, int64_t *position) {
  for (int k = loops->depth - 1; k >= 0; k--) {
    int axis = loops->axes[k];
    position[axis] += pace(routine, axis);
    if (position[axis] < routine->extents[axis])
      return;
    position[axis] = 0;
  }
}

static loop_plan arrange(const tx_routine *routine) {
  const tx_stage *stage = routine->stage;
  loop_plan plan = {.routine = routine,
                    .stage = stage,
                    .out = &routine->storage[stage->id],
                    .outer.trips = 1,
                    .inner.trips = 1,
                    .along_inner = tx_has_axis(routine->combined, routine->axis),
                    .splits = 1};
  // In x @ w, one column block of w then serves every row of x while it is in the cache.
  bool strips_outermost = stage->kind == TX_STAGE_REDUCE && !plan.along_inner;
  if (strips_outermost)
    add_loop(routine, &plan.outer, routine->axis);
  for (int axis = 0; axis < routine->depth; axis++)
    if (!strips_outermost || axis != routine->axis)
      add_loop(routine, tx_has_axis(routine->combined, axis) ? &plan.inner : &plan.outer, axis);
  if (stage->length) // even an empty one has a length to check
    plan.inner.trips = TX_MAX(plan.inner.trips, 1);
  else if (stage->kind == TX_STAGE_REDUCE && plan.outer.trips > 0)
    plan.splits = TX_MAX(1, TX_MIN(ENOUGH_TASKS / plan.outer.trips, plan.inner.trips / SHORTEST_SPLIT));
  return plan;
}

static void store(const loop_plan *plan, const int64_t *position, const tx_scalar *lanes, int count) {
  const tx_host_tensor *out = plan->out;
  int64_t first = 0;
  for (int k = 0; k < out->rank; k++)
    first += position[k] * out->strides[k];
  int axis = plan->routine->axis;
  tx_dtype type = plan->stage->kind == TX_STAGE_SORT ? tx_unsorted_type(plan->stage, out) : out->type;
  tx_lanes_store(type, out->data, first, axis < out->rank ? out->strides[axis] : 0, lanes, count);
}

static tx_scalar combine(const loop_plan *plan, tx_scalar a, tx_scalar b) {
  return tx_op_evaluate(tx_combine_op(plan->stage->combine), plan->stage->body->type, (tx_scalar[]){a, b});
}

static void combine_lanes(const loop_plan *plan, tx_scalar *into, const tx_scalar *lanes, int count) {
  tx_lanes_apply(tx_combine_op(plan->stage->combine), plan->stage->body->type,
                 (const tx_scalar *[]){into, lanes}, into, count);
}

static void fill_with_identity(const loop_plan *plan, tx_scalar *lanes) {
  tx_lanes_ramp(tx_combine_identity(plan->stage->combine, plan->stage->body->type), 0, lanes,
                plan->routine->width);
}

// Positive if `a` wins, and zero for a tie. A NaN beats every number.
static int rank_against(const loop_plan *plan, tx_scalar a, tx_scalar b) {
  tx_dtype type = plan->stage->body->type;
  if (tx_is_float(type) && (isnan(a.real) || isnan(b.real)))
    return !isnan(b.real) - !isnan(a.real);
  int order = tx_is_float(type) ? (a.real > b.real) - (a.real < b.real)
                                : tx_less(type, b.integer, a.integer) - tx_less(type, a.integer, b.integer);
  return plan->stage->combine == TX_COMBINE_ARGMAX ? order : -order;
}

static void merge(const loop_plan *plan, accumulator *into, const tx_scalar *values,
                  const tx_scalar *positions, int count) {
  if (!tx_finds_position(plan->stage->combine)) {
    combine_lanes(plan, into->values, values, count);
    return;
  }
  for (int lane = 0; lane < count; lane++) {
    int order = rank_against(plan, values[lane], into->values[lane]);
    if (order > 0 || (order == 0 && positions[lane].integer < into->positions[lane].integer)) {
      into->values[lane] = values[lane];
      into->positions[lane] = positions[lane];
    }
  }
}

// Each lane's row-major position among the reduced indices.
static void number_lanes(const loop_plan *plan, const tx_strip *strip, tx_scalar *positions) {
  int64_t first = 0, slope = 0;
  for (int axis = plan->stage->rank; axis < plan->stage->depth; axis++) {
    first = first * plan->routine->extents[axis] + strip->position[axis];
    slope = slope * plan->routine->extents[axis] + (axis == plan->routine->axis);
  }
  tx_lanes_ramp((tx_scalar){.integer = first}, slope, positions, strip->length);
}

// A segment may be far longer than its tensors, so it also ends with the first check that fails.
static bool ends_segment(const loop_plan *plan, const tx_strip *strip) {
  return plan->stage->length && (strip->length < plan->routine->width || strip->failure.check);
}

static void reduce_split(const loop_plan *plan, tx_strip *strip, int64_t *position, int64_t split,
                         accumulator *total) {
  int64_t begin = plan->inner.trips * split / plan->splits,
          end = plan->inner.trips * (split + 1) / plan->splits;
  tx_scalar positions[TX_MAX_STRIP];
  fill_with_identity(plan, total->values);
  // The identity must lose even a tie, unless there is nothing else.
  if (tx_finds_position(plan->stage->combine))
    tx_lanes_ramp((tx_scalar){.integer = begin < end ? INT64_MAX : 0}, 0, total->positions,
                  plan->routine->width);
  seek(plan->routine, &plan->inner, begin, position);
  for (int64_t trip = begin; trip < end; trip++, advance(plan->routine, &plan->inner, position)) {
    const tx_scalar *values = tx_strip_run(strip, position);
    if (tx_finds_position(plan->stage->combine))
      number_lanes(plan, strip, positions);
    if (strip->length > 0)
      merge(plan, total, values, positions, strip->length);
    if (ends_segment(plan, strip))
      break;
  }
}

// Lanes that lie along a reduced axis are merged in pairs, which keeps a sum accurate.
static void finish_reduction(const loop_plan *plan, const int64_t *position, accumulator *total) {
  const tx_routine *routine = plan->routine;
  int count = routine->width;
  if (plan->along_inner)
    for (; count > 1; count -= count / 2)
      merge(plan, total, total->values + count - count / 2, total->positions + count - count / 2, count / 2);
  else
    count = (int)TX_MIN(count, routine->extents[routine->axis] - position[routine->axis]);
  store(plan, position, tx_finds_position(plan->stage->combine) ? total->positions : total->values, count);
}

static void reduce(const loop_plan *plan, tx_strip *strip, int64_t *position) {
  accumulator total;
  reduce_split(plan, strip, position, 0, &total);
  finish_reduction(plan, position, &total);
}

static void scan(const loop_plan *plan, tx_strip *strip, int64_t *position) {
  tx_scalar running[TX_MAX_STRIP];
  fill_with_identity(plan, running);
  tx_scalar carry = running[0];
  for (int64_t trip = 0; trip < plan->inner.trips; trip++, advance(plan->routine, &plan->inner, position)) {
    const tx_scalar *values = tx_strip_run(strip, position);
    if (plan->along_inner)
      for (int lane = 0; lane < strip->length; lane++)
        running[lane] = carry = combine(plan, carry, values[lane]);
    else
      combine_lanes(plan, running, values, strip->length);
    store(plan, position, running, strip->length);
  }
}

static void map(const loop_plan *plan, tx_strip *strip, int64_t *position) {
  const tx_scalar *values = tx_strip_run(strip, position);
  store(plan, position, values, strip->length);
}

static void write_strip(const loop_plan *plan, tx_strip *strip, const int64_t *position) {
  const tx_host_tensor *out = plan->out;
  const tx_scalar *values = tx_strip_run(strip, position);
  tx_scalar offsets[TX_MAX_STRIP];
  tx_strip_locate(strip, out, plan->routine->target, offsets);
  for (int lane = 0; lane < strip->length; lane++) {
    if (offsets[lane].integer < 0)
      continue;
    size_t offset = (size_t)offsets[lane].integer;
    tx_scalar value = values[lane];
    if (plan->stage->combine != TX_COMBINE_REPLACE)
      value = combine(plan, tx_load_scalar(out->type, out->data, offset), value);
    tx_store_scalar(out->type, out->data, offset, value);
  }
}

static void update(const loop_plan *plan, tx_strip *strip, int64_t *position) {
  seek(plan->routine, &plan->inner, 0, position);
  for (int64_t trip = 0; trip < plan->inner.trips; trip++, advance(plan->routine, &plan->inner, position)) {
    write_strip(plan, strip, position);
    if (ends_segment(plan, strip))
      break;
  }
}

static void do_trips(void *state, int worker, int64_t begin, int64_t end) {
  static void (*const by_kind[])(const loop_plan *, tx_strip *, int64_t *) = {[TX_STAGE_MAP] = map,
                                                                              [TX_STAGE_REDUCE] = reduce,
                                                                              [TX_STAGE_SCAN] = scan,
                                                                              [TX_STAGE_SORT] = map,
                                                                              [TX_STAGE_UPDATE] = update};
  const loop_plan *plan = state;
  int64_t position[TX_MAX_DOMAIN] = {0};
  seek(plan->routine, &plan->outer, begin, position);
  for (int64_t trip = begin; trip < end; trip++, advance(plan->routine, &plan->outer, position))
    by_kind[plan->stage->kind](plan, plan->strips[worker], position);
}

static void do_splits(void *state, int worker, int64_t begin, int64_t end) {
  const loop_plan *plan = state;
  int64_t position[TX_MAX_DOMAIN] = {0};
  for (int64_t task = begin; task < end; task++) {
    seek(plan->routine, &plan->outer, task / plan->splits, position);
    reduce_split(plan, plan->strips[worker], position, task % plan->splits, &plan->partials[task]);
  }
}

static void merge_splits(const loop_plan *plan) {
  int64_t position[TX_MAX_DOMAIN] = {0};
  for (int64_t trip = 0; trip < plan->outer.trips; trip++, advance(plan->routine, &plan->outer, position)) {
    accumulator *total = &plan->partials[trip * plan->splits];
    for (int64_t split = 1; split < plan->splits; split++)
      merge(plan, total, total[split].values, total[split].positions, plan->routine->width);
    finish_reduction(plan, position, total);
  }
}

// The writes of an update may collide. One thread makes them, so that they come in one order.
int tx_routine_workers(const tx_routine *routine, int available) {
  if (routine->stage->kind == TX_STAGE_UPDATE)
    return 1;
  return (int)fmax(1, fmin(available, routine->nanoseconds / WORKER_NANOSECONDS));
}

void tx_run_routine(tx_context *context, const tx_routine *routine, int workers, const tx_site *sites) {
  loop_plan plan = arrange(routine);
  for (int worker = 0; worker < workers; worker++)
    plan.strips[worker] = tx_strip_new(context, routine);
  if (plan.splits > 1) {
    plan.partials = TX_NEW_ARRAY(context, accumulator, plan.outer.trips * plan.splits);
    tx_parallel_for(do_splits, &plan, plan.outer.trips * plan.splits, workers);
    merge_splits(&plan);
  } else if (plan.out->elements > 0 || plan.stage->kind == TX_STAGE_UPDATE) {
    tx_parallel_for(do_trips, &plan, plan.outer.trips, workers);
  }
  tx_check_failure first = {0};
  for (int worker = 0; worker < workers; worker++)
    tx_keep_first_failure(&first, plan.strips[worker]->failure);
  if (first.check)
    tx_site_fail(context, &sites[first.check->number], first.subscript, first.extent);
  if (plan.stage->kind == TX_STAGE_SORT)
    tx_sort_in_place(context, plan.stage, plan.out, workers);
}
