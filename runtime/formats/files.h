// Tensor files: .npy, .npz and .safetensors, the last also in shards, and text. Opening lists what a file
// holds. A large file's tensors are touched only when they are read, which fails if the file has changed.
//
// A file that cannot be opened or written fails with TX_ERROR_USAGE; one that is malformed, or that holds the
// wrong type, with TX_ERROR_PROGRAM. Every message names the file.
#pragma once

#include "base/vector.h"
#include "ir/type.h"
#include "runtime/formats/block.h"
#include <string.h>

typedef struct tx_file_tensor {
  const char *name; // "" in a .npy file, which names nothing
  const char *path; // of the file or shard that holds it
  tx_dtype type;    // a stand-in if the file's type is one that we lack: then reading fails
  int rank;         // at most TX_MAX_RANK
  const int64_t *shape;
  size_t elements;
  const struct tx_file_storage *storage;
  const struct tx_file_tensor *const *slices; // in place of that, for a stack of other tensors; or NULL
} tx_file_tensor;

typedef struct {
  bool bare; // a .npy file or text: one tensor with no name
  TX_VECTOR(tx_file_tensor) tensors;
  struct json_t *metadata; // of a .safetensors file, or of the first shard that has any; or NULL
} tx_file;

// What a program declares. Text has no type or rank of its own, so it is read with this in mind.
typedef struct {
  const char *name;
  tx_dtype type;
  int rank;
  int64_t shape[2];         // -1 where any extent will do
  int64_t implied_shape[2]; // also by the other inputs, which may yet be replaced, so it only settles a doubt
} tx_wanted_tensor;

// `path` is a file of any of the three formats, which is told by its content; an index of shards; or a folder
// with a model.safetensors, or else one index or one .safetensors file. The file stays open until the context
// is released. Also opens text, which is told by the end of its name, unless `wanted` is NULL. What it leaves
// out of the text, it says among the context's remarks.
const tx_file *tx_file_open(tx_context *context, const char *path, const tx_wanted_tensor *wanted);

// What follows `group.` in a dotted name, or NULL if it does not start so.
static inline const char *tx_member_of(const char *group, const char *name) {
  size_t length = strlen(group);
  return strncmp(name, group, length) == 0 && name[length] == '.' ? name + length + 1 : NULL;
}

// What a result is called in a file that is to hold `wanted`: a tensor, a group, or if NULL everything. NULL
// if it does not go there.
static inline const char *tx_name_in_file(const char *wanted, const char *result) {
  return !wanted || strcmp(wanted, result) == 0 ? result
         : strchr(wanted, '.')                  ? NULL
                                                : tx_member_of(wanted, result);
}

// NULL if there is none.
const tx_file_tensor *tx_file_find(const tx_file *file, const char *name);

// The elements as `type`, row-major and aligned to their size. They are read-only,
// and last while both `context` and the file's own context do. `name` is what messages call the tensor.
// Floats convert to any float, and integers and bools to any type that holds all their values exactly. A
// conversion leaves a `note: ` among the context's remarks unless `quietly`, and a `warning: ` if it
// overflows.
const void *tx_file_read(tx_context *context, const tx_file_tensor *tensor, tx_dtype type, const char *name,
                         bool quietly);

// Is given bytes piece by piece.
typedef void tx_sink(void *state, const void *bytes, size_t length);

// The same elements, in pieces that need not be aligned and last only for the call of `sink`, so that the
// host never holds them all. But a tensor that is compressed, big-endian or in Fortran order is first made
// whole. Only those of `block` are read, unless that is NULL.
void tx_file_stream(tx_context *context, const tx_file_tensor *tensor, const tx_block_place *block,
                    tx_dtype type, const char *name, bool quietly, tx_sink *sink, void *state);

typedef enum {
  TX_FORMAT_NONE,
  TX_FORMAT_NPY,
  TX_FORMAT_NPZ,
  TX_FORMAT_SAFETENSORS,
  TX_FORMAT_CSV,
  TX_FORMAT_TSV,
  TX_FORMAT_TXT
} tx_file_format;

static inline bool tx_is_text_format(tx_file_format format) { return format >= TX_FORMAT_CSV; }
static inline bool tx_is_binary_format(tx_file_format format) {
  return format != TX_FORMAT_NONE && !tx_is_text_format(format);
}

static inline bool tx_has_names(tx_file_format format) {
  return format == TX_FORMAT_NPZ || format == TX_FORMAT_SAFETENSORS;
}

// By the end of the name.
tx_file_format tx_file_format_of(const char *path);

// Row-major, in host memory.
typedef struct {
  const char *name;
  tx_dtype type;
  int rank;
  const int64_t *shape;
  const void *data;
} tx_tensor;

static inline size_t tx_tensor_elements(const tx_tensor *tensor) {
  size_t elements = 1;
  for (int k = 0; k < tensor->rank; k++)
    elements *= (size_t)tensor->shape[k];
  return elements;
}

static inline size_t tx_tensor_bytes(const tx_tensor *tensor) {
  return tx_tensor_elements(tensor) * (size_t)tx_type_bytes(tensor->type);
}

// Files that appear together and whole, or not at all: each is written under a temporary name until it is
// committed, and releasing the context discards it. Start as `{.context = context}`.
typedef struct {
  tx_context *context;
  struct tx_atomic_file *_Atomic first;
} tx_atomic_writes;

// Fails at once if `path` could not be written, and leaves nothing on disk until the first write, so it is
// worth calling before the work is done.
struct tx_atomic_file *tx_atomic_open(tx_atomic_writes *writes, const char *path);
// A closed pipe or a limit on the size of files is a failure like any other, unless the host handles its
// signal.
void tx_atomic_write(struct tx_atomic_file *output, const void *bytes, size_t length);
// A .npy file takes exactly one tensor, and text one of rank 2 at most. NumPy's formats get bf16 and 8-bit
// floats as f32. Only a .safetensors file takes the metadata, which may be NULL.
void tx_atomic_write_tensors(struct tx_atomic_file *output, tx_file_format format, const tx_tensor *tensors,
                             int count, struct json_t *metadata);
void tx_atomic_commit(tx_atomic_writes *writes);
// For the handler of a signal that ends the process.
void tx_atomic_abandon(const tx_atomic_writes *writes);
// A tx_work on a tx_source: writes one file that only its owner may read, in the place of whatever has its
// name.
void tx_write_cache_file(tx_context *context, void *source);
// For the handler of a signal that ends the process: waits for the writes under way, and lets no other begin.
void tx_finish_cache_files(void);
