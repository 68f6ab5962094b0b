// Binding a file: which of its tensors go to which names. Their data is read only when they are placed.
#include "runtime/api/bind.h"
#include "runtime/formats/config.h"
#include <stdlib.h>

void tx_let_go_of_file(tx_shared_file *file) {
  if (!file || --file->users > 0)
    return;
  tx_context_release(&file->owner);
  free(file);
}

typedef struct {
  const char *name, *path;
  tx_shared_file *shared;
  const tx_file *file;
  const tx_wanted_tensor *wanted;
  tx_config config;
} opening;

static void accept_from_file(tx_program *program, tx_binding *binding, const opening *opening,
                             const tx_file_tensor *tensor) {
  tx_accept_offer(
      program, binding,
      &(tx_offer){
          .origin = TX_FROM_FILE, .type = tensor->type, .rank = tensor->rank, .shape = tensor->shape});
  binding->in_file = tensor;
  binding->file = opening->shared;
  binding->file->users++;
}

static void require_names(tx_program *program, const opening *opening) {
  if (opening->file->bare)
    TX_REFUSE(program->context, TX_ERROR_USAGE,
              "%s holds one tensor with no name, so it can be bound only to one", opening->path);
}

static void read_config(tx_context *context, void *argument) {
  opening *opening = argument;
  opening->config = tx_read_config(context, opening->path);
}

static void bind_group(tx_program *program, tx_binding *group, opening *opening) {
  require_names(program, opening);
  // All that can fail comes first, so that the group is never half of one file.
  tx_delegate(program->context, &opening->shared->owner, read_config, opening);
  int count = opening->file->tensors.count;
  const tx_file_tensor *tensors = opening->file->tensors.items;
  tx_binding **members = TX_NEW_ARRAY(program->context, tx_binding *, count);
  for (int k = 0; k < count; k++)
    members[k] =
        tx_member_binding(program, group, tx_format(program->context, "%s.%s", group->name, tensors[k].name));
  TX_EACH (old, program->inputs)
    if ((*old)->group == group->name)
      tx_unbind(*old);
  program->stale = true;
  tx_unsettle(program);
  tx_unbind(group);
  group->origin = TX_FROM_FILE;
  group->file = opening->shared;
  group->file->users++;
  group->config = opening->config;
  group->config.group = group->name;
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
  opening->file = tx_file_open(context, tx_format(context, "%s", opening->path), opening->wanted);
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
  tx_require_argument(program, opening->path, "the path");
  tx_binding *binding = opening->name ? tx_input_named(program, opening->name) : NULL;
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
  tx_let_go_of_file(opening.shared);
  return status;
}
