// Lowering runs the program once, at compile time, on symbolic values: loops are unrolled, calls are inlined,
// and every rule of the language is checked on the way. This is what its files share.
#pragma once

#include "frontend/syntax/module.h"

// ---- Values

// The most that a value depends on.
typedef enum { TX_FROM_NUMBERS, TX_FROM_INDICES, TX_FROM_DATA } tx_basis;

// A whole tensor or one element: to the code that computes with them, an element is a tensor of rank 0 whose
// expression has indices in it. Dimension k of a whole is the index tx_axis(k), counted from the right as
// broadcasting counts, so that the expressions of two wholes can be combined as they are.
typedef struct {
  tx_expr expr; // NULL for a part of a group, and for a string
  int rank;
  const tx_expr *shape;
  tx_dtype type; // as the language has it. A weak float is f32 here, though `expr` may be f64.
  bool weak;
  bool widened; // a product that is f32 only because one factor is
  tx_basis basis;
  int outermost;     // the level of the outermost index that it uses as written, or 0
  int origin;        // of a weak float that is no number: see promote.c
  bool from_setting; // JSON may spell a whole number as a float
  const struct tx_part *part;
  const char *text;                   // of a string
  const struct tx_oversize *oversize; // of an integer beyond 64 bits, which is otherwise a weak float
} tx_value;

typedef TX_VECTOR(tx_value) tx_values;

static inline bool tx_is_number(tx_value value) {
  return value.expr && value.rank == 0 && value.basis == TX_FROM_NUMBERS;
}

// A number that uses no bounded size.
static inline bool tx_is_known(tx_value value) { return tx_is_number(value) && tx_is_constant(value.expr); }

static inline bool tx_holds_floats(tx_value value) { return tx_is_float(value.type) && !value.oversize; }

// ---- Scopes

typedef enum { TX_NAME_VALUE, TX_NAME_SIZE, TX_NAME_COUNTER, TX_NAME_UNSET } tx_name_kind;

typedef struct {
  const char *name;
  tx_name_kind kind;
  tx_value value;
  tx_span span; // of its last definition
} tx_name;

// A named index, or the several that `...` stands for.
typedef struct tx_binder {
  const struct tx_binder *outer;
  const char *name;
  const tx_syntax *node; // `i`, `i < n` or `...`
  int level;             // greater than that of every binder before it
  int count;
  tx_expr indices[TX_MAX_RANK];
} tx_binder;

// Where in a statement an expression stands.
typedef struct {
  const tx_binder *binders; // innermost first
  const tx_binder *hidden;  // this one and those outside it cannot be used here
  const char *why_hidden;
  bool elements; // every operand is one element
  tx_expr guard; // true where the value is needed
} tx_position;

// The top level of a file, or one call of a function.
typedef struct tx_frame {
  const tx_source_file *file;
  const tx_statement *function;
  struct tx_frame *caller;
  tx_span call;
  tx_map names;
  TX_VECTOR(tx_name *) in_order;
  tx_map index_names; // every name that has been an index here
  tx_map bases;       // in this statement, the values of what stands before subscripts
  tx_position at;
} tx_frame;

typedef struct {
  int operands[2];
  bool wide;
} tx_float_origin;

typedef TX_VECTOR(tx_float_origin) tx_float_origins;

// The value that the caller gives a size.
typedef struct {
  int64_t value;
  const char *source; // in words
  tx_span span;       // of the dimension that implies it, if one does
} tx_override;

// An error, as the user will read it.
typedef struct {
  tx_span span;
  const char *hint, *message;
} tx_complaint;

// A read that some of its indices take out of range, which is an error unless a mask excludes it.
typedef struct {
  int site;
  tx_complaint complaint;
} tx_stray_read;

