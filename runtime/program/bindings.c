#include "runtime/program/bindings.h"
#include "ir/plan/target.h"
#include <stdlib.h>
#include <string.h>

static tx_binding *add_binding(tx_binding_table *table, const char *name, tx_role role) {
  tx_context *lasting = &table->host->lasting;
  tx_binding *binding = TX_NEW(lasting, tx_binding);
  binding->name = tx_format(lasting, "%s", name);
  binding->role = role;
  TX_PUSH(lasting, table->all, binding);
  if (role == TX_ROLE_OUTPUT)
    TX_PUSH(lasting, table->outputs, binding);
  tx_map_put_text(lasting, role == TX_ROLE_OUTPUT ? &table->output_names : &table->input_names, binding->name,
                  binding);
  return binding;
}

void tx_declare_inputs(tx_binding_table *table, const tx_program_source *source) {
  static const tx_role roles[] = {[TX_DECLARED_INPUT] = TX_ROLE_INPUT,
                                  [TX_DECLARED_WEIGHTS] = TX_ROLE_WEIGHTS,
                                  [TX_DECLARED_STATE] = TX_ROLE_STATE,
                                  [TX_DECLARED_GROUP] = TX_ROLE_GROUP,
                                  [TX_DECLARED_STATE_GROUP] = TX_ROLE_GROUP};
  *table = (tx_binding_table){.host = source->host, .source = source, .stale = TX_STALE_GRAPH, .ranks = 1};
  tx_declarations declarations = tx_module_declarations(source->module);
  TX_EACH (declared, declarations) {
    if (declared->kind < TX_DECLARED_INPUT)
      continue;
    tx_binding *binding = add_binding(table, declared->name, roles[declared->kind]);
    binding->member_role = declared->kind == TX_DECLARED_STATE_GROUP ? TX_ROLE_STATE : TX_ROLE_WEIGHTS;
    binding->has_default = declared->has_default;
    binding->rank = binding->declared_rank = declared->rank;
    binding->type_name = declared->type_name;
  }
  for (int k = 0; source->gradients && k < source->gradients->outputs.count; k++) {
    const char *name = tx_gradient_name(table->host->context, source->gradients->outputs.items[k]);
    add_binding(table, name, TX_ROLE_INPUT)->is_gradient = true;
  }
  table->declared = table->all; // which is only ever added to
}

tx_binding *tx_output_binding(tx_binding_table *table, const char *name) {
  tx_binding *binding = tx_map_get_text(&table->output_names, name);
  return binding ? binding : add_binding(table, name, TX_ROLE_OUTPUT);
}

tx_binding *tx_input_binding(tx_binding_table *table, const char *name) {
  tx_context *context = table->host->context;
  tx_binding *binding = tx_map_get_text(&table->input_names, name);
  if (binding)
    return binding;
  const char *dot = strchr(name, '.');
  const tx_binding *group =
      dot ? tx_map_get_text(&table->input_names, tx_copy_text(context, name, (size_t)(dot - name))) : NULL;
  if (group && group->role == TX_ROLE_GROUP) {
    binding = add_binding(table, name, group->member_role);
    binding->group = group->name;
    binding->member = binding->name + strlen(group->name) + 1;
    return binding;
  }
  tx_speller speller = {.wanted = name};
  TX_EACH (input, table->declared)
    tx_speller_offer(&speller, (*input)->name);
  TX_MISUSE(context, "the program has no input, weight or state `%s`%s", name,
            tx_suggestion(context, &speller));
}

void tx_set_input(tx_binding_table *table, tx_binding *input, tx_origin origin, const tx_tensor *tensor) {
  size_t shape_bytes = (size_t)tensor->rank * sizeof *tensor->shape;
  bool retyped = input->origin == TX_FROM_NOWHERE || input->type != tensor->type;
  bool is_whole = origin == TX_FROM_FILE || input->group || table->takes_whole;
  bool reshaped = input->is_whole != is_whole || input->rank != tensor->rank ||
                  (tensor->rank && memcmp(input->shape, tensor->shape, shape_bytes) != 0);
  // A member has no declared type, so the graph may have taken it from the binding.
  if (input->group && (retyped || input->is_stacked))
    tx_invalidate(table, TX_STALE_GRAPH);
  else if (retyped || reshaped || input->origin == TX_FROM_FILE)
    tx_invalidate(table, TX_STALE_SIZES);
  else if (input->role != TX_ROLE_INPUT || input->origin != origin || input->data != tensor->data)
    tx_invalidate(table, TX_STALE_ADDRESSES);
  table->weights_version += input->role == TX_ROLE_WEIGHTS;
  tx_unbind(input);
  input->origin = origin;
  input->is_whole = is_whole;
  input->data = (void *)tensor->data;
  input->type = tensor->type;
  input->rank = tensor->rank;
  if (tensor->rank)
    memcpy(input->shape, tensor->shape, shape_bytes);
}

