// A value stays an expression until it is named or is about to be read more than once; then it is
// materialized as a stage. Small integer functions of indices never are, so that subscripts built from them
// can be checked and simplified at compile time.
#pragma once

#include "frontend/semantics/lowering.h"
#include "ir/print.h"

// The most that a value depends on. One from rounds would be a number if its loop were unrolled.
typedef enum { TX_FROM_NUMBERS, TX_FROM_ROUNDS, TX_FROM_INDICES, TX_FROM_DATA } tx_dependence;

// A whole tensor or one element: to the code that computes with them, an element is a tensor of rank 0 whose
// expression has indices in it. Dimension k of a whole is the index tx_axis(k), counted from the right as
// broadcasting counts, so that the expressions of two wholes can be combined as they are.
typedef struct tx_value {
  tx_expr expr; // NULL for a part of a group, and for a string
  int rank;
  const tx_expr *shape;
  tx_dtype type; // as the language has it. A weak float is f32 here, though `expr` may be f64.
  bool weak;
  bool widened; // a product that is f32 only because one factor is
  tx_dependence depends;
  int outermost;     // the level of the outermost index that it uses as written, or 0
  int origin;        // of a weak float that is no number: see promote.c
  bool from_setting; // JSON may spell a whole number as a float
  const struct tx_group_node *part;
  struct tx_value *members; // of a part that was computed, in order; one with no `expr` is the checkpoint's
  const char *text;         // of a string
  const struct tx_bigint *bigint; // of an integer beyond 64 bits, which is otherwise a weak float
} tx_value;

typedef TX_VECTOR(tx_value) tx_values;

// A name that is both a tensor and the start of others counts as the tensor.
static inline bool tx_is_group(tx_value value) { return value.part && !value.expr; }

static inline bool tx_any_group(const tx_value *values, int count) {
  while (count > 0 && !tx_is_group(values[count - 1]))
    count--;
  return count > 0;
}

static inline bool tx_is_number(tx_value value) {
  return value.expr && value.rank == 0 && value.depends == TX_FROM_NUMBERS;
}

// A number that uses no bounded size.
static inline bool tx_is_known(tx_value value) { return tx_is_number(value) && tx_is_constant(value.expr); }

static inline bool tx_holds_floats(tx_value value) { return tx_is_float(value.type) && !value.bigint; }

tx_value tx_number(tx_expr expr);
tx_value tx_stage_value(tx_lowering *l, tx_stage *stage);
tx_expr tx_axis(tx_lowering *l, tx_value value, int dimension);
tx_exprs tx_axes(tx_lowering *l, tx_value value);
tx_exprs tx_concatenate(tx_lowering *l, tx_exprs first, tx_exprs second);
tx_expr tx_element_at(tx_lowering *l, tx_value value, const tx_expr *subscripts);
// The tensor whose element at these distinct indices is `element`.
tx_value tx_tabulate_value(tx_lowering *l, tx_span span, tx_value element, const tx_expr *indices, int rank);
void tx_set_shape(tx_lowering *l, tx_span span, tx_value *value, const tx_expr *shape, int rank);
void tx_depend_on(tx_value *value, tx_value operand);
// Forgets that a value uses the indices from `level` inward.
void tx_close_indices(tx_value *value, int level);
// Extents are in normal form, so equal ones are the same pointer.
bool tx_same_shape(tx_value a, tx_value b);
// Broadcasts `shape` with another; false if they do not agree. It has room for TX_MAX_RANK.
bool tx_join_shape(tx_expr *shape, int *rank, const tx_expr *other, int other_rank);
// The subscript of a dimension that broadcasts to the range of `index`.
tx_expr tx_broadcast_index(tx_lowering *l, tx_expr extent, tx_expr index);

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
tx_value tx_materialize(tx_lowering *l, tx_span span, tx_value value);
// Records that a materialized value has a name, which the user's own text must give it. True if it had none.
bool tx_note_named(tx_lowering *l, tx_value value);
// Both, for a value that a statement names.
tx_value tx_materialize_as(tx_lowering *l, const char *name, tx_span span, tx_value value);

const char *tx_shape_text(const tx_lowering *l, const tx_expr *shape, int rank);
const char *tx_type_text(tx_value value);