typedef struct {
  tx_context *context;
  const tx_module *module;
  const tx_bindings *bindings;
  tx_graph *graph;
  tx_frame *frame;
  tx_map top_levels;               // by file, its frame
  tx_map remarked;                 // the places in the text that have a remark
  tx_map backward_passes;          // by the expression of their scalar
  tx_map folded_tables;            // those that some read has taken a number from
  tx_map overrides, known_tensors; // by name
  tx_map configured_groups;        // the declarations of those that had some setting that was asked for
  tx_map defaulted_groups;         // and of those that lacked one
  TX_VECTOR(const struct tx_part *) group_tensors;
  tx_float_origins origins, earlier_origins;
  tx_map ranges; // of integer nodes, and of the first `ranged_stages` stages
  int ranged_stages;
  tx_expr taken; // true where the branches around this statement are taken, those of its callers too
  int depth, levels;
  int guarded_checks; // how many range checks have depended on a guard
  int64_t steps;
  int derived_nodes;
  TX_VECTOR(tx_stray_read) stray_reads;
} tx_lowering;

// ---- scope.c

// The place to blame for `span`: inside the standard library, that is the user's call.
tx_span tx_place(const tx_lowering *l, tx_span span);
// Where a stage is said to come from: the statement that needs it, if it is in a function of one expression.
tx_span tx_stage_place(const tx_lowering *l, tx_span span);
tx_complaint tx_complain(const tx_lowering *l, tx_span span, const char *hint, const char *message);
_Noreturn void tx_raise(const tx_lowering *l, tx_complaint complaint);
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

// Passing over a site costs about this much less than a step.
enum { TX_SITE_DISCOUNT = 1024 };

// These keep a lowering's time, memory and stack bounded.
void tx_spend(tx_lowering *l, tx_span span, int64_t steps);
void tx_descend(tx_lowering *l, tx_span span);
static inline void tx_ascend(tx_lowering *l) { l->depth--; }

tx_name *tx_local(const tx_frame *frame, const char *name);
// A local, or in a function a top-level number of its file.
const tx_name *tx_visible(const tx_lowering *l, const char *name);
tx_name *tx_define_name(tx_lowering *l, const char *name, tx_span span, tx_name_kind kind, tx_value value);
const tx_binder *tx_binder_named(const tx_lowering *l, const char *name);
tx_value tx_look_up(tx_lowering *l, const tx_syntax *node);

// ---- value.c

tx_value tx_number(tx_expr expr);
tx_value tx_stage_value(tx_lowering *l, tx_stage *stage);
tx_expr tx_axis(tx_lowering *l, tx_value value, int dimension);
tx_exprs tx_axes(tx_lowering *l, tx_value value);
tx_exprs tx_concatenate(tx_lowering *l, tx_exprs first, tx_exprs second);
tx_expr tx_element_at(tx_lowering *l, tx_value value, const tx_expr *subscripts);
// The tensor whose element at these distinct indices is `element`.
tx_value tx_abstract(tx_lowering *l, tx_span span, tx_value element, const tx_expr *indices, int rank);
void tx_set_shape(tx_lowering *l, tx_span span, tx_value *value, const tx_expr *shape, int rank);
void tx_depend_on(tx_value *value, tx_value operand);
bool tx_same_shape(tx_value a, tx_value b);

// The indices of the roots, except `own`, oldest first.
tx_exprs tx_free_indices(tx_lowering *l, tx_span span, const tx_expr *roots, int root_count, tx_exprs own);
// Fails unless a stage of this rank over these indices is within the limits.
void tx_check_domain(tx_lowering *l, tx_span span, tx_exprs indices, int rank);
tx_dtype tx_stored_type(tx_value value);

