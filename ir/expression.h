// Scalar expressions. They are immutable and hash-consed, so equal expressions are the same pointer.
//
// Every expression is total, and may be evaluated whether or not its value is needed: a read outside its
// tensor gives zero, and a range error is an explicit TX_OP_CHECK that carries its own guard.
//
// An expression's type is never a float narrower than f32: those exist in stages and as targets of
// conversions. Subscripts and extents are i64. The constructors fold constants and keep i64 arithmetic in a
// normal form (a sum of multiples, with floor division and modulo), so equal subscripts are mostly one
// pointer.
#pragma once

#include "base/map.h"
#include "base/vector.h"
#include "ir/op.h"

enum { TX_MAX_RANK = 12, TX_MAX_DOMAIN = 2 * TX_MAX_RANK };

typedef struct tx_graph tx_graph;
typedef struct tx_stage tx_stage;
typedef const struct tx_node *tx_expr;
typedef TX_VECTOR(tx_expr) tx_exprs;

// Both ends are included. For floats, and for a u64 that may reach 2^63, it is all of int64_t and says
// nothing.
typedef struct {
  int64_t low, high;
} tx_interval;

// What an expression has anywhere within it.
typedef enum { TX_HAS_INDEX = 1, TX_HAS_SIZE = 2, TX_HAS_DATA = 4, TX_HAS_CHECK = 8 } tx_contents;

// op               attribute  operands
// a table op                  as in ir/op.h
// TX_OP_CONSTANT   value      none. An f32 constant keeps all the digits that it was given.
// TX_OP_INDEX      number     extent. It ranges from 0 to extent - 1.
// TX_OP_SIZE       number     none. A bounded size, known only when running, within `range`.
// TX_OP_READ       stage      subscripts. Zero if any is out of range.
// TX_OP_SELECT                condition, if true, if false
// TX_OP_CONVERT    target     value. Rounds to `target`; the node's type is tx_compute_type(target).
// TX_OP_REINTERPRET           value. The bits of a float as an unsigned integer, or the reverse.
// TX_OP_CHECK      number     value, needed, subscript, extent. It is `value`, but the run fails at the
// graph's
//                             site `number` if `needed` and the subscript is outside the extent.
// The passes add these, which the reference evaluator does not know:
// TX_OP_SLICE      number     extent. It is `number`, but a kernel knows only that it is below the extent.
// TX_OP_COUNTER      number     extent. The counter of the loop with that number, which a kernel is told.
// TX_OP_GROUPED               key, start, row. It is `key`, which depends on one index, and says how to visit
//                             that index key by key: `row` is the value to visit at each position, and
//                             `start` reads the table of the position where each key starts.
// These appear only in kernels:
// TX_OP_VARIABLE   number     none. A value that the kernel's code has under a name.
// TX_OP_LOAD       stage      offset, wanted, width (a constant), limit. That many elements from memory, or
//                             zeros. With a `limit` other than 0, it may reach outside 0 to limit - 1; what
//                             is there or not wanted is then untouched, and comes out as anything.
// TX_OP_ELEMENT               load, position
struct tx_node {
  tx_op op;
  tx_dtype type;
  int id; // rises in order of creation, so an operand's is below its user's
  unsigned contents;
  unsigned indices; // those of a stage's domain that are anywhere within it, as bits
  tx_interval range;
  union {
    tx_scalar value;
    int64_t number;
    tx_stage *stage;
    tx_dtype target;
  };
  int count;
  const tx_expr *operands;
};

tx_expr tx_constant(tx_graph *graph, tx_dtype type, tx_scalar value);
tx_expr tx_integer(tx_graph *graph, int64_t value); // i64
tx_expr tx_real(tx_graph *graph, tx_dtype type, double value);
tx_expr tx_boolean(tx_graph *graph, bool value);
tx_expr tx_zero(tx_graph *graph, tx_dtype type);

// Within a stage, index k is the k-th of its domain. An index is never folded, even if its extent is 1.
tx_expr tx_index(tx_graph *graph, int number, tx_expr extent);
// An index unlike all others, for building a stage's body before its domain is known.
tx_expr tx_fresh_index(tx_graph *graph, tx_expr extent);
tx_expr tx_size(tx_graph *graph, int number, tx_interval range);
tx_expr tx_slice(tx_graph *graph, int64_t number, tx_expr extent);
tx_expr tx_counter(tx_graph *graph, int loop, tx_expr extent);
tx_expr tx_grouped(tx_graph *graph, tx_expr key, tx_expr start, tx_expr row);
tx_expr tx_variable(tx_graph *graph, tx_dtype type);

