// Results are first compared with no regard for near ties. Only if that finds a fault is the reference run
// again with the stages that measure tie tolerances, which cost several times as much.
#include "runtime/check/check.h"
#include "base/work.h"
#include "ir/check/tie_tolerance.h"
#include "ir/evaluate/evaluate.h"
#include <limits.h>
#include <string.h>

// The reference's, and for any that the graph has gained, zeros or the result of that name.
static const void *parameter_value(tx_context *context, const tx_reference *reference,
                                   const tx_parameter *parameter, const tx_tensor *judged) {
  if (parameter->stage->parameter < reference->graph->parameters.count)
    return reference->parameters[parameter->stage->parameter];
  if (parameter->kind == TX_PARAMETER_STATE)
    return tx_tensor_for(context, parameter->name, parameter->stage, reference->sizes).data;
  while (strcmp(judged->name, parameter->name) != 0)
    judged++;
  return judged->data;
}

// The graph's results after all the steps. A state that has no first value starts as zeros.
static const tx_tensor *evaluate(tx_context *context, const tx_reference *reference, const tx_graph *graph,
                                 const tx_tensor *judged) {
  const void **parameters = TX_NEW_ARRAY(context, const void *, graph->parameters.count);
  for (int k = 0; k < graph->parameters.count; k++)
    parameters[k] = parameter_value(context, reference, &graph->parameters.items[k], judged);
  tx_tensor *results = TX_NEW_ARRAY(context, tx_tensor, graph->results.count);
  void **memory = TX_NEW_ARRAY(context, void *, graph->results.count);
  for (int k = 0; k < graph->results.count; k++) {
    const tx_result *result = &graph->results.items[k];
    results[k] = tx_tensor_for(context, result->name, result->stage, reference->sizes);
    memory[k] = (void *)results[k].data;
    if (result->state < 0)
      continue;
    if (parameters[result->state])
      memcpy(memory[k], parameters[result->state], tx_tensor_bytes(&results[k]));
    parameters[result->state] = memory[k];
  }
  for (int64_t step = 0; step < reference->steps; step++)
    tx_evaluate(context, graph, &(tx_evaluation){reference->sizes, parameters, memory});
  return results;
}

typedef struct {
  const tx_tensor *actual, *expected;
  const double *ties; // each element's tie tolerance, or NULL
  double tolerance, root_mean_square;
  long double squares[TX_SHARES]; // of the finite elements; in f64 they might overflow
  size_t finite[TX_SHARES];
  tx_comparison shares[TX_SHARES];
} comparison_job;

static void measure_piece(void *state, int share, size_t first, size_t count) {
  comparison_job *job = state;
  double reals[TX_RUN];
  tx_load_reals(job->expected, first, count, reals);
  long double squares = 0;
  size_t finite = 0;
  for (size_t at = 0; at < count; at++) {
    finite += isfinite(reals[at]);
    squares += isfinite(reals[at]) ? (long double)reals[at] * reals[at] : 0;
  }
  job->finite[share] += finite;
  job->squares[share] += squares;
}

static double root_mean_square(comparison_job *job) {
  tx_for_pieces(tx_tensor_elements(job->expected), measure_piece, job);
  long double squares = 0, finite = 0;
  for (int share = 0; share < TX_SHARES; share++) {
    squares += job->squares[share];
    finite += job->finite[share];
  }
  return finite > 0 ? (double)sqrtl(squares / finite) : 0;
}

// Among subnormal numbers, one step of an 8-bit float is more than its tolerance.
static bool one_step_apart(const comparison_job *job, size_t at) {
  const unsigned char *actual = job->actual->data, *expected = job->expected->data;
  return tx_type_bytes(job->actual->type) == 1 &&
         (actual[at] + 1 == expected[at] || actual[at] == expected[at] + 1);
}

// For an element that is not the same in both.
static void judge(const comparison_job *job, tx_comparison *found, size_t at, double actual,
                  double expected) {
  double gap = fabs(actual - expected), scale = 1;
  if (!tx_is_float(job->actual->type)) {
    gap = fmax(gap, 1); // an f64 may not tell large integers apart
  } else if (isfinite(actual) && isfinite(expected)) {
    scale = fmax(fabs(expected), job->root_mean_square);
    if (one_step_apart(job, at))
      scale = fmax(scale, gap / job->tolerance);
  } else {
    gap = INFINITY;
  }
  bool beyond = gap > job->tolerance * scale;
  if (beyond && job->ties && job->ties[at] > 0 &&
      gap <= job->ties[at] + job->tolerance * (scale + job->ties[at])) {
    found->near_ties++;
    return;
  }
  found->wrong += beyond;
  if (gap / scale > found->error) {
    found->error = gap / scale;
    found->worst = at;
  }
}

static void compare_piece(void *state, int share, size_t first, size_t count) {
  comparison_job *job = state;
  size_t size = (size_t)tx_type_bytes(job->actual->type);
  const char *actual_bytes = job->actual->data, *expected_bytes = job->expected->data;
  double actual[TX_RUN], expected[TX_RUN];
  tx_load_reals(job->actual, first, count, actual);
  tx_load_reals(job->expected, first, count, expected);
  tx_comparison found = job->shares[share];
  for (size_t k = 0, at = first; k < count; k++, at++) {
    bool same = tx_is_float(job->actual->type)
                    ? actual[k] == expected[k] || (isnan(actual[k]) && isnan(expected[k]))
                    : memcmp(actual_bytes + at * size, expected_bytes + at * size, size) == 0;
    if (!same)
      judge(job, &found, at, actual[k], expected[k]);
  }
  job->shares[share] = found;
}

