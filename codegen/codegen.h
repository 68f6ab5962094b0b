// From the plan to CUDA C. Nothing is decided here.
#pragma once

#include "ir/plan/plan.h"

typedef enum {
  TX_ARGUMENT_BUFFER,     // a pointer to `buffer`
  TX_ARGUMENT_SIZE,       // the bounded size `number`, as int64_t
  TX_ARGUMENT_NUMBER,     // `number` itself, likewise
  TX_ARGUMENT_ROUND,      // the counter of the loop `number`; of a short loop only the low half is read
  TX_ARGUMENT_STRIDE,     // always after that: NULL, or a pointer to an int64_t that is to be added to it
  TX_ARGUMENT_WORKSPACE,  // a pointer to `workspace_bytes` that the kernel may use as it likes
  TX_ARGUMENT_COUNTERS,   // a pointer to `counter_bytes` of zeros, which the kernel leaves zero
  TX_ARGUMENT_FAULT,      // a pointer to a tx_fault
  TX_ARGUMENT_COUNT,      // the value of `count`, as int64_t
  TX_ARGUMENT_TENSOR_MAP, // a CUtensorMap of `buffer`, by value, as `map` describes it
} tx_argument_kind;

// For cuTensorMapEncodeTiled: innermost first, always of rank 5, with the 128-byte swizzle and zeros outside.
typedef struct {
  tx_expr extents[TX_TMA_RANK]; // for tx_evaluate_size; one below 1 counts as 1
  int64_t strides[TX_TMA_RANK]; // in bytes; the first is the element's size, and 0 leaves no gap
  int box[TX_TMA_RANK];         // the elements that a copy spans
  int steps[TX_TMA_RANK];       // of which it takes one in so many
  // The L2 cache then fetches no line's neighbour along with it. That would cost 3% where the neighbour is
  // not of the next step, 6% where each line is read once, and 15% where rows straddle lines.
  bool takes_single_lines;
} tx_tensor_map;

// Every argument but a tensor map is 8 bytes. A batch's last parameter is a table, made of all that are left.
typedef struct {
  tx_argument_kind kind;
  const tx_buffer *buffer;
  bool read, written;
  int64_t number;
  const tx_tensor_map *map;
  tx_expr count; // for tx_evaluate_size
} tx_argument;

// Zeros until a check fails; then `site` is its number plus one. Kernels write it only with plain stores, so
// it may be in mapped host memory. Where several checks fail, it is any one of them.
typedef struct {
  int32_t site;
  int32_t subscript; // saturated
} tx_fault;

// A kernel under one schedule, and how to launch it.
typedef struct {
  const char *name;
  const char *head, *tail; // its text before and after the name; kernels with equal text are one kernel
  TX_VECTOR(const char *) preludes; // definitions that must stand before it, once in a module
  TX_VECTOR(tx_argument) arguments;
  tx_expr blocks;      // along x; for tx_evaluate_size; zero means that there is nothing to launch
  int threads;         // along x
  int cluster;         // blocks in a cluster, which the text declares too; 1 for none
  size_t shared_bytes; // all dynamic
  size_t workspace_bytes, counter_bytes;
  bool is_dependent_launch; // it waits for the kernel before it by itself, so it may start early
  bool is_collective;       // it is NCCL's: its text only describes it, and goes into no module
} tx_code;

// A collective has these for each of its stages: the operand, the value, and the operand's elements.
enum { TX_COLLECTIVE_ARGUMENTS = 3 };

// Every kernel template, up to a NULL.
extern const tx_template *const tx_templates[];

// Works in the plan's context. The name and the conditions are those of `kernel`, and the rest is the
// schedule's.
const tx_code *tx_emit_kernel(const tx_plan *plan, const tx_kernel *kernel, const tx_schedule *schedule);

// The kernel that begins and ends each stride of a loop in a CUDA graph. It needs CUDA 12.4, so it has a
// module of its own. Its arguments are these, in order.
const tx_code *tx_emit_stride_kernel(tx_context *context, const tx_target *target);

typedef struct {
  uint64_t handle;    // of the graph's condition, which it sets to whether another stride follows
  uint64_t round;     // the address of that stride's first round
  uint64_t stride;    // is added to it; 0 resets it
  uint64_t end;       // no stride begins at or after this round,
  uint64_t count;     // nor at or after the int64_t at this address, if there is one,
  uint64_t condition; // nor if the bool at this one is false
} tx_stride_arguments;

// One translation unit, with no #include, that holds each distinct kernel once and the building blocks that
// they use. entries[k] becomes the name of the function for codes[k]. Compile it as C++17 with --fmad=false:
// the passes have already fused what may be fused.
const char *tx_emit_module(tx_context *context, const tx_code *const *codes, int count, const char **entries);
