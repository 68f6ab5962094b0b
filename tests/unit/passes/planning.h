// Takes a program's text through some passes or through all of them, in `test_context`.
#pragma once

#include "passes/passes.h"
#include "tests/unit/frontend/program.h"

typedef void graph_pass(tx_graph *graph);

// The graph after these passes. Fails the test unless it is well formed after each, and the evaluator gives
// the same results before and after them. PASSES_UNCOMPARED is for sizes that the evaluator is too slow for.
#define PASSES(text, ...) passes_run(text, true, (graph_pass *const[]){__VA_ARGS__, NULL})
#define PASSES_UNCOMPARED(text, ...) passes_run(text, false, (graph_pass *const[]){__VA_ARGS__, NULL})
tx_graph *passes_run(const char *text, bool compare, graph_pass *const *passes);

// For sm_90, or for a variant of one's own.
tx_plan *plan_of(const char *text);
tx_plan *plan_under(const char *text, const tx_bindings *bindings, tx_variant variant);

bool takes(const tx_kernel *kernel, const char *template);
// As its first schedule's template has lowered it.
const tx_kernel *lowered(const tx_kernel *kernel);
// The number that follows `name` in a schedule's text, or 0.
int parameter_of(const tx_schedule *schedule, const char *name);

// The last stage of that name, or NULL.
tx_stage *stage_named(const tx_graph *graph, const char *name);
int count_stages(const tx_graph *graph, tx_stage_kind kind);
// Stage by stage.
int count_operations(tx_graph *graph, tx_op op);
int count_launches(const char *text);
