#include "runtime/program/specialisation.h"
#include "frontend/text.h"
#include "passes/partition/partition.h"
#include <string.h>

size_t tx_stage_bytes(const tx_stage *stage, const int64_t *sizes) {
  size_t bytes = (size_t)tx_type_bytes(stage->type);
  for (int k = 0; k < stage->rank; k++)
    bytes *= (size_t)TX_MAX(tx_evaluate_size(stage->shape[k], sizes), 0);
  return bytes;
}

static void take_sizes_from_shape(int64_t *sizes, const tx_binding *binding, const tx_stage *stage) {
  for (int k = 0; binding->origin != TX_FROM_NOWHERE && k < TX_MIN(stage->rank, binding->rank); k++)
    if (stage->shape[k]->op == TX_OP_SIZE)
      sizes[stage->shape[k]->number] = binding->shape[k];
}

static bool has_shape(const tx_binding *binding, const tx_stage *stage, const int64_t *sizes) {
  bool same = binding->rank == stage->rank;
  for (int k = 0; same && k < stage->rank; k++)
    same = binding->shape[k] == tx_evaluate_size(stage->shape[k], sizes);
  return same;
}

bool tx_fit_sizes(tx_specialisation *specialisation) {
  const tx_graph *graph = specialisation->graph;
  tx_binding *const *inputs = specialisation->tensors.items;
  int64_t *sizes = specialisation->sizes;
  for (int k = 0; k < graph->sizes.count; k++)
    sizes[k] = graph->sizes.items[k].initial;
  for (int p = 0; p < graph->parameters.count; p++)
    take_sizes_from_shape(sizes, inputs[p], graph->parameters.items[p].stage);
  for (int k = 0; k < graph->sizes.count; k++) {
    const tx_bounded_size *size = &graph->sizes.items[k];
    const char *defined = tx_defined_value(specialisation->table->source, size->name);
    if (defined && !tx_read_integer(defined, (uint64_t *)&sizes[k]))
      return false;
    if (sizes[k] < size->value->range.low || sizes[k] > size->value->range.high)
      return false;
  }
  for (int p = 0; p < graph->parameters.count; p++)
    if (inputs[p]->origin != TX_FROM_NOWHERE &&
        !has_shape(inputs[p],
                   (inputs[p]->is_whole ? specialisation->whole : graph)->parameters.items[p].stage, sizes))
      return false;
  return true;
}

static void lower(tx_context *context, void *argument) {
  tx_specialisation *made = argument;
  tx_bindings bindings = tx_bindings_of(context, made->table);
  made->whole = tx_lower(context, made->table->source->module, &bindings);
  const tx_graph *graph = made->graph =
      bindings.ranks > 1 ? tx_partition(context, made->whole, made->table->rank) : made->whole;
  made->sizes = TX_NEW_ARRAY(context, int64_t, graph->sizes.count);
  made->run_sizes = TX_NEW_ARRAY(context, int64_t, graph->sizes.count);
  TX_EACH (parameter, graph->parameters)
    TX_PUSH(context, made->tensors, tx_input_binding(made->table, parameter->name));
  for (int p = 0; p < graph->parameters.count; p++)
    if (graph->parameters.items[p].slices)
      tx_bind_stack(made->table, made->tensors.items[p], &made->whole->parameters.items[p]);
  if (!tx_fit_sizes(made))
    TX_BUG(context, "the bindings do not fit the graph that was made for them");
  made->results = TX_NEW_ARRAY(context, tx_binding *, graph->results.count);
  for (int r = 0; r < graph->results.count; r++) {
    const tx_result *result = &graph->results.items[r];
    if (result->state < 0)
      TX_PUSH(context, made->tensors, tx_output_binding(made->table, result->name));
    made->results[r] = made->tensors.items[result->state < 0 ? made->tensors.count - 1 : result->state];
  }
}

static void discard_unless_adopted(void *made) { tx_discard(((tx_specialisation *)made)->context); }

tx_specialisation *tx_specialise(tx_binding_table *table) {
  tx_host *host = table->host;
  tx_specialisation *made = TX_NEW(host->context, tx_specialisation);
  made->table = table;
  tx_defer(host->context, discard_unless_adopted, made);
  double *account = tx_charge(host, &host->costs.compile_ms);
  made->context = tx_try_build(host->context, lower, made);
  tx_charge(host, account);
  if (!made->context && host->context->status == TX_ERROR_MEMORY) // which says nothing about the program
    tx_fail_again(host->context);
  return made->context ? made : NULL;
}

// ---- Blocks

static tx_block_number block_under(const tx_mesh *mesh, const tx_layout *layout, int rank) {
  tx_block_number number = {0};
  for (int axis = 0; axis < mesh->count; axis++) {
    int k = tx_cut_dimension(layout, axis), size = mesh->axes[axis].size,
        place = tx_mesh_coordinate(mesh, axis, rank);
    if (k == TX_WHOLE)
      continue;
    number.before[k] = number.before[k] * size + place;
    number.after[k] = number.after[k] * size + size - 1 - place;
  }
  return number;
}

