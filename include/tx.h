// libtx: compiles .tx programs to GPU kernels and runs them. docs/c-api.md is the guide.
//
// Errors     A call returns TX_OK or a status, and tx_message then says what went wrong. A program stays
//            usable after an error. The library never prints, exits or aborts. A run that fails may have
//            changed its outputs and states.
// Ownership  Strings, shapes and options are copied. Tensor memory is borrowed: it must stay valid until its
//            name is bound again or the program is freed, and until the runs that use it have finished.
// Layout     Tensors are dense and row-major, and aligned to their element. Device memory is fastest when it
//            is 16-byte aligned. A tensor with a bounded size is dense at its actual size.
// Overlap    Inputs and weights may overlap each other. An output or a state may overlap nothing.
// Threads    A program belongs to one thread at a time, and its runs must not overlap in time. Different
//            programs are independent. Callbacks come on the calling thread and must not call the program.
// Locale     Results and messages do not depend on the host's locale. Callbacks run in the host's locale.
// CUDA       The library works in the GPU's primary context, as the CUDA runtime and PyTorch do, and leaves
//            the thread's current context as it found it. CUDA does not survive fork().
// Versions   A struct starts with its own size; the caller sets that and zeroes what it does not set. Later
//            releases only append fields and add functions and enumerators, so take any status but TX_OK as a
//            failure, and expect types and roles that are not listed here. An enum has the size of an int.
#ifndef TX_H
#define TX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TX_API __attribute__((visibility("default")))

#define TX_VERSION "0.1.0"

typedef enum tx_status {
  TX_OK = 0,
  TX_ERROR_PROGRAM = 1, // an error in the program or its data
  TX_ERROR_USAGE = 2,   // a wrong call: an unknown name, a file that cannot be opened
  TX_ERROR_DEVICE = 3,  // the GPU, its driver or NVRTC failed, or is missing
  TX_ERROR_MEMORY = 4,  // the host is out of memory
  TX_ERROR_INTERNAL = 5 // a bug in this library
} tx_status;

typedef enum tx_dtype {
  TX_BOOL = 0,
  TX_I8 = 1,
  TX_I16 = 2,
  TX_I32 = 3,
  TX_I64 = 4,
  TX_U8 = 5,
  TX_U16 = 6,
  TX_U32 = 7,
  TX_U64 = 8,
  TX_F8E4M3 = 9,
  TX_F8E5M2 = 10,
  TX_F16 = 11,
  TX_BF16 = 12,
  TX_F32 = 13,
  TX_F64 = 14
} tx_dtype;

// The version of the library in use, which may be later than TX_VERSION.
TX_API const char *tx_version(void);

// The type's name in the language, or NULL if `dtype` is not a type.
TX_API const char *tx_dtype_name(tx_dtype dtype);

// ---- Programs ----

typedef struct tx_program tx_program;

typedef enum tx_tune { TX_TUNE_QUICK = 0, TX_TUNE_OFF = 1, TX_TUNE_FULL = 2 } tx_tune;

// Zero is the default of every field but `size`.
typedef struct tx_options {
  size_t size; // sizeof(tx_options)
  // "auto", the default: the first GPU, or else the CPU and a note that says why. "cuda" and "cuda:N" never
  // fall back. "cpu" is the reference evaluator.
  const char *device;
  tx_tune tune;
  int tf32;                    // non-zero lets f32 products use TF32
  const char *path;            // for tx_compile: names the source in messages and anchors its imports
  const char *cache_directory; // "" for none; by default $TX_CACHE_DIR, $XDG_CACHE_HOME/tx or ~/.cache/tx
  // Is called once for each note or warning, with its whole text and no final newline.
  void (*note)(void *user, const char *text);
  // Reports the progress of a long activity, such as "tuning". The last call has `done` equal to `total`.
  // "loading" counts the bytes that go from files to the GPU.
  void (*progress)(void *user, const char *activity, int64_t done, int64_t total);
  void *user;
  // The most GPU memory that the program's tensors, bound or its own, and its scratch may take together, in
  // bytes; 0 for all of the GPU. To keep to it, a plan recomputes values and works in chunks of rows.
  size_t memory_limit;
  // On several GPUs, the seconds that a call may wait for the other ranks; by default $TX_TIMEOUT, or 600.
  double timeout;
} tx_options;

