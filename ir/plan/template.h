// A kernel template: one way of mapping kernels onto threads. CONTRIBUTING.md says how to add one.
#pragma once

#include "base/writer.h"
#include "ir/plan/kernel.h"

struct tx_access_analysis; // these two are in passes/schedule/schedule.h
struct tx_candidates;
struct tx_emitter; // in codegen/emitter.h

struct tx_template {
  const char *name;   // the kernel's "kind" in plans and reports
  const char *reason; // why a kernel takes it, for the plan

  // Kernels that are more than rows and columns are shown only to the templates that ask for them.
  bool takes_split_reductions, takes_multi_output, takes_partners, takes_composites, takes_segments,
      takes_rankings, takes_loops, takes_phases;
  // An element that is loaded outside the reductions is loaded only by the thread that stores to the same
  // place, and before that. The planner may then let a result overwrite an operand.
  bool works_in_place;
  // That holds within the reductions too, for what the last pass over a row stores.
  bool overwrites_rows;
  // Its blocks know their place only from `emitter->block`, and meet only by tx_merge_split or in clusters,
  // so several kernels can share a grid. Extents may then be sizes with a wide range.
  bool takes_batches;
  // It takes the slopes of a loop's step, so a division must stay one.
  bool takes_slopes;

  // Accepts a kernel and costs it, in microseconds; INFINITY refuses it. Fusion asks this for every trial.
  double (*estimate)(const struct tx_access_analysis *analysis);
  // Optional. Rewrites the template's own copy of the kernel, and leaves what else it derives in `lowered`.
  void (*lower)(const struct tx_access_analysis *analysis, tx_kernel *kernel);
  // Adds a candidate, with its parameters and its cost, for each way to run the lowered kernel.
  void (*list_schedules)(const struct tx_access_analysis *analysis, struct tx_candidates *candidates);
  // Gives the launch of a candidate, and writes its text. Candidates with equal text are equal.
  tx_schedule (*describe)(tx_writer *text, const tx_kernel *kernel, const void *params);
  // Writes the body of the kernel, and sets how many blocks it needs.
  void (*emit)(struct tx_emitter *emitter);
};
