// Keeps the graph in step with the bindings. While they fit it, only its bounded sizes move. When they do
// not, the program is lowered again, which gives either another graph or the front end's word on what is
// wrong.
#include "runtime/program/program.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool tx_plain_number(const char *text, int64_t *number) {
  errno = 0;
  *number = strtoll(text, NULL, 10);
  return *text && !text[strspn(text, "0123456789")] && errno == 0;
}

size_t tx_stage_bytes(const tx_stage *stage, const int64_t *sizes) {
  size_t bytes = (size_t)tx_type_bytes(stage->type);
  for (int k = 0; k < stage->rank; k++)
    bytes *= (size_t)TX_MAX(tx_evaluate_size(stage->shape[k], sizes), 0);
  return bytes;
}

static void take_sizes_from_shapes(tx_specialisation *lowered) {
  const tx_graph *graph = lowered->graph;
  for (int p = 0; p < graph->parameters.count; p++) {
    const tx_binding *binding = lowered->parameters[p];
    const tx_stage *stage = graph->parameters.items[p].stage;
    for (int k = 0; binding->origin != TX_FROM_NOWHERE && k < TX_MIN(stage->rank, binding->rank); k++)
      if (stage->shape[k]->op == TX_OP_SIZE)
        lowered->sizes[stage->shape[k]->number] = binding->shape[k];
  }
}

static bool find_sizes(const tx_program *program, tx_specialisation *lowered) {
  const tx_graph *graph = lowered->graph;
  for (int k = 0; k < graph->sizes.count; k++)
    lowered->sizes[k] = graph->sizes.items[k].initial;
  take_sizes_from_shapes(lowered);
  for (int k = 0; k < graph->sizes.count; k++) {
    const tx_bounded_size *size = &graph->sizes.items[k];
    int64_t defined;
    TX_EACH (definition, program->definitions)
      if (strcmp(definition->name, size->name) == 0)
        lowered->sizes[k] = tx_plain_number(definition->value, &defined) ? defined : size->initial;
    if (lowered->sizes[k] < size->value->range.low || lowered->sizes[k] > size->value->range.high)
      return false;
  }
  return true;
}

static bool has_shape(const tx_binding *binding, const tx_stage *stage, const int64_t *sizes) {
  bool same = binding->rank == stage->rank;
  for (int k = 0; same && k < stage->rank; k++)
    same = binding->shape[k] == tx_evaluate_size(stage->shape[k], sizes);
  return same;
}

static bool fits(const tx_program *program, tx_specialisation *lowered) {
  if (!find_sizes(program, lowered))
    return false;
  for (int p = 0; p < lowered->graph->parameters.count; p++) {
    const tx_binding *binding = lowered->parameters[p];
    if (binding->origin != TX_FROM_NOWHERE &&
        !has_shape(binding, lowered->graph->parameters.items[p].stage, lowered->sizes))
      return false;
  }
  return true;
}

tx_bindings tx_bindings_of(tx_context *context, const tx_program *program) {
  TX_VECTOR(tx_known_tensor) tensors = {0};
  TX_VECTOR(tx_config) configs = {0};
  TX_EACH (each, program->inputs) {
    const tx_binding *binding = *each;
    if (binding->role == TX_ROLE_GROUP && binding->file)
      TX_PUSH(context, configs, binding->config);
    if (binding->origin != TX_FROM_NOWHERE && binding->role != TX_ROLE_GROUP)
      TX_PUSH(context, tensors,
              (tx_known_tensor){binding->group, binding->member ? binding->member : binding->name,
                                binding->type, binding->rank, binding->shape});
  }
  return (tx_bindings){.definitions = program->definitions.items,
                       .definition_count = program->definitions.count,
                       .tensors = tensors.items,
                       .tensor_count = tensors.count,
                       .gradients = program->gradients,
                       .configs = configs.items,
                       .config_count = configs.count};
}

typedef struct {
  tx_program *program;
  tx_specialisation *lowered;
} lowering;

