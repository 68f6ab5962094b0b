// What a run found, and its two forms.
#pragma once

#include "runtime/check/check.h"
#include "runtime/inspect.h"

typedef struct {
  const char *device;
  int result_count;
  const tx_tensor *results;
  const tx_summary *summaries;
  const tx_comparison *comparisons; // NULL without --check
  tx_prepared prepared;
  tx_costs costs;
  const tx_timings *timings; // NULL without --bench
  const tx_trial *trials;    // NULL without --schedules
  int trial_count;
} tx_report;

void tx_report_text(tx_writer *out, const tx_report *report);
void tx_report_json(tx_writer *out, const tx_report *report);
void tx_plan_text(tx_writer *out, const tx_plan *plan);
void tx_plan_json(tx_writer *out, const tx_plan *plan);

// Device memory beyond inputs, outputs and states, under each kernel's first schedule.
size_t tx_plan_extra_bytes(const tx_plan *plan);

// How fast a kernel ran, or the whole program. `roofline` is the share that it reached of what this GPU's
// memory or arithmetic allows, whichever is the tighter limit.
typedef struct {
  double bytes, flops, microseconds, gigabytes_per_second, teraflops, roofline;
} tx_speed;

// A `kernel` of -1 is the whole program. Without timings there are only bytes and flops.
tx_speed tx_report_speed(const tx_report *report, int kernel);
tx_speed tx_trial_speed(const tx_report *report, const tx_trial *trial);
// Of these kernels, with their times added up.
tx_speed tx_joint_speed(const tx_report *report, const int *kernels, int count);

typedef struct {
  tx_span span; // nowhere, for kernels that no line accounts for
  int number;
  const char *text;
  TX_VECTOR(int) kernels;
  tx_speed speed;
  double share; // of the time of all kernels
} tx_line_cost;

typedef TX_VECTOR(tx_line_cost) tx_line_costs;

// The costliest first. The report must have timings.
tx_line_costs tx_report_lines(tx_context *context, const tx_report *report);

static inline int tx_report_kernel_count(const tx_report *report) {
  return report->prepared.plan ? report->prepared.plan->launches : 0;
}

// The schedule that a kernel ran with.
const tx_schedule *tx_report_schedule(const tx_report *report, int kernel);
const char *tx_verdict_name(tx_verdict verdict);
