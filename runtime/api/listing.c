// The inputs and outputs as tx.h lists them: a view of the graph, or of the declarations while there is none.
#include "runtime/program/program.h"
#include <string.h>

typedef struct {
  int index;
  tx_info *info;
} info_query;

// A state group is not, once a member has been bound to memory.
static bool is_from_file(const tx_binding_table *table, const tx_binding *binding) {
  if (binding->member_role == TX_ROLE_STATE)
    TX_EACH (member, table->all)
      if ((*member)->group == binding->name && (*member)->origin != TX_FROM_NOWHERE && !(*member)->file)
        return false;
  return binding->origin == TX_FROM_FILE;
}

static void answer(tx_program *program, const info_query *query, const tx_binding *binding,
                   const tx_stage *stage, tx_info info) {
  if (!query->info || query->info->size < sizeof info.size)
    TX_MISUSE(program->host.context, "tx_info.size must be sizeof(tx_info)");
  info.size = query->info->size;
  info.name = binding->name;
  info.role = binding->role;
  info.type_name = binding->type_name;
  info.optional = binding->has_default || binding->role == TX_ROLE_STATE || binding->role == TX_ROLE_OUTPUT;
  info.from_file = is_from_file(&program->bindings, binding);
  info.member_role = binding->role == TX_ROLE_GROUP ? binding->member_role : binding->role;
  if (stage) {
    program->listed_block = tx_block_of_rank(&program->specialisation, binding, program->bindings.rank,
                                             program->specialisation.sizes);
    for (int k = 0; k < stage->rank; k++)
      info.bounded |= (uint64_t)!tx_is_constant(stage->shape[k]) << k;
    info.dtype = stage->type;
    info.rank = stage->rank;
    info.shape = program->listed_block.shape;
    info.whole_shape = program->listed_block.whole;
    info.first = program->listed_block.first;
    info.bytes = tx_stage_bytes(stage, program->specialisation.sizes);
  }
  memcpy(query->info, &info, TX_MIN(info.size, sizeof info));
}

static void check_index(tx_context *context, int index, int count, const char *what) {
  if (index < 0 || index >= count)
    TX_MISUSE(context, "there is no %s number %d; the program has %d", what, index, count);
}

static void count_inputs(tx_program *program, void *count) {
  tx_require_argument(&program->host, count, "the count's address");
  *(int *)count = program->bindings.declared.count;
}

static void count_outputs(tx_program *program, void *count) {
  tx_resolve_shapes(program);
  tx_require_argument(&program->host, count, "the count's address");
  *(int *)count = program->specialisation.graph->results.count;
}

static void describe_input(tx_program *program, void *argument) {
  tx_context *context = program->host.context;
  const info_query *query = argument;
  check_index(context, query->index, program->bindings.declared.count, "input");
  const tx_binding *input = program->bindings.declared.items[query->index];
  if (input->is_gradient)
    tx_resolve_shapes(program);
  bool resolved = input->role == TX_ROLE_GROUP || tx_try_resolve_shapes(program);
  tx_info info = {0};
  if (!resolved) {
    tx_bindings bindings = tx_bindings_of(context, &program->bindings);
    info.dtype = tx_declared_type(context, program->source.module, &bindings, input->name);
    info.rank = input->declared_rank;
  }
  answer(program, query, input, resolved ? input->stage : NULL, info);
}

static void describe_output(tx_program *program, void *argument) {
  const info_query *query = argument;
  tx_resolve_shapes(program);
  const tx_graph *graph = program->specialisation.graph;
  check_index(program->host.context, query->index, graph->results.count, "output");
  const tx_stage *stage = graph->results.items[query->index].stage;
  answer(program, query, program->specialisation.results[query->index], stage, (tx_info){0});
}

tx_status tx_input_count(tx_program *program, int *count) { return tx_call(program, count_inputs, count); }

tx_status tx_output_count(tx_program *program, int *count) { return tx_call(program, count_outputs, count); }

tx_status tx_input_info(tx_program *program, int index, tx_info *info) {
  return tx_call(program, describe_input, &(info_query){index, info});
}

tx_status tx_output_info(tx_program *program, int index, tx_info *info) {
  return tx_call(program, describe_output, &(info_query){index, info});
}