static void lower(tx_context *context, void *argument) {
  lowering *lowering = argument;
  const tx_program *program = lowering->program;
  tx_bindings bindings = tx_bindings_of(context, program);
  tx_graph *graph = tx_lower(context, program->module, &bindings);
  tx_specialisation *lowered = lowering->lowered = TX_NEW(context, tx_specialisation);
  *lowered = (tx_specialisation){.context = context,
                                 .graph = graph,
                                 .parameters = TX_NEW_ARRAY(context, tx_binding *, graph->parameters.count),
                                 .results = TX_NEW_ARRAY(context, tx_binding *, graph->results.count),
                                 .sizes = TX_NEW_ARRAY(context, int64_t, graph->sizes.count),
                                 .run_sizes = TX_NEW_ARRAY(context, int64_t, graph->sizes.count),
                                 .buckets = TX_NEW_ARRAY(context, tx_interval, graph->sizes.count),
                                 .uploads = TX_NEW_ARRAY(context, tx_binding *, graph->parameters.count)};
  for (int p = 0; p < graph->parameters.count; p++) {
    lowered->parameters[p] = tx_map_get_text(&program->input_names, graph->parameters.items[p].name);
    if (!lowered->parameters[p])
      TX_BUG(context, "the parameter %s was never declared", graph->parameters.items[p].name);
  }
  if (!fits(program, lowered))
    TX_BUG(context, "the bindings do not fit the graph that was made for them");
}

void tx_discard_lowered(tx_program *program) {
  tx_specialisation *lowered = program->lowered;
  if (!lowered)
    return;
  for (tx_executable *kernels = lowered->variants, *next; kernels; kernels = next) {
    next = kernels->next;
    tx_discard(kernels->context);
  }
  tx_release_storage(&lowered->scratch);
  tx_discard(lowered->context);
  program->lowered = NULL;
}

// Weights and states outlive a graph, so that neither a new batch size nor a new definition uploads them
// again.
static void retire_graph(tx_program *program) {
  tx_require_idle(program);
  tx_discard_lowered(program);
  TX_EACH (input, program->inputs) {
    (*input)->released = false;
    if (!(*input)->loaded)
      tx_release_storage(&(*input)->storage);
  }
  TX_EACH (output, program->outputs) {
    tx_release_storage(&(*output)->storage);
    (*output)->written_after = program->runs;
  }
}

static void discard_unless_taken(void *slot) { tx_discard(*(tx_context **)slot); }

static void adopt(tx_program *program, tx_specialisation *lowered, tx_context **slot) {
  const tx_graph *graph = lowered->graph;
  for (int r = 0; r < graph->results.count; r++) {
    const tx_result *result = &graph->results.items[r];
    lowered->results[r] =
        result->state >= 0 ? lowered->parameters[result->state] : tx_output_binding(program, result->name);
  }
  retire_graph(program);
  *slot = NULL;
  program->lowered = lowered;
  program->stale = false;
  // A tensor that is not bound takes the shape of the graph, and its value is lost if that has changed.
  for (int p = 0; p < graph->parameters.count; p++) {
    tx_binding *binding = lowered->parameters[p];
    const tx_stage *stage = graph->parameters.items[p].stage;
    if (binding->origin != TX_FROM_NOWHERE)
      continue;
    binding->loaded &= binding->role == TX_ROLE_STATE && has_shape(binding, stage, lowered->sizes);
    for (int k = 0; k < stage->rank; k++)
      binding->shape[k] = tx_evaluate_size(stage->shape[k], lowered->sizes);
  }
}

bool tx_try_resolve_shapes(tx_program *program) {
  if (program->settled)
    return true;
  if (program->stale || !program->lowered || !fits(program, program->lowered)) {
    double *account = tx_charge(program, &program->costs.compile_ms);
    tx_context **slot = TX_NEW(program->context, tx_context *);
    tx_defer(program->context, discard_unless_taken, slot);
    lowering lowering = {program, NULL};
    *slot = tx_try_build(program->context, lower, &lowering);
    tx_charge(program, account);
    if (!*slot) {
      tx_fail_again_if_out_of_memory(program->context);
      return false;
    }
    adopt(program, lowering.lowered, slot);
  }
  return program->settled = true;
}

// A tensor that a file lacks may be why a size has no value, or the wrong one.
static _Noreturn void fail_to_settle(tx_program *program) {
  tx_context *context = program->context;
  const char *hint = "";
  for (int k = 0; k < program->declared_count && !*hint && context->status == TX_ERROR_PROGRAM; k++)
    if (tx_sets_a_size(program->module, program->inputs.items[k]->name))
      hint = tx_absence_hint(context, program->inputs.items[k]);
  tx_fail(context, context->status, "%s%s", context->message, hint);
}

void tx_resolve_shapes(tx_program *program) {
  if (!tx_try_resolve_shapes(program))
    fail_to_settle(program);
  if (!program->lowered->announced)
    tx_pass_remarks(program, program->lowered->context);
  program->lowered->announced = true;
}
