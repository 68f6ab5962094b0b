// What a tx_program is. Binding only records; all the work is put off until a call needs it, and then goes:
//
//   settle    find the sizes, and lower the program again unless the bindings fit its graph   (settle.c)
//   variant   plan, tune and load kernels for those sizes, unless that has been done          (variant.c)
//   place     give each tensor an address, allocating and uploading what has none             (storage.c)
//   pack      write the addresses into the kernels' arguments                                 (prepare.c)
//
// Each step does nothing if it has nothing to do, and a run skips them all while `ready` holds.
#pragma once

#include "base/work.h"
#include "runtime/cuda/compiler.h"
#include "runtime/cuda/graph.h"
#include "runtime/cuda/modules.h"
#include "runtime/formats/files.h"
#include "runtime/profiler.h"
#include "runtime/program/host.h"
#include "runtime/tune/tuner.h"

// Memory of the program's own, on the device that it runs on.
typedef struct {
  tx_context owner;
  uint64_t address;
  size_t capacity;
} tx_store;

// An open file, for as long as any binding reads from it.
typedef struct {
  tx_context owner;
  int users;
} tx_shared_file;

typedef enum { TX_FROM_NOWHERE, TX_FROM_HOST, TX_FROM_DEVICE, TX_FROM_FILE } tx_origin;

// A declared tensor, a group, a member of one, or an output.
typedef struct {
  const char *name;
  const char *group, *member; // of a member; NULL otherwise
  tx_role role;
  bool has_default;
  int declared_rank;
  bool is_gradient; // by an output, whose type and shape it has

  // What the caller gave. An output has a capacity in place of a type and shape.
  tx_origin origin;
  void *data;
  tx_shared_file *file;
  const tx_file_tensor *in_file;
  tx_config config; // of a group, while it has a file
  tx_dtype type;
  int rank;
  int64_t shape[TX_MAX_RANK];
  size_t capacity;
  const char *absence; // of one that is not bound: the file that came nearest to having it, in words
  size_t absence_distance;

  // Where runs find it.
  uint64_t address;
  size_t bytes;
  tx_store storage;
  bool loaded; // the storage holds its value, as `loaded_type`
  tx_dtype loaded_type;
  bool released;          // it was loaded, and no longer needed
  uint64_t written_after; // an output holds a value once there have been more runs than this
  size_t owed;            // of an output in host memory: the bytes that runs have left on the GPU for it
  bool replayed;          // a captured graph may write that output at any time
} tx_binding;

typedef TX_VECTOR(tx_binding *) tx_binding_list;

// What the one-time kernels leave for all runs.
typedef struct {
  CUdeviceptr address;
  uint64_t made_for; // the program's `weight_bindings` when they last ran
} tx_kept;

// Which of a variant's kernels read a parameter.
typedef struct {
  bool run, one_time;
} tx_readers;

// The kernels for one interval of each bounded size, and one alignment.
typedef struct tx_executable {
  struct tx_executable *next;
  tx_context *context; // has all of this
  const tx_plan *plan;
  int forced;
  bool loaded, packed; // the latter once its launchers have had arguments
  tx_choices choices;
  tx_launcher *launchers;
  tx_cuda_graph *cuda_graph; // of a run's launchers, or NULL
  tx_readers *readers;       // of each parameter
  const char **labels;       // for a profiler, if there is one
  size_t workspace_bytes;
  CUdeviceptr constants, counters;
  tx_kept *kept, own_kept; // its own, or an earlier variant's
} tx_executable;

// The program under one set of definitions and of sizes that are not bounded.
typedef struct {
  tx_context *context; // has all of this
  tx_graph *graph;
  bool announced;                     // its remarks have been passed on
  tx_binding **parameters, **results; // a state's result has its parameter's binding
  int64_t *sizes, *run_sizes;         // under the present bindings, and as last prepared
  tx_interval *buckets;
  tx_executable *variants, *current;
  tx_store scratch; // shared by the variants, each with its workspace behind
  tx_binding **uploads;
  int upload_count;      // inputs in host memory
  uint64_t captured_for; // the program's `weight_bindings` when one-time kernels were last captured
} tx_specialisation;

