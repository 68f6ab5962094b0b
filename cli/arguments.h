// The command line, checked as far as it can be without the program.
#pragma once

#include "runtime/inspect.h"

// Those that take a program come first.
typedef enum {
  TX_ACTION_RUN,
  TX_ACTION_EMIT,
  TX_ACTION_SAVE,
  TX_ACTION_HELP,
  TX_ACTION_VERSION,
  TX_ACTION_DOCTOR
} tx_command_kind;

// `name=value`, or with no name just `value`.
typedef struct {
  const char *name, *value;
} tx_assignment;

typedef struct {
  tx_command_kind action;
  const char *path;
  TX_VECTOR(tx_assignment) inputs, outputs, definitions;
  const char *device, *save;
  tx_tune tune;
  tx_emit emit;
  int arch;     // 0 for the default
  int schedule; // -1 unless one is forced
  int gpus;     // 0 unless it is given
  int timeout;  // likewise
  int64_t steps;
  uint64_t seed;
  size_t memory_limit; // 0 for none
  bool seeded, check, bench, schedules, tf32, json;
} tx_arguments;

tx_arguments tx_parse_arguments(tx_context *context, char *const *words); // as main has them
const char *tx_help(tx_context *context);

// A line of hint for an unknown name: the nearest of `names`, or else a list of them.
const char *tx_name_hint(tx_context *context, const char *wanted, tx_names names);
// With commas between them, and cut short if there are many.
const char *tx_name_list(tx_context *context, tx_names names);
