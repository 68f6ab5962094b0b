// A tx_program is made of the modules in this folder, which know only those that they include. All work is
// put off until a call needs it, and then goes:
//
//   resolve   find the sizes, and lower the program again unless the bindings fit its graph (specialisation)
//   load      plan, tune and load kernels for those sizes, unless that has been done          (executable)
//   place     give each tensor an address, allocating and uploading what has none             (storage)
//   pack      write the addresses into the kernels' arguments                                 (executable)
//
// Each step does nothing if it has nothing to do, and a run skips them all while nothing is stale.
#pragma once

#include "runtime/program/storage.h"

struct tx_program {
  tx_host host;
  tx_program_source source;
  tx_binding_table bindings;
  tx_specialisation specialisation;
  tx_compute_device device;
  tx_executables executables;
  tx_queue queue;
  bool streamed; // files have been read since it was last prepared fully

  // For the calls of tx.h:
  tx_status unusable; // how tx_compile failed
  const char *message;
  tx_context recent;           // for what lasts until the next call
  tx_block_place listed_block; // for tx_info
};

// Every call from outside goes through one of these: those of tx.h, and those that fail through `context`.
typedef void tx_action(tx_program *program, void *argument);
tx_status tx_call(tx_program *program, tx_action *action, void *argument);
void tx_perform_or_fail(tx_context *context, tx_program *program, tx_action *action, void *argument);

void tx_resolve_shapes(tx_program *program);
// Gives false, and says nothing, if the program does not lower under the present bindings.
bool tx_try_resolve_shapes(tx_program *program);
// All four steps.
void tx_make_ready(tx_program *program);
// Those, and then the one-time kernels if they are due, after which it frees what only they read.
void tx_prepare_fully(tx_program *program);

// An output of the last run, or a state, for which the program is made ready if it has no value yet.
const tx_binding *tx_fetchable(tx_program *program, const char *name);

// A run on the CPU, as a tx_work.
void tx_evaluate_specialisation(tx_context *context, void *specialisation);
