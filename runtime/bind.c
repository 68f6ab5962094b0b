// Definitions and bindings. These only record what the caller said, so they come in any order, and binding
// the same thing again costs next to nothing.
#include "runtime/program.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void require(tx_program *program, const void *argument, const char *what) {
  if (!argument)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "%s is NULL", what);
}

static void unsettle(tx_program *program) { program->settled = program->ready = false; }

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

static bool is_definable(const tx_declaration *declaration) { return declaration->kind <= TX_DECLARED_TYPE; }

void tx_declare_inputs(tx_program *program) {
  static const tx_role roles[] = {[TX_DECLARED_INPUT] = TX_ROLE_INPUT,
                                  [TX_DECLARED_WEIGHTS] = TX_ROLE_WEIGHTS,
                                  [TX_DECLARED_STATE] = TX_ROLE_STATE,
                                  [TX_DECLARED_GROUP] = TX_ROLE_GROUP};
  int count;
  const tx_declaration *declarations = tx_module_declarations(program->module, &count);
  for (int k = 0; k < count; k++) {
    if (is_definable(&declarations[k]))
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

// ---- Definitions

static const tx_declaration *definable(tx_program *program, const char *name) {
  int count;
  const tx_declaration *declarations = tx_module_declarations(program->module, &count);
  tx_speller speller = {.wanted = name};
  for (int k = 0; k < count; k++) {
    if (!is_definable(&declarations[k]))
      continue;
    if (strcmp(declarations[k].name, name) == 0)
      return &declarations[k];
    tx_speller_offer(&speller, declarations[k].name);
  }
  TX_REFUSE(program->context, TX_ERROR_USAGE, "the program has no size or type `%s`%s", name,
            tx_suggestion(program->context, &speller));
}

static tx_definition *definition_of(const tx_program *program, const char *name) {
  TX_EACH (definition, program->definitions)
    if (definition->name == name)
      return definition;
  return NULL;
}

// In the place of the name's last value, so that defining it anew before each run does not grow the program.
static const char *keep_value(tx_program *program, const char *name, const char *value) {
  tx_writer *text = tx_map_get_text(&program->defined_texts, name);
  if (!text) {
    text = TX_NEW(&program->lasting, tx_writer);
    text->context = &program->lasting;
    tx_map_put_text(&program->lasting, &program->defined_texts, name, text);
  }
  text->length = 0;
  tx_write_bytes(text, value, strlen(value));
  return tx_written(text);
}

void tx_set_definition(tx_program *program, const tx_definition *given) {
  require(program, given->name, "the name");
  require(program, given->value, "the value");
  const tx_declaration *declaration = definable(program, given->name);
  tx_definition *definition = definition_of(program, declaration->name);
  if (definition && strcmp(definition->value, given->value) == 0)
    return;
  const char *value = keep_value(program, declaration->name, given->value);
  if (definition)
    definition->value = value;
  else
    TX_PUSH(&program->lasting, program->definitions, (tx_definition){declaration->name, value});
  int64_t number;
  program->stale |= declaration->kind != TX_DECLARED_BOUNDED_SIZE || !tx_plain_number(given->value, &number);
  unsettle(program);
}

static void define(tx_program *program, void *given) { tx_set_definition(program, given); }

tx_status tx_define(tx_program *program, const char *name, const char *value) {
  return tx_call(program, define, &(tx_definition){name, value});
}

// ---- Inputs

static void let_go(void *argument) {
  tx_shared_file *file = argument;
  if (!file || --file->users > 0)
    return;
  tx_context_release(&file->owner);
  free(file);
}

void tx_unbind(tx_binding *binding) {
  let_go(binding->file);
  binding->file = NULL;
  binding->origin = TX_FROM_NOWHERE;
  binding->loaded = binding->released = false;
}

static tx_binding *member_binding(tx_program *program, const tx_binding *group, const char *name) {
  tx_binding *binding = tx_map_get_text(&program->input_names, name);
  if (binding)
    return binding;
  binding = add_binding(program, name, TX_ROLE_WEIGHTS);
  binding->group = group->name;
  binding->member = binding->name + strlen(group->name) + 1;
  return binding;
}

static tx_binding *input_named(tx_program *program, const char *name) {
  tx_context *context = program->context;
  tx_binding *binding = tx_map_get_text(&program->input_names, name);
  if (binding)
    return binding;
  const char *dot = strchr(name, '.');
  const tx_binding *group =
      dot ? tx_map_get_text(&program->input_names, tx_copy_text(context, name, (size_t)(dot - name))) : NULL;
  if (group && group->role == TX_ROLE_GROUP)
    return member_binding(program, group, name);
  tx_speller speller = {.wanted = name};
  for (int k = 0; k < program->declared_count; k++)
    tx_speller_offer(&speller, program->inputs.items[k]->name);
  TX_REFUSE(context, TX_ERROR_USAGE, "the program has no input, weight or state `%s`%s", name,
            tx_suggestion(context, &speller));
}

typedef struct {
  const char *name;
  tx_origin origin;
  tx_dtype type;
  int rank;
  const int64_t *shape;
  const void *data;
  size_t capacity;
} offer;

static void accept(tx_program *program, tx_binding *binding, const offer *offer) {
  size_t shape_bytes = (size_t)offer->rank * sizeof *offer->shape;
  bool retyped = binding->origin == TX_FROM_NOWHERE || binding->type != offer->type;
  bool reshaped =
      binding->rank != offer->rank || (offer->rank && memcmp(binding->shape, offer->shape, shape_bytes) != 0);
  if (retyped || reshaped || binding->origin == TX_FROM_FILE)
    unsettle(program);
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

static void check_tensor(tx_program *program, const offer *offer) {
  tx_context *context = program->context;
  if (!tx_dtype_name(offer->type))
    TX_REFUSE(context, TX_ERROR_USAGE, "`%s` is given the type %d, which is none", offer->name,
              (int)offer->type);
  if (offer->rank < 0 || offer->rank > TX_MAX_RANK)
    TX_REFUSE(context, TX_ERROR_USAGE, "`%s` is given %d dimensions; a tensor has from 0 to %d", offer->name,
              offer->rank, TX_MAX_RANK);
  if (offer->rank > 0)
    require(program, offer->shape, "the shape");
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

static void check_offer(tx_program *program, const offer *offer) {
  require(program, offer->name, "the name");
  if (offer->origin == TX_FROM_NOWHERE)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "the memory of `%s` is neither TX_HOST nor TX_DEVICE",
              offer->name);
}

static void bind(tx_program *program, void *argument) {
  const offer *offer = argument;
  check_offer(program, offer);
  tx_binding *binding = input_named(program, offer->name);
  if (binding->role == TX_ROLE_GROUP)
    TX_REFUSE(program->context, TX_ERROR_USAGE,
              "`%s` is a group; bind it to a file, or each tensor as `%s.name`", binding->name,
              binding->name);
  check_tensor(program, offer);
  accept(program, binding, offer);
}

tx_status tx_bind(tx_program *program, const char *name, tx_memory memory, tx_dtype dtype, int rank,
                  const int64_t *shape, const void *data) {
  return tx_call(program, bind, &(offer){name, origin_of(memory), dtype, rank, shape, data, 0});
}

// ---- Files

typedef struct {
  const char *name, *path;
  tx_shared_file *shared;
  const tx_file *file;
  const tx_wanted_tensor *wanted;
} opening;

static void accept_from_file(tx_program *program, tx_binding *binding, const opening *opening,
                             const tx_file_tensor *tensor) {
  accept(
      program, binding,
      &(offer){.origin = TX_FROM_FILE, .type = tensor->type, .rank = tensor->rank, .shape = tensor->shape});
  binding->in_file = tensor;
  binding->file = opening->shared;
  binding->file->users++;
}

static void require_names(tx_program *program, const opening *opening) {
  if (opening->file->bare)
    TX_REFUSE(program->context, TX_ERROR_USAGE,
              "%s holds one tensor with no name, so it can be bound only to one", opening->path);
}

static void bind_group(tx_program *program, tx_binding *group, const opening *opening) {
  require_names(program, opening);
  // All that can fail comes first, so that the group is never half of one file.
  int count = opening->file->tensors.count;
  const tx_file_tensor *tensors = opening->file->tensors.items;
  tx_binding **members = TX_NEW_ARRAY(program->context, tx_binding *, count);
  for (int k = 0; k < count; k++)
    members[k] =
        member_binding(program, group, tx_format(program->context, "%s.%s", group->name, tensors[k].name));
  TX_EACH (old, program->inputs)
    if ((*old)->group == group->name)
      tx_unbind(*old);
  program->stale = true;
  unsettle(program);
  group->origin = TX_FROM_FILE;
  for (int k = 0; k < count; k++)
    accept_from_file(program, members[k], opening, &tensors[k]);
}

// A name that the program declares is spoken for, so any other is a better guess.
static tx_speller nearest_in_file(const tx_program *program, const tx_file *file, const char *name) {
  tx_speller any = {.wanted = name}, spare = any;
  TX_EACH (tensor, file->tensors) {
    tx_speller_offer(&any, tensor->name);
    if (!tx_map_get_text(&program->input_names, tensor->name))
      tx_speller_offer(&spare, tensor->name);
  }
  return spare.nearest ? spare : any;
}

static const char *absence_text(tx_context *context, const char *path, const tx_speller *speller) {
  if (!speller->nearest)
    return tx_format(context, "%s has no tensor `%s`", path, speller->wanted);
  return tx_format(context, "%s has no tensor `%s`; the nearest name in it is `%s`", path, speller->wanted,
                   tx_printable(context, speller->nearest));
}

// It is no error yet, since a later call may bind it.
static void remember_absence(tx_program *program, tx_binding *binding, const opening *opening) {
  tx_speller speller = nearest_in_file(program, opening->file, binding->name);
  size_t distance = speller.nearest ? speller.distance : SIZE_MAX;
  if (binding->absence && distance >= binding->absence_distance)
    return;
  binding->absence = absence_text(&program->lasting, opening->path, &speller);
  binding->absence_distance = distance;
}

const char *tx_absence_hint(tx_context *context, const tx_binding *binding) {
  bool needed = binding->origin == TX_FROM_NOWHERE && !binding->has_default && binding->role != TX_ROLE_STATE;
  return needed && binding->absence ? tx_format(context, "\nhint: %s", binding->absence) : "";
}

static void bind_declared(tx_program *program, const opening *opening) {
  require_names(program, opening);
  bool any = false;
  for (int k = 0; k < program->declared_count; k++) {
    tx_binding *binding = program->inputs.items[k];
    const tx_file_tensor *tensor = tx_file_find(opening->file, binding->name);
    if (binding->role == TX_ROLE_GROUP)
      continue;
    if (tensor)
      accept_from_file(program, binding, opening, tensor);
    else if (binding->origin == TX_FROM_NOWHERE)
      remember_absence(program, binding, opening);
    any |= tensor != NULL;
  }
  if (!any)
    tx_note(program, tx_format(program->context, "warning: %s has no tensor that the program declares",
                               opening->path));
}

// A file with a single tensor leaves no doubt, whatever that is called.
static void bind_one(tx_program *program, tx_binding *binding, const opening *opening) {
  const tx_file *file = opening->file;
  const char *name = binding->member ? binding->member : binding->name;
  const tx_file_tensor *tensor = file->tensors.count == 1 ? file->tensors.items : tx_file_find(file, name);
  if (!tensor) {
    tx_speller speller = nearest_in_file(program, file, name);
    TX_REFUSE(program->context, TX_ERROR_PROGRAM, "%s",
              absence_text(program->context, opening->path, &speller));
  }
  accept_from_file(program, binding, opening, tensor);
}

static void open_file(tx_context *context, void *argument) {
  opening *opening = argument;
  opening->file = tx_file_open_for(context, tx_format(context, "%s", opening->path), opening->wanted);
}

// NULL unless the file may be text and the binding has a declaration to read it by.
static const tx_wanted_tensor *wanted_from_text(tx_program *program, const tx_binding *binding,
                                                const char *path) {
  if (!tx_is_text_format(tx_file_format_of(path)) || !binding || binding->role == TX_ROLE_GROUP ||
      binding->group || binding->is_gradient)
    return NULL;
  tx_bindings defined = {.definitions = program->definitions.items,
                         .definition_count = program->definitions.count};
  tx_wanted_tensor *wanted = TX_NEW(program->context, tx_wanted_tensor);
  wanted->name = binding->name;
  wanted->type = tx_declared_type(program->context, program->module, &defined, binding->name);
  wanted->rank = binding->declared_rank;
  for (int k = 0; k < TX_MIN(wanted->rank, TX_COUNT(wanted->shape)); k++)
    wanted->shape[k] = tx_fixed_extent(program->module, &defined, binding->name, k);
  return wanted;
}

static void bind_file(tx_program *program, void *argument) {
  opening *opening = argument;
  require(program, opening->path, "the path");
  tx_binding *binding = opening->name ? input_named(program, opening->name) : NULL;
  opening->wanted = wanted_from_text(program, binding, opening->path);
  opening->shared = calloc(1, sizeof *opening->shared);
  if (!opening->shared)
    tx_fail(program->context, TX_ERROR_MEMORY, "out of memory");
  opening->shared->users = 1;
  tx_delegate(program->context, &opening->shared->owner, open_file, opening);
  tx_pass_remarks(program, &opening->shared->owner);
  if (!binding)
    bind_declared(program, opening);
  else if (binding->role == TX_ROLE_GROUP)
    bind_group(program, binding, opening);
  else
    bind_one(program, binding, opening);
}

tx_status tx_bind_file(tx_program *program, const char *name, const char *path) {
  opening opening = {.name = name, .path = path};
  tx_status status = tx_call(program, bind_file, &opening);
  let_go(opening.shared);
  return status;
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
  const offer *offer = argument;
  check_offer(program, offer);
  if (offer->capacity > 0)
    require(program, offer->data, "the data");
  // Lowering makes a binding for each output. Until that can be done, a name has to be taken on trust.
  tx_binding *binding = tx_map_get_text(&program->output_names, offer->name);
  if (!binding && tx_try_settle(program) && !tx_map_get_text(&program->output_names, offer->name))
    tx_fail_unknown_output(program, offer->name);
  binding = binding ? binding : tx_output_binding(program, offer->name);
  tx_origin origin = offer->data ? offer->origin : TX_FROM_NOWHERE;
  if (binding->origin == origin && binding->data == offer->data && binding->capacity == offer->capacity)
    return;
  binding->origin = origin;
  binding->data = (void *)offer->data;
  binding->capacity = offer->capacity;
  binding->written_after = program->runs;
  program->ready = false;
}

tx_status tx_bind_output(tx_program *program, const char *name, tx_memory memory, void *data,
                         size_t capacity) {
  return tx_call(program, bind_output,
                 &(offer){.name = name, .origin = origin_of(memory), .data = data, .capacity = capacity});
}