static tx_block_number block_number(const tx_specialisation *specialisation, const tx_binding *binding,
                                    int rank) {
  const tx_layout *layout = binding->role == TX_ROLE_OUTPUT
                                ? &specialisation->graph->results.items[binding->position].layout
                                : &tx_stage_of(specialisation->whole, binding)->layout;
  return block_under(&specialisation->whole->mesh, layout, rank);
}

tx_block_place tx_block_of_rank(const tx_specialisation *specialisation, const tx_binding *binding, int rank,
                                const int64_t *sizes) {
  const tx_stage *whole = tx_stage_of(specialisation->whole, binding);
  tx_block_number number = block_number(specialisation, binding, rank);
  tx_block_place block = {.rank = whole->rank};
  for (int k = 0; k < whole->rank; k++) {
    block.whole[k] = TX_MAX(tx_evaluate_size(whole->shape[k], sizes), 0);
    block.shape[k] = block.whole[k] / (number.before[k] + 1 + number.after[k]);
    block.first[k] = number.before[k] * block.shape[k];
  }
  return block;
}

// What was loaded is of no use if it is another block.
static void take_block_number(const tx_specialisation *specialisation, tx_binding *binding) {
  tx_block_number number = block_number(specialisation, binding, specialisation->table->rank);
  binding->loaded &= memcmp(&number, &binding->block, sizeof number) == 0;
  binding->block = number;
}

// ---- Taking the place of another

// Weights and states outlive a graph, so that neither a new batch size nor a new definition uploads them
// again.
static void retire(tx_binding *binding) {
  binding->stage = NULL;
  binding->released = binding->written = false;
  if (!binding->loaded)
    tx_release_store(&binding->store);
}

// A tensor that is not bound takes the shape of the graph, and its value is lost if that has changed.
static void take_shape(tx_binding *input, const int64_t *sizes) {
  input->loaded &= input->role == TX_ROLE_STATE && has_shape(input, input->stage, sizes);
  input->rank = input->stage->rank;
  for (int k = 0; k < input->rank; k++)
    input->shape[k] = tx_evaluate_size(input->stage->shape[k], sizes);
}

static void warn_of_lost_states(const tx_specialisation *made) {
  for (int p = 0; p < made->whole->parameters.count; p++) {
    const tx_binding *state = made->tensors.items[p];
    tx_block_number number =
        block_under(&made->whole->mesh, &made->whole->parameters.items[p].stage->layout, made->table->rank);
    if (state->role != TX_ROLE_STATE || !state->loaded || memcmp(&number, &state->block, sizeof number) == 0)
      continue;
    tx_note(
        made->table->host,
        "warning: states such as `%s` are now cut differently, so they start again from their first values\n"
        "hint: write them to a file before the change, and bind that after it",
        state->name);
    return;
  }
}

void tx_adopt_specialisation(tx_specialisation *present, tx_specialisation *made) {
  warn_of_lost_states(made);
  tx_discard(present->context);
  *present = *made;
  made->context = NULL;
  TX_EACH (binding, present->table->all)
    retire(*binding);
  const tx_graph *graph = present->graph;
  for (int k = 0; k < present->tensors.count; k++) {
    tx_binding *binding = present->tensors.items[k];
    bool is_input = k < graph->parameters.count;
    binding->position = is_input ? k : k - graph->parameters.count;
    binding->stage = tx_stage_of(graph, binding);
    take_block_number(present, binding);
    if (is_input && binding->origin == TX_FROM_NOWHERE)
      take_shape(binding, present->sizes);
  }
  TX_EACH (binding, present->table->all)
    if (!(*binding)->stage && (*binding)->origin == TX_FROM_NOWHERE) { // a member that its group has lost
      (*binding)->loaded = false;
      tx_release_store(&(*binding)->store);
    }
}

// ---- Checking the bindings

void tx_fail_unknown_output(const tx_specialisation *specialisation, const char *name) {
  tx_context *context = specialisation->table->host->context;
  const tx_binding *input = tx_map_get_text(&specialisation->table->input_names, name);
  if (input && input->role == TX_ROLE_STATE && input->stage)
    TX_MISUSE(context, "`%s` is a state, which is bound with tx_bind", name);
  tx_speller speller = {.wanted = name};
  TX_EACH (result, specialisation->graph->results) {
    if (!strchr(name, '.') && tx_member_of(name, result->name))
      TX_MISUSE(context, "`%s` is a group; name one of its members, such as `%s`", name,
                tx_printable(context, result->name));
    tx_speller_offer(&speller, result->name);
    tx_speller_offer(&speller, tx_copy_text(context, result->name, strcspn(result->name, ".")));
  }
  TX_MISUSE(context, "the program has no output `%s`%s", name, tx_suggestion(context, &speller));
}

const tx_binding *tx_result_named(const tx_specialisation *specialisation, const char *name) {
  const tx_binding *state = tx_map_get_text(&specialisation->table->input_names, name);
  const tx_binding *result = state && state->role == TX_ROLE_STATE
                                 ? state
                                 : tx_map_get_text(&specialisation->table->output_names, name);
  if (!result || !result->stage)
    tx_fail_unknown_output(specialisation, name);
  return result;
}

