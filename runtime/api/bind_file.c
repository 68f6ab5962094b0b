// Binding a file: which of its tensors go to which names. Their data is read only when they are placed.
#include "runtime/formats/config.h"
#include "runtime/program/program.h"
#include <stdlib.h>

typedef struct {
  const char *name, *path;
  tx_binding_table *table;
  tx_binding *binding; // of that name, or NULL
  tx_shared_file *shared;
  const tx_file *file;
  tx_config config; // for a group
} given_file;

static void hold_file(tx_binding *binding, const given_file *given) {
  binding->origin = TX_FROM_FILE;
  binding->file = given->shared;
  binding->file->users++;
}

static void bind_tensor(tx_binding *input, const given_file *given, const tx_file_tensor *tensor) {
  tx_set_input(given->table, input, TX_FROM_FILE,
               &(tx_tensor){.type = tensor->type, .rank = tensor->rank, .shape = tensor->shape});
  input->in_file = tensor;
  hold_file(input, given);
}

static void require_names(tx_context *context, const given_file *given) {
  if (given->file->bare)
    TX_MISUSE(context, "%s holds one tensor with no name, so it can be bound only to one", given->path);
}

static void read_config(tx_context *context, void *argument) {
  given_file *given = argument;
  given->config = tx_read_config(context, given->path);
}

// A file that is bound by no name may hold several groups, each behind its own.
static tx_binding *member_for(tx_context *context, const given_file *given, const tx_binding *group,
                              const tx_file_tensor *tensor) {
  if (given->binding)
    return tx_input_binding(given->table, tx_format(context, "%s.%s", group->name, tensor->name));
  return tx_member_of(group->name, tensor->name) ? tx_input_binding(given->table, tensor->name) : NULL;
}

static void bind_group(tx_context *context, given_file *given, tx_binding *group) {
  require_names(context, given);
  // All that can fail comes first, so that the group is never half of one file.
  tx_delegate(context, &given->shared->owner, read_config, given);
  tx_binding_list members = {0};
  TX_EACH (tensor, given->file->tensors)
    TX_PUSH(context, members, member_for(context, given, group, tensor));
  TX_EACH (old, given->table->all)
    if (*old == group || (*old)->group == group->name)
      tx_unbind(*old);
  tx_invalidate(given->table, TX_STALE_GRAPH);
  hold_file(group, given);
  group->config = given->config;
  group->config.group = group->name;
  group->metadata = given->file->metadata;
  for (int k = 0; k < members.count; k++)
    if (members.items[k])
      bind_tensor(members.items[k], given, &given->file->tensors.items[k]);
}

// A name that the program declares is spoken for, so any other is a better guess.
static tx_speller nearest_in_file(const given_file *given, const char *name) {
  tx_speller any = {.wanted = name}, spare = any;
  TX_EACH (tensor, given->file->tensors) {
    tx_speller_offer(&any, tensor->name);
    if (!tx_map_get_text(&given->table->input_names, tensor->name))
      tx_speller_offer(&spare, tensor->name);
  }
  return spare.nearest ? spare : any;
}

static const char *absence_text(tx_context *context, const char *path, tx_speller speller) {
  if (!speller.nearest)
    return tx_format(context, "%s has no tensor `%s`", path, speller.wanted);
  return tx_format(context, "%s has no tensor `%s`; the nearest name in it is `%s`", path, speller.wanted,
                   tx_printable(context, speller.nearest));
}

// It is no error yet, since a later call may bind it.
static void remember_absence(tx_binding *input, const given_file *given) {
  tx_speller speller = nearest_in_file(given, input->name);
  size_t distance = speller.nearest ? speller.distance : SIZE_MAX;
  if (input->absence && distance >= input->absence_distance)
    return;
  input->absence = absence_text(&given->table->host->lasting, given->path, speller);
  input->absence_distance = distance;
}