// These parse a program. What depends on sizes and bindings is checked later, by the first call that needs
// it. `options` may be NULL. Even on failure *program holds the message and must be freed; it is NULL
// only if memory ran out. They also open what tx_save wrote, which they recognise by its content.
TX_API tx_status tx_compile(const char *source, size_t length, const tx_options *options,
                            tx_program **program);
TX_API tx_status tx_compile_file(const char *path, const tx_options *options, tx_program **program);

// Makes a program with the source and definitions of `original` and with these options, but with nothing
// bound or compiled. No file is read, and either program may be freed first. It fails as tx_compile does.
TX_API tx_status tx_copy(const tx_program *original, const tx_options *options, tx_program **copy);

// As tx_copy, but makes the backward program. `outputs` names float outputs of `forward`, and `inputs` its
// float inputs, weights or members of groups; each list has at least one name and ends with NULL.
//
// The backward program takes the inputs of `forward`, and then `y.grad` for each `y` of `outputs`, with the
// type and shape of `y`. Its only outputs are `x.grad` for each `x` of `inputs`: the gradient of the sum of
// all `y * y.grad` with respect to `x`. It recomputes what it needs of `forward`, which must have no state.
// It cannot be saved, and `y.grad` can be listed only once the shapes are resolved.
TX_API tx_status tx_differentiate(const tx_program *forward, const char *const *outputs,
                                  const char *const *inputs, const tx_options *options,
                                  tx_program **backward);

// Waits for any run that is still under way, but writes no output. It may be called while any thread is
// capturing a stream. NULL is allowed.
TX_API void tx_free(tx_program *program);

// Why the last call failed, or "". It is valid until the next call on the program. NULL is allowed.
TX_API const char *tx_message(const tx_program *program);

// Sets a size or a type name, like `-D name=value`, until it is defined again. Bound shapes must agree.
TX_API tx_status tx_define(tx_program *program, const char *name, const char *value);

// ---- Inputs and outputs ----

typedef enum tx_role {
  TX_ROLE_INPUT = 0,
  TX_ROLE_WEIGHTS = 1,
  TX_ROLE_STATE = 2,
  TX_ROLE_GROUP = 3, // has only a name
  TX_ROLE_OUTPUT = 4
} tx_role;

// `name` lasts as long as the program, and the shapes until the next call on it.
typedef struct tx_info {
  size_t size; // sizeof(tx_info)
  const char *name;
  tx_role role;
  tx_dtype dtype;
  int rank;
  int optional;         // non-zero if it need not be bound
  const int64_t *shape; // under the present bindings; NULL for an input until all shapes are resolved
  size_t bytes;         // 0 if `shape` is NULL
  uint64_t bounded;     // bit k is set if dimension k depends on a bounded size; 0 if `shape` is NULL
  int from_file;        // non-zero if tx_bind_file was the last to bind it
  tx_role member_role;  // of a group, TX_ROLE_WEIGHTS or TX_ROLE_STATE; otherwise `role`
  // On several GPUs, `shape` is that of this rank's block. These are the shape of the whole tensor, and the
  // subscripts in it of the block's first element. They are NULL if `shape` is.
  const int64_t *whole_shape, *first;
  const char *type_name; // for tx_define, if it is declared with one, as in `input x: E[N]`; else NULL
} tx_info;

// The inputs, weights, states and groups, in the order declared. These need nothing to be bound.
TX_API tx_status tx_input_count(tx_program *program, int *count);
TX_API tx_status tx_input_info(tx_program *program, int index, tx_info *info);

// The outputs in order, then the states. A group is there as its members, each named "group.member". These
// check the program under the present bindings.
TX_API tx_status tx_output_count(tx_program *program, int *count);
TX_API tx_status tx_output_info(tx_program *program, int index, tx_info *info);

// Gives the outputs' shapes as formulas of the inputs' shapes, in the JSON that docs/c-api.md describes. The
// formulas hold for a range of sizes around the present bindings, and are meant for a framework that traces
// with symbolic shapes. The text is valid until the next call.
TX_API tx_status tx_shape_function(tx_program *program, const char **json);

typedef enum tx_memory { TX_HOST = 0, TX_DEVICE = 1 } tx_memory;

