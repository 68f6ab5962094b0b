// The state of one kernel being written: its scopes, the names that expressions have in them, and its
// arguments.
#pragma once

#include "codegen/codegen.h"
#include "passes/edit.h"

// A thread's elements are numbered by two loops that the CUDA compiler unrolls: steps, and lanes within a
// vector. What depends on them can still be kept outside them, in an array of registers.
typedef enum { TX_LOOP_STEP = 1, TX_LOOP_LANE = 2, TX_LOOP_UNKNOWN = 4 } tx_loops;

// Some C with what is needed to nest it in another.
typedef struct {
  const char *text;
  tx_dtype type; // an i64 that fits is an i32 here
  int precedence;
} tx_c_expr;

enum { TX_PRECEDENCE_ATOM = 15 };

typedef struct tx_declared {
  tx_c_expr c_expr;
  unsigned loops; // that its text mentions
  const struct tx_scope *scope;
  const struct tx_declared *hidden;
} tx_declared;

typedef struct tx_emitter {
  tx_context *context;
  tx_graph *graph;
  const tx_plan *plan;
  const tx_kernel *kernel; // starts as the schedule's
  const tx_schedule *schedule;
  const void *params; // the schedule's
  tx_code *code;
  tx_writer writer;
  tx_expr block, thread; // indices; `block` is there once tx_set_blocks has been called
  bool visits_in_order;  // each thread meets its columns in rising order, which simplifies an argmax

  struct tx_scope *scope;
  tx_map declared;                    // by expression
  tx_map user_names;                  // by expression
  tx_map names_taken;                 // how often, by stem
  tx_map pointers;                    // names, by the stages that stand for shared memory
  tx_map read_in_runs;                // a set of stages (see tx_find_runs)
  tx_map column_sums;                 // names of arrays by step and lane, by the stages that are summed there
  TX_VECTOR(const char *) parameters; // names, one for each of the code's arguments before any table
  const char *table;                  // the declaration of a batch's last parameter, or NULL
} tx_emitter;

#define TX_LINE(emitter, ...) tx_write_line(&(emitter)->writer, __VA_ARGS__)

// Starts a block of C, whose head may be NULL for no braces at all, and ends the latest.
void tx_open(tx_emitter *emitter, const char *head);
void tx_close(tx_emitter *emitter);
void tx_open_if(tx_emitter *emitter, tx_expr condition);

// The index of an unrolled loop; 0 if it would run only once. Opening it then writes nothing.
tx_expr tx_loop_index(tx_emitter *emitter, tx_loops loop, int extent);
void tx_open_loop(tx_emitter *emitter, tx_expr index);
unsigned tx_loop_of(tx_expr node);
unsigned tx_open_loops(const tx_emitter *emitter);

// Opens a loop from `first` while below `end`, and returns its index.
tx_expr tx_open_range(tx_emitter *emitter, const char *name, tx_expr first, tx_expr end, int64_t stride);
// The same for `count` turns, whose `kind` is ROLLED or UNROLL. A single turn needs no loop.
tx_expr tx_open_count(tx_emitter *emitter, const char *kind, const char *name, int count);

// Until the scope ends, `node` is written as `text`.
void tx_name_as(tx_emitter *emitter, tx_expr node, const char *text, unsigned loops);
const tx_declared *tx_declaration_of(const tx_emitter *emitter, tx_expr node);
// A variable that is written as `text`.
tx_expr tx_named_value(tx_emitter *emitter, tx_dtype type, const char *text);
// The same for an index below `end`.
tx_expr tx_named_index(tx_emitter *emitter, const char *name, int64_t end);
// Declares a number that is not negative, and returns an index for it that no later arithmetic looks into.
tx_expr tx_define_index(tx_emitter *emitter, const char *name, tx_expr value);
// Both say how many blocks are launched, and the second declares `block`.
void tx_set_grid(tx_emitter *emitter, tx_expr blocks);
void tx_set_blocks(tx_emitter *emitter, tx_expr blocks);

// Until this, a kernel may write no global memory, and read only what is steady.
void tx_await_inputs(tx_emitter *emitter);

// A name unlike all others in the kernel. The user's are made safe, and get a suffix, which no keyword has.
const char *tx_unique_name(tx_emitter *emitter, const char *stem);
const char *tx_users_name(tx_emitter *emitter, const char *name, const char *suffix);

// Gives its position.
int tx_add_argument(tx_emitter *emitter, tx_argument argument, const char *name);

// These name an argument of the kernel, which is added on first use.
const char *tx_pointer_to(tx_emitter *emitter, const tx_stage *stage, bool to_write);
const char *tx_number_argument(tx_emitter *emitter, tx_expr node); // a bounded size, a slice or a round
const char *tx_special_argument(tx_emitter *emitter, tx_argument_kind kind);

// A pointer to so many bytes of shared memory of its own.
const char *tx_shared_array(tx_emitter *emitter, const char *type, int64_t bytes);
// A stage that stands for as much of `tensor` as they hold as `type`.
tx_stage *tx_shared_stage(tx_emitter *emitter, const tx_stage *tensor, tx_dtype type, int64_t bytes);

// ---- Expressions (codegen/naming.c) ----

// The name of a type in the emitted code, and the type that an expression has there.
const char *tx_cuda_type(tx_dtype type);
const char *tx_memory_type(tx_dtype type); // any byte but 0 is a true bool
tx_dtype tx_emitted_type(tx_expr node);

// C for an expression, after declaring the parts that are shared or long.
const char *tx_text(tx_emitter *emitter, tx_expr node);
// Declares the parts that several expressions share.
void tx_declare_shared(tx_emitter *emitter, tx_exprs roots);
// Declares the parts that can be computed here, outside the loops that the rest depends on.
void tx_declare_invariant(tx_emitter *emitter, tx_exprs roots);
// By node, as bits, the loops that it depends on. TX_LOOP_UNKNOWN stands for anything that has no name yet.
tx_map tx_find_loops(tx_emitter *emitter, tx_exprs nodes);
