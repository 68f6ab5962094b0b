// What the command and the tests may know of a program beyond tx.h. These fail through `context`, and their
// results last until it is released or the program's definitions or shapes change, whichever is first.
#pragma once

#include "frontend/frontend.h"
#include "ir/plan/plan.h"
#include "runtime/formats/files.h"

const tx_module *tx_inspect_module(const tx_program *program);

// By the options, or by those that it was saved with.
bool tx_inspect_tf32(const tx_program *program);

// Whether a parameter of the graph, or a group, has been bound.
bool tx_inspect_is_bound(const tx_program *program, const char *name);

// For a parameter that is not bound, a line of hint on the file that lacks it; or "".
const char *tx_inspect_absence(tx_context *context, const tx_program *program, const char *name);

// The graph under the present bindings, and the value of each of its bounded sizes. `sizes` may be NULL.
tx_graph *tx_inspect_graph(tx_context *context, tx_program *program, const int64_t **sizes);

// What a parameter of that graph is bound to on the host, or its default, in its type; else NULL.
const void *tx_inspect_host_value(tx_context *context, tx_program *program, const tx_parameter *parameter);

// ---- Without running ----

enum { TX_OLDEST_ARCH = 75 };

// The plan for the present sizes. An `arch` of 0 means the program's GPU if there is one, else sm_90.
const tx_plan *tx_inspect_plan(tx_context *context, tx_program *program, int arch);

typedef enum { TX_FORM_CUDA, TX_FORM_PTX, TX_FORM_CUBIN } tx_form;

// All of a plan's kernels, each under its first schedule or the forced one, as one module.
const char *tx_inspect_code(tx_context *context, tx_program *program, const tx_plan *plan, tx_form form,
                            size_t *bytes);

typedef struct {
  int arch, variants; // zeros on the CPU
  size_t bytes;
} tx_saving;

// tx_save, as an atomic write that the caller commits, or abandons on a signal.
tx_saving tx_inspect_save(tx_atomic_writes *writes, tx_program *program, const char *path);

// ---- Once prepared ----

// Times add up over all that the program has prepared, and do not overlap.
typedef struct {
  double compile_ms;  // from source to loaded kernels: parsing, lowering, planning, NVRTC or the cache
  double tune_ms;     // compiling and timing candidates
  double startup_ms;  // loading the driver and making the context
  double allocate_ms; // allocating buffers and uploading weights
  int variants;       // prepared
  int compilations;   // calls of NVRTC
} tx_costs;

tx_costs tx_inspect_costs(const tx_program *program);

typedef struct {
  char name[128];
  tx_target target;
  size_t memory_bytes, l2_bytes;
  double peak_bytes_per_second;
  double peak_flops;        // of f32 multiply-adds outside the tensor cores, each counted as two
  double peak_tensor_flops; // likewise on them, with dense 16-bit operands and f32 sums
} tx_gpu_facts;

typedef struct {
  const tx_gpu_facts *gpu; // NULL on the CPU, which has no plan either
  const tx_plan *plan;
  const int *schedules; // for each kernel, the position of the chosen one among its own
  const int64_t *sizes; // the bounded ones, where the plan has only their ranges
  const double *bytes;  // that each kernel touches at those sizes
} tx_prepared;

// Prepares the program if need be.
tx_prepared tx_inspect_prepared(tx_context *context, tx_program *program);

// Medians with a cold L2 and without host transfers. Outputs and states are left as they were.
typedef struct {
  double run_us;
  const double *kernel_us; // for each kernel of a run; NULL on the CPU
} tx_timings;

tx_timings tx_inspect_timings(tx_context *context, tx_program *program);

// ---- Schedules ----

// From now on every kernel uses its schedule `number`, modulo how many it has, and nothing is tuned.
void tx_inspect_force_schedule(tx_program *program, int number);

typedef enum { TX_TRIAL_TIMED, TX_TRIAL_FAILED, TX_TRIAL_DISAGREED, TX_TRIAL_SKIPPED } tx_verdict;

typedef struct {
  int kernel, schedule; // positions in the prepared plan and in that kernel
  const char *text;     // from tx_schedule_text
  tx_verdict verdict;
  const char *problem; // unless it was timed
  double microseconds;
} tx_trial;

// Tries every schedule of a run's kernels as the tuner would, but to the end and past the cache of results.
const tx_trial *tx_inspect_trials(tx_context *context, tx_program *program, int *count);

// ---- The machine ----

// Each `problem` is NULL if all is well, else one line that says what is wrong and what to do about it.
typedef struct {
  const char *driver_problem;
  int driver_version; // 12080 for CUDA 12.8; 0 if there is no driver
  const char *gpu_problem;
  int gpu_count;
  const tx_gpu_facts *gpus;
  const char *nvrtc_problem, *nvrtc_path;
  int nvrtc_major, nvrtc_minor;
  const char *cache_problem, *cache_directory;
  int64_t cache_entries, cache_bytes, cache_limit;
} tx_machine;

tx_machine tx_inspect_machine(tx_context *context);
