// --save: the program and its kernels as one file, without a run.
#include "cli/command.h"
#include "cli/table.h"

void tx_command_save(tx_command *command) {
  const char *path = command->arguments.save;
  tx_command_load(command);
  tx_saving saving = tx_inspect_save(&command->drafts, command->program, path);
  const char *kernels = saving.arch ? tx_format(command->context, "%d variant%s for sm_%d", saving.variants,
                                                saving.variants == 1 ? "" : "s", saving.arch)
                                    : "no kernels";
  tx_write(&command->out, "%s: %s, %s\n", path, kernels,
           tx_quantity_text(command->context, (double)saving.bytes, "B"));
}