typedef struct {
  tx_binding_table *table;
  tx_binding *stack;
  const tx_parameter *parameter;
} stack_request;

static void describe_stack(tx_context *owner, void *argument) {
  const stack_request *request = argument;
  int64_t count = request->parameter->stage->shape[0]->value.integer;
  const tx_file_tensor **slices = TX_NEW_ARRAY(owner, const tx_file_tensor *, count);
  for (int n = 0; n < count; n++) {
    tx_binding *slice = tx_map_get_text(&request->table->input_names, request->parameter->slices[n]);
    slice->is_stacked = true;
    slices[n] = slice->in_file;
  }
  tx_binding *stack = request->stack;
  stack->type = slices[0]->type;
  stack->rank = slices[0]->rank + 1;
  for (int k = 0; k < stack->rank; k++)
    stack->shape[k] = k ? slices[0]->shape[k - 1] : count;
  tx_file_tensor tensor = {stack->member,   slices[0]->path, stack->type,
                           stack->rank,     stack->shape,    (size_t)count * slices[0]->elements,
                           .slices = slices};
  stack->in_file = tx_duplicate(owner, &tensor, 1, sizeof tensor);
}

// The graph already follows from the slices, so nothing becomes stale.
void tx_bind_stack(tx_binding_table *table, tx_binding *stack, const tx_parameter *parameter) {
  if (stack->origin == TX_FROM_FILE)
    return;
  tx_shared_file *file = tx_input_binding(table, stack->group)->file;
  tx_delegate(table->host->context, &file->owner, describe_stack, &(stack_request){table, stack, parameter});
  stack->origin = TX_FROM_FILE;
  stack->is_whole = true;
  stack->file = file;
  file->users++;
}

void tx_unbind(tx_binding *binding) {
  tx_let_go_of_file(binding->file);
  binding->file = NULL;
  binding->metadata = NULL;
  binding->origin = TX_FROM_NOWHERE;
  binding->loaded = binding->released = binding->is_whole = binding->is_stacked = false;
}

void tx_let_go_of_file(tx_shared_file *file) {
  if (!file || --file->users > 0)
    return;
  tx_context_release(&file->owner);
  free(file);
}

void tx_release_store(tx_store *store) {
  tx_context_release(&store->owner);
  store->address = store->capacity = 0;
}

bool tx_is_cut(const tx_binding *binding) {
  return memcmp(&binding->block, &(tx_block_number){0}, sizeof binding->block) != 0;
}

bool tx_is_unaligned(const tx_binding *binding) {
  return binding->origin == TX_FROM_DEVICE && (uintptr_t)binding->data % TX_VECTOR_BYTES != 0;
}

bool tx_is_missing(const tx_binding *input) {
  return input->origin == TX_FROM_NOWHERE && !input->has_default && input->role != TX_ROLE_STATE;
}

const char *tx_absence_hint(tx_context *context, const tx_binding *input) {
  return tx_is_missing(input) && input->absence ? tx_format(context, "\nhint: %s", input->absence) : "";
}

static bool is_in_checkpoint(const tx_binding_table *table, const tx_binding *binding) {
  const tx_binding *group = binding->group ? tx_map_get_text(&table->input_names, binding->group) : NULL;
  return group && binding->file && binding->file == group->file;
}

static bool is_stack(const tx_binding *binding) {
  return binding->origin == TX_FROM_FILE && binding->role != TX_ROLE_GROUP && binding->in_file->slices;
}

tx_bindings tx_bindings_of(tx_context *context, const tx_binding_table *table) {
  tx_bindings bindings = {.definitions = table->source->definitions,
                          .gradients = table->source->gradients,
                          .ranks = table->ranks};
  TX_EACH (each, table->all) {
    const tx_binding *binding = *each;
    if (binding->origin == TX_FROM_NOWHERE || binding->role == TX_ROLE_OUTPUT || is_stack(binding))
      continue;
    if (binding->role == TX_ROLE_GROUP)
      TX_PUSH(context, bindings.configs, binding->config);
    else
      TX_PUSH(context, bindings.tensors,
              (tx_known_tensor){binding->group, binding->member ? binding->member : binding->name,
                                binding->type, binding->rank, binding->shape, !binding->is_whole,
                                is_in_checkpoint(table, binding)});
  }
  return bindings;
}
