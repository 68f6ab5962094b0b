// A variant's kernels on the GPU. Each is planned, loaded and packed once it is needed, in that order.
#pragma once

#include "runtime/launch/graph.h"
#include "runtime/program/choices.h"
#include "runtime/program/variant.h"

// What the one-time kernels leave for all runs. It may be as large as the weights, so executables whose
// one-time kernels are the same share it.
typedef struct {
  const tx_plan *plan; // of the first of those
  CUdeviceptr address;
  uint64_t weights_version; // when they last ran
} tx_prepacked;

// Which of an executable's kernels read a parameter.
typedef struct {
  bool run, one_time;
} tx_readers;

typedef struct tx_executable {
  struct tx_executable *next;
  struct tx_executables *set;
  tx_context *context; // has all of this
  const tx_plan *plan;
  int forced_schedule;
  tx_prepacked *prepacked;
  bool is_makeshift; // its plan is for the memory that was free, and not the one that its variant has
  bool loaded, packed;
  tx_choices choices;
  tx_launcher *launchers;    // by kernel
  const char **labels;       // likewise, for a profiler; NULL if there is none
  const tx_readers *readers; // by parameter
  tx_sequence run;           // once it is packed
  tx_cuda_graph *cuda_graph; // of that, or NULL
  size_t workspace_bytes;
  CUdeviceptr constants, counters;
} tx_executable;

// Those of the present specialisation. Start with the first two fields.
typedef struct tx_executables {
  tx_compute_device *device;
  const tx_specialisation *specialisation;
  tx_executable *newest, *current; // the latter is NULL on the CPU
  tx_store scratch;                // which they share
  uint64_t lent_scratch;           // the caller's memory, which is the scratch unless it proved too small
  uint64_t captured_version;       // of the weights, when one-time kernels were last captured
} tx_executables;

// For the present sizes and addresses.
tx_executable *tx_find_executable(tx_executables *set);
// NULL if there is none.
const tx_executable *tx_find_loaded(const tx_executables *set, const tx_variant *variant);
// One that is found instead of that from now on, and takes no more than `room` in all; or NULL.
tx_executable *tx_plan_smaller(tx_executables *set, size_t room);
void tx_discard_executables(tx_executables *set);
void tx_load_executable(tx_executable *executable);

// With the workspace, which lies behind the plan's own scratch.
size_t tx_scratch_bytes(const tx_executable *executable);
bool tx_prepacking_is_due(const tx_executable *executable); // false for NULL

// The first `count`: its own, or copies. `tensors` is the specialisation, or a copy with other bindings.
void tx_pack_launchers(const tx_executable *executable, const tx_specialisation *tensors, CUdeviceptr fault,
                       tx_launcher *launchers, int count);
void tx_pack_executable(tx_executable *executable, CUdeviceptr fault); // its own launchers
// A run can do without a graph, so this gives a note if the driver fails. No run may be under way.
void tx_build_cuda_graph(tx_executable *executable);

void tx_launch_prepacking(tx_executable *executable, CUstream stream, bool capturing);
void tx_launch_run(const tx_executable *executable, CUstream stream, bool capturing);
