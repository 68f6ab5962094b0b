// A kernel: stages that are computed in one launch, and the ways that it may run.
#pragma once

#include "ir/loop/loop.h"
#include "ir/plan/product.h"

typedef struct tx_template tx_template;

// One way to run a kernel.
typedef struct {
  const struct tx_kernel *kernel; // as the schedule's template has lowered it
  const void *params;             // that template's own struct
  const char *text;               // for people, and for cache keys
  int threads;                    // in a block
  int blocks_per_sm;              // that must fit an SM together, which caps their registers; 0 for any
  int split;                      // blocks that share a reduction, if more than one
  int cluster;                    // blocks in a cluster; 0 for none
  bool online;                    // an online sum is carried along with its statistic, in one pass
  bool awaits_inputs;             // the template calls tx_await_inputs itself, after some setting up
} tx_schedule;

typedef TX_VECTOR(tx_schedule) tx_schedules;

// The most elements that a thread takes as one vector.
enum { TX_MOST_LANES = 32 };

// How many of a kernel's first schedules a quick search tries.
enum { TX_QUICK_SCHEDULES = 8 };

// Sums down the columns of a row kernel have this many splits of rows for each SM, each of which is one
// block.
enum { TX_ROW_SPLITS_PER_SM = 4 };

// A kernel makes passes over a row. What needs a reduction's result comes in a later pass, unless it is
// online beside that reduction and the schedule makes use of that.
typedef struct {
  int plain, online;
} tx_pass_number;

// A reduction, a scan or a ranking along the row.
typedef struct {
  tx_stage *stage;
  const tx_expr *point; // the stage's indices, in those that the kernel was built with
  tx_expr term;
  tx_expr length;  // of a segmented reduction, the columns that count in a row; otherwise NULL
  tx_expr nth;     // of a ranked stage that has one
  tx_expr result;  // a variable
  tx_expr partner; // another, for the result of the row's partner; NULL if rows have none
  tx_pass_number pass;
  int statistic;  // the reduction that it runs online beside, or -1
  tx_expr center; // if online, all that `term` knows of the statistic
} tx_reduction;

typedef struct {
  tx_stage *stage;
  tx_expr offset, wanted, value;
  bool per_row; // made after the last pass
  tx_pass_number pass;
  bool is_summed; // over the rows of a split
} tx_kernel_store;

// The value of a stage that stays in the kernel.
typedef struct {
  const tx_stage *stage;
  tx_expr value;
} tx_inner_value;

// A value that a kernel carries through its rounds in registers.
typedef struct {
  const tx_stage *final;
  tx_expr first;
  bool is_needed_after; // or else it is never stored
} tx_carried_value;

// A batch is one launch for several like kernels, its members. They differ only in their tensors and in some
// numbers, so their code is that of one pattern.
typedef struct {
  const struct tx_kernel *kernel; // the largest member, over the variables
  tx_stages tensors;              // those of its own that the others do not share
  tx_exprs variables;             // f32, or sizes; variable k is numbered k after the bounded sizes
  int capacity;                   // the most members that a launch has
  double breadth;                 // how many times the work of `kernel` that is
} tx_pattern;

typedef struct {
  struct tx_kernel *kernel;
  tx_stages tensors;          // what it has for those of the pattern
  TX_VECTOR(int32_t) numbers; // and the bits that it has for its variables
} tx_member;

typedef TX_VECTOR(tx_member) tx_members;

// The room that a member takes among the parameters, with the number of its first block.
static inline int tx_member_words(const tx_pattern *pattern) {
  return pattern->tensors.count + pattern->variables.count / 2 + 1;
}

// A tensor whose first dimension is a kernel's problems, and of which a block keeps its part in shared
// memory.
typedef struct {
  tx_stage *stage;  // any that has its buffer
  int64_t elements; // of one problem
  bool is_written;
  bool is_loaded, is_stored; // before the first phase, and after the last
} tx_held_tensor;

// Kernels that are one launch, since they work on many small problems that need nothing of each other.
typedef struct {
  TX_VECTOR(const struct tx_kernel *) kernels; // as they were, in order
  TX_VECTOR(struct tx_kernel) maps; // each without reductions, over the problems and their elements
  TX_VECTOR(tx_held_tensor) held;
} tx_phases;

