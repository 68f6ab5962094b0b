// What the command and the tests may know of a program beyond tx.h, as plain data: no graph, plan or kernel.
// These fail through `context`, and their results last until it is released or the program's definitions or
// shapes change, whichever is first.
#pragma once

#include "frontend/text.h"
#include "runtime/check/check.h"
#include "runtime/formats/files.h"
#include "runtime/formats/json.h"
#include "runtime/tune/tuner.h"

typedef TX_VECTOR(const char *) tx_names;

tx_costs tx_inspect_costs(const tx_program *program);
bool tx_inspect_is_definable(const tx_program *program, const char *name);
// From now on every kernel uses its schedule `number`, modulo how many it has, and nothing is tuned.
void tx_inspect_force_schedule(tx_program *program, int number);

// ---- Data. The shapes must have been resolved, as by tx_output_count.

// The inputs that need a value and have none. `hint` is a line on the file that lacks the first, or "".
tx_names tx_inspect_unbound(tx_context *context, const tx_program *program, const char **hint);
// A tensor for each of those, with integers that keep the subscripts that depend on them in range.
const tx_tensor *tx_inspect_random_inputs(tx_context *context, const tx_program *program, uint64_t seed);
// For a file with these results: if one is a member of a group, the metadata of that group's checkpoint, or
// else of the first that has any. NULL if there is none.
struct json_t *tx_inspect_metadata(const tx_program *program, tx_names results);
// Holds each result of so many runs against the reference evaluator's.
const tx_comparison *tx_inspect_check(tx_context *context, const tx_program *program, int64_t steps,
                                      const tx_tensor *results);

// Each result of the last run, whole. All ranks call this, and only rank 0 gets the data.
const tx_tensor *tx_inspect_results(tx_context *context, tx_program *program);

// ---- Several ranks

// From now on tx_bind takes whole tensors, as tx_bind_file does, and reads those that are cut only once.
void tx_inspect_bind_whole(tx_program *program);
// Fails unless the host has so many. It starts CUDA, after which a process must not fork.
void tx_inspect_require_gpus(tx_context *context, int count);

// ---- Without running. An `arch` of 0 means the program's GPU if there is one, else sm_90.

typedef enum { TX_EMIT_IR, TX_EMIT_PLAN, TX_EMIT_CUDA, TX_EMIT_PTX, TX_EMIT_CUBIN, TX_EMIT_DOT } tx_emit;

// Code is one module with all the kernels, each under its first schedule or the forced one.
void tx_inspect_emit(tx_writer *out, tx_program *program, tx_emit what, int arch);

// tx_save, into writes that the caller commits, or abandons on a signal. It fills in what follows the path.
typedef struct {
  tx_program *program;
  tx_atomic_writes *writes;
  const char *path;
  int arch, variants; // zeros on the CPU
  size_t bytes;
} tx_saving;

void tx_inspect_save(tx_saving *saving);

// ---- Kernels

// What a kernel does at the present sizes. That of several adds up.
typedef struct {
  double bytes, flops;
  double arithmetic_seconds; // at the GPU's peak rate
  double microseconds;       // once it is timed
} tx_kernel_work;

typedef struct {
  const char *name, *kind;
  const char *reason; // why it is a kernel of its own, or ""
  tx_span span;
  tx_kernel_work work;
  tx_names schedules;
  int chosen;
  const tx_trial *trials; // for each schedule, once they are tried
} tx_kernel_profile;

typedef TX_VECTOR(tx_kernel_profile) tx_kernel_profiles;

typedef struct {
  tx_program *program;
  int arch; // 0 on the CPU, which has no kernels
  tx_gpu_facts gpu;
  tx_kernel_profiles kernels, one_time_kernels;
  size_t scratch_bytes, prepacked_bytes; // only from tx_inspect_plan; the first is all beyond the tensors
  double tensor_bytes;                   // likewise
  bool timed;
  double run_us;
} tx_profile;

// As planned, with each bounded size at the top of its bucket.
tx_profile tx_inspect_plan(tx_context *context, tx_program *program, int arch);
// As they run. Prepares the program if need be.
tx_profile tx_inspect_prepared(tx_context *context, tx_program *program);
// These add to that. Times are typical ones, with a cold L2 and without host transfers, and taking them
// leaves outputs and states as they were.
void tx_inspect_timings(tx_context *context, tx_profile *profile);
void tx_inspect_trials(tx_context *context, tx_profile *profile);

// ---- The machine

// One line on what was found of a part, or on why it is missing and what to do about that.
typedef struct {
  const char *part, *text;
  bool found;
} tx_finding;

typedef struct {
  TX_VECTOR(tx_finding) findings;
  bool has_nvrtc, has_gpu;
} tx_machine;

tx_machine tx_inspect_machine(tx_context *context);