tx_expr tx_apply(tx_graph *graph, tx_op op, const tx_expr *operands);
tx_expr tx_unary(tx_graph *graph, tx_op op, tx_expr a);
tx_expr tx_binary(tx_graph *graph, tx_op op, tx_expr a, tx_expr b);
tx_expr tx_select(tx_graph *graph, tx_expr condition, tx_expr if_true, tx_expr if_false);
tx_expr tx_convert(tx_graph *graph, tx_expr value, tx_dtype target);
tx_expr tx_reinterpret(tx_graph *graph, tx_expr value);
tx_expr tx_read(tx_graph *graph, tx_stage *stage, const tx_expr *subscripts);
tx_expr tx_check(tx_graph *graph, int site, tx_expr value, tx_expr needed, tx_expr subscript, tx_expr extent);
// A check that is made only where the condition holds too. Any other node stays as it is.
tx_expr tx_restrict_check(tx_graph *graph, tx_expr node, tx_expr condition);
tx_expr tx_load(tx_graph *graph, tx_stage *stage, tx_expr offset, tx_expr wanted, int width, tx_expr limit);
tx_expr tx_element(tx_graph *graph, tx_expr load, tx_expr position);

static inline int tx_load_width(tx_expr load) { return (int)load->operands[2]->value.integer; }

// The same kind of node over other operands. Arithmetic in f32 is not folded.
tx_expr tx_rebuild(tx_graph *graph, tx_expr node, const tx_expr *operands);

static inline tx_expr tx_add(tx_graph *graph, tx_expr a, tx_expr b) {
  return tx_binary(graph, TX_OP_ADD, a, b);
}
static inline tx_expr tx_subtract(tx_graph *graph, tx_expr a, tx_expr b) {
  return tx_binary(graph, TX_OP_SUBTRACT, a, b);
}
static inline tx_expr tx_multiply(tx_graph *graph, tx_expr a, tx_expr b) {
  return tx_binary(graph, TX_OP_MULTIPLY, a, b);
}
static inline tx_expr tx_min(tx_graph *graph, tx_expr a, tx_expr b) {
  return tx_binary(graph, TX_OP_MIN, a, b);
}
static inline tx_expr tx_and(tx_graph *graph, tx_expr a, tx_expr b) {
  return tx_binary(graph, TX_OP_AND, a, b);
}
static inline tx_expr tx_below(tx_graph *graph, tx_expr a, tx_expr b) {
  return tx_binary(graph, TX_OP_LESS, a, b);
}

static inline tx_expr tx_times(tx_graph *graph, tx_expr a, int64_t b) {
  return tx_multiply(graph, a, tx_integer(graph, b));
}
static inline tx_expr tx_plus(tx_graph *graph, tx_expr a, int64_t b) {
  return tx_add(graph, a, tx_integer(graph, b));
}
static inline tx_expr tx_quotient(tx_graph *graph, tx_expr a, int64_t b) {
  return tx_binary(graph, TX_OP_FLOOR_DIVIDE, a, tx_integer(graph, b));
}
static inline tx_expr tx_remainder(tx_graph *graph, tx_expr a, int64_t b) {
  return tx_binary(graph, TX_OP_MODULO, a, tx_integer(graph, b));
}
static inline tx_expr tx_quotient_up(tx_graph *graph, tx_expr a, int64_t b) {
  return tx_quotient(graph, tx_plus(graph, a, b - 1), b);
}

static inline bool tx_is_constant(tx_expr node) { return node->op == TX_OP_CONSTANT; }
// For integers and bools.
static inline bool tx_equals(tx_expr node, int64_t value) {
  return tx_is_constant(node) && !tx_is_float(node->type) && node->value.integer == value;
}
static inline bool tx_equals_real(tx_expr node, double value) {
  return tx_is_constant(node) && tx_is_float(node->type) && node->value.real == value;
}

// Whether an update's subscript is `where(condition, subscript, -1)`, so that it writes only if that holds.
static inline bool tx_may_be_dropped(tx_expr subscript) {
  return subscript->op == TX_OP_SELECT && tx_equals(subscript->operands[2], -1);
}

// 0 <= subscript < extent; the constant true where that is evident.
tx_expr tx_within(tx_graph *graph, tx_expr subscript, tx_expr extent);
tx_expr tx_product(tx_graph *graph, const tx_expr *extents, int count);

// A row-major offset from subscripts, and back. The first subscript is not reduced modulo its extent.
tx_expr tx_flatten(tx_graph *graph, const tx_expr *subscripts, const tx_expr *extents, int rank);
void tx_unflatten(tx_graph *graph, tx_expr offset, const tx_expr *extents, int rank, tx_expr *subscripts);

static inline tx_interval tx_hull(tx_interval a, tx_interval b) {
  return (tx_interval){TX_MIN(a.low, b.low), TX_MAX(a.high, b.high)};
}
// All that a type holds; for a float or a u64, anything.
tx_interval tx_type_interval(tx_dtype type);
// The interval of a node's result, given those of its operands.
tx_interval tx_interval_of(tx_expr node, const tx_interval *operands);

// The value of a constant, or of an operation given those of its operands.
tx_scalar tx_evaluate_node(tx_expr node, const tx_scalar *operands);
// The value of an expression of constants and bounded sizes, such as an extent.
int64_t tx_evaluate_size(tx_expr node, const int64_t *sizes);