// Binds an input, a weight, a state, or a member of a group as "group.member". The type must be the declared
// one, and the shape sets the sizes that stand alone in the declared shape.
//
//            host memory                                      device memory
//   input    read by each run, before its call returns        read by each run
//   weights  read once; bind again after changing it          must not change; bind again after changing it
//   state    its first value, read once; see tx_fetch          read and written by each run
//
// Memory that is read once is read by the next call that prepares the program, on the CPU as on a GPU.
//
// Values that depend only on weights may be prepacked: computed once and kept. They are computed again only
// after a weight has been bound again, even if to the same device memory.
//
// A state that is not bound starts as zeros, and does so again if its shape or type changes.
TX_API tx_status tx_bind(tx_program *program, const char *name, tx_memory memory, tx_dtype dtype, int rank,
                         const int64_t *shape, const void *data);

// Binds from a .npy, .npz or .safetensors file, or a folder of shards. `name` is a group, or one declared
// tensor, or NULL for every declared tensor that the file has, and every state group of which it has
// tensors named "group.member". A tensor of another type is converted, with a
// note, if nothing but rounding changes its values.
//
// The file may be overwritten while it is bound. One of up to 16 MiB is read now. A larger one is read when
// its tensors are needed, which fails with TX_ERROR_USAGE if it has been written to since.
//
// A declared tensor of rank up to 2 also takes text: a .csv, .tsv or .txt file. If the text is ambiguous, the
// declaration and the definitions made so far decide how it is read. If they cannot, the call fails.
TX_API tx_status tx_bind_file(tx_program *program, const char *name, const char *path);

// Binds an output to `data`, which has room for `capacity` bytes. The output has the type and shape that
// tx_output_info gives for the run. Device memory is written by each run, and host memory by tx_wait at the
// latest. If this replaces host memory that a launch has yet to fill, it first waits as tx_fetch does, and
// fills that memory. The program keeps an unbound output itself, for tx_fetch. NULL unbinds an output.
TX_API tx_status tx_bind_output(tx_program *program, const char *name, tx_memory memory, void *data,
                                size_t capacity);

// Says that an output's host memory has moved to `data`, as by realloc, or with NULL that it is gone. Unlike
// tx_bind_output, this never writes to the old address: the results of pending launches go to the new one.
TX_API tx_status tx_move_output(tx_program *program, const char *name, void *data);

// Lends device memory for the scratch, which holds nothing from one run to the next, so that programs can
// share it or take it from the host's allocator. It is 256-byte aligned, and borrowed as a tensor is. The
// program frees its own scratch, which ends the CUDA graphs that were captured with that, and allocates one
// again only if this is too small. NULL ends the loan, and so does a change of a definition or of a size that
// is not bounded; so lend it after tx_scratch_size. The CPU has no use for it.
TX_API tx_status tx_bind_scratch(tx_program *program, void *data, size_t capacity);

// How much scratch a run takes under the present bindings. It prepares the program as tx_prepare does.
TX_API tx_status tx_scratch_size(tx_program *program, size_t *bytes);

// ---- Running ----

// Checks, compiles, tunes, allocates, and uploads and prepacks weights, for the present bindings. A run does
// this itself if need be. It is needed again after a change of a definition or a shape. For a bounded size
// it is needed only once for 0 and once for each power of two. Device pointers that are not all 16-byte
// aligned take a second set of kernels, which is prepared separately.
TX_API tx_status tx_prepare(tx_program *program);

// Where the program runs, "cpu" or "cuda:N", once it has been prepared; before that, NULL.
TX_API const char *tx_device(const tx_program *program);

// Starts a run on `stream`, a CUstream or cudaStream_t; NULL is the default stream. Once the program is
// prepared and if no input is in host memory, this does not allocate, compile or synchronise, and can be
// captured in a CUDA graph. The graph is valid until a definition or a size that is not bounded changes, a
// weight or state is bound again, or the program is freed. On the CPU the run is over when this returns, and
// a range error surfaces here.
TX_API tx_status tx_launch(tx_program *program, void *stream);

// Waits for `stream`. If the last launch is on another stream and has not been waited for, this waits for
// the whole GPU. A range error is a subscript out of range at run time. One from any run since the last wait,
// CUDA graph replays included, is reported as TX_ERROR_PROGRAM, here or by an earlier call that had to wait.
// Outputs and states then hold unspecified values; no other memory was touched, and the program can run
// again.
TX_API tx_status tx_wait(tx_program *program, void *stream);

