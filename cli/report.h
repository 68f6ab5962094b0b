// What a run found, and its two forms.
#pragma once

#include "runtime/inspect.h"

typedef struct {
  const char *device;
  int result_count;
  const tx_tensor *results;
  const tx_comparison *comparisons; // NULL without --check
  tx_profile profile;
  tx_costs costs;
} tx_report;

void tx_report_text(tx_writer *out, const tx_report *report);
void tx_report_json(tx_writer *out, const tx_report *report);
void tx_plan_json(tx_writer *out, tx_profile plan);

// `roofline` is the share that was reached of what this GPU's memory or arithmetic allows, whichever is the
// tighter limit.
typedef struct {
  double microseconds, gigabytes_per_second, teraflops, roofline;
} tx_speed;

tx_speed tx_speed_of(const tx_profile *profile, tx_kernel_work work, double microseconds);
tx_kernel_work tx_whole_work(const tx_profile *profile);

// A run's kernels by the line of source that they come from, so that thirty layers read like one.
typedef struct {
  tx_span span; // nowhere, for kernels that no line accounts for
  int number;
  const char *text;
  TX_VECTOR(int) kernels;
  tx_kernel_work work;
  double share; // of the time of all kernels
} tx_line_cost;

typedef TX_VECTOR(tx_line_cost) tx_line_costs;

// The costliest first. The profile must be timed.
tx_line_costs tx_report_lines(tx_context *context, const tx_profile *profile);

const char *tx_verdict_name(tx_trial_verdict verdict);
