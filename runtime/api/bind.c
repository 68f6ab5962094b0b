// Binding memory. This only records what the caller said, so calls come in any order, and binding the same
// thing again costs next to nothing.
#include "runtime/api/bind.h"
#include <inttypes.h>
#include <string.h>

static tx_binding *add_binding(tx_program *program, const char *name, tx_role role) {
  tx_context *lasting = &program->lasting;
  tx_binding *binding = TX_NEW(lasting, tx_binding);
  binding->name = tx_format(lasting, "%s", name);
  binding->role = role;
  tx_binding_list *list = role == TX_ROLE_OUTPUT ? &program->outputs : &program->inputs;
  TX_PUSH(lasting, *list, binding);
  tx_map_put_text(lasting, role == TX_ROLE_OUTPUT ? &program->output_names : &program->input_names,
                  binding->name, binding);
  return binding;
}

void tx_declare_inputs(tx_program *program) {
  static const tx_role roles[] = {[TX_DECLARED_INPUT] = TX_ROLE_INPUT,
                                  [TX_DECLARED_WEIGHTS] = TX_ROLE_WEIGHTS,
                                  [TX_DECLARED_STATE] = TX_ROLE_STATE,
                                  [TX_DECLARED_GROUP] = TX_ROLE_GROUP};
  int count;
  const tx_declaration *declarations = tx_module_declarations(program->module, &count);
  for (int k = 0; k < count; k++) {
    if (tx_is_definable(&declarations[k]))
      continue;
    tx_binding *binding = add_binding(program, declarations[k].name, roles[declarations[k].kind]);
    binding->has_default = declarations[k].has_default;
    binding->rank = binding->declared_rank = declarations[k].rank;
  }
  for (int k = 0; program->gradients && k < program->gradients->outputs.count; k++) {
    const char *name = tx_gradient_name(program->context, program->gradients->outputs.items[k]);
    add_binding(program, name, TX_ROLE_INPUT)->is_gradient = true;
  }
  program->declared_count = program->inputs.count;
}

tx_binding *tx_output_binding(tx_program *program, const char *name) {
  tx_binding *binding = tx_map_get_text(&program->output_names, name);
  return binding ? binding : add_binding(program, name, TX_ROLE_OUTPUT);
}

// ---- Inputs

void tx_unbind(tx_binding *binding) {
  tx_let_go_of_file(binding->file);
  binding->file = NULL;
  binding->origin = TX_FROM_NOWHERE;
  binding->loaded = binding->released = false;
}

tx_binding *tx_member_binding(tx_program *program, const tx_binding *group, const char *name) {
  tx_binding *binding = tx_map_get_text(&program->input_names, name);
  if (binding)
    return binding;
  binding = add_binding(program, name, TX_ROLE_WEIGHTS);
  binding->group = group->name;
  binding->member = binding->name + strlen(group->name) + 1;
  return binding;
}

tx_binding *tx_input_named(tx_program *program, const char *name) {
  tx_context *context = program->context;
  tx_binding *binding = tx_map_get_text(&program->input_names, name);
  if (binding)
    return binding;
  const char *dot = strchr(name, '.');
  const tx_binding *group =
      dot ? tx_map_get_text(&program->input_names, tx_copy_text(context, name, (size_t)(dot - name))) : NULL;
  if (group && group->role == TX_ROLE_GROUP)
    return tx_member_binding(program, group, name);
  tx_speller speller = {.wanted = name};
  for (int k = 0; k < program->declared_count; k++)
    tx_speller_offer(&speller, program->inputs.items[k]->name);
  TX_REFUSE(context, TX_ERROR_USAGE, "the program has no input, weight or state `%s`%s", name,
            tx_suggestion(context, &speller));
}

void tx_accept_offer(tx_program *program, tx_binding *binding, const tx_offer *offer) {
  size_t shape_bytes = (size_t)offer->rank * sizeof *offer->shape;
  bool retyped = binding->origin == TX_FROM_NOWHERE || binding->type != offer->type;
  bool reshaped =
      binding->rank != offer->rank || (offer->rank && memcmp(binding->shape, offer->shape, shape_bytes) != 0);
  if (retyped || reshaped || binding->origin == TX_FROM_FILE)
    tx_unsettle(program);
  // A member has no declared type, so the graph may have taken it from the binding.
  program->stale |= binding->group && retyped;
  if (binding->role != TX_ROLE_INPUT || binding->origin != offer->origin || binding->data != offer->data ||
      binding->file)
    program->ready = false;
  program->weight_bindings += binding->role == TX_ROLE_WEIGHTS;
  tx_unbind(binding);
  binding->origin = offer->origin;
  binding->data = (void *)offer->data;
  binding->type = offer->type;
  binding->rank = offer->rank;
  if (offer->rank)
    memcpy(binding->shape, offer->shape, shape_bytes);
}

