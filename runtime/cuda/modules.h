// A plan's kernels as the few translation units that they are compiled in.
#pragma once

#include "codegen/codegen.h"
#include "runtime/cuda/compiler.h"

// All that decides their text, beyond the plan.
typedef struct {
  const int *schedules; // for each kernel
  int hands;            // the most modules that there may be
} tx_choices;

typedef struct {
  const tx_code *code;
  int module;
  const char *entry;
} tx_dealt_kernel;

typedef struct {
  tx_unit *units;
  int count;
  const tx_dealt_kernel *kernels;
} tx_modules;

const tx_code **tx_emit_plan(tx_context *context, const tx_plan *plan, const int *schedules);
tx_modules tx_deal_modules(tx_context *context, const tx_plan *plan, tx_choices choices);
