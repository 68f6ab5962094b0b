// --emit: one stage of compilation, without a run.
#include "cli/command.h"
#include "cli/report.h"
#include "ir/print.h"
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void write_code(tx_command *command, tx_writer *out, const tx_plan *plan, tx_form form) {
  size_t length;
  const char *code = tx_inspect_code(command->context, command->program, plan, form, &length);
  tx_write_bytes(out, code, length);
}

static void write_stage(tx_command *command, tx_writer *out) {
  const tx_arguments *arguments = &command->arguments;
  if (arguments->emit == TX_EMIT_IR) {
    tx_print_graph(out, tx_inspect_graph(command->context, command->program, NULL));
    return;
  }
  const tx_plan *plan = tx_inspect_plan(command->context, command->program, arguments->arch);
  switch (arguments->emit) {
  case TX_EMIT_CUDA: write_code(command, out, plan, TX_FORM_CUDA); break;
  case TX_EMIT_PTX: write_code(command, out, plan, TX_FORM_PTX); break;
  case TX_EMIT_CUBIN: write_code(command, out, plan, TX_FORM_CUBIN); break;
  case TX_EMIT_DOT: tx_print_plan_dot(out, plan); break;
  default: (arguments->json ? tx_plan_json : tx_plan_text)(out, plan);
  }
}

static bool is_same_file(const char *path, const char *other) {
  struct stat a, b;
  return stat(path, &a) == 0 && stat(other, &b) == 0 && S_ISREG(a.st_mode) && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

static void check_destination(const tx_command *command, const tx_assignment *output) {
  tx_context *context = command->context;
  if (output->name)
    tx_fail_usage(
        context,
        "--emit writes no tensors, so -o takes just a file\nhint: for a file of that name, `-o ./%s=%s`",
        output->name, output->value);
  if (is_same_file(output->value, command->arguments.path))
    tx_fail_usage(context, "%s is the program itself, which --emit would replace", output->value);
}

void tx_command_emit(tx_command *command) {
  tx_context *context = command->context;
  const tx_assignment *output = command->arguments.outputs.items;
  if (output && !output->name && strcmp(output->value, "-") == 0)
    output = NULL;
  if (!output && command->arguments.emit == TX_EMIT_CUBIN && isatty(STDOUT_FILENO))
    tx_fail_usage(context, "a cubin is binary, and would garble this terminal\nhint: write it with -o FILE");
  if (output)
    check_destination(command, output);
  if (command->arguments.check || command->arguments.bench || command->arguments.schedules)
    tx_say("warning: --emit does not run, so nothing is checked or timed");
  tx_command_load(command);
  if (!output) {
    write_stage(command, &command->out);
    return;
  }
  struct tx_atomic_file *file = tx_atomic_open(&command->writes, output->value);
  tx_writer text = {.context = context};
  write_stage(command, &text);
  tx_atomic_write(file, text.bytes, text.length);
}
