// One call of tcc. An action writes what it has to say into `out`, which is printed only once nothing more
// can go wrong.
#pragma once

#include "cli/arguments.h"
#include <stdatomic.h>

typedef struct {
  tx_context *context;
  tx_arguments arguments;
  tx_program *program;
  tx_writer out;
  tx_atomic_writes writes;
  const char *check_failure; // the one error that leaves the report to be printed
  int rank, ranks;
  bool is_forked;            // it is a rank that --gpus started
  atomic_int *first_failure; // among those and their parent: the exit status of the first to fail, or 0
} tx_command;

// Parses the program, and applies -D and -i.
void tx_command_load(tx_command *command);
// Gives random values to the inputs that need one.
void tx_command_bind_rest(tx_command *command);

// Makes the program one of the ranks that --gpus or a launcher asks for. With --gpus it is only planned.
void tx_command_join(tx_command *command);
// Gives true in each rank, and false in their parent once all have ended.
bool tx_command_fork_ranks(tx_command *command);

void tx_command_run(tx_command *command);
void tx_command_emit(tx_command *command);
void tx_command_save(tx_command *command);
void tx_command_doctor(tx_command *command);

// Turns a failed call of tx.h into a failure of the command.
void tx_command_require(const tx_command *command, tx_status status);

// A line on standard error, clear of any progress that is showing.
void tx_say(const char *text);
void tx_keep_quiet(void); // from now on, for any rank but 0
// For tx_options.
void tx_show_note(void *user, const char *text);
void tx_show_progress(void *user, const char *activity, int64_t done, int64_t total);