typedef enum { TX_ON_EITHER, TX_ON_GPU, TX_ON_CPU } tx_device_choice;

struct tx_program {
  tx_context lasting;  // for what lasts as long as the program
  tx_context recent;   // for what lasts until the next call
  tx_context *context; // of the call under way
  const char *message;
  tx_status unusable; // how tx_compile failed
  tx_host host;
  tx_options options;
  tx_map notes; // already given

  const tx_module *module;
  const tx_embedded_cache *embedded; // of a saved program
  const tx_gradients *gradients;     // of a backward program
  TX_VECTOR(tx_definition) definitions;
  tx_map defined_texts;            // a tx_writer for each, which holds its value
  tx_binding_list inputs, outputs; // the declared inputs come first, then members of groups
  int declared_count;
  tx_map input_names, output_names;
  int64_t listed_shape[TX_MAX_RANK]; // for tx_info
  bool misaligns; // for tests: its own tensors start one element off a boundary, as a caller's may
  int forced;     // the schedule of every kernel, or -1

  tx_specialisation *lowered;
  bool stale;   // the graph is out of date whether or not the bindings fit it
  bool settled; // the graph and sizes are those of the bindings
  bool ready;

  tx_device_choice placement;
  int ordinal;
  const char *device; // once chosen
  tx_gpu gpu;
  tx_compiler compiler;
  volatile tx_fault *fault;
  CUdeviceptr fault_address;

  uint64_t runs, weight_bindings;
  CUstream stream; // of the last launch; it may be gone
  bool filling;    // stores are being filled on the GPU's own stream
  bool streamed;   // files have been read since it was last prepared fully
  bool pending;    // a run has not been waited for
  bool capturing;  // the call under way is a launch on a stream that is being captured

  tx_profiler profiler;
  tx_costs costs;
  double *account, since;
};

// ---- program.c

enum { TX_LARGEST_PROGRAM = 1 << 30 }; // as a file, saved or not

// Every call from outside goes through this. The action fails through program->context, which is `context`,
// or through program->lasting.
typedef void tx_action(tx_program *program, void *argument);
tx_status tx_perform(tx_context *context, tx_program *program, tx_action *action, void *argument);
// The same for a call of tx.h.
tx_status tx_call(tx_program *program, tx_action *action, void *argument);

void tx_note(tx_program *program, const char *text);
void tx_pass_remarks(tx_program *program, const tx_context *context);

// Time goes to this member of program->costs from now on, or nowhere if it is NULL. Gives the one before.
double *tx_charge(tx_program *program, double *account);

// "; did you mean ...?" or "".
const char *tx_suggestion(tx_context *context, const tx_speller *speller);

// ---- copy.c

// Gives a new program the module, definitions and gradients of another.
void tx_copy_source(tx_program *program, const tx_program *original);
// Makes such a copy a backward program, before its inputs are declared.
void tx_choose_gradients(tx_program *program, const char *const *outputs, const char *const *inputs);

// ---- define.c

void tx_set_definition(tx_program *program, const tx_definition *given);

// ---- bind.c and bind_file.c

void tx_declare_inputs(tx_program *program);
tx_binding *tx_output_binding(tx_program *program, const char *name); // made if there is none
// If the binding is needed and a file failed to provide it, a line of hint that says so; else "".
const char *tx_absence_hint(tx_context *context, const tx_binding *binding);
void tx_unbind(tx_binding *binding);
_Noreturn void tx_fail_unknown_output(tx_program *program, const char *name);

// ---- settle.c

void tx_resolve_shapes(tx_program *program);
// Gives false, and says nothing, if the program does not lower under the present bindings.
bool tx_try_resolve_shapes(tx_program *program);
// All that the front end is told.
tx_bindings tx_bindings_of(tx_context *context, const tx_program *program);
bool tx_plain_number(const char *text, int64_t *number);
void tx_discard_lowered(tx_program *program);
size_t tx_stage_bytes(const tx_stage *stage, const int64_t *sizes);

