// A program's tensors by name, and what the caller has bound to each. Binding only records, so calls come in
// any order, and binding the same thing again costs next to nothing.
#pragma once

#include "runtime/formats/files.h"
#include "runtime/program/source.h"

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

// For each dimension, how many blocks come before one and after it. A whole tensor has all zeros.
typedef struct {
  int before[TX_MAX_RANK], after[TX_MAX_RANK];
} tx_block_number;

// A declared tensor, a group, a member of one, or an output.
typedef struct {
  const char *name;
  const char *group, *member; // of a member; NULL otherwise
  tx_role role, member_role;  // the second of a group
  bool has_default;
  int declared_rank;
  const char *type_name;
  bool is_gradient; // by an output, whose type and shape it has

  // What the caller gave. An output has a capacity in place of a type and shape.
  tx_origin origin;
  void *data;
  tx_shared_file *file;
  const tx_file_tensor *in_file;
  bool is_stacked;         // the graph may have taken it from the file as a slice of another tensor
  tx_config config;        // of a group, while it has a file
  struct json_t *metadata; // likewise, or NULL
  tx_dtype type;
  int rank;
  int64_t shape[TX_MAX_RANK];
  bool is_whole; // on several GPUs, it is the whole tensor and not this rank's block
  size_t capacity;
  const char *absence; // of one that is not bound: the file that came nearest to having it, in words
  size_t absence_distance;

  // Set by specialisation.c: its stage, or NULL, and its position among the graph's parameters or results.
  const tx_stage *stage;
  int position;
  tx_block_number block; // which of the whole tensor's it is

  // Set by storage.c: where runs find it.
  uint64_t address;
  size_t bytes;
  tx_store store;
  bool loaded; // the store holds its value, as `loaded_type`
  tx_dtype loaded_type;
  bool released; // it was loaded, but is only the source of prepacked weights

  // Set by queue.c, for an output.
  bool written;  // a run has given it a value, in the place and size that it has now
  size_t owed;   // in host memory: the bytes that runs have left on the GPU for it
  bool captured; // in host memory: a CUDA graph of the caller's may write it at any time
} tx_binding;

typedef TX_VECTOR(tx_binding *) tx_binding_list;

// What must be worked out again before the next run. Each includes those before it.
typedef enum { TX_STALE_NOTHING, TX_STALE_ADDRESSES, TX_STALE_SIZES, TX_STALE_GRAPH } tx_staleness;

typedef struct {
  tx_host *host;
  const tx_program_source *source;
  tx_binding_list all, declared, outputs; // the rest of `all` are members of groups
  tx_map input_names, output_names;
  tx_staleness stale;
  int rank, ranks;
  bool takes_whole;         // tensors in memory are whole too, as those in files are
  uint64_t weights_version; // grows whenever a weight is bound
} tx_binding_table;

void tx_declare_inputs(tx_binding_table *table, const tx_program_source *source);

static inline void tx_invalidate(tx_binding_table *table, tx_staleness stale) {
  table->stale = TX_MAX(table->stale, stale);
}

// Each is made if there is none yet. An input that is neither declared nor in a group is refused.
tx_binding *tx_input_binding(tx_binding_table *table, const char *name);
tx_binding *tx_output_binding(tx_binding_table *table, const char *name);

// Cannot fail. The tensor's name is not used.
void tx_set_input(tx_binding_table *table, tx_binding *input, tx_origin origin, const tx_tensor *tensor);
// For a parameter that has slices: binds it to those, in their file, unless it is so bound already.
void tx_bind_stack(tx_binding_table *table, tx_binding *stack, const tx_parameter *parameter);
void tx_unbind(tx_binding *binding);
void tx_let_go_of_file(tx_shared_file *file); // the last user closes it; NULL is allowed
void tx_release_store(tx_store *store);

bool tx_is_cut(const tx_binding *binding);
// The rank then takes its block of what was bound.
static inline bool tx_takes_block(const tx_binding *input) { return input->is_whole && tx_is_cut(input); }

// Whether it is in device memory that the usual kernels cannot take.
bool tx_is_unaligned(const tx_binding *binding);
// Each run then copies such an input. Other kernels for it would need all ranks to change their plan at once.
static inline bool tx_is_realigned(const tx_binding_table *table, const tx_binding *binding) {
  return table->ranks > 1 && binding->role == TX_ROLE_INPUT && tx_is_unaligned(binding);
}

// Whether an input needs a value and has none.
bool tx_is_missing(const tx_binding *input);
// If it is missing since a file failed to provide it, a line of hint that says so; else "".
const char *tx_absence_hint(tx_context *context, const tx_binding *input);

// All that the front end is told.
tx_bindings tx_bindings_of(tx_context *context, const tx_binding_table *table);