// If a run has already met a range error, this waits for the whole GPU and reports as tx_wait does.
// Otherwise it returns at once, so it suits a host that never waits.
TX_API tx_status tx_poll(tx_program *program);

// tx_launch and tx_wait on the default stream.
TX_API tx_status tx_run(tx_program *program);

// Copies an output of the last run, or a state, to host memory with room for `capacity` bytes. If a run has
// not been waited for, this waits for the whole GPU and reports as tx_wait does. An output has the shape that
// it had in that run, so ask tx_output_info before changing a shape or a definition.
TX_API tx_status tx_fetch(tx_program *program, const char *name, void *data, size_t capacity);

// Writes an output of the last run, a state, or a group of either to a .safetensors or .npz file; one tensor
// may also go to a .npy file or to text. A group's members have the names that they came with, and a
// .safetensors file gets the metadata of their checkpoint. If `name` is NULL it writes every state, members
// as "group.member", which tx_bind_file with no name reads back.
//
// It waits as tx_fetch does. The file appears whole or not at all, and may replace one that is bound. On
// several GPUs all ranks call it: rank 0 writes the whole tensors, and all return once it has.
TX_API tx_status tx_write_file(tx_program *program, const char *name, const char *path);

// ---- Several GPUs ----
//
// A program with a `mesh` runs in one process for each GPU, and each of those, a rank, joins the others once,
// before it is prepared. They connect through NCCL when they are first prepared. From then on all must
// prepare, run and write files in the same order, with the same definitions and shapes. docs/several-gpus.md
// is the guide.
//
// Of a tensor that is cut, tx_bind, tx_bind_output and tx_fetch take the rank's block. But a file holds whole
// tensors, and a member of a group is bound whole; the rank then keeps its block.
//
// If a rank dies, or a call waits longer than `timeout`, that call and all later ones fail with
// TX_ERROR_DEVICE. A range error is reported by the ranks that meet it.

// A secret, with which ranks find each other. It is plain bytes, to be sent to them by any means.
typedef struct tx_id {
  char bytes[136];
} tx_id;

// For rank 0, which must stay alive until all have connected. Unless `across_hosts` is non-zero, the ranks
// listen on loopback alone: each sets NCCL_SOCKET_IFNAME in its environment, if that is not set.
TX_API tx_status tx_make_id(tx_program *program, int across_hosts, tx_id *id);

// Makes the program that rank among `count`. It runs on GPU number `rank` modulo those of the host, unless
// `device` is "cuda:N", and never on the CPU. With a NULL `id` it gives shapes, but does not run.
TX_API tx_status tx_join(tx_program *program, int rank, int count, const tx_id *id);

// Likewise with the rank, the count and the GPU of an ncclComm_t. The library uses that only while it
// connects, to pass on an id.
TX_API tx_status tx_join_communicator(tx_program *program, void *communicator);

// Likewise by the environment of torchrun, mpirun or srun. It does nothing if the process was not started so,
// or if the program has no mesh. The id passes through a private file in $TX_RENDEZVOUS, or else in the
// current folder, which all hosts must share.
TX_API tx_status tx_join_launcher(tx_program *program);

// 0 and 1 if it has not joined.
TX_API tx_status tx_rank(tx_program *program, int *rank, int *count);

// ---- Saving ----

// Compiles and tunes the program for the present shapes, with every value of its bounded sizes, and writes
// one file: the source with its imports, the definitions, `tf32`, `memory_limit` and the kernels. No tensor
// is saved, and tensors need be bound only to resolve the shapes. The file is written atomically, and
// replaces an existing file only if that is a saved program. Ranks that have been prepared all call this, and
// rank 0 writes.
//
// Every later release opens it. With the same shapes, release and kind of GPU it needs no NVRTC; otherwise it
// is compiled again from its source.
TX_API tx_status tx_save(tx_program *program, const char *path);

// Gives the bytes of a saved program with no kernels, for tx_compile. This needs no shapes and no device. The
// bytes are valid until the next call on the program.
TX_API tx_status tx_serialize(tx_program *program, const char **bytes, size_t *length);

#ifdef __cplusplus
}
#endif

#endif