tx_comparison tx_compare(const tx_tensor *actual, const tx_tensor *expected, double tolerance,
                         const double *ties) {
  comparison_job job = {.actual = actual, .expected = expected, .ties = ties};
  if (tx_is_float(actual->type)) {
    job.tolerance = tolerance;
    job.root_mean_square = root_mean_square(&job);
  }
  tx_for_pieces(tx_tensor_elements(actual), compare_piece, &job);
  tx_comparison whole = {.tolerance = job.tolerance};
  for (const tx_comparison *part = job.shares; part < job.shares + TX_SHARES; part++) {
    whole.wrong += part->wrong;
    whole.near_ties += part->near_ties;
    if (part->error > whole.error) {
      whole.error = part->error;
      whole.worst = part->worst;
      whole.expected = tx_load_scalar(expected->type, expected->data, part->worst);
    }
  }
  return whole;
}

static void allow_near_ties(tx_context *context, const tx_reference *reference, const tx_tensor *results,
                            tx_comparison *found) {
  tx_graph *graph = tx_graph_clone(context, reference->graph, NULL);
  tx_precisions precisions = tx_find_precisions(graph, reference->tf32, reference->steps > 1);
  int count = graph->results.count;
  const int *tolerance_at = tx_add_tie_tolerances(graph, &precisions);
  bool may_help = false;
  for (int k = 0; k < count; k++)
    may_help |= found[k].wrong && tolerance_at[k] >= 0;
  if (!may_help)
    return;
  tx_graph_prune(graph);
  const tx_tensor *expected = evaluate(context, reference, graph, results);
  for (int k = 0; k < count; k++)
    if (found[k].wrong && tolerance_at[k] >= 0)
      found[k] = tx_compare(&results[k], &expected[k], found[k].tolerance, expected[tolerance_at[k]].data);
}

// What results are held against.
typedef struct {
  const tx_reference *reference;
  const tx_tensor *expected;
  const tx_dtype *narrowest; // by result
} expectation;

static tx_comparison *compare_all(tx_context *context, const expectation *standard,
                                  const tx_tensor *results) {
  const tx_reference *reference = standard->reference;
  int count = reference->graph->results.count;
  tx_comparison *found = TX_NEW_ARRAY(context, tx_comparison, count);
  bool any_wrong = false;
  for (int k = 0; k < count; k++) {
    found[k] = tx_compare(&results[k], &standard->expected[k], tx_tolerance(standard->narrowest[k]), NULL);
    any_wrong |= found[k].wrong > 0;
  }
  if (any_wrong)
    allow_near_ties(context, reference, results, found);
  for (int k = 0; k < count; k++)
    found[k].narrowest = standard->narrowest[k];
  return found;
}

// ---- What the roundings that the program allows would do

typedef struct {
  const expectation *standard;
  int made, seen;   // the first so many are made
  tx_rounding last; // of those
  // From the latest trial that put a result beyond its tolerance:
  int spoiling, result; // how many it made, and the first such result
  tx_rounding spoiler;
  double error;
} rounding_trial;

static tx_expr round_if_due(void *state, tx_graph *graph, const tx_rounding *rounding, tx_expr value) {
  rounding_trial *trial = state;
  if (rounding->keeps_range || trial->seen++ >= trial->made)
    return value;
  trial->last = *rounding;
  return tx_convert(graph, value, rounding->type);
}

static void try_roundings(tx_context *scratch, void *argument) {
  rounding_trial *trial = argument;
  const tx_reference *reference = trial->standard->reference;
  tx_graph *graph = tx_graph_clone(scratch, reference->graph, NULL);
  trial->seen = 0;
  tx_apply_roundings(graph, round_if_due, trial);
  if (trial->seen == 0)
    return;
  const tx_tensor *rounded = evaluate(scratch, reference, graph, NULL);
  const tx_comparison *found = compare_all(scratch, trial->standard, rounded);
  for (int k = graph->results.count - 1; k >= 0; k--)
    if (found[k].wrong) {
      trial->result = k;
      trial->spoiling = TX_MIN(trial->made, trial->seen);
      trial->spoiler = trial->last;
      trial->error = found[k].error;
    }
}

// By bisection. Later roundings are judged once the user has mended this one. A subscript that they put out
// of range is a tie like any other, so a trial may fail.
static void find_spoiler(tx_context *context, const expectation *standard, tx_comparison *found) {
  rounding_trial trial = {standard, .made = INT_MAX};
  tx_try_scoped(context, try_roundings, &trial);
  if (trial.spoiling == 0)
    return;
  for (int harmless = 0; trial.spoiling - harmless > 1;) {
    trial.made = (harmless + trial.spoiling) / 2;
    tx_try_scoped(context, try_roundings, &trial);
    if (trial.spoiling > trial.made)
      harmless = trial.made;
  }
  found[trial.result].spoiler = tx_duplicate(context, &trial.spoiler, 1, sizeof trial.spoiler);
  found[trial.result].spoilt_error = trial.error;
}

const tx_comparison *tx_check_results(tx_context *context, const tx_reference *reference,
                                      const tx_tensor *results) {
  tx_graph *graph = tx_graph_clone(context, reference->graph, NULL);
  tx_precisions precisions = tx_find_precisions(graph, reference->tf32, reference->steps > 1);
  tx_dtype *narrowest = TX_NEW_ARRAY(context, tx_dtype, graph->results.count);
  for (int k = 0; k < graph->results.count; k++)
    narrowest[k] = precisions.of_stage[graph->results.items[k].stage->id].narrowest;
  const expectation standard = {reference, evaluate(context, reference, graph, results), narrowest};
  tx_comparison *found = compare_all(context, &standard, results);
  if (reference->finds_spoilers)
    find_spoiler(context, &standard, found);
  return found;
}
