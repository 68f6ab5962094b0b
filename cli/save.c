// --save: the program and its kernels as one file, without a run.
#include "cli/command.h"
#include "cli/table.h"
#include <sys/stat.h>
#include <unistd.h>

static bool is_standard_output(const char *path) {
  struct stat file, output;
  return stat(path, &file) == 0 && fstat(STDOUT_FILENO, &output) == 0 && file.st_dev == output.st_dev &&
         file.st_ino == output.st_ino;
}

void tx_command_save(tx_command *command) {
  const char *path = command->arguments.save;
  tx_command_load(command);
  tx_saving saving = {command->program, &command->writes, .path = path};
  tx_inspect_save(&saving);
  if (is_standard_output(path)) // the summary would become a part of the file, and spoil it
    return;
  const char *kernels = saving.arch ? tx_format(command->context, "%d variant%s for sm_%d", saving.variants,
                                                saving.variants == 1 ? "" : "s", saving.arch)
                                    : "no kernels";
  tx_write(&command->out, "%s: %s, %s\n", path, kernels,
           tx_quantity_text(command->context, (double)saving.bytes, "B"));
}
