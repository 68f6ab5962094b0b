// The inputs and outputs as tx.h lists them: a view of the graph, or of the declarations while there is none.
#include "runtime/program/program.h"
#include <string.h>

typedef struct {
  int index;
  tx_info *info;
} query;

static void answer(tx_program *program, const query *query, const tx_binding *binding, const tx_stage *stage,
                   tx_info info) {
  if (!query->info || query->info->size < sizeof info.size)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "tx_info.size must be sizeof(tx_info)");
  info.size = query->info->size;
  info.name = binding->name;
  info.role = binding->role;
  info.optional = binding->has_default || binding->role == TX_ROLE_STATE || binding->role == TX_ROLE_OUTPUT;
  info.from_file = binding->origin == TX_FROM_FILE;
  if (stage) {
    int64_t *shape = program->listed_shape;
    for (int k = 0; k < stage->rank; k++) {
      shape[k] = TX_MAX(tx_evaluate_size(stage->shape[k], program->lowered->sizes), 0);
      info.bounded |= (uint64_t)!tx_is_constant(stage->shape[k]) << k;
    }
    info.dtype = stage->type;
    info.rank = stage->rank;
    info.shape = shape;
    info.bytes = tx_stage_bytes(stage, program->lowered->sizes);
  }
  memcpy(query->info, &info, TX_MIN(info.size, sizeof info));
}

static void check_index(tx_program *program, int index, int count, const char *what) {
  if (index < 0 || index >= count)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "there is no %s number %d; the program has %d", what, index,
              count);
}

static void give_count(tx_program *program, int *destination, int count) {
  if (!destination)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "the count's address is NULL");
  *destination = count;
}

static void count_inputs(tx_program *program, void *count) {
  give_count(program, count, program->declared_count);
}

static void count_outputs(tx_program *program, void *count) {
  tx_resolve_shapes(program);
  give_count(program, count, program->lowered->graph->results.count);
}

static void describe_input(tx_program *program, void *argument) {
  const query *query = argument;
  check_index(program, query->index, program->declared_count, "input");
  const tx_binding *binding = program->inputs.items[query->index];
  const tx_stage *stage = NULL;
  tx_info info = {0};
  if (binding->is_gradient)
    tx_resolve_shapes(program);
  if (binding->role != TX_ROLE_GROUP && tx_try_resolve_shapes(program)) {
    for (int p = 0; !stage; p++)
      if (program->lowered->parameters[p] == binding)
        stage = program->lowered->graph->parameters.items[p].stage;
  } else if (binding->role != TX_ROLE_GROUP) {
    tx_bindings bindings = tx_bindings_of(program->context, program);
    info.dtype = tx_declared_type(program->context, program->module, &bindings, binding->name);
    info.rank = binding->declared_rank;
  }
  answer(program, query, binding, stage, info);
}

static void describe_output(tx_program *program, void *argument) {
  const query *query = argument;
  tx_resolve_shapes(program);
  const tx_specialisation *lowered = program->lowered;
  check_index(program, query->index, lowered->graph->results.count, "output");
  answer(program, query, lowered->results[query->index], lowered->graph->results.items[query->index].stage,
         (tx_info){0});
}

tx_status tx_input_count(tx_program *program, int *count) { return tx_call(program, count_inputs, count); }

tx_status tx_output_count(tx_program *program, int *count) { return tx_call(program, count_outputs, count); }

tx_status tx_input_info(tx_program *program, int index, tx_info *info) {
  return tx_call(program, describe_input, &(query){index, info});
}

tx_status tx_output_info(tx_program *program, int index, tx_info *info) {
  return tx_call(program, describe_output, &(query){index, info});
}
