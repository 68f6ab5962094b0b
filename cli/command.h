// One call of tcc. An action writes what it has to say into `out`, which is printed only once nothing more
// can go wrong.
#pragma once

#include "cli/arguments.h"

typedef struct {
  tx_context *context;
  tx_arguments arguments;
  tx_program *program;
  tx_writer out;
  tx_atomic_writes writes;
  const char *check_failure; // the one error that leaves the report to be printed
} tx_command;

// Parses the program, and applies -D and -i.
void tx_command_load(tx_command *command);
// Gives random values to the inputs that need one.
void tx_command_bind_rest(tx_command *command);

void tx_command_run(tx_command *command);
void tx_command_emit(tx_command *command);
void tx_command_save(tx_command *command);
void tx_command_doctor(tx_command *command);

// Turns a failed call of tx.h into a failure of the command.
void tx_command_require(const tx_command *command, tx_status status);

// A line on standard error, clear of any progress that is showing.
void tx_say(const char *text);
// For tx_options.
void tx_show_note(void *user, const char *text);
void tx_show_progress(void *user, const char *activity, int64_t done, int64_t total);