static void check_input(tx_context *context, const tx_binding *input) {
  if (tx_is_missing(input))
    TX_MISUSE(context, "`%s` is not bound%s", input->name, tx_absence_hint(context, input));
  if (input->origin == TX_FROM_DEVICE && tx_takes_block(input))
    TX_MISUSE(
        context,
        "`%s` is a member of a group and is cut, so it must be bound whole, to a file or to host memory",
        input->name);
  bool converted = input->origin == TX_FROM_FILE || (input->origin == TX_FROM_HOST && input->group);
  if (input->origin != TX_FROM_NOWHERE && input->type != input->stage->type && !converted)
    TX_REFUSE(context, TX_ERROR_PROGRAM, "`%s` is declared as %s, but is bound to %s", input->name,
              tx_type_name(input->stage->type), tx_type_name(input->type));
}

static void check_output(tx_context *context, const tx_specialisation *specialisation, tx_binding *output) {
  if (!output->stage) {
    tx_unbind(output);
    tx_fail_unknown_output(specialisation, output->name);
  }
  size_t bytes = tx_stage_bytes(output->stage, specialisation->sizes);
  if (bytes > output->capacity)
    TX_MISUSE(context, "`%s` takes %zu bytes, but is bound to %zu", output->name, bytes, output->capacity);
  if (bytes > 0 && (uintptr_t)output->data % (size_t)tx_type_bytes(output->stage->type) != 0)
    TX_MISUSE(context, "the memory of `%s` is not aligned to its %s elements", output->name,
              tx_type_name(output->stage->type));
}

void tx_check_bindings(const tx_specialisation *specialisation) {
  tx_context *context = specialisation->table->host->context;
  for (int p = 0; p < specialisation->graph->parameters.count; p++)
    check_input(context, specialisation->tensors.items[p]);
  TX_EACH (output, specialisation->table->outputs)
    if ((*output)->origin != TX_FROM_NOWHERE)
      check_output(context, specialisation, *output);
  tx_check_extents(context, specialisation->graph, specialisation->sizes);
}

static void refuse_overlap(tx_context *context, const tx_binding *written, tx_binding *const *others,
                           int count) {
  uintptr_t begin = (uintptr_t)written->data, end = begin + written->bytes;
  for (int k = 0; k < count; k++) {
    uintptr_t other = (uintptr_t)others[k]->data;
    if (others[k] != written && others[k]->origin == written->origin &&
        TX_MAX(begin, other) < TX_MIN(end, other + others[k]->bytes) &&
        (others[k]->origin == TX_FROM_DEVICE || !others[k]->loaded))
      TX_MISUSE(context, "`%s` is written by a run, so it may not overlap `%s`", written->name,
                others[k]->name);
  }
}

void tx_check_overlaps(const tx_specialisation *specialisation) {
  tx_context *context = specialisation->table->host->context;
  for (int r = 0; r < specialisation->graph->results.count; r++) {
    const tx_binding *result = specialisation->results[r];
    if (result->origin != TX_FROM_DEVICE && (result->origin != TX_FROM_HOST || result->role == TX_ROLE_STATE))
      continue;
    refuse_overlap(context, result, specialisation->tensors.items, specialisation->graph->parameters.count);
    refuse_overlap(context, result, specialisation->results, r);
  }
}

// ---- Values on the host

// `stage` has the shape of what was bound, if anything was.
static const void *value_as(tx_context *context, const tx_specialisation *specialisation,
                            const tx_binding *input, const tx_stage *stage) {
  const tx_parameter *parameter = &specialisation->graph->parameters.items[input->position];
  tx_dtype type = input->stage->type;
  if (input->origin == TX_FROM_FILE) // a group that declares a type has asked for the conversion
    return tx_file_read(context, input->in_file, type, input->name, input->group != NULL);
  bool bound = input->origin == TX_FROM_HOST;
  if (bound && input->type == type)
    return input->data;
  if (!bound && (input->origin == TX_FROM_DEVICE || !parameter->has_default))
    return NULL;
  size_t bytes = tx_stage_bytes(stage, specialisation->sizes);
  void *data = tx_allocate(context, bytes, 1);
  for (size_t at = 0; at < bytes / (size_t)tx_type_bytes(type); at++)
    tx_store_scalar(type, data, at,
                    bound ? tx_convert_scalar(tx_load_scalar(input->type, input->data, at), input->type, type)
                          : parameter->default_value);
  return data;
}

const void *tx_whole_value(tx_context *context, const tx_specialisation *specialisation,
                           const tx_binding *input) {
  return value_as(context, specialisation, input, tx_stage_of(specialisation->whole, input));
}

const void *tx_host_value(tx_context *context, const tx_specialisation *specialisation,
                          const tx_binding *input) {
  if (!tx_takes_block(input))
    return value_as(context, specialisation, input, input->stage);
  tx_block_place block =
      tx_block_of_rank(specialisation, input, specialisation->table->rank, specialisation->sizes);
  return tx_take_block(context, &block, (size_t)tx_type_bytes(input->stage->type),
                       tx_whole_value(context, specialisation, input));
}