// ---- variant.c

// [0, 0], [1, 1], [2, 2], [3, 4], [5, 8] and so on, within what the size may be.
tx_interval tx_bucket_of(int64_t size, tx_interval range);
// For the present sizes and addresses. Its sizes last until this is called again.
tx_variant tx_wanted_variant(const tx_program *program, tx_target target);
tx_plan *tx_plan_variant(tx_context *context, const tx_program *program, tx_variant variant);
// Tunes if the options ask for that. The plan's context must be protected.
tx_choices tx_choose_schedules(tx_context *context, tx_program *program, const tx_plan *plan);

// The variant for the present sizes and addresses, planned if need be.
tx_executable *tx_find_kernels(tx_program *program);
tx_plan *tx_plan_for(tx_context *context, const tx_program *program, tx_target target);
int *tx_forced_schedules(tx_context *context, const tx_plan *plan, int forced);
void tx_load_kernels(tx_program *program, tx_executable *kernels);
tx_tuner tx_tuner_for(tx_program *program, const tx_plan *plan);

// ---- kept.c

// For a new variant, whose context must be protected.
void tx_find_kept(tx_executable *kernels);
bool tx_prepacked_are_due(const tx_program *program, const tx_executable *kernels); // false for NULL

// ---- originals.c

// Once the launchers are loaded.
void tx_find_readers(tx_context *context, tx_executable *kernels);
// Whether that parameter has been released, and these kernels are not known to need it.
bool tx_stays_released(const tx_program *program, const tx_executable *kernels, int parameter);
void tx_release_originals(tx_program *program);

// ---- save.c

// Gives a new program the module, definitions and options of a saved one.
void tx_open_saved(tx_program *program, const char *path, const char *bytes, size_t length);
// What the saved program chose for this plan, if it has that.
bool tx_recall_embedded(const tx_program *program, const tx_plan *plan,
                        tx_choices *choices);
// All of tx_save but for committing the write. The writes' context must be protected.
tx_saving tx_write_saved(tx_program *program, tx_atomic_writes *writes, const char *path);

// ---- storage.c

// A parameter's first value, as the graph's type. NULL for zeros, and for device memory.
const void *tx_host_value(tx_context *context, tx_program *program, const tx_stage *stage);
// What placing the tensors would allocate on the GPU.
size_t tx_missing_bytes(tx_program *program, const tx_executable *kernels);
void tx_place_tensors(tx_program *program, const tx_executable *kernels); // `kernels` is NULL on the CPU
size_t tx_workspace_offset(const tx_executable *kernels);                 // in the scratch
void tx_release_storage(tx_store *store);

// ---- bind_check.c

void tx_check_bindings(tx_program *program);
void tx_refuse_device_memory(tx_program *program);
void tx_check_overlaps(tx_program *program); // once the tensors are placed

// ---- device.c

static inline bool tx_on_gpu(const tx_program *program) { return program->gpu.primary != NULL; }

// Chooses the device if that has not been done, and enters it if it is a GPU.
void tx_use_device(tx_program *program);

// ---- prepare.c

void tx_make_ready(tx_program *program);
// The first `count`. `tensors` is the program's `lowered`, or a copy with other bindings.
void tx_pack_launchers(tx_context *context, const tx_gpu *gpu, const tx_specialisation *tensors,
                       CUdeviceptr fault, tx_launcher *launchers, int count);

// ---- run.c

// Comes before all that a captured stream forbids or that a run under way would notice. Outputs in
// host memory then hold the results of all runs.
void tx_require_idle(tx_program *program);
// Makes the program ready, has its one-time kernels done if they are due, and frees what only they read.
void tx_prepare_fully(tx_program *program);
void tx_upload_inputs(tx_program *program, CUstream stream);
void tx_evaluate_lowered(tx_context *context, void *lowered);

// ---- timing.c

tx_timings tx_time_program(tx_program *program);
