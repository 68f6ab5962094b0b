#include "tests/unit/passes/planning.h"
#include "codegen/codegen.h"
#include "ir/evaluate/evaluate.h"
#include "ir/verify.h"
#include <criterion/criterion.h>
#include <string.h>

static void *memory_for(const tx_stage *stage) {
  return tx_allocate(&test_context, (size_t)tx_stage_elements(stage), (size_t)tx_type_bytes(stage->type));
}

// Floats from -2 to 2, and integers from 0 to 3, which serve as subscripts too.
static const void *values_for(const tx_stage *stage) {
  void *data = memory_for(stage);
  for (int64_t at = 0; at < tx_stage_elements(stage); at++) {
    uint64_t bits = tx_hash_mix(tx_hash_mix(1, (uint64_t)stage->parameter), (uint64_t)at) >> 40;
    tx_scalar value = tx_is_float(stage->type) ? (tx_scalar){.real = (double)bits * 0x1p-22 - 2}
                                               : (tx_scalar){.integer = tx_wrap(stage->type, bits & 3)};
    tx_store_scalar(stage->type, data, (size_t)at, value);
  }
  return data;
}

// Bounded sizes are at their bounds.
static void **evaluate(const tx_graph *graph) {
  int64_t *sizes = TX_NEW_ARRAY(&test_context, int64_t, graph->sizes.count);
  const void **parameters = TX_NEW_ARRAY(&test_context, const void *, graph->parameters.count);
  void **results = TX_NEW_ARRAY(&test_context, void *, graph->results.count);
  for (int k = 0; k < graph->sizes.count; k++)
    sizes[k] = graph->sizes.items[k].value->range.high;
  for (int k = 0; k < graph->parameters.count; k++)
    parameters[k] = values_for(graph->parameters.items[k].stage);
  for (int k = 0; k < graph->results.count; k++)
    results[k] = memory_for(graph->results.items[k].stage);
  tx_evaluate(&test_context, graph, &(tx_evaluation){sizes, parameters, results});
  return results;
}

// The evaluator works in f64, so no rewrite may move a result by more than its last rounding.
static bool is_close(tx_dtype type, tx_scalar a, tx_scalar b) {
  if (!tx_is_float(type))
    return a.integer == b.integer;
  if (!isfinite(a.real) || !isfinite(b.real))
    return a.real == b.real || (isnan(a.real) && isnan(b.real));
  return fabs(a.real - b.real) <= (tx_is_narrow_float(type) ? 1e-2 : 1e-6) * fmax(fabs(a.real), 1e-3);
}

static void compare_values(const char *text, const tx_graph *before, const tx_graph *after) {
  void **expected = evaluate(before), **actual = evaluate(after);
  for (int k = 0; k < before->results.count; k++) {
    const tx_stage *stage = before->results.items[k].stage;
    cr_assert_eq(after->results.items[k].stage->type, stage->type, "%s", text);
    for (size_t at = 0; at < (size_t)tx_stage_elements(stage); at++)
      if (!is_close(stage->type, tx_load_scalar(stage->type, expected[k], at),
                    tx_load_scalar(stage->type, actual[k], at)))
        cr_assert_fail("%s\nelement %zu of %s has changed", text, at, before->results.items[k].name);
  }
}

typedef struct {
  const char *text;
  bool compare;
  graph_pass *const *passes;
  tx_graph *graph;
} rewriting;

static void rewrite(void *argument) {
  rewriting *job = argument;
  const tx_graph *original = job->graph;
  job->graph = tx_graph_clone(&test_context, original, NULL);
  for (graph_pass *const *pass = job->passes; *pass; pass++) {
    (*pass)(job->graph);
    tx_graph_prune(job->graph);
    tx_verify(job->graph, "a pass under test");
  }
  if (job->compare)
    compare_values(job->text, original, job->graph);
}

tx_graph *passes_run(const char *text, bool compare, graph_pass *const *passes) {
  rewriting job = {text, compare, passes, front_lower(text, NULL)};
  test_must_succeed(rewrite, &job);
  return job.graph;
}

typedef struct {
  const tx_graph *graph;
  tx_variant variant;
  tx_plan *plan;
} planning;

static void make_plan(void *argument) {
  planning *job = argument;
  job->plan = tx_plan_graph(&test_context, job->graph, &job->variant, tx_templates);
}

tx_plan *plan_under(const char *text, const tx_bindings *bindings, tx_variant variant) {
  planning job = {front_lower(text, bindings), variant, NULL};
  test_must_succeed(make_plan, &job);
  return job.plan;
}

tx_plan *plan_of(const char *text) {
  return plan_under(text, NULL, (tx_variant){.target = tx_target_for(90)});
}

tx_stage *stage_named(const tx_graph *graph, const char *name) {
  tx_stage *found = NULL;
  TX_EACH (stage, graph->stages)
    if ((*stage)->name && strcmp((*stage)->name, name) == 0)
      found = *stage;
  return found;
}

int count_stages(const tx_graph *graph, tx_stage_kind kind) {
  int count = 0;
  TX_EACH (stage, graph->stages)
    count += (*stage)->kind == kind;
  return count;
}

int count_operations(tx_graph *graph, tx_op op) {
  int count = 0;
  TX_EACH (stage, graph->stages) {
    tx_exprs nodes = tx_stage_nodes(graph, *stage);
    TX_EACH (node, nodes)
      count += (*node)->op == op;
  }
  return count;
}

int count_launches(const char *text) { return plan_of(text)->kernels.count; }

bool takes(const tx_kernel *kernel, const char *template) {
  return strcmp(kernel->template->name, template) == 0;
}

const tx_kernel *lowered(const tx_kernel *kernel) { return kernel->schedules.items->kernel; }

int parameter_of(const tx_schedule *schedule, const char *name) {
  const char *found = strstr(schedule->text, name);
  return found ? (int)strtol(found + strlen(name), NULL, 10) : 0;
}