// The stage that the value is, element for element, or NULL.
tx_stage *tx_stage_of(tx_lowering *l, tx_value value);
// Puts the value in a stage of its own over `outer` and its dimensions.
tx_stage *tx_store_value(tx_lowering *l, tx_span span, tx_value value, tx_exprs outer);
// The same value, as a read of a new stage.
tx_value tx_in_new_stage(tx_lowering *l, tx_span span, tx_value value);
// The same value, in a form that may be read many times without computing it again.
tx_value tx_settled(tx_lowering *l, tx_span span, tx_value value);
// Records that a settled value has a name, which the user's own text must give it. True if it had none.
bool tx_note_named(tx_lowering *l, tx_value value);
// Both, for a value that a statement names.
tx_value tx_settled_as(tx_lowering *l, const char *name, tx_span span, tx_value value);

const char *tx_extent_text(const tx_lowering *l, tx_expr extent);
const char *tx_shape_text(const tx_lowering *l, const tx_expr *shape, int rank);
const char *tx_type_text(tx_value value);

// ---- promote.c

typedef enum {
  TX_RULE_CHOICE,     // the result is one of the operands
  TX_RULE_MAGNITUDE,  // integers keep their type
  TX_RULE_ARITHMETIC, // narrow integers widen to i32
  TX_RULE_TOTAL,      // integers widen to 64 bits
  TX_RULE_REAL,       // integers become floats
} tx_promotion;

// Converts the operands' expressions to the type that they are computed in, and returns the result but for
// its expression and shape. `chooser`, if given, is what else the result depends on, such as a condition.
tx_value tx_promote(tx_lowering *l, tx_span span, tx_promotion rule, tx_value *operands, int count,
                    const tx_value *chooser);
// The language's conversion.
tx_value tx_convert_value(tx_lowering *l, tx_value value, tx_dtype type);
bool tx_fits(tx_value integer, tx_dtype type);
// Whether it is a weak integer that i64 cannot hold.
bool tx_is_huge(tx_value value);
// Marks all that a weak float which reached an f64 was computed from. False if none did.
bool tx_spread_width(tx_float_origins origins);

// ---- exact.c

tx_value tx_lower_integer_literal(tx_lowering *l, const tx_syntax *node);
// An operation on integers. False unless they are weak numbers for which 64 bits might not do.
bool tx_compute_exactly(tx_lowering *l, tx_span span, tx_op op, tx_value a, tx_value b, tx_value *result);
// For a value that is about to meet a float. Weak integers of indices and tables, as in `1 / 2 ** i`, then do
// not wrap either.
tx_value tx_unwrapped(tx_lowering *l, tx_value value);
// Fails for an integer beyond 64 bits: at its `use`, or with NULL where it was made.
void tx_require_64_bits(const tx_lowering *l, const tx_span *use, tx_value value);
// -1, 0 or 1, as a constant integer is below, at or above the float that it rounds to.
int tx_compare_with_nearest(tx_value integer, double nearest);

// ---- magnitude.c

tx_interval tx_integer_range(tx_lowering *l, tx_expr integer);
// Whether f32 or f64 holds every integer up to the largest magnitude that this one may have.
bool tx_float_holds(tx_lowering *l, tx_dtype type, tx_value integer);

// ---- compare.c

tx_value tx_compare(tx_lowering *l, tx_span span, tx_op op, tx_value a, tx_value b);

// ---- operator.c

typedef struct tx_operator tx_operator;
const tx_operator *tx_operator_named(const char *name, int arity); // any arity if that is negative
int tx_operator_arity(const tx_operator *operation);
void tx_offer_operators(tx_speller *speller);
tx_value tx_operate(tx_lowering *l, tx_span span, const tx_operator *operation, tx_value *operands);
tx_value tx_choose(tx_lowering *l, tx_span span, tx_value condition, tx_value if_true, tx_value if_false);
void tx_require_bool(const tx_lowering *l, tx_span span, tx_value value, const char *role);

// ---- shape.c

