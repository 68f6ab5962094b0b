// Lowering runs the program once, at compile time, on symbolic values: short loops are unrolled, calls are
// inlined, and every rule of the language is checked on the way. This is its state, its diagnostics and its
// limits.
#pragma once

#include "frontend/syntax/module.h"

// Where in a statement an expression stands.
typedef struct {
  const struct tx_binder *binders; // innermost first
  const struct tx_binder *hidden;  // this one and those outside it cannot be used here
  const char *why_hidden;
  bool elements; // every operand is one element
  tx_expr guard; // true where the value is needed
} tx_index_scope;

// The top level of a file, or one call of a function.
typedef struct tx_frame {
  const tx_source_file *file;
  const tx_statement *function;
  struct tx_frame *caller;
  tx_span call;
  tx_map names;
  TX_VECTOR(struct tx_symbol *) in_order;
  tx_map index_names; // every name that has been an index here
  tx_map bases;       // in this statement, the values of what stands before subscripts
  tx_index_scope at;
  tx_map forward_reads; // in a scan, those of what is defined only further on, which give no index its range
  tx_expr stand_in;     // a weak integer for them while their shapes are unknown; otherwise NULL
} tx_frame;

// A `for` that was rolled though its count is known.
typedef struct {
  const tx_statement *statement;
  bool is_short;   // so that it is unrolled if that may gain
  bool may_unroll; // within the limits below
  bool differs;    // perhaps, from the same loop unrolled
} tx_rolled_for;

typedef TX_VECTOR(struct tx_float_origin) tx_float_origins;

typedef struct {
  tx_context *context;
  const tx_module *module;
  const tx_bindings *bindings;
  tx_graph *graph;
  tx_frame *frame;
  tx_map top_levels;      // by file, its frame
  tx_expr path_condition; // true where the branches around this statement are taken, those of its callers too
  int levels;             // of indices, so far
  int guarded_checks;     // how many bounds checks have depended on a guard
  tx_map index_ranges;    // by index, for those that have bounds (see range.h)
  tx_map folded_tables;   // those that some read has taken a number from
  tx_map stacked;         // by the name of a member, its tx_stacked_member
  tx_map widened;         // by stage, the tx_known_tensor of an eight-bit weight that its group converts
  tx_map overrides, known_tensors;     // by name (see bindings.h)
  TX_VECTOR(struct tx_group *) groups; // as declared (see group.h)
  const char *member;                  // of a group, while an operation on it is lowered (see members.h)
  const tx_map *unrolled;              // the loops that are, however long
  TX_VECTOR(tx_rolled_for *) rolled;
  tx_rolled_for *rolling; // the innermost of those whose body is being lowered, or NULL

  // Each of the rest is private to the module that its comment names.
  int64_t steps, depth; // lowering
  tx_map remarked;      // lowering: the places in the text that have a remark
  tx_map ranges;        // value_range: of integer nodes, and of the first `ranged_stages` stages
  int ranged_stages;    // value_range
  tx_float_origins origins, first_origins; // promote: of this pass, and of the first if this is the second
  TX_VECTOR(struct tx_deferred_error) deferred_errors; // bounds
  tx_map backward_passes;                              // grad: by the expression of their scalar
  int derived_nodes;                                   // grad
} tx_lowering;

// An error, as the user will read it.
typedef struct {
  tx_span span;
  const char *hint, *message;
} tx_lower_error;

// Where to report `span`: inside the standard library, that is the user's call.
tx_span tx_user_span(const tx_lowering *l, tx_span span);
// Where a stage is said to come from: the statement that needs it, if it is in a function of one expression.
tx_span tx_stage_span(const tx_lowering *l, tx_span span);
tx_lower_error tx_make_error(const tx_lowering *l, tx_span span, const char *hint, const char *message);
_Noreturn void tx_raise(const tx_lowering *l, tx_lower_error error);
_Noreturn void tx_reject(const tx_lowering *l, tx_span span, const char *hint, const char *format, ...)
    TX_PRINTF(4);
void tx_remark_at(tx_lowering *l, tx_span span, const char *severity, const char *message, const char *hint);
const char *tx_quote(const tx_lowering *l, const tx_syntax *node);

// A fuzzer would spend its time in long loops, and could not tell them from work that escapes the count.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
enum { TX_MOST_STEPS = 10000, TX_MOST_STAGES = 400, TX_MOST_DERIVED_NODES = 5000 };
#else
enum { TX_MOST_STEPS = 2000000, TX_MOST_STAGES = 200000, TX_MOST_DERIVED_NODES = 500000 };
#endif

static inline bool tx_is_too_large(const tx_lowering *l) {
  return l->steps > TX_MOST_STEPS || l->graph->stages.count > TX_MOST_STAGES;
}

// Says that a value from the rounds of a loop meets a rule for numbers, which holds only if that is unrolled.
void tx_prefer_unrolled(const tx_lowering *l, tx_span span);

// These keep a lowering's time, memory and stack bounded.
void tx_spend(tx_lowering *l, tx_span span, int64_t steps);
void tx_descend(tx_lowering *l, tx_span span);
static inline void tx_ascend(tx_lowering *l) { l->depth--; }