// Not a group of weights: a published checkpoint's own names often start with `model.`.
static bool resume_group(tx_context *context, given_file *given, tx_binding *group) {
  TX_EACH (tensor, given->file->tensors)
    if (group->member_role == TX_ROLE_STATE && tx_member_of(group->name, tensor->name)) {
      bind_group(context, given, group);
      return true;
    }
  return false;
}

static void bind_declared(tx_context *context, given_file *given) {
  require_names(context, given);
  bool any = false;
  TX_EACH (input, given->table->declared) {
    if ((*input)->role == TX_ROLE_GROUP) {
      any |= resume_group(context, given, *input);
      continue;
    }
    const tx_file_tensor *tensor = tx_file_find(given->file, (*input)->name);
    if (tensor)
      bind_tensor(*input, given, tensor);
    else if ((*input)->origin == TX_FROM_NOWHERE)
      remember_absence(*input, given);
    any |= tensor != NULL;
  }
  if (!any)
    tx_note(given->table->host, "warning: %s has no tensor that the program declares", given->path);
}

// A file with a single tensor leaves no doubt, whatever that is called.
static void bind_one(tx_context *context, const given_file *given) {
  const tx_file *file = given->file;
  const char *name = given->binding->member ? given->binding->member : given->binding->name;
  const tx_file_tensor *tensor = file->tensors.count == 1 ? file->tensors.items : tx_file_find(file, name);
  if (!tensor)
    TX_REFUSE(context, TX_ERROR_PROGRAM, "%s",
              absence_text(context, given->path, nearest_in_file(given, name)));
  bind_tensor(given->binding, given, tensor);
}

// NULL unless the file may be text and the binding has a declaration to read it by.
static const tx_wanted_tensor *wanted_from_text(tx_context *context, const given_file *given) {
  const tx_binding *input = given->binding;
  if (!tx_is_text_format(tx_file_format_of(given->path)) || !input || input->role == TX_ROLE_GROUP ||
      input->group || input->is_gradient)
    return NULL;
  const tx_program_source *source = given->table->source;
  tx_bindings defined = {.definitions = source->definitions};
  tx_bindings all = tx_bindings_of(context, given->table);
  tx_wanted_tensor *wanted = TX_NEW(context, tx_wanted_tensor);
  wanted->name = input->name;
  wanted->type = tx_declared_type(context, source->module, &defined, input->name);
  wanted->rank = input->declared_rank;
  for (int k = 0; k < TX_MIN(wanted->rank, TX_COUNT(wanted->shape)); k++) {
    wanted->shape[k] = tx_fixed_extent(source->module, &defined, input->name, k);
    wanted->implied_shape[k] = tx_fixed_extent(source->module, &all, input->name, k);
  }
  return wanted;
}

static void open_file(tx_context *context, void *argument) {
  given_file *given = argument;
  const tx_wanted_tensor *wanted = wanted_from_text(given->table->host->context, given);
  given->file = tx_file_open(context, tx_format(context, "%s", given->path), wanted);
}

static void bind_file(tx_program *program, void *argument) {
  tx_context *context = program->host.context;
  given_file *given = argument;
  tx_require_argument(&program->host, given->path, "the path");
  given->table = &program->bindings;
  given->binding = given->name ? tx_input_binding(given->table, given->name) : NULL;
  given->shared = calloc(1, sizeof *given->shared);
  if (!given->shared)
    tx_fail_out_of_memory(context);
  given->shared->users = 1;
  tx_delegate(context, &given->shared->owner, open_file, given);
  tx_pass_remarks(&program->host, &given->shared->owner);
  if (!given->binding)
    bind_declared(context, given);
  else if (given->binding->role == TX_ROLE_GROUP)
    bind_group(context, given, given->binding);
  else
    bind_one(context, given);
}

tx_status tx_bind_file(tx_program *program, const char *name, const char *path) {
  given_file given = {.name = name, .path = path};
  tx_status status = tx_call(program, bind_file, &given);
  tx_let_go_of_file(given.shared);
  return status;
}
