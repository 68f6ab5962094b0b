// Defining sizes and types, and binding memory. Both only record what the caller said.
#include "frontend/text.h"
#include "runtime/program/program.h"
#include <inttypes.h>

static void define(tx_program *program, void *argument) {
  const tx_definition *given = argument;
  const tx_declaration *changed = tx_set_definition(&program->source, given);
  if (!changed)
    return;
  bool only_moves =
      changed->kind == TX_DECLARED_BOUNDED_SIZE && tx_read_integer(given->value, &(uint64_t){0});
  tx_invalidate(&program->bindings, only_moves ? TX_STALE_SIZES : TX_STALE_GRAPH);
}

tx_status tx_define(tx_program *program, const char *name, const char *value) {
  return tx_call(program, define, &(tx_definition){name, value});
}

// An output has a capacity in place of a type and shape.
typedef struct {
  tx_tensor tensor;
  tx_memory memory;
  size_t capacity;
} given_memory;

static tx_origin origin_of(const tx_host *host, const given_memory *given) {
  tx_require_argument(host, given->tensor.name, "the name");
  if (given->memory != TX_HOST && given->memory != TX_DEVICE)
    TX_MISUSE(host->context, "the memory of `%s` is neither TX_HOST nor TX_DEVICE", given->tensor.name);
  return given->memory == TX_HOST ? TX_FROM_HOST : TX_FROM_DEVICE;
}

// ---- Inputs

static void check_tensor(const tx_host *host, const tx_tensor *tensor) {
  tx_context *context = host->context;
  const char *name = tensor->name;
  if (!tx_dtype_name(tensor->type))
    TX_MISUSE(context, "`%s` is given the type %d, which is none", name, (int)tensor->type);
  if (tensor->rank < 0 || tensor->rank > TX_MAX_RANK)
    TX_MISUSE(context, "`%s` is given %d dimensions; a tensor has from 0 to %d", name, tensor->rank,
              TX_MAX_RANK);
  if (tensor->rank > 0)
    tx_require_argument(host, tensor->shape, "the shape");
  int64_t bytes = tx_type_bytes(tensor->type);
  for (int k = 0; k < tensor->rank; k++)
    if (tensor->shape[k] < 0 || __builtin_mul_overflow(bytes, tensor->shape[k], &bytes))
      TX_MISUSE(context, "`%s` cannot have %" PRId64 " elements in dimension %d", name, tensor->shape[k], k);
  if (bytes > 0 && !tensor->data)
    TX_MISUSE(context, "the data of `%s` is NULL", name);
  if (bytes > 0 && (uintptr_t)tensor->data % (size_t)tx_type_bytes(tensor->type) != 0)
    TX_MISUSE(context, "the data of `%s` is not aligned to its %s elements", name,
              tx_type_name(tensor->type));
}

static void bind(tx_program *program, void *argument) {
  const given_memory *given = argument;
  tx_origin origin = origin_of(&program->host, given);
  tx_binding *input = tx_input_binding(&program->bindings, given->tensor.name);
  if (input->role == TX_ROLE_GROUP)
    TX_MISUSE(program->host.context, "`%s` is a group; bind it to a file, or each tensor as `%s.name`",
              input->name, input->name);
  check_tensor(&program->host, &given->tensor);
  tx_set_input(&program->bindings, input, origin, &given->tensor);
}

tx_status tx_bind(tx_program *program, const char *name, tx_memory memory, tx_dtype dtype, int rank,
                  const int64_t *shape, const void *data) {
  return tx_call(program, bind, &(given_memory){{name, dtype, rank, shape, data}, memory, 0});
}

// ---- Outputs

static void bind_output(tx_program *program, void *argument) {
  const given_memory *given = argument;
  const char *name = given->tensor.name;
  void *data = (void *)given->tensor.data;
  tx_origin origin = origin_of(&program->host, given);
  if (given->capacity > 0)
    tx_require_argument(&program->host, data, "the data");
  // Lowering makes a binding for each output. Until that can be done, a name has to be taken on trust.
  const tx_map *known = &program->bindings.output_names;
  if (!tx_map_get_text(known, name) && tx_try_resolve_shapes(program) && !tx_map_get_text(known, name))
    tx_fail_unknown_output(&program->specialisation, name);
  tx_binding *output = tx_output_binding(&program->bindings, name);
  origin = data ? origin : TX_FROM_NOWHERE;
  if (output->origin == origin && output->data == data && output->capacity == given->capacity)
    return;
  if (output->owed)
    tx_require_idle(&program->queue);
  output->captured = output->written = false;
  output->origin = origin;
  output->data = data;
  output->capacity = given->capacity;
  tx_invalidate(&program->bindings, TX_STALE_ADDRESSES);
}

tx_status tx_bind_output(tx_program *program, const char *name, tx_memory memory, void *data,
                         size_t capacity) {
  return tx_call(program, bind_output, &(given_memory){{.name = name, .data = data}, memory, capacity});
}

static void move_output(tx_program *program, void *argument) {
  const tx_tensor *moved = &((const given_memory *)argument)->tensor;
  tx_require_argument(&program->host, moved->name, "the name");
  tx_binding *output = tx_map_get_text(&program->bindings.output_names, moved->name);
  if (!output || output->origin != TX_FROM_HOST)
    TX_MISUSE(program->host.context, "no output `%s` is bound to host memory", moved->name);
  if (moved->data) {
    output->data = (void *)moved->data;
    tx_invalidate(&program->bindings, TX_STALE_ADDRESSES);
  } else {
    output->owed = 0;
    bind_output(program, argument);
  }
}

tx_status tx_move_output(tx_program *program, const char *name, void *data) {
  return tx_call(program, move_output, &(given_memory){{.name = name, .data = data}, TX_HOST, 0});
}

// ---- Scratch

static void bind_scratch(tx_program *program, void *argument) {
  enum { ALIGNMENT = 256 };
  const given_memory *given = argument;
  tx_store *scratch = &program->executables.scratch;
  uintptr_t address = (uintptr_t)given->tensor.data;
  if (given->capacity > 0)
    tx_require_argument(&program->host, given->tensor.data, "the data");
  if (address % ALIGNMENT != 0)
    TX_MISUSE(program->host.context, "the scratch is not aligned to %d bytes", ALIGNMENT);
  bool has_own = scratch->address && scratch->address != program->executables.lent_scratch;
  if (has_own ? !address : address == scratch->address && given->capacity == scratch->capacity)
    return;
  if (has_own) {
    tx_require_idle(&program->queue);
    tx_release_store(scratch);
  }
  scratch->address = program->executables.lent_scratch = address;
  scratch->capacity = given->capacity;
  tx_invalidate(&program->bindings, TX_STALE_ADDRESSES);
}

tx_status tx_bind_scratch(tx_program *program, void *data, size_t capacity) {
  return tx_call(program, bind_scratch, &(given_memory){{.data = data}, TX_DEVICE, capacity});
}