// Every kernel ranges over rows and columns, each of which may stand for several of its stages' indices.
// Reductions run along a row. Expressions are over those two indices, and their reads have become loads.
typedef struct tx_kernel {
  const char *name; // from the user's names; not unique
  const tx_template *template;
  const char *reason; // why this template, and why no more was fused
  tx_span span;
  tx_stages stages;
  tx_exprs conditions;    // it ends at once unless all are true (see passes/plan/demand.h)
  double flops, bytes;    // with each tensor read or written once
  double microseconds;    // by its template's model
  bool recomputes;        // what an earlier launch stored; a copy of that launch shares its `schedules`
  tx_schedules schedules; // ranked; the first is good without tuning

  tx_expr row, column;
  tx_expr position; // of a word in its row, if the kernel ranks them; its column is then the rank
  TX_VECTOR(tx_reduction) reductions;
  TX_VECTOR(tx_kernel_store) stores;
  // Of a composite stage's inner maps; or after a product, those that may be rounded to bf16 and are not.
  TX_VECTOR(tx_inner_value) inner_values;
  tx_pass_number passes; // how many
  bool stores_in_passes; // some store is not `per_row`
  int64_t split_rows;    // the rows that a split reduction sums, if a store is one; otherwise 0
  bool is_multi_output;  // a row has several elements of a stage (see passes/plan/multi_output.c)
  int partner_distance;  // between rows that need each other's sums (see passes/plan/partners.c); or 0
  bool is_segmented;     // some reduction has a length, or it is an update with one
  tx_expr length;        // that update's, or NULL
  tx_map names;          // the user's, for expressions that are whole stages

  const tx_loop *loop; // NULL; or it is all of this loop's body, and runs the rounds itself
  TX_VECTOR(tx_carried_value) carried;

  // Only in the copy that a template has lowered.
  const void *lowered; // the template's own data
  double tensor_flops; // its work for the tensor cores, counted as if the operands had 16 bits

  // A composite among its stages has axes of its own, and all the kernel's expressions are over those.
  const tx_stage *composite;

  // A batch has the stages, reductions and stores of all its members. Its schedules are its pattern's.
  tx_members members;
  const tx_pattern *pattern; // of a batch once memory is planned, and of that pattern's own kernel

  // It then has the stages, reductions and stores of all of those. Its rows are the problems.
  const tx_phases *phases;
} tx_kernel;

static inline bool tx_is_one_time(const tx_kernel *kernel) { return kernel->stages.items[0]->prepacked; }

// It is then one launch of NCCL's for all its stages, and has no code (see passes/plan/collectives.h).
static inline bool tx_is_collective(const tx_kernel *kernel) { return kernel->stages.items[0]->operand; }
// Of the larger of its operand and its value.
static inline double tx_collective_bytes(const tx_stage *stage) {
  return (double)TX_MAX(tx_stage_elements(stage), tx_stage_elements(stage->operand)) *
         tx_type_bytes(stage->type);
}

static inline int tx_block_of(const tx_kernel *kernel) { return kernel->stages.items[0]->block; }
// The innermost loop that it is in, or NULL.
static inline tx_loop *tx_loop_around(const tx_kernel *kernel) { return kernel->stages.items[0]->runs_in; }

static inline int tx_pass_under(tx_pass_number number, const tx_schedule *schedule) {
  return schedule->online ? number.online : number.plain;
}

// The variable for one of a kernel's reductions; NULL if it does not have that stage.
tx_expr tx_result_of(const tx_kernel *kernel, const tx_stage *stage);

// The value of a stage among its `inner_values`, or NULL.
tx_expr tx_inner_value_of(const tx_kernel *kernel, const tx_stage *stage);

// The store of what a round leaves for a carried value; NULL if that stays in memory, where rounds only write
// to it.
const tx_kernel_store *tx_carried_store(const tx_kernel *kernel, const tx_stage *final);

// Every node of a kernel's terms and stores, operands first.
tx_exprs tx_kernel_nodes(tx_graph *graph, const tx_kernel *kernel);
// Rewrites those. The kernel gets lists of its own, so a copy of the struct leaves the original as it was.
void tx_kernel_rewrite(tx_graph *graph, tx_kernel *kernel, tx_rule *rule, void *state);
void tx_kernel_substitute(tx_graph *graph, tx_kernel *kernel, const tx_expr *from, const tx_expr *to,
                          int count);
// Repeats the reductions and stores for each of an index's values, so that what they share is one expression.
void tx_kernel_unroll(tx_graph *graph, tx_kernel *kernel, tx_expr index, tx_exprs values);
// Whether an access at this offset runs through whole rows, one after another.
bool tx_is_dense(tx_graph *graph, const tx_kernel *kernel, tx_expr offset, tx_expr wanted);
