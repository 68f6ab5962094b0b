// A plan's kernels as the few translation units that they are compiled in.
#pragma once

#include "codegen/codegen.h"
#include "runtime/cuda/compiler.h"

// All that decides their text, beyond the plan.
typedef struct {
  int *schedules; // for each kernel
  int most_modules;
} tx_choices;

typedef struct {
  const tx_code *code;
  int module;
  const char *name;
} tx_module_entry;

typedef struct {
  tx_unit *units;
  int count;
  tx_module_entry *entries; // for each kernel
} tx_modules;

tx_modules tx_emit_modules(tx_context *context, const tx_plan *plan, tx_choices choices);
