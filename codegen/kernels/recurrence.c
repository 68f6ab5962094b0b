// recurrence: a tile of rounds is read once and held. Each vector of them runs from zero, for its affine map,
// and again from its true first states, for its stores.
#include "passes/schedule/recurrence.h"
#include "codegen/kernels/scan.h"
#include "passes/loop/slope.h"

// All of a tile that is placed on a thread's fragment. Each array is by state.
typedef struct {
  tx_emitter *emitter;
  const tx_recurrence *recurrence;
  tx_partial affine; // only its type and size
  tx_scan_place place;
  tx_fragment fragment;
  tx_expr nexts[TX_MOST_STATES];
  tx_slope slopes[TX_MOST_STATES][TX_MOST_STATES]; // of each next value
} round_tile;

typedef struct {
  tx_graph *graph;
  tx_expr round, later_round;
} start_skipper;

static tx_expr skip_start(void *state, tx_expr original, tx_expr node) {
  const start_skipper *skipper = state;
  if (original->op != TX_OP_SELECT || node->op != TX_OP_SELECT ||
      (node->operands[1]->op != TX_OP_VARIABLE && node->operands[2]->op != TX_OP_VARIABLE))
    return node;
  tx_expr later = tx_substitute(skipper->graph, node->operands[0], &skipper->round, &skipper->later_round, 1);
  return tx_is_constant(later) ? node->operands[tx_equals(later, 1) ? 1 : 2] : node;
}

// If the states start as zeros, the slopes of the first vector do not matter. A `??` for what lies before the
// start then drops out of all slopes, which often leaves constants.
static tx_expr step_for_slopes(const round_tile *tile, tx_expr next) {
  tx_graph *graph = tile->emitter->graph;
  const tx_thread_params *params = tile->emitter->params;
  for (int k = 0; k < tile->recurrence->count; k++)
    if (!tx_equals_real(tile->recurrence->states[k].first, 0))
      return next;
  tx_expr round = tile->emitter->kernel->column;
  start_skipper skipper = {graph, round, tx_plus(graph, round, params->vector)};
  tx_rewrite(graph, &next, 1, skip_start, &skipper);
  return next;
}

static void place_steps(round_tile *tile, tx_exprs *roots) {
  tx_emitter *emitter = tile->emitter;
  const tx_chain_state *states = tile->recurrence->states;
  for (int k = 0; k < tile->recurrence->count; k++) {
    tile->nexts[k] = tx_expr_on(emitter, &tile->fragment, states[k].next);
    TX_PUSH(emitter->context, *roots, tile->nexts[k]);
    tx_expr step = tx_expr_on(emitter, &tile->fragment, step_for_slopes(tile, states[k].next));
    for (int by = 0; by < tile->recurrence->count; by++)
      tile->slopes[k][by] = tx_slope_by(emitter->graph, step, states[by].variable);
  }
}

// Opens the loops over a thread's rounds. `stateK[lane]` is what one is given, which `first` is for lane 0.
static void begin_rounds(const round_tile *tile, tx_elements *elements, tx_fragment *vector,
                         const char *first) {
  tx_emitter *emitter = tile->emitter;
  const tx_thread_params *params = emitter->params;
  tx_open_loop(emitter, vector->step);
  vector->step = tx_integer(emitter->graph, 0);
  tx_open(emitter, params->unroll > 1 ? NULL : "");
  for (int k = 0; k < tile->recurrence->count; k++) {
    tx_expr variable = tile->recurrence->states[k].variable;
    const char *type = tx_cuda_type(variable->type);
    TX_LINE(emitter, "%s state%d[%d] = {%s};", type, k, params->vector + 1,
            first ? tx_format(emitter->context, "%s(%s[%d])", type, first, k) : "");
    tx_name_as(emitter, variable, tx_format(emitter->context, "state%d[%s]", k, tx_lane_text(vector)),
               tx_open_loops(emitter) | tx_loop_of(vector->lane));
  }
  if (!first)
    TX_LINE(emitter, "%s span;", tile->affine.type);
  elements->fragment = vector;
  tx_begin_elements(emitter, elements);
  for (int k = 0; k < tile->recurrence->count; k++) {
    const char *next = tx_text(emitter, tile->nexts[k]);
    TX_LINE(emitter, "state%d[%s + 1] = %s;", k, tx_lane_text(vector), next);
  }
}

static void multiply_by_slopes(const round_tile *tile) {
  tx_emitter *emitter = tile->emitter;
  TX_LINE(emitter, "%s round;", tile->affine.type);
  for (int k = 0; k < tile->recurrence->count; k++)
    for (int by = 0; by < tile->recurrence->count; by++) {
      tx_slope slope = tile->slopes[k][by];
      const char *counts = slope.factor ? tx_text(emitter, slope.counts) : "false",
                 *factor = slope.factor ? tx_text(emitter, slope.factor) : "0";
      TX_LINE(emitter, "round.set(%d, %d, %s, %s);", k, by, counts, factor);
    }
  TX_LINE(emitter, "span.merge(round);");
}

