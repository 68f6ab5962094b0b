// From the arguments to a program with all its inputs bound.
#include "base/file.h"
#include "cli/command.h"
#include "cli/tensor_text.h"
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void tx_command_require(const tx_command *command, tx_status status) {
  if (status != TX_OK)
    tx_fail(command->context, status, "%s", tx_message(command->program));
}

static tx_status compile_standard_input(tx_command *command, tx_options options) {
  tx_source source = {.path = options.path = "<stdin>"};
  if (!tx_read_descriptor(command->context, STDIN_FILENO, &source, SIZE_MAX))
    TX_MISUSE(command->context, "cannot read standard input: %m");
  return tx_compile(source.text, source.length, &options, &command->program);
}

static void compile(tx_command *command) {
  const tx_arguments *arguments = &command->arguments;
  if (tx_is_binary_format(tx_file_format_of(arguments->path)))
    TX_MISUSE(command->context, "%s is data, not a program\nhint: -i binds data", arguments->path);
  tx_options options = {.size = sizeof options,
                        .device = arguments->device,
                        .tune = arguments->tune,
                        .tf32 = arguments->tf32,
                        .note = tx_show_note,
                        .progress = tx_show_progress,
                        .memory_limit = arguments->memory_limit,
                        .timeout = arguments->timeout};
  tx_command_require(command, strcmp(arguments->path, "-") == 0
                                  ? compile_standard_input(command, options)
                                  : tx_compile_file(arguments->path, &options, &command->program));
}

static tx_info find_input(const tx_command *command, const char *name) {
  int count;
  tx_names names = {0};
  tx_command_require(command, tx_input_count(command->program, &count));
  for (int k = 0; k < count; k++) {
    tx_info info = {.size = sizeof info};
    tx_command_require(command, tx_input_info(command->program, k, &info));
    if (strcmp(info.name, name) == 0)
      return info;
    TX_PUSH(command->context, names, info.name);
  }
  if (tx_inspect_is_definable(command->program, name))
    TX_MISUSE(command->context, "`%s` is not an input\nhint: -D sets sizes and types", name);
  TX_MISUSE(command->context, "the program has no input `%s`%s", name,
            tx_name_hint(command->context, name, names));
}

static void bind_tensor(const tx_command *command, const tx_tensor *tensor) {
  tx_command_require(command, tx_bind(command->program, tensor->name, TX_HOST, tensor->type, tensor->rank,
                                      tensor->shape, tensor->data));
}

static bool is_file(const tx_assignment *input) { return !input->name || !tx_looks_literal(input->value); }

static void bind_named(const tx_command *command, const tx_assignment *input) {
  if (is_file(input)) {
    tx_command_require(command, tx_bind_file(command->program, input->name, input->value));
    return;
  }
  tx_info info = find_input(command, input->name);
  if (info.role == TX_ROLE_GROUP)
    TX_MISUSE(command->context, "`%s` is a group, which takes a file or a folder of shards, not `%s`",
              info.name, input->value);
  tx_tensor tensor = tx_parse_literal(command->context, info.name, info.dtype, input->value);
  bind_tensor(command, &tensor);
}

// Text may read in two ways until another input decides its shape. It can wait for that if it can be read
// again, and if no later argument is to replace it.
static bool may_wait(const tx_arguments *arguments, const tx_assignment *input) {
  TX_EACH (later, arguments->inputs)
    if (later > input && later->name && strcmp(later->name, input->name) == 0)
      return false;
  struct stat file;
  return tx_is_text_format(tx_file_format_of(input->value)) && stat(input->value, &file) == 0 &&
         S_ISREG(file.st_mode);
}

// What is bound by name overrides what a file binds wholesale, whichever comes first.
void tx_command_load(tx_command *command) {
  const tx_arguments *arguments = &command->arguments;
  compile(command);
  tx_command_join(command);
  TX_EACH (definition, arguments->definitions)
    tx_command_require(command, tx_define(command->program, definition->name, definition->value));
  TX_EACH (input, arguments->inputs)
    if (!input->name)
      tx_command_require(command, tx_bind_file(command->program, NULL, input->value));
  TX_VECTOR(tx_assignment) waiting = {0};
  TX_EACH (input, arguments->inputs) {
    if (!input->name)
      continue;
    if (!may_wait(arguments, input))
      bind_named(command, input);
    else if (tx_bind_file(command->program, input->name, input->value) != TX_OK)
      TX_PUSH(command->context, waiting, *input);
  }
  TX_EACH (input, waiting)
    bind_named(command, input);
  if (arguments->schedule >= 0)
    tx_inspect_force_schedule(command->program, arguments->schedule);
}

// Someone who gives real data and forgets a part of it does not want an answer made of noise.
void tx_command_bind_rest(tx_command *command) {
  tx_context *context = command->context;
  const tx_arguments *arguments = &command->arguments;
  const char *hint = "";
  tx_names names = tx_inspect_unbound(context, command->program, &hint);
  if (names.count == 0)
    return;
  const char *list = tx_name_list(context, names), *verb = names.count == 1 ? "is" : "are";
  TX_EACH (input, arguments->inputs)
    if (is_file(input) && !arguments->seeded)
      TX_MISUSE(context, "%s %s not bound%s\nhint: add `-i %s=FILE`, or `--seed 0` for random values", list,
                verb, hint, names.items[0]);
  tx_say(tx_format(context, "note: %s %s random (--seed %" PRIu64 ")", list, verb, arguments->seed));
  const tx_tensor *tensors = tx_inspect_random_inputs(context, command->program, arguments->seed);
  for (int k = 0; k < names.count; k++)
    bind_tensor(command, &tensors[k]);
}