// Broadcasts `shape` with another; false if they do not agree. It has room for TX_MAX_RANK.
bool tx_join_shape(tx_expr *shape, int *rank, const tx_expr *other, int other_rank);
// Rewrites the operands' expressions over the dimensions of one shape, and returns a value with that shape.
tx_value tx_broadcast(tx_lowering *l, tx_span span, tx_value *operands, int count);
// The subscript of a dimension that broadcasts to the range of `index`.
tx_expr tx_broadcast_index(tx_lowering *l, tx_expr extent, tx_expr index);
tx_value tx_matmul(tx_lowering *l, tx_span span, tx_value a, tx_value b);
tx_value tx_lower_reshape(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_dim(tx_lowering *l, const tx_syntax *call);

// ---- table.c

tx_value tx_lower_list(tx_lowering *l, const tx_syntax *list);
// A read of a table at constant subscripts is a number.
tx_expr tx_fold_table_read(tx_lowering *l, tx_expr read);

// ---- expression.c

// A tensor, an element or a part of a group.
tx_value tx_lower_any(tx_lowering *l, const tx_syntax *node);
tx_value tx_lower_operand(tx_lowering *l, const tx_syntax *node);
// For what is needed only where `condition` is true.
tx_value tx_lower_guarded(tx_lowering *l, const tx_syntax *node, tx_expr condition);
// For what is whole even among elements. `role` says why, if it uses an index.
tx_value tx_lower_whole(tx_lowering *l, const tx_syntax *node, const char *role);
void tx_require_tensor(const tx_lowering *l, const tx_syntax *node, tx_value value);
// A compile-time integer, which may depend on bounded sizes; one that is not negative; one that is known now.
tx_expr tx_lower_integer(tx_lowering *l, const tx_syntax *node, const char *role);
tx_expr tx_lower_extent(tx_lowering *l, const tx_syntax *node, const char *role);
int64_t tx_lower_constant(tx_lowering *l, const tx_syntax *node, const char *role);
int64_t tx_constant_of(tx_lowering *l, const tx_syntax *node, tx_value number, const char *role);
const char *tx_lower_string(tx_lowering *l, const tx_syntax *node, const char *role);

// ---- index.c

// Binds an index for each of `nodes`, with ranges inferred from the reads in `uses`, and goes among elements.
// Returns the indices in order. The caller restores the frame's position.
tx_exprs tx_bind_indices(tx_lowering *l, tx_syntaxes nodes, const tx_syntax *target, const tx_syntax *value);
// The index or `...` that a subscript is, if it stands alone.
const tx_binder *tx_lone_binder(const tx_lowering *l, const tx_syntax *subscript);
tx_value tx_binder_value(const tx_binder *binder);
// Forgets that a value uses the indices from `level` inward.
void tx_close_indices(tx_value *value, int level);

// ---- subscript.c

// A tensor with subscripts, before its range is checked.
typedef struct {
  const tx_syntax *node;
  tx_value tensor;
  int count;
  tx_expr subscripts[TX_MAX_RANK];
  const tx_syntax *written[TX_MAX_RANK];
  tx_value chooser; // depends on all that the subscripts do
  bool is_target;
} tx_access;

tx_value tx_lower_base(tx_lowering *l, const tx_syntax *node);
// How many dimensions `...` covers in this read, after checking the number of subscripts.
int tx_covered_dimensions(const tx_lowering *l, const tx_syntax *read, tx_value tensor);
void tx_lower_access(tx_lowering *l, const tx_syntax *node, tx_value tensor, tx_access *access);
tx_value tx_lower_subscript(tx_lowering *l, const tx_syntax *node);
tx_value tx_lower_fallback(tx_lowering *l, const tx_syntax *node);

// ---- range.c

// `value`, but an error wherever it is needed and a subscript of the access is out of range.
tx_expr tx_check_access(tx_lowering *l, const tx_access *access, tx_expr value);
// Likewise, where `condition`, which depends on sizes alone, is false.
tx_expr tx_check_sizes_hold(tx_lowering *l, tx_span span, tx_expr value, tx_expr condition,
                            const char *message);

// ---- reduce.c

tx_value tx_lower_reduction(tx_lowering *l, const tx_syntax *node);
bool tx_is_reduction(const char *name);
bool tx_is_scan(const char *name);
// Combines `term`, which has the result's type already, over the indices.
tx_value tx_reduce(tx_lowering *l, tx_span span, tx_combine combine, tx_value term, tx_exprs indices);

// ---- derivative.c

tx_value tx_lower_grad(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_stop_grad(tx_lowering *l, const tx_syntax *call);

// ---- call.c, function.c

tx_values tx_lower_call(tx_lowering *l, const tx_syntax *call);
void tx_check_arguments(const tx_lowering *l, const tx_syntax *call, int least, int most);
bool tx_calls_built_in(const tx_lowering *l, const tx_syntax *call, const char *name);
tx_values tx_lower_function(tx_lowering *l, const tx_syntax *call, const tx_statement *function,
                            const tx_source_file *file);

// ---- statement.c, update.c

void tx_lower_statements(tx_lowering *l, tx_statement *const *statements, int count);
// The values of an expression that may be a call with several results.
tx_values tx_lower_results(tx_lowering *l, const tx_syntax *node);
tx_value tx_lower_update(tx_lowering *l, const tx_statement *update);
// Makes the frame of a file's top level and runs its statements, unless that was done.
tx_frame *tx_top_level(tx_lowering *l, const tx_source_file *file);

// ---- branch.c, require.c

// A scalar bool. What it is made of by `and`, `or` and `not` is added to `tests`, unless that is NULL.
tx_value tx_lower_condition(tx_lowering *l, const tx_syntax *node, tx_syntaxes *tests);
void tx_lower_if(tx_lowering *l, const tx_statement *statement);
void tx_lower_require(tx_lowering *l, const tx_syntax *call);
// True unless a `require` so far has failed.
tx_expr tx_requirements_hold(tx_lowering *l);

// ---- bindings.c, declare.c, group.c, setting.c

void tx_apply_bindings(tx_lowering *l);
const char *tx_known_shape_text(const tx_lowering *l, const tx_known_tensor *tensor);
void tx_lower_declaration(tx_lowering *l, const tx_statement *declaration);
// With every bounded size as the bindings or its default make it.
int64_t tx_initial_value(const tx_lowering *l, tx_expr extent);
tx_dtype tx_type_of(const tx_lowering *l, const tx_statement *declaration);
tx_value tx_group_value(tx_lowering *l, const tx_statement *declaration);
const tx_statement *tx_group_of(const struct tx_part *part);
const struct tx_part *tx_lower_part(tx_lowering *l, const tx_syntax *node, const char *role);
// The name that a string or a number in brackets stands for.
const char *tx_lower_key(tx_lowering *l, const tx_syntax *node);
tx_value tx_lower_joined(tx_lowering *l, const tx_syntax *call); // `string`
// Each dot in `name` leads a level down.
tx_value tx_member(tx_lowering *l, tx_span span, const struct tx_part *part, const char *name);
tx_value tx_lower_has(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_unused(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_setting(tx_lowering *l, const tx_syntax *call);
bool tx_is_digits(const char *text);
// What to write instead of a part of a group where a tensor is wanted.
const char *tx_part_hint(const tx_lowering *l, const struct tx_part *part);
void tx_note_skipped_layers(tx_lowering *l); // once the whole program has been lowered
void tx_warn_of_defaults(tx_lowering *l);    // likewise

// ---- backward.c

// Whether this is the gradient by an output, which no statement declares.
bool tx_is_incoming_gradient(const tx_lowering *l, const char *name);
// Replaces the results by those of the backward program.
void tx_turn_backward(tx_lowering *l);

// ---- blame.c

// For an error about the shapes of these values: the hint, which may be NULL, and the checkpoint's tensors
// that they come from.
const char *tx_blame(const tx_lowering *l, const char *hint, const tx_value *values, int count);