static void sum_up_vectors(const round_tile *tile, const char *step) {
  tx_emitter *emitter = tile->emitter;
  const tx_thread_params *params = emitter->params;
  tx_fragment vector = tile->fragment;
  int count = tile->recurrence->count;
  tx_elements elements = {.values = {(tx_expr *)tile->nexts, count, count}};
  begin_rounds(tile, &elements, &vector, NULL);
  multiply_by_slopes(tile);
  tx_end_elements(emitter, &elements);
  for (int k = 0; k < count; k++)
    TX_LINE(emitter, "span.offsets[%d] = state%d[%d];", k, k, params->vector);
  TX_LINE(emitter, "spans[%s] = span;", step);
  tx_close(emitter);
  tx_close(emitter);
}

static void scan_rounds(round_tile *tile) {
  tx_emitter *emitter = tile->emitter;
  const tx_thread_params *params = emitter->params;
  const char *step = params->unroll > 1 ? "step" : "0";
  tx_fragment vector = tile->fragment;
  tx_elements elements = {0};
  tx_kernel placed = tx_kernel_on(emitter, &vector);
  tx_add_stores(emitter, &elements, &placed, 0);
  place_steps(tile, &elements.values);
  tx_fetch_loads(emitter, &vector, tx_element_roots(emitter, &elements));
  TX_LINE(emitter, "const Spans<%s, %d, %d> spans{%s};", tile->affine.type,
          TX_MIN(params->threads_per_row, 32), params->unroll,
          tx_total_slots(emitter, &tile->affine, tx_span_bytes(tile->recurrence, params)));
  sum_up_vectors(tile, step);
  TX_LINE(emitter, "%s running[1] = {spans.merge_own()};", tile->affine.type);
  tx_scan_totals(emitter, &tile->affine, tile->place);
  TX_LINE(emitter, "spans.start_from(running[0]);");
  begin_rounds(tile, &elements, &vector, tx_format(emitter->context, "spans[%s].offsets", step));
  tx_end_elements(emitter, &elements);
  tx_close(emitter);
  tx_close(emitter);
}

// Among several states, one that is NaN must also be kept from those that do not need it.
static bool may_discard(const round_tile *tile) {
  const tx_chain_state *state = tile->recurrence->states;
  tx_slope slope = tx_slope_by(tile->emitter->graph, step_for_slopes(tile, state->next), state->variable);
  return tile->recurrence->count > 1 || !slope.factor || !tx_equals(slope.counts, 1);
}

// Only a row's first tile loads them, and the last, which may store there, waits for that one.
static void start_from_first_states(const round_tile *tile) {
  tx_emitter *emitter = tile->emitter;
  tx_graph *graph = emitter->graph;
  tx_fragment start = tx_new_fragment(emitter, 1, 1);
  tx_place_fragment(emitter, &start, tile->place.row, tx_integer(graph, 0), false);
  TX_LINE(emitter, "%s before;", tile->affine.type);
  tx_open_if(emitter, tx_below(graph, tile->place.tile, tx_integer(graph, 1)));
  for (int k = 0; k < tile->recurrence->count; k++) {
    const char *value = tx_text(emitter, tx_expr_on(emitter, &start, tile->recurrence->states[k].first));
    TX_LINE(emitter, "before.fix(%d, %s);", k, value);
  }
  tx_close(emitter);
}

static void emit(tx_emitter *emitter) {
  const tx_recurrence *recurrence = emitter->kernel->lowered;
  round_tile tile = {emitter, recurrence, .affine = {.size = tx_affine_bytes(recurrence)}};
  tile.affine.type =
      tx_format(emitter->context, "Affine<%d, %s>", recurrence->count, may_discard(&tile) ? "true" : "false");
  tile.place = tx_place_scan(emitter);
  start_from_first_states(&tile);
  tile.fragment = tx_open_scan_tile(emitter, tile.place);
  scan_rounds(&tile);
  tx_close_scan_tile(emitter);
}

const tx_template tx_recurrence_template = {
    .name = "recurrence",
    .reason = "the loop's step is affine in its states, so its rounds run in parallel",
    .takes_loops = true,
    .takes_slopes = true,
    .estimate = tx_estimate_recurrence,
    .lower = tx_lower_recurrence,
    .list_schedules = tx_list_recurrence,
    .describe = tx_describe_threads,
    .emit = emit,
};
