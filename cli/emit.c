// The actions that do not run the program. --emit gives one stage of its compilation, and --save the program
// with its kernels as one file.
#include "cli/command.h"
#include "cli/report.h"
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_file(const char *path, const struct stat *file) {
  struct stat named;
  return stat(path, &named) == 0 && named.st_dev == file->st_dev && named.st_ino == file->st_ino;
}

static void check_destination(const tx_command *command, const tx_assignment *output) {
  tx_context *context = command->context;
  if (output->name)
    TX_MISUSE(
        context,
        "--emit writes no tensors, so -o takes just a file\nhint: for a file of that name, `-o ./%s=%s`",
        output->name, output->value);
  struct stat source;
  if (stat(command->arguments.path, &source) == 0 && S_ISREG(source.st_mode) &&
      is_file(output->value, &source))
    TX_MISUSE(context, "%s is the program itself, which --emit would replace", output->value);
}

void tx_command_emit(tx_command *command) {
  tx_context *context = command->context;
  const tx_arguments *arguments = &command->arguments;
  const tx_assignment *output = arguments->outputs.items;
  if (output && !output->name && strcmp(output->value, "-") == 0)
    output = NULL;
  if (!output && arguments->emit == TX_EMIT_CUBIN && isatty(STDOUT_FILENO))
    TX_MISUSE(context, "a cubin is binary, and would garble this terminal\nhint: write it with -o FILE");
  if (output)
    check_destination(command, output);
  if (arguments->check || arguments->bench || arguments->schedules)
    tx_say("warning: --emit does not run, so nothing is checked or timed");
  tx_command_load(command);
  struct tx_atomic_file *file = output ? tx_atomic_open(&command->writes, output->value) : NULL;
  tx_writer text = {.context = context}, *out = file ? &text : &command->out;
  if (arguments->json)
    tx_plan_json(out, tx_inspect_plan(context, command->program, arguments->arch));
  else
    tx_inspect_emit(out, command->program, arguments->emit, arguments->arch);
  if (file)
    tx_atomic_write(file, text.bytes, text.length);
}

void tx_command_save(tx_command *command) {
  const char *path = command->arguments.save;
  tx_command_load(command);
  tx_saving saving = {command->program, &command->writes, .path = path};
  tx_inspect_save(&saving);
  struct stat output;
  if (fstat(STDOUT_FILENO, &output) == 0 && is_file(path, &output)) // the summary would spoil the file
    return;
  const char *kernels = saving.arch ? tx_format(command->context, "%d variant%s for sm_%d", saving.variants,
                                                saving.variants == 1 ? "" : "s", saving.arch)
                                    : "no kernels";
  tx_write(&command->out, "%s: %s, %s\n", path, kernels,
           tx_quantity_text(command->context, (double)saving.bytes, "B"));
}