static void check_tensor(tx_program *program, const tx_offer *offer) {
  tx_context *context = program->context;
  if (!tx_dtype_name(offer->type))
    TX_REFUSE(context, TX_ERROR_USAGE, "`%s` is given the type %d, which is none", offer->name,
              (int)offer->type);
  if (offer->rank < 0 || offer->rank > TX_MAX_RANK)
    TX_REFUSE(context, TX_ERROR_USAGE, "`%s` is given %d dimensions; a tensor has from 0 to %d", offer->name,
              offer->rank, TX_MAX_RANK);
  if (offer->rank > 0)
    tx_require_argument(program, offer->shape, "the shape");
  int64_t bytes = tx_type_bytes(offer->type);
  for (int k = 0; k < offer->rank; k++)
    if (offer->shape[k] < 0 || __builtin_mul_overflow(bytes, offer->shape[k], &bytes))
      TX_REFUSE(context, TX_ERROR_USAGE, "`%s` cannot have %" PRId64 " elements in dimension %d", offer->name,
                offer->shape[k], k);
  if (bytes > 0 && !offer->data)
    TX_REFUSE(context, TX_ERROR_USAGE, "the data of `%s` is NULL", offer->name);
  if (bytes > 0 && (uintptr_t)offer->data % (size_t)tx_type_bytes(offer->type) != 0)
    TX_REFUSE(context, TX_ERROR_USAGE, "the data of `%s` is not aligned to its %s elements", offer->name,
              tx_type_name(offer->type));
}

static tx_origin origin_of(tx_memory memory) {
  return memory == TX_HOST ? TX_FROM_HOST : memory == TX_DEVICE ? TX_FROM_DEVICE : TX_FROM_NOWHERE;
}

static void check_offer(tx_program *program, const tx_offer *offer) {
  tx_require_argument(program, offer->name, "the name");
  if (offer->origin == TX_FROM_NOWHERE)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "the memory of `%s` is neither TX_HOST nor TX_DEVICE",
              offer->name);
}

static void bind(tx_program *program, void *argument) {
  const tx_offer *offer = argument;
  check_offer(program, offer);
  tx_binding *binding = tx_input_named(program, offer->name);
  if (binding->role == TX_ROLE_GROUP)
    TX_REFUSE(program->context, TX_ERROR_USAGE,
              "`%s` is a group; bind it to a file, or each tensor as `%s.name`", binding->name,
              binding->name);
  check_tensor(program, offer);
  tx_accept_offer(program, binding, offer);
}

tx_status tx_bind(tx_program *program, const char *name, tx_memory memory, tx_dtype dtype, int rank,
                  const int64_t *shape, const void *data) {
  return tx_call(program, bind, &(tx_offer){name, origin_of(memory), dtype, rank, shape, data, 0});
}

// ---- Outputs

void tx_fail_unknown_output(tx_program *program, const char *name) {
  tx_context *context = program->context;
  const tx_binding *input = tx_map_get_text(&program->input_names, name);
  if (input && input->role == TX_ROLE_STATE)
    TX_REFUSE(context, TX_ERROR_USAGE, "`%s` is a state, which is bound with tx_bind", name);
  tx_speller speller = {.wanted = name};
  TX_EACH (result, program->lowered->graph->results)
    tx_speller_offer(&speller, result->name);
  TX_REFUSE(context, TX_ERROR_USAGE, "the program has no output `%s`%s", name,
            tx_suggestion(context, &speller));
}

static void bind_output(tx_program *program, void *argument) {
  const tx_offer *offer = argument;
  check_offer(program, offer);
  if (offer->capacity > 0)
    tx_require_argument(program, offer->data, "the data");
  // Lowering makes a binding for each output. Until that can be done, a name has to be taken on trust.
  tx_binding *binding = tx_map_get_text(&program->output_names, offer->name);
  if (!binding && tx_try_resolve_shapes(program) && !tx_map_get_text(&program->output_names, offer->name))
    tx_fail_unknown_output(program, offer->name);
  binding = binding ? binding : tx_output_binding(program, offer->name);
  tx_origin origin = offer->data ? offer->origin : TX_FROM_NOWHERE;
  if (binding->origin == origin && binding->data == offer->data && binding->capacity == offer->capacity)
    return;
  if (binding->owed)
    tx_require_idle(program);
  binding->replayed = false;
  binding->origin = origin;
  binding->data = (void *)offer->data;
  binding->capacity = offer->capacity;
  binding->written_after = program->runs;
  program->ready = false;
}

tx_status tx_bind_output(tx_program *program, const char *name, tx_memory memory, void *data,
                         size_t capacity) {
  return tx_call(program, bind_output,
                 &(tx_offer){.name = name, .origin = origin_of(memory), .data = data, .capacity = capacity});
}

static void move_output(tx_program *program, void *argument) {
  const tx_offer *offer = argument;
  tx_require_argument(program, offer->name, "the name");
  tx_binding *binding = tx_map_get_text(&program->output_names, offer->name);
  if (!binding || binding->origin != TX_FROM_HOST)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "no output `%s` is bound to host memory", offer->name);
  if (offer->data) {
    binding->data = (void *)offer->data;
    program->ready = false;
  } else {
    binding->owed = 0;
    bind_output(program, argument);
  }
}

tx_status tx_move_output(tx_program *program, const char *name, void *data) {
  return tx_call(program, move_output, &(tx_offer){.name = name, .origin = TX_FROM_HOST, .data = data});
}
